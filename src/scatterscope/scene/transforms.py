"""Pointwise maps that bring samples near to unit Gaussians, whatever their offset and gain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage, special

#: It returns a new tensor.
Transform = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Root:
    """√(x − origin), continued as an odd function. With its square, it spans a photon score."""

    origin: float

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        excess = values - self.origin
        return excess.abs().sqrt_().copysign_(excess)


@dataclass(frozen=True)
class Logarithm:
    """ln(1 + (x − origin)/knee), continued as an odd function. A wide knee leaves x as it is."""

    origin: float
    knee: float

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        excess = values - self.origin
        return excess.abs().div_(self.knee).log1p_().copysign_(excess)


def non_gaussianity(values: torch.Tensor) -> float:
    """The mean of skewness² + excess kurtosis²/4. Products of two halves leave out their noise."""
    centred = values - values.mean(0)
    standard = centred / (centred * centred).mean(0).sqrt().clamp(min=1e-30)
    square = standard * standard
    shapes = square * standard, (square * (square - 6) + 3) / 2
    return abs(float(sum((shape[::2].mean(0) * shape[1::2].mean(0)).mean() for shape in shapes)))


def choose_transform(frames: np.ndarray) -> Transform:
    """The root about a robust low level, unless a logarithm makes the frames far more Gaussian."""
    # The median keeps a dead pixel from setting the level.
    origin = float(ndimage.median_filter(frames.min(axis=0), size=3).min())
    if varied(frames).mean() < 0.5:
        return torch.clone  # Rare counts are their own score.
    pixels = frames.reshape(len(frames), -1)
    live = np.flatnonzero(np.ptp(pixels, axis=0))
    brightest = live[np.argsort(pixels.mean(axis=0)[live])[-30:]]
    typical, bright = (
        torch.as_tensor(pixels[:, i]) for i in (live[:: len(live) // 250 | 1], brightest)
    )
    spread, root = float(typical.std(0).median()), Root(origin)

    def straightest(knees: np.ndarray) -> Logarithm:
        logarithms = (Logarithm(origin, float(knee)) for knee in knees)
        return min(logarithms, key=lambda logarithm: non_gaussianity(logarithm(typical)))

    rough = straightest(spread * 10 ** np.linspace(-11 / 6, 13 / 6, 9))
    best = straightest(rough.knee * 10 ** (np.arange(-1, 2) / 6))
    # A coherent target's amplitude is smooth where its logarithm is not, so it gets a say.
    better = 6 * non_gaussianity(best(typical)) < non_gaussianity(root(typical))
    # Its 30 pixels must show that beyond chance: the root is right for photon counts.
    chance = 4 * 12 / len(frames) / np.sqrt(30)
    gain = non_gaussianity(root(bright)) - non_gaussianity(best(bright))
    return best if better and gain > max(chance, 0.02) else root


class Quantiles:
    """Maps each component of (sample, 1, component) to a Gaussian, through `pilot`'s quantiles."""

    def __init__(self, pilot: np.ndarray) -> None:
        reach = -special.ndtri(min(0.1, 20 / len(pilot)))
        levels = np.linspace(-reach, reach, int(np.clip(np.sqrt(len(pilot)) / 3, 3, 61)) | 1)
        knots = np.quantile(pilot[:, 0], special.ndtr(levels), axis=0).T
        rises = np.diff(knots, axis=1)
        # Tied quantiles mean counts, which a straight line serves better than a staircase.
        tied = (rises <= 0).any(axis=1)
        spread = pilot[:, 0].std(axis=0)
        knots[tied] = np.median(knots[tied], axis=1, keepdims=True) + np.outer(
            np.where(spread > 0, spread, 1)[tied], levels
        )
        self.knots = torch.as_tensor(np.ascontiguousarray(knots), dtype=torch.float32)
        self.spacing = float(levels[1] - levels[0])

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        self.knots = self.knots.to(values.device)
        knots, columns = self.knots, values[:, 0].T.contiguous()
        above = torch.searchsorted(knots, columns).clamp_(1, knots.shape[1] - 1)
        high, low = knots.gather(1, above), knots.gather(1, above - 1)
        steps = above - (high - columns) / (high - low).clamp(min=1e-30)
        return (steps * self.spacing).T[:, None]


def varied(frames: np.ndarray) -> np.ndarray:
    """The pixels whose usual values span three counts or more.

    With rare counts, or noise of under a count, a curved function of a pixel ripples as the light
    passes from one count to the next. Its mean map is then too sharp to differentiate.
    """
    ordered = np.sort(frames[:: max(1, len(frames) // 250)], axis=0)
    usual = ordered[len(ordered) // 10 : len(ordered) - len(ordered) // 10]
    span, widest_gap = usual[-1] - usual[0], np.diff(usual, axis=0).max(axis=0)
    above_lowest = (frames > frames.min(axis=0)).mean(axis=0) > 0.6
    return above_lowest & (span > 2.5 * widest_gap) & (span > 0.2 * ordered.std(axis=0))


def floored(deviation: np.ndarray) -> np.ndarray:
    """A map of deviations to divide by: smoothly raised where pixels are dark or stuck."""
    floor = 0.02 * ndimage.median_filter(deviation, size=3).max() or deviation.max() or 1.0
    return np.hypot(deviation, floor)


class Standardiser:
    """u = (T(frame) − μ)/σ, with a mean and a deviation for each pixel."""

    def __init__(
        self, transform: Transform, mean: np.ndarray, deviation: np.ndarray, device: torch.device
    ) -> None:
        self.transform, self.device = transform, device
        self.mean, self.weight = self.tensor(mean), self.tensor(1 / deviation)

    def __call__(self, frames: np.ndarray) -> torch.Tensor:
        values = self.transform(torch.as_tensor(frames, device=self.device))
        return values.sub_(self.mean).mul_(self.weight)

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)
