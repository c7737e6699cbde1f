"""Correlations of normalised speckle, in space and over frames."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import fft
from scipy.interpolate import CubicSpline

from scatterscope.speckle.envelope import Pair

#: The autocovariance of speckle has died out at these distances, in grains.
PLATEAU = (2.5, 4.0)


@dataclass(frozen=True, eq=False)
class Spatial:
    """Second-order statistics of intensity over its envelope. Lengths are pixels of the frames."""

    #: The variance of the speckle alone: the square of its contrast.
    variance: float
    #: The variance of white camera noise, where it can be told from speckle.
    noise: float
    #: The mean square of what is left of the envelope.
    plateau: float
    #: Full widths at half height along x and y. NaN if the frame is too small to show one.
    grain: Pair
    #: Both with the origin at the centre. The autocovariance is 1 there.
    autocovariance: np.ndarray
    spectrum: np.ndarray

    @property
    def noise_share(self) -> float:
        return self.noise / (self.noise + self.variance)


class PowerSum:
    """Sums the power spectra of fluctuations and of their weights, for an unbiased covariance."""

    def __init__(self, shape: tuple[int, ...], grain: Pair) -> None:
        self.lags = [
            min(length // 2, math.ceil(1.5 * PLATEAU[1] * size) + 2)
            for length, size in zip(shape, grain[::-1], strict=True)
        ]
        self.size = [
            fft.next_fast_len(length + lag, real=True)
            for length, lag in zip(shape, self.lags, strict=True)
        ]
        self.power = np.zeros((self.size[0], self.size[1] // 2 + 1))
        self.weight = np.zeros_like(self.power)
        self.total = 0.0

    def _power(self, frames: torch.Tensor) -> np.ndarray:
        squares = torch.view_as_real(torch.fft.rfft2(frames, self.size)).square_().sum(0)
        return (squares[..., 0] + squares[..., 1]).double().cpu().numpy()

    def add(self, fluctuation: torch.Tensor, lit: torch.Tensor) -> None:
        """`fluctuation` is zero where `lit` is, and one `lit` may serve all frames."""
        self.total += float(fluctuation.sum())
        self.power += self._power(fluctuation)
        self.weight += self._power(lit) * (len(fluctuation) / len(lit))

    def result(self) -> Spatial:
        y, x = (np.arange(-lag, lag + 1) for lag in self.lags)
        products, pairs = (fft.irfft2(p, self.size) for p in (self.power, self.weight))
        pixels = max(pairs[0, 0], 1)
        products, pairs = products[np.ix_(y, x)], pairs[np.ix_(y, x)]
        covariance = np.where(pairs > 0.02 * pixels, products / pairs.clip(1), np.nan)
        centre = tuple(self.lags)
        spectrum = self.power / pixels
        noise = self._noise(spectrum, covariance[centre])
        covariance[centre] -= noise

        # A smooth envelope g adds the plateau ⟨(g − 1)²⟩ and multiplies the rest by ⟨g²⟩.
        plateau, grain = 0.0, _widths(covariance)
        for _ in range(2):
            distance = np.hypot(x / grain[0], y[:, None] / grain[1])
            ring = covariance[(distance > PLATEAU[0]) & (distance < PLATEAU[1])]
            if np.isfinite(ring).any():
                plateau = float(np.nanmedian(ring))
                grain = _widths(covariance - plateau)
        excess, mean_square = covariance - plateau, 1 + plateau + 2 * self.total / pixels
        mirrored = np.roll(spectrum[::-1, (self.size[1] - 1) // 2 : 0 : -1], 1, axis=0)
        return Spatial(
            variance=float(excess[centre] / mean_square),
            noise=noise / mean_square,
            plateau=plateau,
            grain=grain,
            autocovariance=excess / (excess[centre] or 1),
            spectrum=fft.fftshift(np.hstack([spectrum, mirrored])),
        )

    def _noise(self, spectrum: np.ndarray, variance: float) -> float:
        """The spectrum's floor, if it has one: speckle ends at twice the pupil's cutoff."""
        radius = np.hypot(fft.fftfreq(self.size[0])[:, None], fft.rfftfreq(self.size[1]))
        rim, corners = spectrum[(radius > 0.42) & (radius < 0.5)], spectrum[radius > 0.55]
        if min(rim.size, corners.size) < 20:
            return 0.0
        floor = float(corners.mean())
        # Speckle finer than the pixels is white too, but then it is all of the variance.
        return floor if rim.mean() < 1.2 * floor and floor < 0.7 * variance else 0.0


def _widths(covariance: np.ndarray) -> Pair:
    row, column = (length // 2 for length in covariance.shape)
    return 2 * half_width(covariance[row, column:]), 2 * half_width(covariance[row:, column])


def half_width(curve: np.ndarray) -> float:
    """Where an even function, sampled from 0, first falls to half its height. Or NaN."""
    below = np.flatnonzero(curve < curve[0] / 2)
    if not len(below) or not curve[0] > 0:
        return math.nan
    part = np.nan_to_num(curve[: below[0] + 4])
    spline = CubicSpline(np.arange(len(part)), part, bc_type=((1, 0.0), "not-a-knot"))
    roots = spline.solve(curve[0] / 2, extrapolate=False)
    return float(roots[roots >= below[0] - 1 - 1e-9][0])


def over_frames(traces: np.ndarray, lit: np.ndarray, spatial: Spatial) -> np.ndarray:
    """The speckle's correlation at lags of 0, 1, 2, … from (time, pixel) fluctuations."""
    size = fft.next_fast_len(2 * len(traces), real=True)
    products, pairs = (
        fft.irfft((np.abs(fft.rfft(values, size, axis=0)) ** 2).sum(1, dtype=float), size)
        for values in (traces, lit.astype(np.float32))
    )
    lags = len(traces) // 2 + 1
    covariance = np.where(pairs[:lags] > 0.5, products[:lags] / pairs[:lags].clip(0.5), np.nan)
    covariance -= spatial.plateau
    covariance[0] *= spatial.variance / (spatial.variance + spatial.noise)
    return covariance / covariance[0]


def decay_time(correlation: np.ndarray) -> float:
    """The lag at which `correlation` first falls to 1/e, exponential between lags. Or NaN."""
    lags = np.flatnonzero(np.isfinite(correlation))
    logs = np.log(correlation[lags].clip(0.01))
    below = np.flatnonzero(logs < -1)
    if not len(below):
        return math.nan
    pair = [below[0], below[0] - 1]
    return float(np.interp(-1, logs[pair], lags[pair]))
