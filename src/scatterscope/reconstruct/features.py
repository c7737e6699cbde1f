"""What the models see of a frame. Nothing here depends on the camera's gain or offset."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from scatterscope.reconstruct.objects import power_of, resize

#: By name, one row a frame: "spectra", "envelope" and "small".
Features = dict[str, torch.Tensor]

#: The sides on which objects can be modelled, and the bins of a spectrum for the first of them.
GRIDS = (32, 48, 64, 96)
BINS = 48
TILES = 4
ENVELOPE = 12
SMALLEST_FRAME = 16
DOWNSIZING = ("bin", "crop", "subsample")


def log_shape(power: torch.Tensor) -> torch.Tensor:
    """The logarithm of spectra at unit mean. The constant hides the camera's noise floor."""
    return (power / power.mean((-2, -1), keepdim=True).clamp(1e-20) + 0.02).log()


def _window_power(frame: torch.Tensor, window: int, bins: int) -> torch.Tensor:
    """(row, column, ky, kx) periodograms of half-overlapping windows, at the lowest frequencies."""
    line = torch.sin(math.pi * (torch.arange(window, device=frame.device) + 0.5) / window)
    taper = line[:, None] * line
    patches = frame.unfold(0, window, window // 2).unfold(1, window, window // 2) * taper
    level = patches.flatten(2) @ (taper / taper.square().sum()).flatten()
    modes = torch.fft.rfft2(patches.addcmul_(level[..., None, None], taper, value=-1))
    if bins < window:
        modes = torch.cat([modes[..., : bins // 2, :], modes[..., -bins // 2 :, :]], -2)
    return power_of(modes[..., : bins // 2 + 1])


def _pooling(count: int, tiles: int, device: torch.device) -> torch.Tensor:
    """(tile, window): the share of each window that falls in each tile."""
    return torch.eye(count, device=device).repeat_interleave(tiles, 0).view(tiles, count, -1).sum(1)


@dataclass(frozen=True)
class Sensor:
    """How prepared frames of `shape` become features.

    Spectra come from windows of `window` pixels, and are averaged over tiles. The "small" frame is
    the one of Li et al.: `size` pixels a side, clipped at its histogram's ends, from 0 to 1.
    """

    shape: tuple[int, int]
    window: int
    size: int
    downsizing: str = "bin"
    #: The most pixels along a side of an object that the spectra resolve.
    grid: int = GRIDS[0]

    @classmethod
    def for_frames(cls, sample: torch.Tensor, downsizing: str, grid: int = GRIDS[0]) -> "Sensor":
        """Choose the window so that the speckle's band fills the bins, whatever its grain.

        A finer `grid` widens the window, as far as the frame still holds five of them a side.
        """
        side = min(sample.shape[1:])
        widest = min(side, max(BINS, side // 2)) // 2 * 2
        power = torch.stack([_window_power(f, widest, widest).mean((0, 1)) for f in sample]).mean(0)
        frequency = torch.fft.fftfreq(widest).abs()
        radius = torch.maximum(frequency[:, None], frequency[: widest // 2 + 1]).flatten()
        signal = (power - power.flatten().quantile(0.1)).flatten() * (radius > 1.5 / widest)
        order = radius.argsort()
        band = float(radius[order][(signal[order].cumsum(0) >= 0.98 * signal.sum()).int().argmax()])
        window = 8 * round(0.33 * BINS / max(band, 1 / widest) / 8)
        size = min(128, max(32, 2 ** int(math.log2(side))))
        shape = (sample.shape[1], sample.shape[2])
        window = min(widest, max(BINS, window))
        grid = max(
            g for g in GRIDS if g == GRIDS[0] or g <= min(grid, GRIDS[0] * side / window / 5)
        )
        return cls(shape, window * grid // GRIDS[0] // 2 * 2, size, downsizing, grid)

    @property
    def bins(self) -> int:
        return min(BINS * self.grid // GRIDS[0], self.window)

    @property
    def tiles(self) -> tuple[int, int]:
        rows, columns = (min(TILES, side // (self.window // 2) - 1) for side in self.shape)
        return rows, columns

    def __call__(self, frames: torch.Tensor, spectra: bool) -> Features:
        """The small frame and, if asked for, spectra and envelope, in half precision."""
        frames = frames - frames.mean((1, 2), keepdim=True)
        frames = frames / frames.square().mean((1, 2), keepdim=True).sqrt().clamp(1e-30)
        features = {"small": self._small(frames)}
        if spectra:
            features["spectra"] = torch.stack([self._spectra(frame) for frame in frames])
            features["envelope"] = F.adaptive_avg_pool2d(frames, ENVELOPE).flatten(1)
        return {name: values.half() for name, values in features.items()}

    def _spectra(self, frame: torch.Tensor) -> torch.Tensor:
        power = _window_power(frame, self.window, self.bins)
        power = power / power.mean((2, 3), keepdim=True).clamp(1e-20)
        rows, columns = (
            _pooling(count, tiles, frame.device)
            for count, tiles in zip(power.shape[:2], self.tiles, strict=True)
        )
        pooled = torch.kron(rows, columns) @ power.flatten(2).flatten(0, 1)
        return log_shape(pooled.view(-1, *power.shape[2:]))

    def _small(self, frames: torch.Tensor) -> torch.Tensor:
        if self.downsizing == "crop":
            top, left = (max(0, side - self.size) // 2 for side in self.shape)
            frames = frames[:, top : top + self.size, left : left + self.size]
        elif self.downsizing == "subsample":
            frames = F.interpolate(frames[:, None], self.size, mode="nearest")[:, 0]
        flat = resize(frames, (self.size, self.size)).flatten(1)
        outliers = 1 + flat.shape[1] // 1000
        low, high = (flat.topk(outliers, largest=top).values[:, -1:] for top in (False, True))
        return ((flat - low) / (high - low).clamp(1e-12)).clamp(0, 1).view(-1, self.size, self.size)


def take(features: Features, rows: torch.Tensor | slice, device: torch.device) -> Features:
    """Some rows of `features`, in single precision on `device`."""
    return {name: values[rows].to(device).float() for name, values in features.items()}
