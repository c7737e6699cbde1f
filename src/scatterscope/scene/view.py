"""Frames as the model of a target reads them: cut to the target, and following it."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from scatterscope.core.devices import CPU, chunk_pixels
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.stats.blocks import BLOCKS

Window = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class View:
    """A window on prepared frames.

    With `stride` K, the frames' K×K bins are taken at every phase, which gives exact sub-bin
    shifts: the prepared frame is then every Kth pixel of the view. `level` is added to each frame,
    which is then multiplied by `gain`. `offsets` is the (row, column) by which the window moves in
    each frame. Beyond the frame's edge, it repeats that edge. Chunks are sized for `device`.
    """

    frames: PreparedFrames
    window: Window
    stride: int = 1
    level: np.ndarray | float = 0.0
    gain: float = 1.0
    offsets: np.ndarray | None = None
    device: torch.device = CPU

    @classmethod
    def whole(cls, frames: PreparedFrames, stride: int = 1, device: torch.device = CPU) -> "View":
        rows, columns = (slice(0, (side - 1) * stride + 1) for side in frames.shape[1:])
        return cls(frames, (rows, columns), stride, device=device)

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

    @property
    def path(self) -> np.ndarray:
        return np.zeros((len(self), 2), int) if self.offsets is None else self.offsets

    def position(self, row: float, column: float) -> tuple[float, float]:
        """The camera's (x, y) at a pixel of the view."""
        down, across = self.path.mean(axis=0)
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

    def moved(self, path: np.ndarray) -> "View":
        """The view that also follows a (moment, [row, column]) `path` through the recording."""
        moments = np.arange(len(self)) * len(path) // len(self)
        return dataclasses.replace(self, offsets=self.path + path[moments])

    def following(self, path: np.ndarray) -> "View":
        """The largest view that follows `path` within this one."""
        offsets = path - path.min(axis=0)
        rows, columns = (slice(0, side) for side in self.shape - offsets.max(axis=0))
        return self.crop((rows, columns)).moved(offsets)

    def block(self, index: int) -> range:
        return range(index * len(self) // BLOCKS, (index + 1) * len(self) // BLOCKS)

    def _lines(self, index: np.ndarray) -> list[np.ndarray]:
        """The (frame, pixel) rows and columns that the window covers, with the bins' reach."""
        return [
            self.path[index, axis, None] + np.arange(span.start, span.stop + self.stride - 1)
            for axis, span in enumerate(self.window)
        ]

    def inside(self, index: np.ndarray) -> np.ndarray:
        """Which pixels of `unsmoothed` frames lie on the sensor."""
        rows, columns = (
            (lines >= 0) & (lines < side * self.stride)
            for lines, side in zip(self._lines(index), self.frames.shape[1:], strict=True)
        )
        return rows[:, :, None] & columns[:, None, :]

    def cut(self, images: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The window in the frames `index`, of as many whole `images`, or of one for all."""
        if self.offsets is None:
            return images[:, *(slice(s.start, s.stop + self.stride - 1) for s in self.window)]
        rows, columns = (
            lines.clip(0, side - 1)
            for lines, side in zip(self._lines(index), images.shape[1:], strict=True)
        )
        each = np.arange(len(images))[:, None, None]
        return images[each, rows[:, :, None], columns[:, None, :]]

    def unsmoothed(self, start: int, stop: int) -> np.ndarray:
        """Frames of the view or, with a stride, of the unbinned pixels that its bins cover."""
        index = np.arange(start, stop)
        frames = self.cut(self.frames.read(start, stop, binned=self.stride == 1), index)
        if isinstance(self.level, np.ndarray):
            frames += self.cut(self.level[None], index)
        return frames if self.gain == 1 else frames * np.float32(self.gain)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._binned(self.unsmoothed(start, stop))

    def along_path(self, image: np.ndarray) -> np.ndarray:
        """The mean of the windows that `unsmoothed` frames cut from one whole `image`."""
        return self.cut(image[None], np.linspace(0, len(self) - 1, 60).astype(int)).mean(axis=0)

    def averaged(self, image: np.ndarray) -> np.ndarray:
        """The same in the view's own pixels."""
        return self._binned(self.along_path(image)[None])[0]

    def _binned(self, frames: np.ndarray) -> np.ndarray:
        if self.stride > 1:
            tall = functional.avg_pool2d(torch.as_tensor(frames), (self.stride, 1), stride=1)
            return functional.avg_pool2d(tall, (1, self.stride), stride=1).numpy()
        return frames

    def take(self, index: np.ndarray) -> np.ndarray:
        """The `unsmoothed` frames of a rising `index`."""
        pieces = []
        for run in np.split(index, np.flatnonzero(np.diff(index) > 1) + 1):
            starts = self._starts(range(run[0], run[-1] + 1))
            pieces += [self.unsmoothed(s, min(s + starts.step, starts.stop)) for s in starts]
        return np.concatenate(pieces)

    def _starts(self, frames: range) -> range:
        size = max(1, chunk_pixels(self.device) // (self.shape[0] * self.shape[1]))
        return frames[:: min(size, self.frames.chunk_frames(binned=self.stride == 1))]

    def chunk_count(self, frames: range) -> int:
        return len(self._starts(frames))

    def chunks(self, frames: range) -> Iterator[np.ndarray]:
        """`frames`, a few at a time."""
        for start in (starts := self._starts(frames)):
            yield self.read(start, min(start + starts.step, frames.stop))

    def pilot(self) -> np.ndarray:
        """Up to a thousand frames, spread over the recording."""
        count = int(np.clip(2e7 // (self.shape[0] * self.shape[1]), 40, 1000))
        runs = (self.block(index)[: max(1, count // BLOCKS)] for index in range(BLOCKS))
        return np.concatenate([chunk for run in runs for chunk in self.chunks(run)])
