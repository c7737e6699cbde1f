"""The information in the mean: J = ∂μᵀ Σ⁻¹ ∂μ / κ, over all pixels.

Σ is the model of the noise. κ is the variance that the matched filters show on held-out frames,
over what Σ predicts. So a wrong model makes the filters poorer, and never the bound too good.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from scatterscope.bound.filters import Filters
from scatterscope.bound.information import Fit, Information
from scatterscope.scene.noise import cosines, far_share
from scatterscope.scene.shift import shift_slopes
from scatterscope.stats.jackknife import others, standard_error

#: Motion is told from noise if this share of a filter's pairs of pixels lie more than a grain of
#: noise apart. With fewer, it must have many times the variance of the noise.
MANY_GRAINS, FEW_GRAINS, OVERWHELMING = 0.75, 0.15, 4
#: The share of J by which the interpolation of the mean and the noise law can err.
MODEL_ERROR = 0.02
#: What a stationary model of correlated noise may miss of J.
UNSTATIONARY = 0.15
#: The share of a sideways slope that can outlast its removal, as its own pattern is noisy too.
LATERAL_LEAK = 0.06


@dataclass(frozen=True, eq=False)
class Outputs:
    """What the estimator of each block's held-out filter gives on the frames `index`.

    `values` are its (frame, parameter) estimates. `predicted` is their variance by the noise model,
    and `measured` that in each frame without motion, or None if motion cannot be told from noise.
    `grain` is the distance over which the noise is correlated, and `reach` that once whitened.
    """

    index: np.ndarray
    block: np.ndarray
    values: np.ndarray
    predicted: np.ndarray
    measured: np.ndarray | None
    grain: int
    reach: int

    @property
    def correlated(self) -> bool:
        return self.measured is None or max(self.grain, self.reach) > 0


def apply_filters(
    filters: Filters,
    index: np.ndarray,
    block: np.ndarray,
    reaches: tuple[int, int] | None = None,
    moves: bool = False,
) -> Outputs:
    """`reaches` are the noise's, if they are known. `moves` says that there is motion."""
    noise, mean = filters.noise, filters.white.mean(axis=0)
    held_out = others(filters.white)
    gram = np.einsum("prc,qrc->pq", mean, mean).astype(float)
    size = np.sqrt(np.diag(gram)) + 1e-6 * np.abs(held_out).max(axis=(0, 2, 3)) + 1e-6
    unmix = np.linalg.inv(gram / np.outer(size, size) + 1e-4 * np.eye(len(gram))) / np.outer(
        size, size
    )
    estimators = np.einsum("pq,bqrc->bprc", unmix.astype(np.float32), held_out)
    separate = noise.unknowns is not None
    grain, reach = reaches or (
        noise.reach((mean**2 / size[:, None, None] ** 2).sum(axis=0))
        if noise.fitted.is_image
        else (0, 0)
    )
    values, predicted, measured, single = np.zeros((4, len(index), len(gram)))
    for number, estimator in enumerate(estimators):
        if (own := block == number).any():
            raw = noise.raw[index[own]].reshape(own.sum(), -1)
            values[own] = raw @ noise.whiten(estimator).reshape(len(gram), -1).T
            predicted[own] = (estimator**2).sum(axis=(1, 2))
            measured[own] = noise.variance(estimator, index[own], reach) if separate else 0
            single[own] = noise.variance(estimator, index[own], 0) if separate and reach else 0
    # Other changes of the target can cancel among neighbours. They make no noise smaller.
    measured = np.where(measured.mean(axis=0) < single.mean(axis=0), single, measured)
    far = far_share(mean, max(grain, reach))[size > 0.1 * size.max()].min() if separate else 0
    ratio = (values.var(axis=0) / (np.abs(measured.mean(axis=0)) + 1e-100)).max()
    wide = far > MANY_GRAINS and (not grain or filters.purity.max() > 0.8)
    apart = wide or (far > FEW_GRAINS and (moves or max(grain, reach) <= 1 or ratio > OVERWHELMING))
    apart = apart and bool((measured.mean(axis=0) >= 0).all())
    return Outputs(index, block, values, predicted, measured if apart else None, grain, reach)


def _flicker_weights(filters: Filters, mean: np.ndarray, jitter: np.ndarray | None) -> np.ndarray:
    """The filters, less what flicker of brightness and floor, and `jitter`, would put into them."""
    noise, white = filters.noise, filters.white
    if noise.unknowns is None:
        return white
    flicker = noise.unknowns.flicker(len(noise.raw) / noise.correlation_time)
    maps = np.stack([mean - noise.unknowns.level, np.ones_like(mean)]) * noise.weights(mean)
    maps = noise.whiten(maps.astype(np.float32))
    if jitter is not None and jitter.any():
        flicker = linalg.block_diag(flicker, np.diag(jitter))
        maps = np.concatenate([maps, filters.of(shift_slopes(mean))])
    if not flicker.any():
        return white
    design = maps.reshape(len(maps), -1).astype(float)
    # Woodbury's identity for Σ + D Λ Dᵀ, in a form that needs no inverse of Λ.
    core = flicker @ np.linalg.inv(np.eye(len(design)) + design @ design.T @ flicker)
    pixels = white.reshape(*white.shape[:2], -1)
    return (pixels - pixels @ design.T @ core @ design).reshape(white.shape).astype(np.float32)


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    products = (
        first.reshape(*first.shape[:2], -1) @ second.reshape(*second.shape[:2], -1).mT
    ).astype(float)
    return (products + products.mT) / 2


