"""Fisher information from the slope g and the covariance Σ of features: J ≥ gᵀ Σ⁻¹ g.

The plain estimate of gᵀΣ⁻¹g is too high twice over, and each excess is measured on held-out blocks
of frames. For each block, weights w = Σ⁻¹g are fitted on the other blocks, and give

    fitted   Q = wᵀ g            on the frames that chose w
    slope    S = wᵀ g_block      free of the noise in g
    variance V = wᵀ Σ_block w

Noise in Σ inflates Q and S by a factor 1 + ε, and V by (1 + ε)³. So J = S √(Q/V), while the
estimator with weights w attains S²/V.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch

from scatterscope.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Moments:
    """What each block of frames says about the features.

    `slopes` is (block, set, feature, parameter). Set 0 is the slope. Any further sets are decoys:
    slopes of static structure away from the target, which tell how much of it lies under the
    target. `scatters` is (block, feature, feature), summed over `counts` degrees of freedom.
    `ridge` is the share that each feature's variance is raised by. Tensors are float64.
    """

    slopes: torch.Tensor
    scatters: torch.Tensor
    counts: np.ndarray
    ridge: np.ndarray

    def select(self, blocks: int | None, size: int) -> "Moments":
        """The first so many blocks and features."""
        slopes, scatters = self.slopes[:blocks, :, :size], self.scatters[:blocks, :size, :size]
        return Moments(slopes, scatters, self.counts[:blocks], self.ridge[:size])


@dataclass(frozen=True, eq=False)
class Fit:
    """The information in the first `size` features.

    `influences` is (block, parameter, parameter): their mean has the sampling error of `fisher`.
    `static` is the information of static structure that `fisher` has been cleared of, and
    `static_errors` are draws of the error that such structure leaves. `shrinkage` is √(Q/V).
    """

    size: int
    fisher: np.ndarray
    attained: np.ndarray
    influences: np.ndarray
    static: np.ndarray
    static_errors: np.ndarray
    shrinkage: float
    weights: np.ndarray

    def error(self, directions: np.ndarray | None = None) -> np.ndarray:
        """The standard error of dᵀ J d for each column d, by default of the diagonal of J."""
        d = np.eye(len(self.fisher)) if directions is None else directions
        sampling, static = (
            np.einsum("ia,kij,ja->ka", d, draws, d)
            for draws in (self.influences, self.static_errors)
        )
        variance = sampling.var(axis=0, ddof=1) / len(sampling)
        return np.sqrt(variance + (static**2).sum(axis=0) / max(1, len(static)))

    def less(self, base: "Fit") -> "Fit":
        """What this adds to `base`, a fit of fewer features on the same frames."""
        fisher, influences = self.fisher - base.fisher, self.influences - base.influences
        return dataclasses.replace(self, fisher=fisher, influences=influences)

    def assured(self, weights: np.ndarray, errors: float) -> float:
        """A weighted sum of J's diagonal, less so many of its sampling errors."""
        draws = np.einsum("kii,i->k", self.influences, weights)
        return float(
            np.diag(self.fisher) @ weights - errors * draws.std(ddof=1) / np.sqrt(len(draws))
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Information:
    """`fit` holds J. The truth may exceed it by `allowance`, or fall short by `excess` (shares).

    `learned_share` is None unless J is that of features.
    """

    fit: Fit
    allowance: np.ndarray
    excess: np.ndarray
    information_map: np.ndarray
    by_features: list[tuple[str, Fit]]
    by_frames: list[tuple[float, Fit]]
    learned_share: np.ndarray | None = None

    def widened(self, allowance: np.ndarray | float, excess: np.ndarray | float = 0.0) -> Self:
        more = {"allowance": self.allowance + allowance, "excess": self.excess + excess}
        return dataclasses.replace(self, **more)

    def scaled(self, factors: np.ndarray) -> Self:
        """With each parameter's information multiplied by its factor."""
        scale, fit = np.sqrt(np.outer(factors, factors)), self.fit
        matrices = {
            name: scale * getattr(fit, name) for name in ("fisher", "attained", "influences")
        }
        return dataclasses.replace(self, fit=dataclasses.replace(fit, **matrices))

    def plus(self, other: "Information") -> Self:
        """With the information of other pixels, whose noise is independent, in the same blocks."""
        mine, theirs = (np.diag(part.fit.fisher).clip(min=1e-300) for part in (self, other))
        names = ("size", "fisher", "attained", "influences")
        fit = dataclasses.replace(
            self.fit, **{n: getattr(self.fit, n) + getattr(other.fit, n) for n in names}
        )
        return dataclasses.replace(
            self,
            fit=fit,
            allowance=(self.allowance * mine + other.allowance * theirs) / (mine + theirs),
            excess=(self.excess * mine + other.excess * theirs) / (mine + theirs),
            by_features=[("matched", fit)],
            by_frames=[(1.0, fit)],
        )

    def is_rough(self) -> bool:
        """Whether more frames would tell much more."""
        size = np.abs(np.diag(self.fit.fisher)) + 1e-300
        return bool((self.fit.error() / size + self.allowance / 4).min() > 0.08)

    def diagnostics(self) -> dict[str, object]:
        learned = 0 * self.allowance if self.learned_share is None else self.learned_share
        return {
            "estimate": "matched filters" if self.learned_share is None else "features",
            "features": self.fit.size,
            "learned_share": learned,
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


def _symmetric(matrices: np.ndarray) -> np.ndarray:
    return (matrices + matrices.swapaxes(-1, -2)) / 2


def cross_fit(moments: Moments, sizes: Sequence[int]) -> list[Fit]:
    """Fit the first so many features, for each of `sizes`. One Cholesky factor serves them all."""
    blocks, sets, features, parameters = moments.slopes.shape
    total_scatter, total_slope = moments.scatters.sum(0), moments.slopes.sum(0)
    tensor, frames = total_scatter.new_tensor, float(moments.counts.sum())
    variances = total_scatter.diagonal() / frames
    ridge = torch.where(variances > 0, variances * tensor(moments.ridge), 1e30)
    kept = tensor(np.arange(features) < np.array(sizes)[:, None])
    folds, failures = [], []
    blockwise = zip(moments.slopes, moments.scatters, moments.counts.tolist(), strict=True)
    for slope, scatter, count in blockwise:
        feature_covariance = (total_scatter - scatter).div_(frames - count)
        feature_covariance.diagonal().add_(ridge)
        factor, failure = torch.linalg.cholesky_ex(feature_covariance.T)
        both = torch.stack([(total_slope - slope) / (blocks - 1), slope])
        whitened = torch.linalg.solve_triangular(factor, both.movedim(2, 0).flatten(1), upper=False)
        fitted, held_out = whitened.reshape(features, 2, sets, parameters).unbind(1)
        truncated = (kept.T[:, :, None] * fitted[:, None, 0]).flatten(1)
        weights = torch.linalg.solve_triangular(factor.T, truncated, upper=True)
        spread = scatter @ weights + count * ridge[:, None] * weights
        pairs = (fitted[:, :1], fitted[:, :1]), (fitted, held_out), (fitted[:, :1], held_out)
        products = [torch.tensordot(kept, a[..., None] * b[..., None, :], 1) for a, b in pairs]
        weights, spread = (
            m.unflatten(1, (len(sizes), parameters)).transpose(0, 1) for m in (weights, spread)
        )
        folds.append((*products, weights.mT @ spread, weights))
        failures.append(failure)
    if torch.stack(failures).any():
        raise InputError(
            "The samples vary in only a few ways, and have no noise in the others, so their "
            "information has no limit. If they are simulated, add the camera's noise."
        )
    stacks = [torch.stack(parts, dim=1).cpu().numpy() for parts in zip(*folds, strict=True)]
    return [
        _combine(size, moments.counts, *(stack[index] for stack in stacks))
        for index, size in enumerate(sizes)
    ]


def _combine(
    size: int,
    counts: np.ndarray,
    fitted: np.ndarray,
    slopes: np.ndarray,
    overlaps: np.ndarray,
    scatters: np.ndarray,
    weights: np.ndarray,
) -> Fit:
    """Join the blocks' Q, S and V, each as (block, [set,] parameter, parameter)."""
    variance = scatters.sum(axis=0) / counts.sum()
    tiny = np.finfo(float).tiny
    shrinkage = np.sqrt(np.diag(fitted[:, 0].mean(axis=0)) / (np.diag(variance) + tiny))
    factor = np.sqrt(np.outer(shrinkage, shrinkage))
    slope, decoys = _symmetric(slopes[:, 0]), _symmetric(slopes[:, 1:])
    static, static_errors = np.zeros_like(variance), np.zeros((0, *variance.shape))
    if decoys.size:
        strength = np.trace(decoys.mean(axis=1), axis1=1, axis2=2)
        if strength.mean() > 3 * strength.std(ddof=1) / np.sqrt(len(strength)):
            static = decoys.mean(axis=(0, 1))
            by_decoy = 2 * _symmetric(overlaps[:, 1:]).mean(axis=0) + decoys.mean(axis=0) - static
            static_errors = factor * by_decoy
    net_slope = slope.mean(axis=0) - static
    scale = 1 / np.sqrt(np.diag(variance) + tiny)
    precision = scale * np.linalg.pinv(scale * variance * scale[:, None]) * scale[:, None]
    excess = (scatters - counts[:, None, None] * variance) / counts.mean()
    return Fit(
        size=size,
        fisher=factor * net_slope,
        attained=net_slope @ precision @ net_slope,
        influences=2 * factor * slope - factor**3 * excess,
        static=factor * static,
        static_errors=static_errors,
        shrinkage=float(shrinkage.min()),
        weights=weights.mean(axis=0) * shrinkage,
    )


def best_fit(fits: Sequence[Fit]) -> Fit:
    """The fewest features to which no further ones add significantly."""
    # Beyond this, features are too many for the frames, and the correction is too rough.
    sound = [fit for fit in fits if fit.shrinkage > 0.5] or [fits[0]]
    weights = 1 / information_scale(sound) / len(sound[0].fisher)
    sound = [fit for fit in sound if fit.assured(weights, 3) > 0] or sound
    return next(
        fit
        for index, fit in enumerate(sound)
        if all(richer.less(fit).assured(weights, 1.5) < 0.001 for richer in sound[index + 1 :])
    )


def information_scale(fits: Sequence[Fit]) -> np.ndarray:
    """A positive size of each parameter's information, so that parameters can be added up."""
    sizes = [np.abs(np.diag(fit.fisher)) + 3 * fit.error() for fit in fits]
    return np.max(sizes, axis=0) + 1e-300
