"""Slow drift of a target at rest. It would pass for noise, and hide information."""

from functools import lru_cache

import numpy as np
import torch

from scatterscope.bound.features.experiment import RUN
from scatterscope.stats.blocks import BLOCKS


@lru_cache(maxsize=4)
def _segments(frames: int, count: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Matrices from frames to their `count` segments' means, and from those to a trend."""
    member = np.arange(frames) * count // frames
    inside = np.eye(count)[member]
    averages = (inside / inside.sum(axis=0)).T
    # The trend through the neighbouring means takes out steady drift within a segment.
    time = np.arange(frames) * count / frames
    ramp = time - (averages @ time)[member]
    trend = inside + ramp[:, None] * np.gradient(np.eye(count), axis=0)[member]
    averaging, following = (
        torch.as_tensor(matrix, dtype=torch.float32, device=device) for matrix in (averages, trend)
    )
    return averaging, following


def _fast_scatter(features: torch.Tensor, segment: int) -> torch.Tensor:
    """Rows R such that RᵀR/n is the covariance of n frames' `features`, without their drift.

    The covariance is that within segments plus that of the segments' means. The latter comes from
    second differences, which noise faster than a segment fills in full, and drift hardly at all.
    """
    frames, count = len(features), len(features) // segment
    averages, trend = _segments(frames, count, features.device)
    means = averages @ features
    bends = means.diff(n=2, dim=0) * (frames / (6 * (count - 2))) ** 0.5
    return torch.cat([features.addmm(trend, means, alpha=-1), bends])


def drift_segment(frames: int, correlation_time: float) -> int | None:
    """Change slower than this many frames is drift. None if the frames are too few to tell."""
    segment = int(max(8 * correlation_time, np.clip(frames / 250, 16, 100)))
    return segment if 4 * segment <= min(frames // BLOCKS, RUN // 2) else None


class Noise:
    """Each block's scatter of features. Given a `segment`, it leaves out drift."""

    def __init__(
        self, blocks: int, features: int, segment: int | None, device: torch.device
    ) -> None:
        self.segment, self.counts = segment, np.zeros(blocks)
        self._scatters = torch.zeros(
            (blocks, features, features), dtype=torch.float64, device=device
        )
        self._runs: list[tuple[int, int, torch.Tensor]] = []

    def add(self, block: int, values: torch.Tensor) -> None:
        """Add the (frame, feature) values of a run of successive frames."""
        mean = values.mean(0)
        spread = _fast_scatter(values, self.segment) if self.segment else values - mean
        self._scatters[block] += spread.T @ spread
        self.counts[block] += len(values)
        self._runs.append((block, len(values), mean))

    def scatters(self) -> torch.Tensor:
        """(block, feature, feature). Call it once, at the end."""
        if not self.segment:
            centre = sum(count * mean for _, count, mean in self._runs) / float(self.counts.sum())
            for block, count, mean in self._runs:
                self._scatters[block] += count * torch.outer(mean - centre, mean - centre)
        return self._scatters
