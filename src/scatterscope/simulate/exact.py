"""Random frames whose Fisher information is known exactly: the yardstick of every estimator.

Each model has a Gaussian spot s(r − θ) of height 1. Positions θ are (x, y) in pixels from `centre`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, signal, special

from scatterscope.core.errors import InputError, require_range

_CHUNK_PIXELS = 2**21


class _Noise:
    """Unit Gaussian frames, chunk after chunk, each correlated with the frame before it."""

    def __init__(self, seed: int, correlation: float) -> None:
        self.rng = np.random.default_rng(seed)
        self.correlation = correlation
        self.last: np.ndarray | None = None

    def normal(self, *shape: int) -> np.ndarray:
        fresh = self.rng.standard_normal(shape, dtype=np.float32)
        if not self.correlation:
            return fresh
        if self.last is None:
            self.last = self.rng.standard_normal((1, *shape[1:]))
        keep = self.correlation
        noise, _ = signal.lfilter(
            [np.sqrt(1 - keep**2)], [1, -keep], fresh, axis=0, zi=keep * self.last
        )
        self.last = noise[-1:]
        return noise

    def poisson(self, rate: np.ndarray) -> np.ndarray:
        if not self.correlation:
            return self.rng.poisson(rate)
        # Keeping each count with a fixed probability, and adding new ones, keeps the Poisson law.
        if np.ptp(rate, axis=0).any():
            raise InputError("Photon frames can be correlated in time only for a target at rest.")
        counts = self.rng.poisson(rate * (1 - self.correlation))
        last = self.rng.poisson(rate[0]) if self.last is None else self.last
        for frame in counts:
            frame += self.rng.binomial(last, self.correlation)
            last = frame
        self.last = last
        return counts


@dataclass(frozen=True, kw_only=True)
class ExactModel(ABC):
    """`shape` is (rows, columns), `width` the spot's σ, and `centre` its (x, y) at θ = 0.

    An elliptical spot has the σ `height` across its `width`, which is turned by `tilt` radians.
    """

    shape: tuple[int, int] = (32, 32)
    width: float = 2.7
    centre: tuple[float, float] | None = None
    height: float | None = None
    tilt: float = 0.0

    def __post_init__(self) -> None:
        require_range("width", self.width, 0, exclusive=True)
        require_range("each side of shape", min(self.shape), 1)

    def _offsets(self, positions: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = self.shape
        centre = self.centre or ((columns - 1) / 2, (rows - 1) / 2)
        x, y = (np.atleast_2d(positions) + np.asarray(centre)).T[:, :, None, None]
        return np.arange(columns) - x, np.arange(rows)[:, None] - y

    def _steepness(self, positions: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """∂ ln s/∂θ along x and y, as (position, row, column)."""
        (dx, dy), cos, sin = self._offsets(positions), np.cos(self.tilt), np.sin(self.tilt)
        along = (cos * dx + sin * dy) / self.width**2
        across = (cos * dy - sin * dx) / (self.height or self.width) ** 2
        return cos * along - sin * across, sin * along + cos * across

    def spot(self, positions: ArrayLike = (0, 0)) -> np.ndarray:
        """s(r − θ) as (position, row, column)."""
        dx, dy = self._offsets(positions)
        if not self.tilt:
            height = self.height or self.width
            return np.exp(-0.5 * (dx / self.width) ** 2) * np.exp(-0.5 * (dy / height) ** 2)
        along_x, along_y = self._steepness(positions)
        return np.exp(-0.5 * (dx * along_x + dy * along_y))

    def _spot_slopes(self, position: ArrayLike) -> np.ndarray:
        """∂s/∂θ as (parameter, pixel)."""
        return np.stack([(self.spot(position) * d).ravel() for d in self._steepness(position)])

    def sample(
        self,
        frames: int,
        positions: ArrayLike = (0, 0),
        *,
        seed: int = 0,
        correlation: float = 0.0,
    ) -> np.ndarray:
        """Draw float32 (frame, row, column), with the target at one position or one per frame.

        `correlation` links the noise of successive frames, and leaves each frame's law unchanged.
        """
        require_range("frames", frames, 1)
        require_range("correlation", correlation, 0, 0.999)
        places = np.atleast_2d(np.asarray(positions, dtype=float))
        if places.shape not in {(1, 2), (frames, 2)}:
            raise InputError(f"positions must be (2,) or ({frames}, 2), but is {places.shape}.")
        noise = _Noise(seed, correlation)
        stack = np.empty((frames, *self.shape), np.float32)
        step = max(1, _CHUNK_PIXELS // stack[0].size)
        for start in range(0, frames, step):
            chunk = stack[start : start + step]
            spot = self.spot(places if len(places) == 1 else places[start : start + step])
            chunk[:] = self._draw(spot.astype(np.float32), len(chunk), noise)
        return stack

    def crb(self, position: ArrayLike = (0, 0)) -> np.ndarray:
        """The true bound √diag(J⁻¹) on x and y, in pixels."""
        return np.sqrt(np.diag(np.linalg.inv(self.fisher(position))))

    @abstractmethod
    def fisher(self, position: ArrayLike = (0, 0)) -> np.ndarray:
        """The true 2×2 Fisher information of one frame, in px⁻²."""

    @abstractmethod
    def _draw(self, spot: np.ndarray, frames: int, noise: _Noise) -> np.ndarray: ...


@dataclass(frozen=True, kw_only=True)
class SpecklePixels(ExactModel):
    """Independent pixels |√c + √v z|², z complex Gaussian: noncentral χ² with two degrees.

    The coherent intensity is c = `coherent` s, and the speckle's mean v = `floor` + `scale` s.
    """

    coherent: float = 0.0
    scale: float = 0.0
    floor: float = 1.0

    def _draw(self, spot: np.ndarray, frames: int, noise: _Noise) -> np.ndarray:
        field = noise.normal(frames, 2, *self.shape)
        field *= np.sqrt((self.floor + self.scale * spot) / 2)[:, None]
        field[:, 0] += np.sqrt(self.coherent * spot)
        return field[:, 0] ** 2 + field[:, 1] ** 2

    def _log_density(self, intensity: np.ndarray, spot: np.ndarray) -> np.ndarray:
        root, mean = np.sqrt(self.coherent * spot), self.floor + self.scale * spot
        amplitude = np.sqrt(intensity)
        bessel = special.i0e(2 * amplitude * root / mean)
        return np.log(bessel / mean) - (amplitude - root) ** 2 / mean

    def log_likelihood(self, frames: np.ndarray, positions: ArrayLike) -> np.ndarray:
        """ln p(frame; θ) as (frame, position)."""
        spots = self.spot(positions)
        return np.stack([self._log_density(frames, spot).sum((1, 2)) for spot in spots], axis=1)

    def fisher(self, position: ArrayLike = (0, 0)) -> np.ndarray:
        """Σ ∂s ∂sᵀ E(∂ ln p/∂s)², by Gauss–Legendre quadrature over the amplitude."""
        spot = self.spot(position).reshape(-1, 1)
        coherent, mean = self.coherent * spot, self.floor + self.scale * spot
        nodes, weights = special.roots_legendre(128)
        low = np.maximum(np.sqrt(coherent) - 7 * np.sqrt(mean), 0)
        half = (np.sqrt(coherent) + 7 * np.sqrt(mean) - low) / 2
        intensity = (low + half * (nodes + 1)) ** 2
        mass = np.exp(self._log_density(intensity, spot)) * 2 * np.sqrt(intensity) * half * weights
        z = np.maximum(2 * np.sqrt(intensity * coherent) / mean, 1e-30)
        ratio = special.i1e(z) / special.i0e(z)
        by_coherent = (2 * intensity / mean * ratio / z - 1) / mean
        by_mean = ((intensity + coherent) / mean - 1 - z * ratio) / mean
        per_pixel = (mass * (self.coherent * by_coherent + self.scale * by_mean) ** 2).sum(1)
        slopes = self._spot_slopes(position)
        return (slopes * per_pixel) @ slopes.T


@dataclass(frozen=True, kw_only=True)
class Photons(ExactModel):
    """Poisson counts of rate λ = `floor` + `peak` s. J = Σ ∂λ ∂λᵀ / λ."""

    floor: float = 10.0
    peak: float = 30.0

    def _draw(self, spot: np.ndarray, frames: int, noise: _Noise) -> np.ndarray:
        return noise.poisson(np.broadcast_to(self.floor + self.peak * spot, (frames, *self.shape)))

    def log_likelihood(self, frames: np.ndarray, positions: ArrayLike) -> np.ndarray:
        """ln p(frame; θ) as (frame, position), up to a constant for each frame."""
        rates = self.floor + self.peak * self.spot(positions)
        return np.tensordot(frames, np.log(rates), ((1, 2), (1, 2))) - rates.sum((1, 2))

    def fisher(self, position: ArrayLike = (0, 0)) -> np.ndarray:
        slopes = self.peak * self._spot_slopes(position)
        return slopes / (self.floor + self.peak * self.spot(position).ravel()) @ slopes.T


@dataclass(frozen=True, kw_only=True)
class _WithField(ExactModel, ABC):
    """Adds a unit Gaussian field whose correlation at distance d is exp(−d² / 2 `length`²)."""

    length: float = 2.0

    @cached_property
    def _factors(self) -> list[np.ndarray]:
        """The roots of the field's covariance along rows and along columns."""
        kernels = [np.exp(-0.5 * (np.arange(side) / self.length) ** 2) for side in self.shape]
        pairs = [linalg.eigh(linalg.toeplitz(kernel)) for kernel in kernels]
        return [vectors * np.sqrt(values.clip(0)) for values, vectors in pairs]

    def _field(self, white: np.ndarray) -> np.ndarray:
        rows, columns = (factor.astype(np.float32) for factor in self._factors)
        return rows @ white @ columns.T

    def _field_covariance(self) -> np.ndarray:
        rows, columns = self._factors
        return np.kron(rows @ rows.T, columns @ columns.T)


