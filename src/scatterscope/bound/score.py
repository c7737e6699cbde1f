"""The score method: J ≥ (∂θE f)² / Var f for any statistic f, with equality for the score.

An experiment supplies slopes and covariances, by shifting, stepping or regression. The choice of
features, the learning of more, and the allowance for those not found are the same for all.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
import torch
from scipy import ndimage

from scatterscope.bound.features import Features, Modes, Pointwise, Templates, smooth_modes, trim
from scatterscope.bound.information import Fit, Moments, best_fit, cross_fit, yardstick
from scatterscope.bound.learning import Lessons, learn_features
from scatterscope.bound.local_maps import Network, Probe, Products
from scatterscope.bound.timing import Part

#: The share of J that the pointwise maps and the stencils can miss or add, on the exact models.
MISSED, ADDED = 0.02, 0.01
#: The widths, in pixels, by which slope maps are smoothed into templates.
TEMPLATE_SCALES = (0, 0.8, 1.5, 3, 6)


@dataclass(frozen=True, eq=False)
class Collected:
    """Moments of features, and the (parameter, channel, row, column) slopes of the first maps."""

    moments: Moments
    slope_maps: np.ndarray
    #: Where slopes are measured: the coefficients of each θᵢ², laid out as the moments' slopes.
    bends: np.ndarray | None = None


class Experiment(Protocol):
    """Samples, and a way to get the slope of their features."""

    #: The fixed features' modes, the smoothest first.
    modes: Modes
    template_scales: Sequence[float]
    #: A map of where the information lies, if that is known.
    focus: np.ndarray | None
    stride: int
    device: torch.device

    def collect(self, features: Sequence[Features], part: Part) -> Collected: ...

    def lessons(self) -> Lessons | None:
        """Samples to train on, or None if they are too few or too small for a network."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """`fit` holds J. The truth may exceed it by `allowance`, or fall short by `excess` (shares)."""

    fit: Fit
    allowance: np.ndarray
    excess: np.ndarray
    features: Sequence[Features]
    moments: Moments
    bends: np.ndarray | None
    learned_share: np.ndarray
    information_map: np.ndarray
    by_features: list[tuple[str, Fit]]
    by_frames: list[tuple[float, Fit]]

    def diagnostics(self) -> dict[str, object]:
        return {
            "features": self.fit.size,
            "learned_share": self.learned_share,
            "allowance": self.allowance,
        }

    def tables(
        self, names: Sequence[str], frames: int, unit: np.ndarray
    ) -> dict[str, pd.DataFrame]:
        """J against the number of features and of frames. `unit` is as for `judge`."""

        def rows(fit: Fit, **keys: object) -> list[dict[str, object]]:
            values = zip(names, np.diag(fit.fisher) / unit**2, fit.error() / unit**2, strict=True)
            return [{**keys, "parameter": n, "fisher": j, "error": e} for n, j, e in values]

        by_features = [rows(fit, features=fit.size, kind=kind) for kind, fit in self.by_features]
        by_frames = [rows(fit, frames=round(share * frames)) for share, fit in self.by_frames]
        return {
            name: pd.DataFrame([row for group in groups for row in group])
            for name, groups in (("by_features", by_features), ("by_frames", by_frames))
        }


def most_features(frames: int, correlation_time: float, limit: int) -> int:
    """How many fixed features the frames can support."""
    return int(min(limit, max(frames / correlation_time / 6, min(frames / 8, 48))))


def _ladder(most: int) -> list[int]:
    """Sizes up to `most`, each √2 times the last."""
    return sorted(
        {max(1, round(most / 2 ** (k / 2))) for k in range(12) if most / 2 ** (k / 2) >= 6} | {most}
    )


def _information_map(modes: Modes, fit: Fit, slope_maps: np.ndarray) -> np.ndarray:
    """Each pixel's share of wᵀg, averaged over the parameters that have any information."""
    weights = modes.expand(torch.as_tensor(fit.weights), slope_maps.shape[1]).numpy()
    parts = (weights * slope_maps).sum(axis=1)
    shares = np.tensordot(1 / yardstick([fit]), parts, 1)
    return shares / (abs(shares.sum()) + 1e-300)


def _templates(slope_maps: np.ndarray, scales: Sequence[float]) -> np.ndarray:
    """The slope maps of u and u² as matched filters, for detail that the modes are too few for."""
    templates = []
    for scale in scales:
        smooth = ndimage.gaussian_filter(slope_maps[:, :2], scale, axes=(2, 3))
        templates += [smooth * (np.arange(2) == channel)[:, None, None] for channel in range(2)]
    return np.concatenate(templates)


def _local_modes(experiment: Experiment, margin: int, channels: int, most: int) -> Modes:
    rim = margin // experiment.stride
    shape = (len(experiment.modes.rows) - 2 * rim, len(experiment.modes.columns) - 2 * rim)
    focus = None if experiment.focus is None else trim(experiment.focus, rim)
    return smooth_modes(
        shape if rim else (1, 1), most, [1] * channels, [1e-4] * channels, focus, narrow=True
    )


