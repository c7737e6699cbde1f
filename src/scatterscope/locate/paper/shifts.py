"""The paper's augmentation: frames of a target at rest, moved as a whole."""

import math

import torch
from torch.nn.functional import avg_pool2d

from scatterscope.locate.examples import Examples


def pooling(shape: tuple[int, ...]) -> int:
    """The further binning that brings prepared frames near the paper's 32×32."""
    return max(1, min(round(math.sqrt(shape[-2] * shape[-1]) / 32), min(shape[-2:]) // 8))


def default_range(shape: tuple[int, ...]) -> float:
    """The paper's ±40 pixels of 128, for frames of this shape."""
    return min(shape[-2:]) * 40 / 128


def pooled(frames: torch.Tensor, pool: int) -> torch.Tensor:
    """(frame, row, column) frames as binned maps of one channel."""
    return avg_pool2d(frames[:, None], pool) if pool > 1 else frames[:, None]


def normalised(maps: torch.Tensor) -> torch.Tensor:
    """Each frame over its own maximum."""
    return maps / maps.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)


def shifted(
    examples: Examples, wanted: torch.Tensor, interpolate: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Maps with their targets moved to the `wanted` (x, y), and the positions that they reach.

    What leaves at one edge enters at the other, as a blank margin would give the shift away.
    Without `interpolate` the shifts are whole pixels, which leave the noise as it is.
    """
    maps, shift = examples.maps, wanted - examples.positions
    count, _, height, width = maps.shape
    if interpolate:
        along_x = torch.fft.rfftfreq(width) * shift[:, 0, None, None, None]
        along_y = torch.fft.fftfreq(height)[:, None] * shift[:, 1, None, None, None]
        ramp = torch.exp(-2j * math.pi * along_x) * torch.exp(-2j * math.pi * along_y)
        return torch.fft.irfft2(torch.fft.rfft2(maps) * ramp, (height, width)), wanted
    shift = shift.round().long()
    columns = (torch.arange(width) - shift[:, :1]) % width
    rows = (torch.arange(height) - shift[:, 1:]) % height
    source = (rows[:, :, None] * width + columns[:, None, :]).reshape(count, -1)
    return maps.reshape(count, -1).gather(1, source).view_as(maps), examples.positions + shift
