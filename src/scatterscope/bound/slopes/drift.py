"""Slow drift of a target at rest. It would pass for noise, and hide information."""

import numpy as np

from scatterscope.bound.features.experiment import RUN
from scatterscope.stats.blocks import BLOCKS


def _fast_scatter(features: np.ndarray, segment: int) -> np.ndarray:
    """Rows R such that RᵀR/n is the covariance of n frames' `features`, without their drift.

    The covariance is that within segments plus that of the segments' means. The latter comes from
    second differences, which noise faster than a segment fills in full, and drift hardly at all.
    """
    frames, count = len(features), len(features) // segment
    member = np.arange(frames) * count // frames
    inside = np.eye(count, dtype=features.dtype)[member]
    averages = (inside / inside.sum(axis=0)).T
    # The trend through the neighbouring means takes out steady drift within a segment.
    time = np.arange(frames, dtype=features.dtype) * count / frames
    ramp = time - (averages @ time)[member]
    trend = (
        inside + ramp[:, None] * np.gradient(np.eye(count, dtype=features.dtype), axis=0)[member]
    )
    means = averages @ features
    rows = np.empty((frames + count - 2, features.shape[1]), features.dtype)
    np.subtract(features, trend @ means, out=rows[:frames])
    rows[frames:] = np.diff(means, 2, axis=0) * np.sqrt(frames / (6 * (count - 2)))
    return rows


def drift_segment(frames: int, correlation_time: float) -> int | None:
    """Change slower than this many frames is drift. None if the frames are too few to tell."""
    segment = int(max(8 * correlation_time, np.clip(frames / 250, 16, 100)))
    return segment if 4 * segment <= min(frames // BLOCKS, RUN // 2) else None


class Noise:
    """Each block's scatter of features. Given a `segment`, it leaves out drift."""

    def __init__(self, blocks: int, features: int, segment: int | None) -> None:
        self.segment, self.counts = segment, np.zeros(blocks)
        self._scatters = np.zeros((blocks, features, features))
        self._runs: list[tuple[int, int, np.ndarray]] = []

    def add(self, block: int, values: np.ndarray) -> None:
        """Add the (frame, feature) values of a run of successive frames."""
        mean = values.mean(axis=0)
        spread = _fast_scatter(values, self.segment) if self.segment else values - mean
        self._scatters[block] += spread.T @ spread
        self.counts[block] += len(values)
        self._runs.append((block, len(values), mean))

    def scatters(self) -> np.ndarray:
        """(block, feature, feature). Call it once, at the end."""
        if not self.segment:
            centre = sum(count * mean for _, count, mean in self._runs) / self.counts.sum()
            for block, count, mean in self._runs:
                self._scatters[block] += count * np.outer(mean - centre, mean - centre)
        return self._scatters