@dataclass(frozen=True, kw_only=True)
class LogNormal(_WithField):
    """exp(`peak` s + `field` × field + `white` × white noise + `gain` × one number per frame).

    J = ∂μᵀ C⁻¹ ∂μ, with μ and C the mean and covariance of the exponent.
    """

    peak: float = 1.5
    field: float = 0.4
    white: float = 0.3
    gain: float = 0.2

    def _draw(self, spot: np.ndarray, frames: int, noise: _Noise) -> np.ndarray:
        draws = noise.normal(frames, 2 * spot[0].size + 1)
        smooth, white = draws[:, 1:].reshape(frames, 2, *self.shape).swapaxes(0, 1)
        exponent = self.field * self._field(smooth) + self.white * white
        return np.exp(self.peak * spot + exponent + self.gain * draws[:, :1, None])

    def fisher(self, position: ArrayLike = (0, 0)) -> np.ndarray:
        covariance = self.field**2 * self._field_covariance() + self.gain**2
        covariance += self.white**2 * np.eye(len(covariance))
        slopes = self.peak * self._spot_slopes(position)
        return slopes @ linalg.solve(covariance, slopes.T, assume_a="pos")


@dataclass(frozen=True, kw_only=True)
class Grain(_WithField):
    """cos α × field + sin α × white noise, with α = `angle` − `dip` s.

    Every pixel is a unit Gaussian, so the target shows only between pixels. J = ½ tr (C⁻¹∂C)².
    """

    angle: float = 1.1
    dip: float = 0.8
    length: float = 1.5

    def _draw(self, spot: np.ndarray, frames: int, noise: _Noise) -> np.ndarray:
        smooth, white = noise.normal(frames, 2, *self.shape).swapaxes(0, 1)
        angle = self.angle - self.dip * spot
        return np.cos(angle) * self._field(smooth) + np.sin(angle) * white

    def fisher(self, position: ArrayLike = (0, 0)) -> np.ndarray:
        angle = self.angle - self.dip * self.spot(position).ravel()
        cos, sin, field = np.cos(angle), np.sin(angle), self._field_covariance()
        inverse = linalg.inv(np.outer(cos, cos) * field + np.diag(sin**2))
        changes = []
        for turn in -self.dip * self._spot_slopes(position):
            half = np.outer(-sin * turn, cos) * field + np.diag(sin * cos * turn)
            changes.append(inverse @ (half + half.T))
        return 0.5 * np.einsum("aij,bji->ab", changes, changes)


EXACT_MODELS: dict[str, ExactModel] = {
    "speckle-faint": SpecklePixels(coherent=0.5, scale=0.3),
    "speckle-coherent": SpecklePixels(coherent=6),
    "speckle-scale": SpecklePixels(scale=5),
    "speckle-both": SpecklePixels(coherent=10, scale=2),
    "speckle-bright": SpecklePixels(coherent=200, scale=100),
    "photons": Photons(),
    "log-normal": LogNormal(),
    "grain": Grain(),
    "null": SpecklePixels(),
}


def mixed_gaussians(
    samples: int, theta: float = 0.0, *, cubed: bool = False, seed: int = 0
) -> np.ndarray:
    """The numerical test of Starshynov et al., as (sample, 50). Its information about θ is 50.

    Fifty unit Gaussians of mean θ are mixed by the matrix with ones on its three central
    diagonals, which has rank 49. `cubed` then cubes each component.
    """
    mixing = sum(np.eye(50, k=k, dtype=np.float32) for k in (-1, 0, 1))
    sources = np.random.default_rng(seed).standard_normal((samples, 50), dtype=np.float32)
    mixed = (sources + np.float32(theta)) @ mixing
    return mixed * mixed * mixed if cubed else mixed
