"""Frames of a target at rest as the score method reads them: cut to the target, and re-centred."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from scatterscope.frames.prepared import PreparedFrames
from scatterscope.stats.blocks import BLOCKS

#: Pixels in a chunk: small enough that its maps stay in the processor's cache.
CHUNK_PIXELS = 2**18

Window = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class View:
    """A window on prepared frames.

    With `stride` K, the frames' K×K bins are taken at every phase, which gives exact sub-bin
    shifts: the prepared frame is then every Kth pixel of the view. `level` is added to each
    frame. `offsets` is the (row, column) by which the window moves in each block of time.
    """

    frames: PreparedFrames
    window: Window
    stride: int = 1
    level: np.ndarray | float = 0.0
    offsets: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((BLOCKS, 2), int))

    @classmethod
    def whole(cls, frames: PreparedFrames, stride: int = 1) -> "View":
        rows, columns = (slice(0, (side - 1) * stride + 1) for side in frames.shape[1:])
        return cls(frames, (rows, columns), stride)

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.window
        return rows.stop - rows.start, columns.stop - columns.start

    @property
    def pitch(self) -> float:
        """Unbinned camera pixels from one pixel of the view to the next."""
        return self.frames.bin / self.stride

    def position(self, row: float, column: float) -> tuple[float, float]:
        """The camera's (x, y) at a pixel of the view."""
        down, across = self.offsets.mean(axis=0)
        region, middle = self.frames.region, (self.frames.bin - 1) / 2
        return (
            float(region.x + middle + (self.window[1].start + across + column) * self.pitch),
            float(region.y + middle + (self.window[0].start + down + row) * self.pitch),
        )

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """The camera's (left, right, bottom, top) of the prepared pixels in the view."""
        half = self.stride / 2
        left, top = self.position(-half, -half)
        right, bottom = self.position(self.shape[0] - 1 + half, self.shape[1] - 1 + half)
        return left, right, bottom, top

    def crop(self, window: Window) -> "View":
        rows, columns = (
            slice(outer.start + inner.start, outer.start + inner.stop)
            for outer, inner in zip(self.window, window, strict=True)
        )
        return dataclasses.replace(self, window=(rows, columns))

    def following(self, path: np.ndarray) -> "View":
        """The largest view that follows the (block, [row, column]) `path` within this one."""
        offsets = path - path.min(axis=0)
        rows, columns = (slice(0, side) for side in self.shape - offsets.max(axis=0))
        return dataclasses.replace(self.crop((rows, columns)), offsets=offsets)

    def block(self, index: int) -> range:
        return range(index * len(self) // BLOCKS, (index + 1) * len(self) // BLOCKS)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Frames of the view, moved as the block that holds `start`."""
        frames = self.frames.read(start, stop, binned=self.stride == 1)
        down, across = self.offsets[((start + 1) * BLOCKS - 1) // len(self)]
        (rows, columns), reach = self.window, self.stride - 1
        rows = slice(rows.start + down, rows.stop + down + reach)
        columns = slice(columns.start + across, columns.stop + across + reach)
        frames = frames[:, rows, columns]
        if isinstance(self.level, np.ndarray):
            frames += self.level[rows, columns]
        if reach:
            tall = functional.avg_pool2d(torch.as_tensor(frames), (self.stride, 1), stride=1)
            return functional.avg_pool2d(tall, (1, self.stride), stride=1).numpy()
        return frames

    def _starts(self, frames: range) -> range:
        size = max(1, CHUNK_PIXELS // (self.shape[0] * self.shape[1]))
        return frames[:: min(size, self.frames.chunk_frames(binned=self.stride == 1))]

    def chunk_count(self, frames: range) -> int:
        return len(self._starts(frames))

    def chunks(self, frames: range) -> Iterator[np.ndarray]:
        """`frames`, which lie in one block, a few at a time."""
        for start in (starts := self._starts(frames)):
            yield self.read(start, min(start + starts.step, frames.stop))

    def pilot(self) -> np.ndarray:
        """Up to a thousand frames, spread over the recording."""
        count = int(np.clip(2e7 // (self.shape[0] * self.shape[1]), 40, 1000))
        runs = (self.block(index)[: max(1, count // BLOCKS)] for index in range(BLOCKS))
        return np.concatenate([chunk for run in runs for chunk in self.chunks(run)])
