"""The bound from samples with known parameters: stepped sets, or frames with labels."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch

from scatterscope.bound.choice import needs_features, surer
from scatterscope.bound.effects import HARDLY
from scatterscope.bound.features.experiment import FEWEST_SAMPLES
from scatterscope.bound.information import Information
from scatterscope.bound.interval import Verdict, judge
from scatterscope.bound.result import BoundResult, Curve, Picture, TargetBound, unit_symbol
from scatterscope.bound.scanned import ScanModel
from scatterscope.bound.slopes.local import fit_features
from scatterscope.bound.slopes.steps import step_findings
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.progress import track
from scatterscope.scene import policy
from scatterscope.scene.design import Design
from scatterscope.scene.samples import Samples
from scatterscope.scene.scan import fit_scan, scan_targets
from scatterscope.scene.view import View, Window
from scatterscope.stats.blocks import thinned
from scatterscope.stats.correlation import revival

MOST_PARAMETERS = 24
#: Pixel values that are fitted at once. A longer recording is thinned, down to `FEWEST_FITTED`
#: frames, and a larger one is cut into tiles, whose information adds up.
MOST_VALUES, FEWEST_FITTED = 2.2e7, 600
CURVE_POINTS = 41


def _check(samples: Samples) -> None:
    names = np.array(samples.names)
    if len(samples) < policy.FEWEST_FRAMES * 0.75 or min(map(len, samples.sets)) < 5:
        fewest = min(samples.sets, key=len)
        raise InputError(
            f"{fewest.name}: has {len(fewest)} samples, too few for a bound. At least "
            f"{policy.FEWEST_FRAMES} are needed in all, and 5 in each set. An array of vectors "
            "must be (sample, feature)."
        )
    if len(names) > MOST_PARAMETERS:
        raise InputError(f"There are {len(names)} parameters, and the limit is {MOST_PARAMETERS}.")
    for name, size in zip(names, np.abs(samples.offsets).max(axis=0), strict=True):
        if not 1e-100 < size < 1e100:
            raise InputError(
                f"The steps in {name} are of size {size:g}. Give them in another unit."
            )
    values, vectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(samples.offsets.T)))
    if values[0] < 0.005:
        tied = names[np.abs(vectors[:, 0]) > 0.1]
        raise InputError(
            f"The labels {' and '.join(tied)} vary together (correlation {1 - values[0]:.4f}), so "
            "their effects cannot be told apart. Ask for one of them, or vary them independently."
        )


def _tiles(shape: tuple[int, int], frames: int) -> list[Window]:
    count = int(np.ceil(np.sqrt(frames * shape[0] * shape[1] / MOST_VALUES / 1.001)))
    rows, columns = (
        np.unique(np.linspace(0, side, count + 1).astype(int)).tolist() for side in shape
    )
    return [
        (slice(*down), slice(*across))
        for down in zip(rows[:-1], rows[1:], strict=True)
        for across in zip(columns[:-1], columns[1:], strict=True)
    ]


@dataclass(frozen=True, eq=False)
class _Measure:
    """Turns J, for offsets in units of `spread` from `point`, into bounds."""

    names: Sequence[str]
    spread: np.ndarray
    point: np.ndarray | None

    def verdict(self, found: Information, kept: np.ndarray) -> Verdict:
        # Few steps can hide far more detail than their curvature shows.
        doubt, units = np.abs(1 - kept) / 2, self.spread * np.sqrt(kept)
        return judge(
            found.fit, found.allowance + 3 * doubt, found.excess + doubt, self.names, units
        )

    def curve(self, points: np.ndarray, along: list[Information], kept: np.ndarray) -> Curve | None:
        if not along or self.point is None:
            return None
        verdicts = [self.verdict(found, kept) for found in along]
        return Curve(
            tuple((self.point + points * self.spread)[:, 0].tolist()),
            tuple(verdict.crb[0] for verdict in verdicts),
            tuple(verdict.crb_interval[0] for verdict in verdicts),
        )


@dataclass(frozen=True, eq=False)
class _Tile:
    """What a part of the frames holds: at the point, without brightness, and along the scan."""

    window: Window
    central: Information
    bare: Information
    along: list[Information]
    targets: list[TargetBound]
    mean: np.ndarray


def _targets(
    model: ScanModel, measure: _Measure, points: np.ndarray, view: View
) -> list[TargetBound]:
    """Each target's own bounds. A lone target's are left empty, since they are the whole frame's."""
    found = scan_targets(model.scan, model.noise, 0.0 if model.static is None else model.static)
    if len(found) == 1:
        return [TargetBound(*view.position(*found[0][0].centre), (), ())]
    # Targets that the scan carries along do not stay in their own part of the frame.
    travel = model.effects.pixels_per_unit * np.ptp(model.scan.recording.offsets, axis=0)
    bounds = []
    for target, window in track(found, "Fitting targets", len(found)):
        part = model.scan.recording.crop(window, target.cell)
        own = ScanModel.fit(
            fit_scan(part, screen=False)[0], None if model.static is None else model.static[window]
        )
        verdict = measure.verdict(own.at(own.origin).information, own.kept)
        stays = travel[model.effects.is_shift].sum() < min(part.live.shape) / 4
        along = [own.at(point).information for point in points[: len(points) * bool(stays)]]
        place = view.position(*target.centre)
        curve = measure.curve(points, along, own.kept)
        bounds.append(TargetBound(*place, verdict.crb, verdict.crb_interval, None, curve))
    return bounds


