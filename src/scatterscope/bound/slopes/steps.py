"""Whether measured steps are fine enough for a slope."""

import dataclasses

import numpy as np
from scipy import ndimage

from scatterscope.bound.features.fixed import Estimate
from scatterscope.bound.information import cross_fit
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.scene.derivative import gradient
from scatterscope.scene.design import LEAST_KEPT
from scatterscope.scene.policy import TRIFLE
from scatterscope.scene.samples import Samples
from scatterscope.scene.shift import whole_pixel_shifts


def bend_of(estimate: Estimate) -> np.ndarray:
    """(θᵢ² coefficient / θᵢ coefficient)², in the metric Σ⁻¹, or 0 where it is not significant."""
    collected, slope = estimate.collected, estimate.fit
    assert collected.bends is not None
    moments = dataclasses.replace(collected.moments, slopes=collected.bends)
    (bend,) = cross_fit(moments.select(None, slope.size), [slope.size])
    clear = (np.diag(bend.fisher) > 3 * bend.error()) & (np.diag(slope.fisher) > 3 * slope.error())
    return np.where(clear, np.diag(bend.fisher), 0) / np.where(clear, np.diag(slope.fisher), 1)


def _shift_between(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """The (x, y) by which the image `second` is `first` shifted, or None if it is not."""
    before, after = gradient(first), gradient(second)
    (shift,), (likeness,) = whole_pixel_shifts(before, after[None])
    if np.abs(shift).max() >= 3:
        return shift if likeness > 0.7 else None
    slopes, change = (before + after).reshape(2, -1).T / 2, (first - second).ravel()
    shift = np.linalg.lstsq(slopes, change)[0]
    return shift if ((slopes @ shift) ** 2).sum() > 0.5 * (change**2).sum() else None


def sharpness_of_shift(
    mean: np.ndarray, slopes: np.ndarray, points: np.ndarray
) -> np.ndarray | None:
    """Two values of θ show no curvature. But if one image is the other shifted, its detail does."""
    sharpness, mean = [], ndimage.gaussian_filter(mean, 0.7)
    for slope, offsets in zip(
        ndimage.gaussian_filter(slopes, 0.7, axes=(1, 2)), points.T, strict=True
    ):
        first, second = (mean + end * slope for end in (offsets.min(), offsets.max()))
        if (shift := _shift_between(first, second)) is None:
            return None
        along = np.tensordot(shift, gradient(first), 1)
        again = np.tensordot(shift, gradient(along), 1)
        # A Gaussian spectrum has ⟨k⁴⟩ = 3⟨k²⟩².
        sharpness.append((again**2).sum() / (3 * (along**2).sum()) / np.ptp(offsets) ** 2)
    return np.array(sharpness)


def step_findings(samples: Samples, kept: np.ndarray, unchecked: bool) -> list[Finding]:
    """Refuse steps that keep too little of each parameter's information, and report the others."""
    findings = []
    for name, share in zip(samples.names, kept, strict=True):
        if not LEAST_KEPT <= share <= 1 / LEAST_KEPT:
            raise InputError(
                f"{samples.name}: the steps in {name} are too coarse for a slope: they would keep "
                f"about {min(share, 1 / share):.0%} of the information. Use steps under a third of "
                "the target's width or, for a position, frames of the target at rest alone."
            )
        if abs(1 - share) > TRIFLE:
            message = (
                f"The spacing of the values of {name} keeps about {share:.0%} of the "
                "information. The bound is corrected for that, and its interval widened."
            )
            findings.append(Finding("coarse_step", message))
    if unchecked:
        message = (
            "The two sets hardly overlap, and two values cannot show whether the response between "
            "them is straight. If it bends, the true bound is lower. To have that checked, give "
            "samples at the value between them too."
        )
        findings.append(Finding("step_unchecked", message))
    return findings
