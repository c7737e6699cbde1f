"""Laser light: whether a frame holds finer detail than a fit has used, and what that loses.

The speckle's correlation at a lag is the object's power at the matching frequency. So detail
within a cell of the fit leaves correlation at lags that the fit does not reach.
"""

import math

import torch

from scatterscope.reconstruct.blind import images
from scatterscope.reconstruct.blind.images import ramp
from scatterscope.reconstruct.blind.speckle import offsets
from scatterscope.reconstruct.blind.spectrum import Spectrum, Starts

#: The envelope takes the frequencies under this many cycles per frame.
LOWEST_CYCLES = 3.7
#: Lags up to the first share of the frame's side may hold detail. Beyond the second is only noise.
DETAIL_LAGS, NOISE_LAGS = 0.25, 0.35
#: Between these numbers of grains, a frame ceases to tell a solid patch from a row of letters.
ENOUGH_GRAINS = (12_000, 7000)
#: A line of no width comes out about as thick as the second of these, in half cells.
THINNEST = (5.4, 4.9)


def unexplained(spectrum: Spectrum, starts: Starts) -> float:
    """Standard deviations by which the residual's correlation at long lags exceeds its noise."""
    speckle, device = spectrum.speckle, spectrum.speckle.device
    fitted = spectrum.unbinned(spectrum.fitted(starts))
    cushioned = fitted + 0.1 * fitted.max()
    weights = fitted / cushioned * (speckle.radius * math.sqrt(speckle.pixels) > LOWEST_CYCLES)
    # The camera's stripes were taken out along these axes, and the speckle with them.
    weights[0] = weights[:, 0] = 0
    residual = torch.fft.irfft2((speckle.power - fitted) / cushioned * weights, speckle.shape)
    down, right = (offsets(n, device) for n in speckle.shape)
    lag = torch.hypot(down[:, None].float(), right.float())
    share = torch.hypot(down[:, None] / speckle.shape[0], right / speckle.shape[1])
    near, far = (lag > spectrum.reach / 3) & (share <= DETAIL_LAGS), share > NOISE_LAGS
    power, noise = ((residual.square() * lags).sum() / lags.sum().clamp(1) for lags in (near, far))
    independent = weights.pow(4).sum().square() / weights.pow(8).sum() / weights.numel()
    return float(((power / noise - 1) * (near.sum() * independent / 4).sqrt()).nan_to_num())


def limited(image: torch.Tensor, grains: float) -> float:
    """From 0 to 1, whether the fit's cells or the frame's `grains` limit what `image` shows."""
    return max(ramp(images.thickness(image), *THINNEST), ramp(grains, *ENOUGH_GRAINS))


def solid(image: torch.Tensor) -> float:
    """From 0 for an open drawing to 1 for a filled patch."""
    return ramp(images.solidity(image), 0.4, 0.7)


def hidden_chance(image: torch.Tensor, grains: float) -> float:
    """The chance that a filled patch holds detail of which so few `grains` show nothing."""
    return 0.6 * ramp(images.solidity(image), 0.6, 0.85) * ramp(grains, *ENOUGH_GRAINS)


def kept_share(image: torch.Tensor, left: float) -> float:
    """The correlation to expect of an object that is finer than the frame resolves.

    `image` is the first, coarse fit, and `left` is what the finest leaves `unexplained`. An open
    drawing loses only the width of its lines. A solid patch is the blur of many strokes, and loses
    their arrangement. The numbers follow the scores of simulated words, outlines and textures.
    """
    lines = 0.9 - 0.022 * min(max(left, 0.0), 12.0)
    return lines * (1 - 0.2 * solid(image))
