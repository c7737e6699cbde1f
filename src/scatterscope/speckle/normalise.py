"""From counts to intensity over its envelope: (counts − offset) / (envelope − offset)."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import torch

from scatterscope.core.errors import InputError
from scatterscope.speckle.correlation import PowerSum, Spatial
from scatterscope.speckle.envelope import (
    ENVELOPE_GRAINS,
    LIT_SHARE,
    Pair,
    Smoother,
    local_mean,
    scaled,
)
from scatterscope.speckle.law import DARK_END, find_offset

#: At most this many pixels enter a quantile or a histogram.
POINTS = 2**18
#: A smoother for this many patterns is about two grains wide.
_NARROW = 30


@dataclass(frozen=True, eq=False)
class Normaliser:
    """`shared` is one (envelope, lit) for all frames, or None if each frame has its own.

    `good` is 0 at the pixels that show no light, if there are any. A shared envelope that
    `follows` is scaled to the brightness of each frame.
    """

    smoother: Smoother
    offset: float
    good: torch.Tensor | None = None
    shared: tuple[torch.Tensor, torch.Tensor] | None = None
    follows: bool = False

    def envelope(self, frames: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        envelope, lit = self.shared or self.smoother(frames)
        lit = lit if self.good is None else lit * self.good
        if self.follows:
            now, usual = (
                ((part - self.offset) * lit).sum((1, 2), True) for part in (frames, envelope)
            )
            envelope = self.offset + (envelope - self.offset) * (now / usual).clamp(min=1e-3)
        return envelope, lit

    def __call__(self, frames: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The normalised intensity less 1, which is 0 where it is not lit, and where it is lit."""
        envelope, lit = self.envelope(frames)
        return (frames - envelope).mul_(lit / (envelope - self.offset)), lit

    def spatial(self, frames: torch.Tensor) -> Spatial:
        power = PowerSum(frames.shape[1:], self.smoother.grain)
        power.add(*self(frames))
        return power.result()

    def lit_pixels(self, frames: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The counts and the envelope of a sample of lit pixels."""
        envelope, lit = (_thinned(part.expand_as(frames)) for part in self.envelope(frames))
        return _thinned(frames)[lit > 0], envelope[lit > 0]


def _thinned(values: torch.Tensor) -> np.ndarray:
    # An odd stride visits every column of a frame of the usual sizes.
    return values.flatten()[:: values.numel() // POINTS | 1].double().cpu().numpy()


def _smoother(frames: torch.Tensor, grain: Pair, floor: float, averaging: float = 1) -> Smoother:
    peaks = local_mean(frames - floor, scaled(grain, ENVELOPE_GRAINS / 2)).amax((1, 2))
    return Smoother(grain, floor, float(peaks.quantile(0.75)), averaging)


def _dark_noise(frames: torch.Tensor) -> float:
    """The standard deviation of white noise in the darkest pixels of well-sampled speckle."""
    level = torch.nn.functional.avg_pool2d(frames, 3, 1)
    # Second differences along both axes keep only the spectrum's corners, and have a gain of 6.
    residual = _thinned(frames.diff(2, -1).diff(2, -2) / 6)
    darkness = _thinned(level)
    return float(residual[darkness <= np.quantile(darkness, 0.02)].std())


def fit_normaliser(
    name: str, sample: torch.Tensor, offset: float | None, good: torch.Tensor | None = None
) -> Normaliser:
    """Find the grain, the envelope and, unless it is given, the offset of a sample of frames."""
    floor = float(np.quantile(_thinned(sample), DARK_END))
    if not sample.amax() > floor or not (sample.amax((1, 2)) > sample.amin((1, 2))).any():
        raise InputError(
            f"{name}: the frames are uniform, so they hold no speckle. Check the file."
        )
    few = _few(sample)
    # The smoothing must be wider than the grain, which it helps to find. Rising from below stops at
    # the speckle, where falling from above could stop at the envelope. It is kept narrow for now,
    # as what a wide one leaves of the envelope can outweigh speckle of low contrast.
    grain = (1.0, 1.0)
    for _ in range(12):
        # Under about six pixels, it would leave little but the camera's noise.
        close = Normaliser(_smoother(few, grain, floor, min(_NARROW, min(grain) ** 3)), floor, good)
        spatial = close.spatial(few)
        previous, grain = grain, _usable(spatial.grain, grain)
        if max(np.divide(grain, previous)) < 1.15:
            break
    normaliser = Normaliser(_smoother(few, grain, floor), floor, good)

    if len(sample) > 1:
        mean = sample.mean(0, keepdim=True)
        own = normaliser.spatial(few)
        averaging = spatial.variance / max(close.spatial(mean).variance, 1e-12)
        smoother = dataclasses.replace(normaliser.smoother, averaging=max(1, averaging))
        shared = smoother(mean)
        steady = dataclasses.replace(normaliser, shared=shared)
        remainder = steady.spatial(few)
        if remainder.plateau < max(0.02 * remainder.variance, own.plateau) and shared[1].any():
            normaliser = steady

    return _with_offset(name, normaliser, sample, spatial, offset)


def over_pattern(
    name: str, smooth: Normaliser, sample: torch.Tensor, mean: torch.Tensor, offset: float | None
) -> Normaliser:
    """The normaliser whose envelope is each pixel's own `mean` counts, in place of a smooth one."""
    floor = min(smooth.offset, smooth.smoother.floor)
    least = LIT_SHARE * float(np.quantile(_thinned(mean - floor), 0.99))
    shared = mean.clamp(min=floor + least)[None], (mean - floor > least).to(mean)[None]
    normaliser = dataclasses.replace(smooth, offset=floor, shared=shared, follows=True)
    spatial = normaliser.spatial(_few(sample))
    smoother = dataclasses.replace(
        smooth.smoother, grain=_usable(spatial.grain, smooth.smoother.grain)
    )
    normaliser = dataclasses.replace(normaliser, smoother=smoother)
    return _with_offset(name, normaliser, sample, spatial, offset)


def _few(sample: torch.Tensor) -> torch.Tensor:
    return sample[:: max(1, sample.numel() // 2**20)]


def _with_offset(
    name: str, normaliser: Normaliser, sample: torch.Tensor, spatial: Spatial, offset: float | None
) -> Normaliser:
    counts, envelope = normaliser.lit_pixels(sample)
    if len(counts) < 64 or not spatial.variance > 0:
        raise InputError(
            f"{name}: too few pixels are lit by speckle to measure it. Choose a lit --region."
        )
    if offset is None:
        share = spatial.noise_share
        offset = find_offset(counts, envelope, share, _dark_noise(_few(sample)) if share else 0.0)
    elif offset >= envelope.min():
        raise InputError(
            f"{name}: the offset of {offset:g} counts is not below the light, whose mean falls to "
            f"{envelope.min():.4g}. Give the counts of a dark frame, or leave --offset out."
        )
    return dataclasses.replace(normaliser, offset=offset)


def _usable(found: Pair, before: Pair) -> Pair:
    x, y = (
        2 * old if math.isnan(new) else max(1, new) for new, old in zip(found, before, strict=True)
    )
    return x, y
