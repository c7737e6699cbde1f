"""The bound from samples with known parameters: stepped sets, or frames with labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from scatterscope.bound.choice import needs_features, surer
from scatterscope.bound.curves import Scaling
from scatterscope.bound.effects import HARDLY
from scatterscope.bound.features.experiment import FEWEST_SAMPLES
from scatterscope.bound.information import Information
from scatterscope.bound.interval import Verdict
from scatterscope.bound.result import BoundResult, Curve, Picture
from scatterscope.bound.scanned import ScanModel
from scatterscope.bound.slopes.local import fit_features
from scatterscope.bound.slopes.steps import step_findings
from scatterscope.bound.tiles import WholeScan, fit_whole_scan
from scatterscope.core.digits import unit_symbol
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.scene import policy
from scatterscope.scene.design import Design
from scatterscope.scene.samples import Samples
from scatterscope.scene.view import View, Window
from scatterscope.stats.correlation import revival

MOST_PARAMETERS = 24
#: Features may find this many times the matched filters' J before those no longer give the curve.
MOST_GAIN = 3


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


def _brightness_findings(
    model: ScanModel, counted: Verdict, bare: Verdict, names: Sequence[str], units: Sequence[str]
) -> list[Finding]:
    effects, findings = model.effects, []
    for index, name in enumerate(names):
        crb, without, share = counted.crb[index], bare.crb[index], 1 - effects.bare[index]
        if crb is None or not effects.light_changes[index] or share < policy.TRIFLE:
            continue
        if effects.is_shift[index]:
            message = (
                f"The overall brightness changes with {name}, beyond what its shift explains, as "
                "when the light drifts. That was left out."
            )
            findings.append(Finding("brightness_left_out", message))
        elif (share := 1 - (crb / without) ** 2 if without else 1.0) > policy.TRIFLE:
            rest = f"is {without:.3g} {unit_symbol(units[index])}" if without else "does not exist"
            message = (
                f"{share:.0%} of the information about {name} is a change of overall brightness. "
                f"If that is drift of the light, or unknown in use, the bound {rest}."
            )
            findings.append(Finding("brightness_counts", message))
    return findings


def _require_shifts(model: ScanModel, verdict: Verdict, scaling: Scaling, pixel: float) -> None:
    """`pixel` is the length of a prepared pixel in the parameters' unit."""
    pace = model.effects.pixels_per_unit * pixel / scaling.spread
    for name, crb, share, moves in zip(
        scaling.names, verdict.crb, model.effects.shift_share, pace, strict=True
    ):
        if crb and model.scan.fitted.is_image and share < HARDLY and not 0.5 < moves < 2:
            raise InputError(
                f"--pixel-size converts pixels, but {name} does not shift the image. Drop it, and "
                f"name the unit of {name} with --unit."
            )


def _period(model: ScanModel, samples: Samples) -> int | None:
    """After how many frames the first set's noise comes round again, if it does."""
    times = model.scan.fitted.times
    first = times < samples.sets[0].times[-1]
    return revival(model.noise.series[first], times[first]) if first.sum() > 20 else None


def _with_features(
    whole: WholeScan, samples: Samples, scaling: Scaling, usable: bool, **options: Any
) -> tuple[Information, np.ndarray | None, Window | None]:
    """The matched filters' information or, if they surely find more, that of the features, with
    the share of it that their steps keep and the window that they cover."""
    model, (filters, outputs) = whole.model, whole.model.central
    weight = (filters.white.mean(axis=0) ** 2).sum(axis=0)
    hidden = model.noise.hidden_share(model.scan.mean(model.origin), weight)
    unseen = (6 * whole.central.fit.error() > np.diag(whole.central.fit.fisher)).all()
    if not needs_features(whole.central, hidden, outputs.correlated, whole.thinned, unseen):
        return whole.central, None, None
    matched = whole.central.widened(min(hidden, 0.3))
    if not usable or whole.tiled or min(map(len, samples.sets)) < FEWEST_SAMPLES:
        return matched, None, None
    experiment, estimate, kept = fit_features(
        samples.without(whole.strays), scaling.spread, **options
    )
    # Beside a spline, which holds everywhere, a polynomial must be fine enough as it is.
    if (
        kept is not None
        and not isinstance(model.scan.response.form, Design)
        and abs(kept - 1).max() > 0.1
    ):
        return matched, None, None
    found = surer(matched, estimate.scaled(np.where(model.effects.is_shift, model.effects.bare, 1)))
    return (found, None, None) if found.learned_share is None else (found, kept, experiment.window)


