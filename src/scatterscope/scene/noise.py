"""The noise of a recording, from the residuals of its fitted mean.

Σ has a variance law, each pixel's own factor, and a stationary correlation between pixels. Those
only choose weights: the variance behind a reported figure is measured, by `Noise.variance`.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np
from scipy import fft, ndimage

from scatterscope.scene.modes import smooth_modes
from scatterscope.scene.noise_law import NoiseLaw, fit_noise_law, smoothed
from scatterscope.scene.spline import principal_series
from scatterscope.scene.unknowns import (
    Fitted,
    Unknowns,
    fit_unknowns,
    misfitting_frames,
    move_modes,
)
from scatterscope.stats.blocks import thinned
from scatterscope.stats.correlation import typical_correlation_time

#: No pixel, and no spatial frequency, is taken to be quieter than this share of what is usual for
#: it. Errors of the slope would be magnified there.
QUIETEST_PIXEL, QUIETEST_WAVE = 0.25, 0.02
#: Noise that correlates this much between pixels belongs to one grain.
GRAIN_CORRELATION = 0.05


def cosines(maps: np.ndarray) -> np.ndarray:
    return fft.dctn(maps, axes=(-2, -1), norm="ortho")


def from_cosines(amplitudes: np.ndarray) -> np.ndarray:
    return fft.idctn(amplitudes, axes=(-2, -1), norm="ortho")


def _half_powers(values: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    halves = np.stack([block % 2 == 0, block % 2 == 1]).astype(np.float32)
    powers = halves / halves.sum(axis=1, keepdims=True) @ (values * values).reshape(len(values), -1)
    return powers[0].reshape(values.shape[1:]), powers[1].reshape(values.shape[1:])


def _correlation_reach(z: np.ndarray, weight: np.ndarray, least: float, frames: float) -> int:
    """The distance in pixels over which `z` correlates by more than `least`, where `weight` is."""
    z = z[:: max(1, z.size // 2_000_000)]
    frames, (_, height, width) = min(frames, len(z)), z.shape
    power = (np.einsum("nij,nij->ij", z, z) * weight).sum() + 1e-30
    chance = 3.5 * np.sqrt((weight**2).sum() / 2 / frames) / (weight.sum() + 1e-30)

    def correlation(down: int, across: int) -> float:
        here = np.s_[: height - down, max(0, -across) : width - max(0, across)]
        there = np.s_[down:, max(0, across) : width - max(0, -across)]
        products = np.einsum("nij,nij->ij", z[:, *here], z[:, *there])
        return float((products * np.sqrt(weight[here] * weight[there])).sum() / power)

    # Beyond the nearest pixels only diagonals count, which the noise of a row's readout spares.
    reach = int(abs(correlation(0, 1) + correlation(1, 0)) / 2 > max(least, chance))
    for step in range(1, min(height, width) // 2):
        if abs(correlation(step, step) + correlation(step, -step)) / 2 <= max(least, chance):
            break
        reach = round(1.5 * step + 0.1)
    return reach


@dataclass(frozen=True, eq=False)
class Noise:
    """`raw` holds the residuals over their deviation, and `calm` the same with the per-frame
    `unknowns` brought down to the size of noise. Where those are None, the two are one.

    `series` is (frame, mode): the smoothest patterns of the noise alone, which a target feels most.
    `factor` is each pixel's variance over the law's, and `spectrum` that of each cosine.
    `optimism` is the factor by which weights that were fitted to these frames flatter them.
    """

    fitted: Fitted
    law: NoiseLaw
    factor: np.ndarray
    raw: np.ndarray
    calm: np.ndarray
    series: np.ndarray
    unknowns: Unknowns | None
    optimism: float
    spectrum: np.ndarray | None = None
    #: Of samples that are no images: (pattern, variance) of the modes that detectors share.
    modes: tuple[np.ndarray, np.ndarray] | None = None

    def weights(self, mean: np.ndarray) -> np.ndarray:
        """1/σ of each pixel, and 0 of those without light."""
        return (self.fitted.live / np.sqrt(self.law(mean) * self.factor)).astype(np.float32)

    def whiten(self, maps: np.ndarray) -> np.ndarray:
        """Undo the correlation between the pixels of maps that are in units of σ."""
        if self.modes is not None:
            patterns, variances = self.modes
            return maps - maps @ patterns * (1 - variances**-0.5) @ patterns.T
        if self.spectrum is None:
            return maps
        return from_cosines(cosines(maps) * self.spectrum.astype(np.float32) ** -0.5)

    @cached_property
    def white(self) -> np.ndarray:
        return self.whiten(self.calm)

    @cached_property
    def correlation_time(self) -> float:
        return typical_correlation_time(self.series, self.fitted.times)

    def reach(self, weight: np.ndarray) -> tuple[int, int]:
        """Where `weight` is: the grain of the noise, and how far whitening leaves it correlated."""
        frames = len(self.calm) / self.correlation_time
        weight = ndimage.gaussian_filter(weight, 1.5) * self.fitted.live
        return (
            _correlation_reach(self.calm, weight, GRAIN_CORRELATION, frames),
            _correlation_reach(self.white, weight, GRAIN_CORRELATION / 5, frames),
        )

    def variance(self, filters: np.ndarray, index: np.ndarray, reach: int) -> np.ndarray:
        """The variance of the (parameter, row, column) `filters`' outputs, in the frames `index`.

        Only pairs of pixels within `reach` count. Motion correlates a target's opposite sides, and
        noise does not, so this is the variance without it. It pools many pixels for each frame.
        """
        parts = self.white[index][:, None] * filters
        shares = filters**2 / ((filters**2).sum(axis=(1, 2), keepdims=True) + 1e-30)
        parts -= shares * parts.sum(axis=(2, 3), keepdims=True)
        near = np.einsum("nprc,nprc->np", parts, _box(parts, reach))
        return near / np.maximum(far_share(filters, reach), 0.02)

    def hidden_share(self, mean: np.ndarray, weight: np.ndarray) -> float:
        """The share of information that curved functions of single pixels could add.

        It is zero for photon counts, Gaussian noise and developed speckle, whose skewness and
        kurtosis follow from their variance law.
        """
        z = self.calm[:: max(1, self.calm.size // 3_000_000)]
        weight = weight * self.fitted.live / (weight * self.fitted.live).sum()
        square = z * z
        second = square.mean(axis=0) + 1e-12
        skewness = np.einsum("nij,nij->ij", square, z) / len(z) / second**1.5
        excess = np.einsum("nij,nij->ij", square, square) / len(z) / second**2 - 3
        expected = self.law.slope(mean) * self.factor * self.weights(mean)
        tails = (weight * (excess - expected**2 - 2 * self.law.speckle * self.factor)).sum()
        scale = 2 + max(0.0, (weight * (excess - skewness**2)).sum())
        values = len(z) / (weight**2).sum()
        odd = (weight * (skewness - expected)).sum() ** 2 - 9 * 3 * scale / values
        even = tails**2 - 9 * 6 * scale**2 / values
        return float(max(0, odd) / scale + max(0, even) / (3 * scale**3))


def _box(maps: np.ndarray, reach: int) -> np.ndarray:
    size = 2 * reach + 1
    if not reach:
        return maps
    return size**2 * ndimage.uniform_filter(maps, size, mode="constant", axes=(-2, -1))


def far_share(filters: np.ndarray, reach: int) -> np.ndarray:
    """For each filter, the weight of the pairs of its pixels that lie beyond `reach`."""
    shares = filters**2 / ((filters**2).sum(axis=(1, 2), keepdims=True) + 1e-30)
    return 1 - (shares * _box(shares, reach)).sum(axis=(1, 2))


def pooled_law(fitted: Fitted, residuals: np.ndarray) -> NoiseLaw:
    live, count = fitted.live, len(residuals)
    if len(fitted.mean) == 1:
        squares = np.einsum("nij,nij->ij", residuals, residuals) / count
        return fit_noise_law(fitted.mean[0][live], squares[live], count)
    step = max(1, residuals.size // 1_500_000)
    mean, some = (values[::step][:, live][..., None] for values in (fitted.mean, residuals))
    return fit_noise_law(mean, some * some, count)


def _smoothest(fitted: Fitted, z: np.ndarray) -> np.ndarray:
    if not fitted.is_image:
        return z.reshape(len(z), -1)[:, fitted.live.ravel()][:, :100]
    modes = smooth_modes(fitted.live.shape, 36, [1], [0])
    rows, columns = modes.rows.astype(np.float32), modes.columns.astype(np.float32)
    return (rows.T @ z @ columns)[:, modes.index[:, 1], modes.index[:, 2]]


def _pixel_noise(fitted: Fitted, residuals: np.ndarray) -> Noise:
    """Independent pixels with the variance of `residuals`."""
    law = pooled_law(fitted, residuals)
    weights = (fitted.live / np.sqrt(law(fitted.mean))).astype(np.float32)
    factor, kept = smoothed(*_half_powers(residuals * weights, fitted.block), fitted.live)
    factor = factor.clip(min=QUIETEST_PIXEL if fitted.is_image else 1e-6).astype(np.float32)
    raw = fitted.residuals * (weights / np.sqrt(factor))
    return Noise(fitted, law, factor, raw, raw, _smoothest(fitted, raw), None, 1 + kept)


class Model(Protocol):
    @property
    def whole(self) -> Fitted: ...


ModelT = TypeVar("ModelT", bound=Model)


def without_misfits(
    fit: Callable[[np.ndarray], ModelT], count: int, parameters: int = 0
) -> tuple[ModelT, np.ndarray]:
    """What `fit` gives for a mask of `count` frames, once those that do not fit it are left out.

    Frames whose first so many `parameters` lie far from their labels do not fit either.
    """
    kept = np.ones(count, bool)
    for remaining in range(5, -1, -1):
        model = fit(kept)
        fitted = model.whole
        weights = fitted.live / np.sqrt(pooled_law(fitted, fitted.residuals)(fitted.mean))
        misfits = misfitting_frames(fitted, weights.astype(np.float32), parameters)
        if not (remaining and misfits.any()):
            break
        kept[np.flatnonzero(kept)[misfits]] = False
    return model, kept


def _calmed(noise: Noise) -> Noise:
    fitted = noise.fitted
    weights = noise.weights(fitted.mean)
    unknowns, bare, kept = fit_unknowns(fitted, noise.raw, weights, noise.spectrum)
    move_modes(fitted, bare, kept)
    series = _smoothest(fitted, bare)
    return dataclasses.replace(
        noise, calm=np.add(bare, kept, out=kept), series=series, unknowns=unknowns
    )


def _refitted(noise: Noise) -> Noise:
    weights = noise.weights(noise.fitted.mean)
    return _pixel_noise(noise.fitted, noise.calm / np.where(weights > 0, weights, np.inf))


def fit_noise(fitted: Fitted, separate: bool) -> Noise:
    """With `separate`, motion, flicker and a few common modes are not counted as noise."""
    noise = _pixel_noise(fitted, fitted.residuals)
    if separate:
        noise, means = _calmed(noise), fitted.mean[:: max(1, len(fitted.mean) // 20)]
        for _ in range(3):
            better = _refitted(noise)
            change = (better.weights(means) + 1e-30) / (noise.weights(means) + 1e-30)
            if np.quantile(np.abs(change - 1), 0.998) < 0.04:
                break
            noise = _calmed(better)
    if not fitted.is_image:
        return _with_common_modes(noise)
    found = _with_spectrum(noise)
    # Correlated noise is larger along the unknowns than was taken, which dents its own spectrum.
    for _ in range(2 * (separate and found.spectrum is not None and found.spectrum.max() > 2)):
        better = dataclasses.replace(_refitted(_calmed(found)), spectrum=found.spectrum)
        found = _with_spectrum(_calmed(better))
    return found


def _with_spectrum(noise: Noise) -> Noise:
    fitted = noise.fitted
    count = max(40, 3_000_000 // fitted.live.size)
    some = thinned(np.arange(len(noise.calm)), count, runs=20)
    powers = _half_powers(cosines(noise.calm[some]), np.arange(len(some)) * 20 // len(some))
    # Pixels without light take more of white noise from some cosines than from others.
    rows, columns = (fft.dct(np.eye(side), axis=0, norm="ortho") ** 2 for side in fitted.live.shape)
    white = rows @ fitted.live @ columns.T + 1e-3
    spectrum, kept = smoothed(powers[0] / white, powers[1] / white, np.ones_like(fitted.live))
    if np.ptp(spectrum) < 0.02 * spectrum.mean():
        return dataclasses.replace(noise, spectrum=None)
    spectrum = (spectrum / spectrum.mean()).clip(min=QUIETEST_WAVE)
    return dataclasses.replace(noise, spectrum=spectrum, optimism=noise.optimism + kept)


def _with_common_modes(noise: Noise) -> Noise:
    values = noise.calm[:, 0]
    scores, patterns = principal_series(values, min(12, values.shape[1] - 1) or 1)
    frames = len(values) / noise.correlation_time
    variances = scores.var(axis=0)
    rest = max(
        1e-4,
        (values.var(axis=0).sum() - variances.sum()) / max(1, values.shape[1] - len(variances)),
    )
    strong = variances > 1.5 * rest * (1 + np.sqrt(values.shape[1] / frames)) ** 2
    strong &= np.arange(len(strong)) < frames / 20
    modes = patterns[:, strong], (variances[strong] / rest).astype(np.float32)
    return dataclasses.replace(
        noise, modes=modes, optimism=noise.optimism + 2 * strong.sum() / frames
    )
