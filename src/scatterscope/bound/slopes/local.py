"""The information in features of samples with known parameters, about the point of interest."""

import numpy as np
import torch

from scatterscope.bound.features.fixed import Estimate, fit_fixed
from scatterscope.bound.features.learned import add_learned
from scatterscope.bound.information import information_scale
from scatterscope.bound.slopes.regression import SLOW, Regression
from scatterscope.bound.slopes.steps import bend_of, sharpness_of_shift
from scatterscope.scene.design import Design, best_design, candidates
from scatterscope.scene.samples import Samples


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
            if not samples.image:
                return experiment, estimate, None
            mean = experiment.trend.mean
            return (
                experiment,
                estimate,
                sharpness_of_shift(mean[0], mean[design.linear], design.offsets),
            )
        sharpness = design.stencil.sharpness(bend_of(estimate))
        design = best_design([other for other in designs if other.squares], sharpness)
        near = design.near(sharpness)
        if design is experiment.design and near.sum() > 0.7 * experiment.near.sum():
            break
    if experiment.correlation_time > SLOW:
        # Wandering residuals may be what the polynomial misses. Closer designs would miss less.
        finer = [
            other for other in designs if other.squares and other.slope_noise > design.slope_noise
        ]
        for other in sorted(finer, key=lambda other: other.slope_noise)[:4]:
            rival = Regression(samples, other, other.near(sharpness), device)
            found, weights = fit_fixed(rival), 1 / information_scale([estimate.fit])
            if found.fit.assured(weights, 3) > estimate.fit.assured(weights, 3):
                experiment, estimate = rival, found
    return experiment, estimate, sharpness


def fit_features(
    samples: Samples, spread: np.ndarray, learn: bool, seed: int, device: torch.device
) -> tuple[Regression, Estimate, np.ndarray | None]:
    """J for offsets in units of `spread`, and the share that the steps keep, if that shows."""
    experiment, estimate, sharpness = _settle(samples, candidates(samples.offsets / spread), device)
    design = experiment.design
    if learn:
        estimate = add_learned(experiment, estimate, seed)
        assert estimate.learned_share is not None
        if estimate.learned_share.max() > 0.5 and design.squares:
            sharpness = design.stencil.sharpness(bend_of(estimate))
    return experiment, estimate, None if sharpness is None else design.stencil.kept(sharpness)
