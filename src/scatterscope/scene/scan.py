"""A recording with known parameters: its response and residuals, and the targets that it shows."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scatterscope.scene.design import Design
from scatterscope.scene.jitter import is_white, jitters, lateral_steps, next_shifts, shifted_means
from scatterscope.scene.noise import Noise, pooled_law, without_misfits
from scatterscope.scene.noise_law import Link, fit_noise_law
from scatterscope.scene.response import Response, choose_form, frame_noise, plain_residuals
from scatterscope.scene.shares import overlap
from scatterscope.scene.shift import shift_slopes
from scatterscope.scene.spline import Spline
from scatterscope.scene.survey import GROUPS
from scatterscope.scene.targets import NoTarget, Target, find_targets
from scatterscope.scene.unknowns import SMALLEST_IMAGE, Fitted
from scatterscope.scene.view import Window
from scatterscope.stats.blocks import block_count

#: A label is stray if it lies further from the rest than they span, many times over.
FENCE = 3


@dataclass(frozen=True, eq=False)
class Recording:
    """(sample, row, column) `frames` at (sample, parameter) `offsets` from the point of interest.

    `times` count through all sets, and `places` within each. Only the `live` pixels are used.
    """

    frames: np.ndarray
    offsets: np.ndarray
    times: np.ndarray
    places: np.ndarray
    live: np.ndarray

    def only(self, index: np.ndarray) -> "Recording":
        if len(index) == len(self.frames):
            return self
        samples = (self.frames, self.offsets, self.times, self.places)
        frames, offsets, times, places = (values[index] for values in samples)
        return Recording(frames, offsets, times, places, self.live)

    def crop(self, window: Window, live: np.ndarray | bool = True) -> "Recording":
        frames = np.ascontiguousarray(self.frames[:, *window])
        return Recording(frames, self.offsets, self.times, self.places, (self.live & live)[window])


@dataclass(frozen=True, eq=False)
class Scan:
    """The fit of a `recording`. `leverage` is the share of the noise that the means take up."""

    recording: Recording
    response: Response
    fitted: Fitted
    leverage: float
    #: The residuals of `response`, which is that of the `link` of the mean if there is one.
    residuals: np.ndarray
    #: (sample, parameter): how much of each parameter the undone sideways motion was worth.
    removed: np.ndarray
    #: The variance of that motion along x and y.
    jitter: np.ndarray
    link: Link | None = None

    def blocks(self, correlation_time: float, count: int | None = None) -> np.ndarray:
        """Runs of time are dealt to the blocks in turn, so that each sees all of the scan."""
        places = self.recording.places
        size = len(np.unique(places))
        count = count or min(block_count(size, correlation_time), size)
        run = 1 if correlation_time == 1 else min(6 * correlation_time, size / count)
        rank = np.unique(places, return_inverse=True)[1]
        return (rank / max(1, run)).astype(int) % count

    @property
    def whole(self) -> Fitted:
        """As `fitted`, with the error that frames of one label share left in the residuals."""
        if self.link is not None:
            return self.fitted
        return dataclasses.replace(
            self.fitted, residuals=self.residuals.reshape(self.fitted.residuals.shape)
        )

    def mean(self, point: np.ndarray) -> np.ndarray:
        values = self.response.at(point[None])[0].reshape(self.fitted.live.shape)
        return values if self.link is None else self.link.undone(values)

    def pseudo_values(self, point: np.ndarray, order: int, block: np.ndarray) -> np.ndarray:
        """Of the mean at `point` (order 0) or its slopes (1), as maps for each block."""
        values = self.response.pseudo_values(point, order, self.residuals, block)
        values = values.reshape(*values.shape[:-1], *self.fitted.live.shape)
        if self.link is None:
            return values
        return values / self.link.slope(self.mean(point)) if order else self.link.undone(values)

    def points(self, most: int) -> np.ndarray:
        """(point, 1) offsets along the range of a single parameter."""
        levels = np.unique(self.recording.offsets)
        # A slope is poorly known at the very ends.
        evenly = levels[0] + np.ptp(levels) * (np.arange(most) + 0.5) / most
        return (levels if len(levels) <= most else evenly)[:, None]


def _steadied(
    recording: Recording, form: Spline | Design
) -> tuple[Response, np.ndarray | None, np.ndarray]:
    """The response to frames whose sideways motion has been undone, what that took off them if
    anything, and the variance of the motion."""
    offsets, frames, live = recording.offsets, recording.frames, recording.live
    response, moved = (
        Response(form, offsets, frames.reshape(len(frames), -1)),
        np.zeros_like(frames[:1]),
    )
    if min(live.shape) < SMALLEST_IMAGE:
        return response, None, np.zeros(2)
    plain = response
    shifts, some = np.zeros((len(frames), 2)), np.s_[:: max(1, frames.size // 500_000)]
    for turn in range(9):
        means = plain_residuals(response)[0].reshape(frames.shape)
        residuals, total = frames - means - moved, means + moved
        law = fit_noise_law(
            total[some][:, live, None], residuals[some][:, live, None] ** 2, len(frames)
        )
        if not turn and not jitters(*lateral_steps(residuals[some], total[some], live, law)):
            return response, None, np.zeros(2)
        if turn == 3 and not is_white(residuals[some], total[some], live, law):
            return plain, None, np.zeros(2)
        steps, errors = lateral_steps(residuals, total, live, law)
        before, shifts = shifts, next_shifts(shifts, steps, errors)
        moved = (shifted_means(means, shifts, law) - means) * live
        response = Response(form, offsets, (frames - moved).reshape(len(frames), -1))
        if turn > 3 and np.abs(shifts - before).mean() < 0.004:
            break
    return response, moved, shifts.var(axis=0)


def _scan(recording: Recording, form: Spline | Design) -> Scan:
    offsets, (count, *shape) = recording.offsets, recording.frames.shape
    response, moved, jitter = _steadied(recording, form)
    means, residuals, leverage = plain_residuals(response)
    own = frame_noise(response, residuals) if isinstance(form, Spline) else None
    noise, leverage = own or (residuals, leverage)
    seen = means.reshape(count, *shape)
    removed = np.zeros(offsets.shape)
    if moved is not None:
        seen, along = seen + moved, response.at(offsets, 1)
        removed = (along @ moved.reshape(count, -1, 1))[..., 0] / ((along**2).sum(axis=2) + 1e-30)

    def slopes(index: np.ndarray) -> np.ndarray:
        maps = response.at(offsets[index], 1).reshape(len(index), -1, *shape)
        if min(shape) < SMALLEST_IMAGE:
            return maps
        return np.concatenate([maps, shift_slopes(seen[index])], axis=1)

    fitted = Fitted(
        noise.reshape(count, *shape),
        seen,
        slopes,
        recording.live,
        recording.times,
        recording.times // max(3, count // 100),
        np.lexsort(offsets.T),
    )
    if isinstance(form, Spline) or not fitted.is_image:
        return Scan(recording, response, fitted, leverage, residuals, removed, jitter)
    link = Link.of(pooled_law(fitted, fitted.residuals), float(means.max()))
    slope = link.slope(means)
    linked = Response(form, offsets, link(means) + slope * (response.values - means))
    return Scan(recording, linked, fitted, leverage, slope * residuals, removed, jitter, link)


def far_labels(labels: np.ndarray) -> np.ndarray:
    """The few (sample, parameter) labels that lie far beyond all others, as typing errors do."""
    low, high = np.quantile(labels, [0.05, 0.95], axis=0)
    reach = FENCE * (high - low)
    return (((labels < low - reach) | (labels > high + reach)) & (reach > 0)).any(axis=1)


def fit_scan(recording: Recording, screen: bool = True) -> tuple[Scan, np.ndarray]:
    """The scan, and the samples that `screen` has left out of it for not fitting their labels."""
    usable, parameters = np.ones(len(recording.frames), bool), recording.offsets.shape[1]
    for remaining in (2, 1, 0):
        part = recording.only(index := np.flatnonzero(usable))
        pixels = part.frames.reshape(len(index), -1)
        lit = part.live.ravel() if not part.live.all() else np.s_[:]
        form, members = choose_form(part.offsets, pixels[:, lit])
        if isinstance(form, Spline) and (steady := _steadied(part, form))[1] is not None:
            # The motion has hidden detail from the first choice.
            form, members = choose_form(part.offsets, steady[0].values[:, lit])
        part = part.only(members)
        if not screen:
            return _scan(part, form), np.zeros(0, int)
        scan, kept = without_misfits(
            lambda kept, part=part, form=form: _scan(part.only(np.flatnonzero(kept)), form),  # type: ignore[misc]
            len(members),
            parameters,
        )
        usable[index[members[~kept]]] = False
        if kept.all() or not remaining:
            break
    return scan, np.flatnonzero(~usable)


def scan_targets(
    scan: Scan, noise: Noise, static: np.ndarray | float = 0.0
) -> list[tuple[Target, Window]]:
    """The separate targets of a scan, where they are sharpest, and a window that holds each one's
    defocused image. `static` is the background's mean."""
    if not scan.fitted.is_image:
        return []
    offsets = scan.recording.offsets
    points = scan.points(24) if offsets.shape[1] == 1 else 0 * offsets[:1]
    sharpness = np.array([(scan.mean(point) - static).var() for point in points])
    point = points[sharpness.argmax()]
    if (scan.mean(0 * point) - static).var() > 0.7 * sharpness.max():
        point = 0 * point
    maps = np.zeros((GROUPS, 3, *scan.fitted.live.shape))
    maps[:, 0] = scan.pseudo_values(point, 0, scan.blocks(noise.correlation_time, GROUPS)) - static
    try:
        targets = find_targets(maps, np.sqrt(noise.law(scan.mean(point))))
    except NoTarget:
        return []
    image = maps[:, 0].mean(axis=0)
    if len(targets) > 2 and np.median([overlap(image, target) for target in targets]) > 0.3:
        return []  # They are the grains of one pattern.
    windows = []
    for target in targets:
        reach = max(24, int(np.sqrt(target.support.sum())))
        (box,) = ndimage.find_objects(target.cell.astype(int))
        rows, columns = (
            slice(max(span.start, round(centre) - reach), min(span.stop, round(centre) + reach + 1))
            for span, centre in zip(box, target.centre, strict=True)
        )
        windows.append((rows, columns))
    return list(zip(targets, windows, strict=True))