def matched_information(
    filters: Filters,
    mean: np.ndarray,
    outputs: Outputs,
    squares: np.ndarray,
    leverage: float,
    jitter: np.ndarray | None = None,
) -> Information:
    """`squares` are the (frame, parameter) measurements of the variance of the `outputs`.

    `leverage` is the share of a frame's noise that the fitted mean takes up, were they independent.
    `jitter` is the variance of a sideways motion that is not the parameter.
    """
    noise, white, blocks = filters.noise, filters.white, len(filters.white)
    weights = _flicker_weights(filters, mean, jitter)
    slopes = _products(others(weights), white)
    fisher, gram = slopes.mean(axis=0), _products(others(weights), others(white)).mean(axis=0)

    member = outputs.block[:, None] == np.arange(blocks)
    measured, predicted = member.T @ squares, member.T @ outputs.predicted + 1e-300
    absorbed = (1 - leverage) / max(0.3, 1 - leverage * noise.correlation_time)
    ratio = (measured.sum(axis=0) / predicted.sum(axis=0)).clip(min=1e-6)
    deviations = (measured - ratio * predicted) / (
        ratio * predicted.mean(axis=0) * np.sqrt(1 - leverage)
    )
    kappa = ratio * noise.optimism * max(1, absorbed)
    scale = 1 / np.sqrt(np.outer(kappa, kappa))
    shared = (deviations[:, :, None] + deviations[:, None, :]) / 2
    size = np.sqrt(np.abs(np.diag(gram))) + 1e-150
    inverse = np.linalg.pinv(gram / np.outer(size, size), 1e-6) / np.outer(size, size)
    nothing = np.zeros_like(fisher)
    fit = Fit(
        size=int(
            filters.band.sum() if filters.band is not None else np.count_nonzero(filters.weights)
        ),
        fisher=scale * fisher,
        attained=scale * (fisher @ inverse @ fisher),
        influences=scale * (2 * slopes - shared * fisher),
        static=nothing,
        static_errors=nothing[None][:0],
        shrinkage=1.0,
        weights=nothing,
    )
    doubt = np.full(len(fisher), MODEL_ERROR)
    if jitter is not None and jitter.any():
        plain = np.diag(_products(others(white), white).mean(axis=0))
        doubt += (LATERAL_LEAK * (plain / (np.abs(np.diag(fisher)) + 1e-300) - 1)).clip(0, 0.8)
    terms = (others(weights) * white).mean(axis=0) / (np.abs(np.diag(fisher)) + 1e-300)[
        :, None, None
    ]
    seen = np.diag(fit.fisher) > 3 * fit.error()
    shares = terms[seen].sum(axis=0) / max(1, seen.sum())
    return Information(
        fit=fit,
        allowance=doubt + filters.unproven + UNSTATIONARY * bool(outputs.grain),
        # A variance from few frames of speckle, with its long tail, is most often too small.
        excess=doubt + (outputs.measured is None) * 15 / len(outputs.index),
        information_map=shares,
        by_features=[],
        by_frames=[],
    )


def growth(filters: Filters, found: Information) -> Information:
    """`found`, with its J against the number of cosines and against the share of the frames."""
    white, fit = filters.white, found.fit
    amplitudes = (cosines(white) if filters.band is not None else white).reshape(
        *white.shape[:2], -1
    )
    down, across = (np.arange(side) / side for side in white.shape[2:])
    order = np.argsort(np.hypot(down[:, None], across).ravel(), kind="stable")
    whole = np.diag(_products(others(white), white).mean(axis=0))
    scale = np.sqrt(np.abs(np.diag(fit.fisher) / (whole + 1e-300)))

    def part(slopes: np.ndarray, size: int) -> Fit:
        terms = _products(others(slopes), slopes) * np.outer(scale, scale)
        return dataclasses.replace(fit, size=size, fisher=terms.mean(axis=0), influences=2 * terms)

    sizes = np.unique(np.geomspace(min(4, fit.size), fit.size, 10).round().astype(int))[:-1]
    counts = [n for n in (len(white) // 5, len(white) // 2) if n >= 4]
    return dataclasses.replace(
        found,
        by_features=[
            *(("matched", part(amplitudes[..., order[:n]], n)) for n in sizes),
            ("matched", fit),
        ],
        by_frames=[*((n / len(white), part(white[:n], fit.size)) for n in counts), (1.0, fit)],
    )


def excess_variance(values: np.ndarray, noise: np.ndarray, frames: float) -> np.ndarray:
    """By how much (frame, parameter) `values` vary beyond the `noise` measured in each frame.

    It is zero where so many independent `frames` of pure noise could vary as much.
    """
    level = noise.mean(axis=0)
    chance = np.hypot(level * np.sqrt(2 / frames), standard_error(noise))
    excess = values.var(axis=0, ddof=1) - level
    return np.where(excess > 3 * chance, excess, 0)
