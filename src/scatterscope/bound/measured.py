"""The bound from samples with known parameters: stepped sets, or frames with labels."""

import dataclasses

import numpy as np
import torch
from scipy import ndimage, signal

from scatterscope.bound.derivative import gradient
from scatterscope.bound.design import LEAST_KEPT, Design, best_design, candidates
from scatterscope.bound.information import cross_fit
from scatterscope.bound.regression import Regression
from scatterscope.bound.result import BoundResult, Picture
from scatterscope.bound.samples import Samples
from scatterscope.bound.scene import FEWEST_FRAMES
from scatterscope.bound.score import Estimate, add_learned, fit_fixed
from scatterscope.bound.timing import sample_findings
from scatterscope.bound.verdict import judge
from scatterscope.bound.view import View
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding

MOST_PARAMETERS = 24


def _check(samples: Samples) -> None:
    names = np.array(samples.names)
    for frames in samples.sets:
        if len(frames) < FEWEST_FRAMES:
            raise InputError(
                f"{frames.name}: has {len(frames)} samples, too few for a bound. At least "
                f"{FEWEST_FRAMES} are needed. An array of vectors must be (sample, feature)."
            )
    if len(names) > MOST_PARAMETERS:
        raise InputError(f"There are {len(names)} parameters, and the limit is {MOST_PARAMETERS}.")
    values, vectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(samples.offsets.T)))
    if values[0] < 0.005:
        tied = names[np.abs(vectors[:, 0]) > 0.1]
        raise InputError(
            f"The labels {' and '.join(tied)} vary together (correlation {1 - values[0]:.4f}), so "
            "their effects cannot be told apart. Ask for one of them, or vary them independently."
        )


def _bend(estimate: Estimate) -> np.ndarray:
    """(θᵢ² coefficient / θᵢ coefficient)², in the metric Σ⁻¹, or 0 where it is not significant."""
    moments, slope = estimate.moments, estimate.fit
    assert estimate.bends is not None
    bends = estimate.bends[:, :, : len(moments.ridge)]
    (bend,) = cross_fit(dataclasses.replace(moments, slopes=bends), [len(moments.ridge)])
    clear = (np.diag(bend.fisher) > 3 * bend.error()) & (np.diag(slope.fisher) > 3 * slope.error())
    return np.where(clear, np.diag(bend.fisher), 0) / np.where(clear, np.diag(slope.fisher), 1)