def _brightness_findings(
    model: ScanModel, counted: Verdict, bare: Verdict, names: Sequence[str], units: Sequence[str]
) -> list[Finding]:
    effects, findings = model.effects, []
    for index, name in enumerate(names):
        crb, without, share = counted.crb[index], bare.crb[index], 1 - effects.bare[index]
        if crb is None or not effects.light_changes[index] or share < 0.02:
            continue
        if effects.is_shift[index]:
            message = (
                f"The overall brightness changes with {name}, beyond what its shift explains, as "
                "when the light drifts. That was left out."
            )
            findings.append(Finding("brightness_left_out", message))
        elif (share := 1 - (crb / without) ** 2 if without else 1.0) > 0.02:
            rest = f"is {without:.3g} {unit_symbol(units[index])}" if without else "does not exist"
            message = (
                f"{share:.0%} of the information about {name} is a change of overall brightness. "
                f"If that is drift of the light, or unknown in use, the bound {rest}."
            )
            findings.append(Finding("brightness_counts", message))
    return findings


def _require_shifts(model: ScanModel, verdict: Verdict, measure: _Measure, pixel: float) -> None:
    """`pixel` is the length of a prepared pixel in the parameters' unit."""
    pace = model.effects.pixels_per_unit * pixel / measure.spread
    for name, crb, share, moves in zip(
        measure.names, verdict.crb, model.effects.shift_share, pace, strict=True
    ):
        if crb and model.scan.fitted.is_image and share < HARDLY and not 0.5 < moves < 2:
            raise InputError(
                f"--pixel-size converts pixels, but {name} does not shift the image. Drop it, and "
                f"name the unit of {name} with --unit."
            )


