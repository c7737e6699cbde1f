"""The variance of a pixel as a function of its mean, pooled over pixels and frames.

Pooling is why tens of frames suffice. As frames get more, `smoothed` lets each pixel's own variance
take over where it differs from the law's.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

_BINS = 40


@dataclass(frozen=True)
class NoiseLaw:
    """v = `dark` + `gain` e + `speckle` e², where e is the mean's excess over `base`."""

    base: float
    dark: float
    gain: float
    speckle: float

    def __call__(self, mean: np.ndarray) -> np.ndarray:
        excess = np.maximum(mean - self.base, 0)
        return self.dark + excess * (self.gain + self.speckle * excess)

    def slope(self, mean: np.ndarray) -> np.ndarray:
        return self.gain + 2 * self.speckle * np.maximum(mean - self.base, 0)

    def knee(self, most: float) -> float:
        """The light above `base` that doubles the variance, up to `most`."""
        rate = (self.gain + np.sqrt(self.gain**2 + 4 * self.speckle * self.dark)) / 2
        return float(self.dark / max(rate, self.dark / most))


@dataclass(frozen=True)
class Link:
    """The root of the light above `origin`, or its logarithm, whichever evens out the noise.

    A spot's wings change exponentially as it moves. In these terms they change gently, and equally
    precisely in all pixels, so that a polynomial in few steps can follow them.
    """

    origin: float
    least: float
    power: float

    @classmethod
    def of(cls, law: NoiseLaw, top: float) -> "Link":
        span = top - law.base + 1e-30
        knee = law.knee(100 * span)
        return cls(law.base - knee, knee / 2, 0.0 if law.speckle * span > 3 * law.gain else 0.5)

    def __call__(self, mean: np.ndarray) -> np.ndarray:
        light = np.maximum(mean - self.origin, self.least)
        return 2 * np.sqrt(light) if self.power else np.log(light)

    def slope(self, mean: np.ndarray) -> np.ndarray:
        return np.maximum(mean - self.origin, self.least) ** (self.power - 1)

    def undone(self, values: np.ndarray) -> np.ndarray:
        return self.origin + (values * values / 4 if self.power else np.exp(values))


def fit_noise_law(mean: np.ndarray, squares: np.ndarray, frames: int) -> NoiseLaw:
    """From pixels' `mean` over so many `frames`, and their squared residuals, in any one shape."""
    base = float(mean.min())
    excess = mean.ravel() - np.float32(base)
    span = float(excess.max()) or 1.0
    member = (np.cbrt(excess / span) * _BINS).astype(np.intp)
    counts = np.bincount(member)
    filled = counts > 0
    first, second, variance = (
        np.bincount(member, values)[filled] / counts[filled]
        for values in (excess, excess.astype(float) ** 2, squares.ravel())
    )
    design = np.column_stack([np.ones(len(first)), first / span, second / span**2])
    size = float(variance.max()) or 1.0
    # A bin's variance is uncertain in proportion to itself. No law is better than about 2%.
    weight = 1 / np.sqrt(1 / counts[filled] / (frames if mean.ndim < 3 else 1) + 0.02**2)
    expected = (variance + np.median(variance)) / size + 1e-6
    for _ in range(4):
        scale = weight / expected
        terms = optimize.nnls(design * scale[:, None], variance / size * scale)[0]
        expected = design @ terms + 1e-3 * np.median(variance) / size + 1e-9
    dark, gain, speckle = size * terms / [1, span, span**2]
    # A mean of zero is uncertain by a count in all frames, and must not get an endless weight.
    dark = max(dark, min(2 * gain**2 / frames, size), 1e-7 * size)
    return NoiseLaw(base, float(dark), float(gain), float(speckle))


def smoothed(first: np.ndarray, second: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, float]:
    """The map of variances of which `first` and `second` are independent, noisy measurements.

    Detail counts as far as it stands above their difference, from coarse to fine. The second value
    is the variance of the noise that the map's logarithm has kept.
    """
    total = first + second
    usable = usable & (total > 0)
    if usable.sum() < 2:
        return np.ones(total.shape), 0.0
    level = total[usable].mean() / 2
    noise = np.where(usable, (first - second) / np.where(usable, total, 1), 0)
    left = np.log(np.where(usable, total / 2, level) / level)
    left = (left - left[usable].mean()) * usable
    found, kept = np.zeros(total.shape), 0.0
    for scale in (3.0, 1.2, 1.2, 0.0) if min(total.shape) >= 5 else (0.0,):
        detail, error = (ndimage.gaussian_filter(m, scale, mode="nearest") for m in (left, noise))
        variance = float((error[usable] ** 2).mean()) + 1e-12
        patches = usable.sum() / (1 + 4 * np.pi * scale**2)
        typical = float(np.minimum(detail[usable] ** 2, 16 * variance).mean())
        beyond = typical - variance * (1 + 6 / np.sqrt(patches))
        share = np.maximum(beyond / max(typical, variance), 1 - 20 * variance / (detail**2 + 1e-30))
        share = share.clip(min=0)
        found, left = found + share * detail, (left - share * detail) * usable
        kept = max(kept, float(share[usable].mean()) * variance)
    variances = np.exp(found)
    return variances * (total[usable] / 2 / variances[usable]).mean(), kept
