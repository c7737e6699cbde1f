"""The information in one target's mean image, and its own motion."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scatterscope.bound.filters import Filters, matched_filters
from scatterscope.bound.information import Information
from scatterscope.bound.matched import (
    MODEL_ERROR,
    OVERWHELMING,
    Outputs,
    apply_filters,
    excess_variance,
    growth,
    matched_information,
)
from scatterscope.scene.at_rest import Scene
from scatterscope.scene.background import decoys
from scatterscope.scene.noise import Noise, fit_noise, without_misfits
from scatterscope.scene.outlines import radial_excess
from scatterscope.scene.tracks import Track, fit_track, target_window
from scatterscope.stats.blocks import block_count, thinned

#: Pixel values that are fitted, for a still and for a moving target, and that tell which it is.
STILL_VALUES, MOVING_VALUES, PILOT_VALUES = 6e6, 3e6, 5e5
#: But never fewer frames than these.
FEWEST_FITTED = 300
#: Motion that takes longer than this many frames is drift.
DRIFT_FRAMES = 16


@dataclass(frozen=True, eq=False)
class TargetFit:
    """Lengths are pixels of the scene's view.

    `path` is the (frame, [x, y]) estimate in the track's frames. `motion` is its rms without noise,
    or None if the two cannot be told apart. Then only the `drift` that is slower than the noise has
    been left out. `jitter` is the part of `motion` that is as fast as the noise.
    """

    track: Track
    noise: Noise
    information: Information
    path: np.ndarray
    motion: np.ndarray | None
    drift: np.ndarray
    jitter: np.ndarray
    hidden: float
    correlated: bool
    pattern_doubt: np.ndarray
    misfits: np.ndarray


@dataclass(frozen=True, eq=False)
class _Trial:
    track: Track
    filters: Filters
    slopes: np.ndarray
    doubted: np.ndarray | None
    outputs: Outputs
    path: np.ndarray
    #: The target's place in the filters, if a static pattern may lie under it.
    centre: tuple[float, float] | None

    def excess(self) -> np.ndarray:
        """The variance of the motion that it shows."""
        if self.outputs.measured is None:
            return np.zeros(2)
        frames = len(self.path) / self.filters.noise.correlation_time
        return excess_variance(self.path, self.outputs.measured, frames)


def _really_moves(still: _Trial, aligned: _Trial) -> bool:
    """Aligning frames lines up their speckle too. Motion shows without that, or it leaves behind
    residuals that are white, or far smaller."""
    if aligned.outputs.measured is None:
        return False
    own = (still.filters.white.mean(axis=0) ** 2).sum(axis=0)
    before, after = (
        ((t.track.fitted.residuals**2).mean(axis=0) * own).sum() for t in (still, aligned)
    )
    whitened = still.outputs.correlated and not aligned.outputs.grain and aligned.excess().any()
    # Motion that is small beside the noise is linear, and needs no aligning.
    shows = (still.excess() > still.path.var(axis=0) / 3).any()
    return bool(shows or whitened or before > OVERWHELMING * after)


def _trial(track: Track, separate: bool) -> _Trial:
    scene, target, step = track.scene, track.scene.target, track.view.stride
    assert target is not None
    noise, count = fit_noise(track.fitted, separate), len(track.index)
    blocks = min(block_count(count, noise.correlation_time), track.most_blocks())
    block = np.arange(count) * blocks // count
    slopes, doubted = track.slopes(block)
    allowed, centre = np.ones(slopes.shape[2:]), None
    if not (scene.background and scene.background.lit) and target.steepness is not None:
        support = ndimage.binary_dilation(target.support[track.window][::step, ::step])
        allowed = ndimage.gaussian_filter(support.astype(float), 0.7, mode="nearest")
        row, column = (
            np.subtract(target.centre, [span.start for span in track.window]) / step
        ).tolist()
        centre = row, column
    filters = matched_filters(slopes, track.mean, noise, allowed, centre)
    outputs = apply_filters(filters, np.arange(count), block, moves=track.aligned)
    # The filters' own noise shrinks what they read.
    gain = filters.purity.clip(0.3, 1)
    outputs = dataclasses.replace(
        outputs,
        values=outputs.values / gain,
        predicted=outputs.predicted / gain**2,
        measured=None if outputs.measured is None else outputs.measured / gain**2,
    )
    return _Trial(track, filters, slopes, doubted, outputs, track.shifts + outputs.values, centre)


def _fast_squares(path: np.ndarray, correlation_time: float) -> np.ndarray:
    """In each frame, a measurement of the variance of what changes as fast as the noise does."""
    lag = min(max(DRIFT_FRAMES, round(3 * correlation_time)), len(path) // 4)
    # Several lags, as a vibration comes round after some of them.
    lags = range(lag, min(2 * lag, len(path) // 3) + 1, max(1, lag // 8))
    return np.mean([np.resize((path[n:] - path[:-n]) ** 2 / 2, path.shape) for n in lags], axis=0)


def _radial_share(halves: np.ndarray, centre: tuple[float, float]) -> float:
    """Of (half, 2, row, column) slopes: 1 if all point to `centre`, and 0 if anywhere."""
    (x1, y1), (x2, y2) = halves
    radial = radial_excess(centre, x1 * x2, y1 * y2, (x1 * y2 + x2 * y1) / 2).sum()
    return float(np.clip(radial / (abs((x1 * x2 + y1 * y2).sum()) + 1e-300), 0, 1))


def _without_static(trial: _Trial, found: Information) -> Information:
    """Take off what the pattern around the target would add if it lay under it, as it will."""
    track, filters, fit = trial.track, trial.filters, found.fit
    target, step = track.scene.target, track.view.stride
    assert target is not None
    white = filters.white.mean(axis=0)
    plain = np.einsum("prc,prc->p", white, white) + 1e-300
    if trial.doubted is not None:
        other = filters.of(trial.doubted.mean(axis=0))
        doubt = (2 * np.abs(np.einsum("prc,prc->p", other, other) / plain - 1)).clip(max=0.25)
        return dataclasses.replace(
            found, allowance=found.allowance + doubt, excess=found.excess + doubt
        )
    clear = target.clear[track.window][::step, ::step] & track.fitted.live
    if trial.centre is None or clear.mean() < 0.1:
        return found
    halves_everywhere = np.stack([trial.slopes[::2].mean(axis=0), trial.slopes[1::2].mean(axis=0)])
    # Rings and halo slope only towards the target, so that part of the slopes is no pattern.
    halves = halves_everywhere * clear
    halves *= np.sqrt(
        1 - _radial_share(ndimage.gaussian_filter(halves, 0.7, axes=(2, 3)), trial.centre)
    )
    weight = filters.weights**2
    covered = [max(0.1, np.average(d, weights=weight + 1e-30)) for d in decoys(clear.astype(float))]
    moved = np.stack(decoys(halves)) / np.sqrt(covered)[:, None, None, None, None]
    # If it multiplies the target's light, it is stronger under the target by this much.
    law = filters.noise.law
    origin = law.base - law.knee(1e3 * np.ptp(track.mean) + 1e-30)
    brighter = (track.mean - origin) / (np.median(track.mean[clear]) - origin)
    added, multiplied = filters.of(moved), filters.of(moved * brighter.clip(min=0))

    def energy(maps: np.ndarray) -> np.ndarray:
        return np.einsum("dprc,dprc->dp", maps[:, 0], maps[:, 1]) / plain

    share = energy(added).mean(axis=0)
    noise = energy(np.repeat(np.diff(added, axis=1) / 2, 2, axis=1)).mean(axis=0)
    if share.sum() < noise.sum() * max(0.5, 12 / np.sqrt(filters.size)):
        return found
    share = share.clip(0, 0.95)
    # A round target's own slopes show how much of that there can be.
    tangential = 1 - _radial_share(halves_everywhere * filters.weights, trial.centre)
    more = (energy(multiplied).mean(axis=0) - share).clip(0, min(0.5, tangential))
    likely = np.sqrt((more + 1e-12) / np.maximum(energy(multiplied).mean(axis=0), more + 1e-12))
    overlaps = [
        np.einsum("dprc,prc->dp", m.mean(axis=1), white) / plain for m in (added, multiplied)
    ]
    size, kept = np.diag(fit.fisher), np.sqrt(np.outer(1 - share, 1 - share))
    errors = (2 * overlaps[0] + likely * overlaps[1] + energy(added) - share) * size
    fit = dataclasses.replace(
        fit,
        fisher=fit.fisher * kept,
        attained=fit.attained * kept**2,
        static=np.diag(share * size),
        static_errors=errors[:, :, None] * np.eye(2),
    )
    return dataclasses.replace(found, fit=fit, excess=found.excess + more)


def fit_target(scene: Scene) -> TargetFit:
    """Fit the mean, the path and the noise of the scene's target."""
    view, target = scene.frames.view, scene.target
    assert target is not None
    pixels = np.prod([span.stop - span.start for span in target_window(scene, target)])

    def some(values: float) -> np.ndarray:
        # Many runs sample a slow path evenly, and long ones show the noise's memory.
        count = max(FEWEST_FITTED, int(values / pixels))
        return thinned(np.arange(len(view)), count, runs=100 if values == MOVING_VALUES else 20)

    def fitted(index: np.ndarray, follow: bool) -> tuple[Track, np.ndarray]:
        track, kept = without_misfits(
            lambda kept: fit_track(scene, index[kept], follow), len(index)
        )
        return track, index[~kept]

    pilot = some(PILOT_VALUES)
    track, misfits = fitted(pilot, False)
    trial = _trial(track, True)
    # A target that shows in the noise alone has no image to follow: aligning would make one.
    has_image = not target.channel or trial.filters.shows
    if has_image and (trial.outputs.correlated or trial.excess().any()):
        aligned, left_out = fitted(pilot, True)
        if aligned.aligned and _really_moves(trial, moving := _trial(aligned, True)):
            track, misfits, trial = aligned, left_out, moving
    index, separate = (
        some(MOVING_VALUES if track.aligned else STILL_VALUES),
        has_image and trial.outputs.measured is not None,
    )
    if separate and len(index) > len(pilot):
        track, misfits = fitted(index, track.aligned)
        trial = _trial(track, True)
    if not separate or trial.outputs.measured is None:
        track, misfits = fitted(index, False)
        trial = _trial(track, False)

    noise, outputs, count = trial.filters.noise, trial.outputs, len(track.index)
    frames = count / noise.correlation_time
    fast = _fast_squares(trial.path, noise.correlation_time)
    drift, motion = np.sqrt(excess_variance(trial.path, fast, frames / 2)), None
    if (squares := outputs.measured) is not None:
        motion = np.sqrt(trial.excess())
    else:
        squares = np.where(drift > 0, fast, (trial.path - trial.path.mean(axis=0)) ** 2)
    found = matched_information(trial.filters, track.mean, outputs, squares, 1 / count)
    found = growth(trial.filters, _without_static(trial, found))
    pattern_doubt = found.excess - MODEL_ERROR
    # Detail near the pixel's own size is aliased, and its slope is then a guess.
    found = found.widened(trial.filters.finest / 2, trial.filters.finest / 2)
    jitter = np.zeros(2) if motion is None else np.sqrt((fast - squares).mean(axis=0).clip(min=0))
    hidden = noise.hidden_share(track.mean, (trial.filters.white.mean(axis=0) ** 2).sum(axis=0))
    return TargetFit(
        track,
        noise,
        found,
        trial.path,
        motion,
        drift,
        jitter,
        hidden,
        outputs.correlated,
        pattern_doubt,
        misfits,
    )