def _shift_between(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """The (x, y) by which the image `second` is `first` shifted, or None if it is not."""
    before, after = gradient(first), gradient(second)
    match = signal.fftconvolve(after, before[:, ::-1, ::-1], axes=(1, 2)).sum(axis=0)
    shift = (np.array(np.unravel_index(match.argmax(), match.shape)) - first.shape + 1)[::-1]
    if np.abs(shift).max() >= 3:
        return shift if match.max() > 0.7 * np.sqrt((before**2).sum() * (after**2).sum()) else None
    slopes, change = (before + after).reshape(2, -1).T / 2, (first - second).ravel()
    shift = np.linalg.lstsq(slopes, change)[0]
    return shift if ((slopes @ shift) ** 2).sum() > 0.5 * (change**2).sum() else None


def _sharpness_of_shift(experiment: Regression) -> np.ndarray | None:
    """Two values of θ show no curvature. But if one image is the other shifted, its detail does."""
    if not experiment.samples.image:
        return None
    design, sharpness = experiment.design, []
    means = ndimage.gaussian_filter(experiment.trend.mean, 0.7, axes=(1, 2))
    for slope, offsets in zip(means[design.linear], design.offsets.T, strict=True):
        first, second = (means[0] + end * slope for end in (offsets.min(), offsets.max()))
        if (shift := _shift_between(first, second)) is None:
            return None
        along = np.tensordot(shift, gradient(first), 1)
        again = np.tensordot(shift, gradient(along), 1)
        # A Gaussian spectrum has ⟨k⁴⟩ = 3⟨k²⟩².
        sharpness.append((again**2).sum() / (3 * (along**2).sum()) / np.ptp(offsets) ** 2)
    return np.array(sharpness)


def _settle(
    samples: Samples, designs: list[Design], device: torch.device
) -> tuple[Regression, Estimate, np.ndarray | None]:
    """Fit with the widest design, then with those that the curvature seen so far calls for."""
    design, sharpness = designs[0], np.zeros(len(samples.names))
    near = design.near(sharpness)
    for _ in range(4):
        experiment = Regression(samples, design, near, device)
        estimate = fit_fixed(experiment)
        if not design.squares:
            return experiment, estimate, _sharpness_of_shift(experiment)
        sharpness = design.sharpness(_bend(estimate))
        design = best_design([other for other in designs if other.squares], sharpness)
        near = design.near(sharpness)
        if design is experiment.design and near.sum() > 0.7 * experiment.near.sum():
            break
    return experiment, estimate, sharpness


def bound_measured(
    samples: Samples,
    unit: str,
    scale: str,
    *,
    learn: bool = True,
    seed: int = 0,
    device: torch.device,
) -> BoundResult:
    """The bound at offset zero. The samples' offsets are in `unit`, which `scale` spells out."""
    _check(samples)
    spread = np.sqrt((samples.offsets**2).mean(axis=0))
    experiment, estimate, sharpness = _settle(samples, candidates(samples.offsets / spread), device)
    design = experiment.design
    if learn:
        estimate = add_learned(experiment, estimate, seed)
        if estimate.learned_share.max() > 0.5 and design.squares:
            sharpness = design.sharpness(_bend(estimate))

    findings = sample_findings(len(design.members), experiment.correlation_time)
    kept = np.ones(len(spread)) if sharpness is None else design.kept(sharpness)
    for name, share in zip(samples.names, kept, strict=True):
        if not LEAST_KEPT <= share <= 1 / LEAST_KEPT:
            raise InputError(
                f"{samples.name}: the steps in {name} are too coarse for a slope: they would keep "
                f"about {min(share, 1 / share):.0%} of the information. Use steps under a third of "
                "the target's width or, for a position, frames of the target at rest alone."
            )
        if abs(1 - share) > 0.02:
            message = (
                f"The steps in {name} keep about {share:.0%} of the information. The bound is "
                "corrected for that, and its interval widened. Smaller steps need no correction."
            )
            findings.append(Finding("coarse_step", message))
    if sharpness is None and np.diag(estimate.fit.fisher).max() > 1:
        message = (
            "The two sets hardly overlap, and two values cannot show whether the response between "
            "them is straight. If it bends, the true bound is lower. To have that checked, give "
            "samples at the value between them too."
        )
        findings.append(Finding("step_unchecked", message))
    doubt, units = np.abs(1 - kept) / 2, spread * np.sqrt(kept)
    verdict = judge(
        estimate.fit, estimate.allowance + doubt, estimate.excess + doubt, samples.names, units
    )
    frames = samples.sets[0]
    pictures = {
        "mean_frame": Picture(
            experiment.mean_frame.reshape(frames.shape[1:]), View.whole(frames).extent
        )
    }
    if samples.image:
        pictures["information"] = Picture(
            estimate.information_map, View.whole(frames).crop(experiment.window).extent
        )
    else:
        pictures["information"] = Picture(
            estimate.information_map.reshape(frames.shape[1:]), View.whole(frames).extent
        )
    return BoundResult(
        **vars(verdict) | {"findings": (*verdict.findings, *findings)},
        parameters=tuple(samples.names),
        unit=unit,
        method="score",
        frames=len(design.members),
        effective_frames=len(design.members) / experiment.correlation_time,
        scale=scale,
        diagnostics=estimate.diagnostics()
        | {"kept_by_steps": kept, "correlation_time": experiment.correlation_time},
        pictures=pictures,
        tables=estimate.tables(samples.names, len(design.members), units),
    )
