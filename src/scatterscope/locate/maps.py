"""Binning and moving (example, channel, row, column) maps. Shifts are (x, y), and wrap around."""

import math

import torch
from torch.nn.functional import avg_pool2d


def pooled(frames: torch.Tensor, pool: int) -> torch.Tensor:
    """(frame, row, column) frames as binned maps of one channel."""
    return avg_pool2d(frames[:, None], pool) if pool > 1 else frames[:, None]


def phasor(phase: torch.Tensor) -> torch.Tensor:
    """exp(i `phase`), several times faster on a CPU than `torch.polar`."""
    return torch.complex(phase.cos(), phase.sin())


def moved_spectra(maps: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    """The real FFT of each example's maps, moved by any `shift`."""
    x = torch.fft.rfftfreq(maps.shape[3], device=maps.device) * shift[:, 0, None, None, None]
    y = (
        torch.fft.fftfreq(maps.shape[2], device=maps.device)[:, None]
        * shift[:, 1, None, None, None]
    )
    return torch.fft.rfft2(maps) * (phasor(-2 * math.pi * x) * phasor(-2 * math.pi * y))


def interpolated(maps: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    """Each example's maps, moved by any `shift`."""
    return torch.fft.irfft2(moved_spectra(maps, shift), maps.shape[2:])


def rolled(maps: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    """Each example's one map, moved by whole pixels."""
    count, _, height, width = maps.shape
    columns = (torch.arange(width) - shift[:, :1]) % width
    rows = (torch.arange(height) - shift[:, 1:]) % height
    source = (rows[:, :, None] * width + columns[:, None, :]).reshape(count, -1)
    return maps.reshape(count, -1).gather(1, source).view_as(maps)