def bound_measured(
    samples: Samples,
    units: Sequence[str],
    scale: str,
    *,
    point: np.ndarray | None = None,
    pixel: float | None = None,
    learn: bool = True,
    seed: int = 0,
    device: torch.device,
) -> BoundResult:
    """The bound at offset zero, in `units`, which `scale` spells out.

    `point` holds the labels' values there. Give `pixel`, the length of an unbinned pixel, if the
    offsets have been converted from pixels.
    """
    _check(samples)
    measure = _Measure(samples.names, np.sqrt((samples.offsets**2).mean(axis=0)), point)
    most = max(FEWEST_FITTED, int(MOST_VALUES / 2 / np.prod(samples.shape)))
    index = thinned(np.arange(len(samples)), most, runs=most // 8)
    view, background = View.whole(samples.sets[0]), samples.background()
    tiles: list[_Tile] = []
    strays, model, blocks = np.zeros(0, int), None, None
    for window in _tiles(samples.shape, len(index)):
        recording = samples.recording(index, measure.spread, window)
        if not recording.live.any():
            continue
        scan, misfits = fit_scan(recording)
        strays = np.union1d(strays, index[misfits])
        part = ScanModel.fit(scan, None if background is None else background[window], blocks)
        blocks = int(part.block.max()) + 1
        if not tiles:
            curved = point is not None and len(point) == 1
            points = scan.points(CURVE_POINTS) if curved else np.zeros((0, 1))
        central = part.at(part.origin)
        changes = (part.effects.light_changes & ~part.effects.is_shift).any()
        tiles.append(
            _Tile(
                window,
                central.information,
                part.at(part.origin, bare=True).information if changes else central.information,
                [part.at(p).information for p in track(points, "Following the scan", len(points))],
                _targets(part, measure, points, view.crop(window)),
                scan.mean(part.origin),
            )
        )
        strengths = [np.trace(tile.central.fit.fisher) for tile in tiles]
        if strengths[-1] >= max(strengths):
            model, strongest = part, central
    if model is None:
        raise InputError(policy.CONSTANT.format(samples.name))

    def total(parts: Sequence[Information]) -> Information:
        return reduce(Information.plus, parts)

    matched, kept = total([tile.central for tile in tiles]), model.kept
    if pixel is not None:
        _require_shifts(model, measure.verdict(matched, kept), measure, pixel * view.pitch)
    unchecked, noise, count = model.sharpness is None, model.noise, len(samples) - len(strays)
    findings = policy.misfit_findings(
        samples.sets[0], strays[strays < samples.starts[1]], point is not None
    )
    findings += _brightness_findings(
        model,
        *(
            measure.verdict(total(p), kept)
            for p in ([t.central for t in tiles], [t.bare for t in tiles])
        ),
        samples.names,
        units,
    )
    first = noise.fitted.times < samples.sets[0].times[-1]
    period = revival(noise.series[first], noise.fitted.times[first]) if first.sum() > 20 else None
    turns = 1.0 if period is None else max(1.0, len(samples.sets[0]) / period)
    if period is not None:
        findings.append(policy.repeat_finding(samples.sets[0], period))
        doubt = 2 * np.sqrt(2 * turns * model.correlation_time / count)
        matched = matched.widened(doubt, doubt)

    mean, shares = np.zeros((2, *samples.shape))
    for tile, strength in zip(tiles, strengths, strict=True):
        mean[tile.window] = tile.mean
        shares[tile.window] = tile.central.information_map * strength / (sum(strengths) + 1e-300)
    found, window = (
        dataclasses.replace(matched, information_map=shares),
        np.s_[0 : samples.shape[0], 0 : samples.shape[1]],
    )
    hidden = noise.hidden_share(
        model.scan.mean(model.origin), (strongest.filters.white.mean(axis=0) ** 2).sum(axis=0)
    )
    if needs_features(matched, hidden, model.central[1].correlated, len(index) < len(samples) / 2):
        found = found.widened(min(hidden, 0.3))
        if period is None and min(map(len, samples.sets)) >= FEWEST_SAMPLES and len(tiles) == 1:
            experiment, estimate, share = fit_features(
                samples.without(strays), measure.spread, learn, seed, device
            )
            counted = np.where(model.effects.is_shift, model.effects.bare, 1)
            # Beside a spline, which holds everywhere, a polynomial must be fine enough as it is.
            fine = (
                share is None or isinstance(model.scan.response.form, Design) or share.min() > 0.9
            )
            found = surer(found, estimate.scaled(counted)) if fine else found
            if found.learned_share is not None:
                kept, unchecked = (kept, unchecked) if share is None else (share, False)
                window = experiment.window

    verdict = measure.verdict(found, kept)
    findings += step_findings(samples, kept, unchecked and np.diag(found.fit.fisher).max() > 1)
    findings += policy.sample_findings(count, model.correlation_time, found.is_rough())
    # What features add at the point, they are taken to add all along the scan.
    gain = np.diag(found.fit.fisher) / np.diag(matched.fit.fisher).clip(min=1e-300)
    along = [total(parts) for parts in zip(*(tile.along for tile in tiles), strict=True)]
    if found.learned_share is not None and gain.max() < 3:
        doubt = np.abs(1 - 1 / gain)
        along = [part.scaled(gain).widened(doubt, doubt) for part in along]
    curve = measure.curve(points, along if gain.max() < 3 else [], kept)
    targets = [target for tile in tiles for target in tile.targets]
    if len(targets) == 1:
        targets = [
            TargetBound(targets[0].x, targets[0].y, verdict.crb, verdict.crb_interval, None, curve)
        ]
    targets = sorted((t for t in targets if t.crb), key=lambda target: target.crb[0] or np.inf)

    shown = view.crop(window) if samples.image else view
    scatter = strongest.scatter * measure.spread
    return BoundResult(
        **verdict.fields(findings),
        parameters=tuple(samples.names),
        units=tuple(units),
        method="score",
        crb_with_motion=tuple(
            c and float(np.hypot(c, s)) for c, s in zip(verdict.crb, scatter, strict=True)
        ),
        targets=tuple(targets),
        curve=curve,
        frames=count,
        effective_frames=count / model.correlation_time / turns,
        scale=scale,
        diagnostics=found.diagnostics()
        | {"kept_by_steps": kept, "correlation_time": model.correlation_time},
        pictures={
            "mean_frame": Picture(mean.reshape(view.shape), view.extent),
            "information": Picture(found.information_map.reshape(shown.shape), shown.extent),
        },
        tables=found.tables(samples.names, count, measure.spread * np.sqrt(kept)),
    )
