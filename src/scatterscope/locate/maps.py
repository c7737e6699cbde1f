"""Binning and moving (example, channel, row, column) maps. Shifts are (x, y), and wrap around."""

import dataclasses
import math
from typing import Any

import torch
from torch.nn.functional import avg_pool2d


class Resident:
    """A dataclass whose tensors are sent to each device once."""

    def on(self: Any, device: torch.device) -> Any:
        copies = vars(self).setdefault("_copies", {})
        if device not in copies:
            tensors = {k: v for k, v in vars(self).items() if isinstance(v, torch.Tensor)}
            copies[device] = dataclasses.replace(
                self, **{k: v.to(device) for k, v in tensors.items()}
            )
        return copies[device]


def block_size(size: int, like: torch.Tensor) -> int:
    """`size` examples stay in a processor's cache. Another device needs more to keep busy."""
    return size if like.is_cpu else 32 * size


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
    columns = (torch.arange(width, device=maps.device) - shift[:, :1]) % width
    rows = (torch.arange(height, device=maps.device) - shift[:, 1:]) % height
    source = (rows[:, :, None] * width + columns[:, None, :]).reshape(count, -1)
    return maps.reshape(count, -1).gather(1, source).view_as(maps)