def _curve(whole: WholeScan, found: Information, scaling: Scaling) -> Curve | None:
    """What features add at the point of interest, they are taken to add all along the scan."""
    gain = np.diag(found.fit.fisher) / np.diag(whole.central.fit.fisher).clip(min=1e-300)
    along = whole.along
    if found.learned_share is not None:
        doubt = np.abs(1 - 1 / gain.clip(min=0.1))
        along = [
            part.scaled(gain).widened(doubt, doubt) for part in along if 0 < gain[0] < MOST_GAIN
        ]
    return scaling.curve(whole.points, along, whole.model.kept)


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
    scaling = Scaling(samples.names, np.sqrt((samples.offsets**2).mean(axis=0)), point)
    whole, view = fit_whole_scan(samples, scaling), View.whole(samples.sets[0])
    model, count = whole.model, len(samples) - len(whole.strays)
    counted, bare = (scaling.verdict(part, model.kept) for part in (whole.central, whole.bare))
    if pixel is not None:
        _require_shifts(model, counted, scaling, pixel * view.pitch)
    findings = _brightness_findings(model, counted, bare, samples.names, units)
    for frames, start in zip(samples.sets, samples.starts, strict=False):
        own = whole.strays[(whole.strays >= start) & (whole.strays < start + len(frames))]
        findings += policy.misfit_findings(frames, own - start, point is not None)

    period, turns = _period(model, samples), 1.0
    found, kept, window = _with_features(
        whole, samples, scaling, period is None, learn=learn, seed=seed, device=device
    )
    if period is not None:
        findings.append(policy.repeat_finding(samples.sets[0], period))
        turns = max(1.0, len(samples.sets[0]) / period)
        doubt = 2 * np.sqrt(2 * turns * model.correlation_time / count)
        found = found.widened(doubt, doubt)
    unchecked = kept is None and model.sharpness is None and np.diag(found.fit.fisher).max() > 1
    kept = model.kept if kept is None else kept
    verdict, curve = scaling.verdict(found, kept), _curve(whole, found, scaling)
    findings += step_findings(samples, kept, unchecked)
    findings += policy.sample_findings(count, model.correlation_time, found.is_rough())

    frame = {"crb": verdict.crb, "crb_interval": verdict.crb_interval, "curve": curve}
    targets = [t if t.crb else dataclasses.replace(t, **frame) for t in whole.targets]  # type: ignore[arg-type]
    scatter = zip(verdict.crb, model.at(model.origin).scatter * scaling.spread, strict=True)
    shown = view.crop(window) if window and samples.image else view
    return BoundResult(
        **verdict.fields(findings),
        parameters=tuple(samples.names),
        units=tuple(units),
        method="score",
        crb_with_motion=tuple(crb and float(np.hypot(crb, more)) for crb, more in scatter),
        targets=tuple(sorted(targets, key=lambda target: target.crb[0] or np.inf)),
        curve=curve,
        frames=count,
        effective_frames=count / model.correlation_time / turns,
        scale=scale,
        diagnostics=found.diagnostics()
        | {"kept_by_steps": kept, "correlation_time": model.correlation_time},
        pictures={
            "mean_frame": Picture(whole.mean.reshape(view.shape), view.extent),
            "information": Picture(found.information_map.reshape(shown.shape), shown.extent),
        },
        tables=found.tables(samples.names, count, scaling.spread * np.sqrt(kept)),
    )
