"""The score method: J ≥ (∂θE f)² / Var f for any statistic f, with equality for the score.

An experiment supplies slopes and covariances, by shifting or by regression. The choice of features,
and the allowance for those not found, are the same for both.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from scatterscope.bound.features.experiment import Collected, Experiment
from scatterscope.bound.features.maps import Features, Pointwise
from scatterscope.bound.information import (
    Fit,
    Information,
    Moments,
    best_fit,
    cross_fit,
    information_scale,
)
from scatterscope.scene.modes import Modes

#: The share of J that the pointwise maps and the stencils can miss or add, on the exact models.
MISSED, ADDED = 0.02, 0.01


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate(Information):
    """The information in `features`, and the moments that it came from."""

    features: Sequence[Features]
    collected: Collected


def ladder(most: int) -> list[int]:
    """Sizes up to `most`, each √2 times the last."""
    return sorted(
        {max(1, round(most / 2 ** (k / 2))) for k in range(12) if most / 2 ** (k / 2) >= 6} | {most}
    )


def _information_map(modes: Modes, fit: Fit, slope_maps: np.ndarray) -> np.ndarray:
    """Each pixel's share of wᵀg, averaged over the parameters that have any information."""
    weights = modes.expand(torch.as_tensor(fit.weights), slope_maps.shape[1]).numpy()
    parts = (weights * slope_maps).sum(axis=1)
    shares = np.tensordot(1 / information_scale([fit]), parts, 1)
    return shares / (abs(shares.sum()) + 1e-300)


def _by_frames(moments: Moments, fit: Fit) -> list[tuple[float, Fit]]:
    blocks = len(moments.counts)
    counts = [n for n in (blocks // 5, blocks // 2) if np.count_nonzero(moments.counts[:n]) >= 4]
    fits = [(n / blocks, cross_fit(moments.select(n, fit.size), [fit.size])[0]) for n in counts]
    return [*(pair for pair in fits if pair[1].shrinkage > 0.5), (1.0, fit)]


def pointwise_features(experiment: Experiment, modes: Modes) -> Features:
    return Features(Pointwise(), [modes], Pointwise.mask(experiment.varied))


def fit_fixed(experiment: Experiment, modes: Modes | None = None) -> Estimate:
    """The information in the fixed features, on as many of `modes` as the frames support."""
    modes = experiment.modes if modes is None else modes
    features = [pointwise_features(experiment, modes)]
    collected = experiment.collect(features, "all")
    fits = cross_fit(collected.moments, ladder(len(modes.index)))
    fits = fits[: experiment.reliable(features, fits)]
    fit = best_fit(fits)
    place = [other.size for other in fits].index(fit.size)
    # More features may find what the next few hint at, or half of what the last step found. Where
    # no more could be used, they may find all that the last doubling did.
    gains = [np.diag(other.fisher - fit.fisher) for other in fits[place : place + 5]]
    back, part = (2, 1.0) if place + 1 == len(fits) else (1, 0.5)
    gains.append(part * np.diag(fit.fisher - fits[max(0, place - back)].fisher))
    gains += [np.diag(other.attained - fit.fisher) for other in fits[place:]]
    rise = np.max(gains, axis=0) / (np.abs(np.diag(fit.fisher)) + fit.error() + 1e-300)
    return Estimate(
        fit=fit,
        allowance=MISSED + rise,
        excess=np.full(len(rise), ADDED),
        features=[pointwise_features(experiment, modes.first(fit.size))],
        collected=collected,
        learned_share=np.zeros(len(rise)),
        information_map=_information_map(modes, fit, collected.slope_maps),
        by_features=[("fixed", other) for other in fits],
        by_frames=_by_frames(collected.moments, fit),
    )