def _learn(
    experiment: Experiment, base: Features, fit: Fit, slope_maps: np.ndarray, seed: int
) -> list[Features]:
    """The network's features and, if it finds anything between pixels, their products."""
    lessons = experiment.lessons()
    if lessons is None:
        return []
    u, stride, image = lessons.u, experiment.stride, len(experiment.modes.rows) > 1
    weights = u.new_tensor(fit.weights[: fit.size])
    chunks = u[:, ::stride, ::stride].split(256)
    scores = torch.cat([base.project(base.maps(chunk)) @ weights for chunk in chunks])
    # Where the fixed features find nothing, the probe's last map gives the size of what is there.
    scale, found = yardstick([fit]), np.diag(fit.fisher) > 10 * fit.error()
    hint = (ndimage.gaussian_filter(slope_maps[:, -1], 1, axes=(1, 2)) ** 2).sum(axis=(1, 2)) / 3
    scale = np.where(found, scale, np.maximum(scale, hint))
    margin = 3 * stride * image
    modes = _local_modes(experiment, margin, Network.CHANNELS, min(224, len(u) // 8))
    guides = trim(slope_maps, 3) if image else np.zeros((len(scale), 1, 1, 1))
    learned = learn_features(
        lessons, scores, np.diag(fit.fisher), scale, modes, guides, stride, seed
    )
    if learned is None or not image:
        return [learned] if learned else []
    modes = _local_modes(experiment, margin, Products.CHANNELS, min(len(u) // 6, 360))
    return [learned, Features(Products(stride), [modes])]


def _plus(fixed: Fit, joint: Fit, base: Fit) -> Fit:
    """`fixed` on all frames, plus what `joint` adds to the same features, `base`, on the test part."""
    gain = joint.less(base)
    fisher = fixed.fisher + gain.fisher
    return dataclasses.replace(
        joint,
        fisher=fisher,
        attained=joint.attained @ np.linalg.pinv(joint.fisher) @ fisher,
        influences=fixed.influences + gain.influences,
    )


def _by_frames(moments: Moments, fit: Fit) -> list[tuple[float, Fit]]:
    blocks, features = len(moments.counts), np.arange(fit.size)
    counts = [n for n in (blocks // 5, blocks // 2) if n >= 4]
    fits = [
        (n / blocks, cross_fit(moments.select(slice(n), features), [fit.size])[0]) for n in counts
    ]
    return [*(pair for pair in fits if pair[1].shrinkage > 0.5), (1.0, fit)]


def fit_fixed(experiment: Experiment) -> Estimate:
    """The information in the fixed features, as many of them as the frames support."""
    modes, pointwise = experiment.modes, Pointwise()
    collected = experiment.collect([Features(pointwise, [modes])], "all")
    fits = cross_fit(collected.moments, _ladder(len(modes.index)))
    fit, scale = best_fit(fits), yardstick(fits)
    place = [other.size for other in fits].index(fit.size)
    # More features may find what the next few hint at, or half of what the last step found. Where
    # the frames allowed no more, they may find all that the last doubling did.
    gains = [np.diag(other.fisher - fit.fisher) for other in fits[place : place + 5]]
    back, part = (2, 1.0) if place + 1 == len(fits) else (1, 0.5)
    gains.append(part * np.diag(fit.fisher - fits[max(0, place - back)].fisher))
    rise = np.max(gains, axis=0)
    return Estimate(
        fit=fit,
        allowance=MISSED + (rise / scale).clip(0, 1),
        excess=np.full(len(scale), ADDED),
        features=[Features(pointwise, [modes.first(fit.size)])],
        moments=collected.moments.select(slice(None), np.arange(fit.size)),
        bends=collected.bends,
        learned_share=np.zeros(len(scale)),
        information_map=_information_map(modes, fit, collected.slope_maps),
        by_features=[("fixed", other) for other in fits],
        by_frames=_by_frames(collected.moments, fit),
    )


def add_learned(experiment: Experiment, estimate: Estimate, seed: int) -> Estimate:
    """Add what features learned on the training part find on the test part, if it is significant."""
    fixed, (base,) = estimate.fit, estimate.features
    probe = Probe(len(experiment.modes.rows) > 1, experiment.stride)
    pattern = (
        _local_modes(experiment, probe.margin, 1, 1) if probe.margin else experiment.modes.first(1)
    )
    slope_maps = experiment.collect([Features(probe, [pattern])], "train").slope_maps
    rim = probe.margin // experiment.stride
    slope_maps = np.pad(slope_maps, [(0, 0), (0, 0), (rim, rim), (rim, rim)])
    patterns = list(base.patterns)
    if experiment.template_scales:
        templates = _templates(slope_maps, experiment.template_scales)
        patterns.append(
            Templates(torch.as_tensor(templates, dtype=torch.float32, device=experiment.device))
        )
    features = [Features(base.maps, patterns), *_learn(experiment, base, fixed, slope_maps, seed)]
    lengths = [len(pattern.ridge) for family in features for pattern in family.patterns]
    sizes = np.cumsum(lengths).tolist()
    if len(sizes) == 1:
        return estimate
    collected = experiment.collect(features, "test")
    moments = collected.moments
    alone, *joints = cross_fit(moments, sizes)
    gains = [joint.less(alone) for joint in joints]
    scale = yardstick([fixed, *joints])
    assured = [gain.assured(1 / scale, 2) for gain in gains]
    sound = [joint.shrinkage > 0.7 * alone.shrinkage for joint in joints]
    best = int(np.argmax(np.where(sound, assured, -np.inf)))
    curve = estimate.by_features + [("learned", _plus(fixed, joint, alone)) for joint in joints]
    if assured[best] <= 0 or not sound[best]:
        return dataclasses.replace(estimate, by_features=curve)
    share = (np.diag(gains[best].fisher) / scale).clip(0, 1)
    return dataclasses.replace(
        estimate,
        fit=_plus(fixed, joints[best], alone),
        # Where a small network finds more than the fixed features, a deep one may find as much again.
        allowance=estimate.allowance * (1 - share) + share.clip(max=0.3),
        features=features,
        moments=moments.select(slice(None), np.arange(joints[best].size)),
        bends=collected.bends,
        learned_share=share,
        by_features=curve,
    )
