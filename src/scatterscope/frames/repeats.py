"""Frames that are exact copies of earlier ones, as when files were joined or listed twice."""

import numpy as np

from scatterscope.frames.stack import FrameStack

#: Frames with fewer changes from pixel to pixel, as of a few photons, can be equal by chance.
FEWEST_EDGES = 48


class Repeats:
    """Notes a checksum of a few pixels of each of the frames `index`, as they are read."""

    def __init__(self, stack: FrameStack, index: np.ndarray) -> None:
        self.stack, self.index = stack, index
        self.sums = np.full(len(index), np.nan)

    def add(self, raw: np.ndarray, start: int) -> None:
        """Note the frames at the positions from `start`."""
        if np.isnan(sums := self.sums[start : start + len(raw)]).any():
            down, across = (-(-side // 12) for side in raw.shape[1:3])
            sample = raw[:, ::down, ::across].reshape(len(raw), -1)
            sums[:] = (sample * np.sqrt(np.arange(sample.shape[1]) + np.pi)).sum(axis=1)

    def shares_frames(self, other: "Repeats") -> bool:
        """Whether many of the frames that have been read are among the other's too."""
        mine, theirs = np.unique(self.sums), np.unique(other.sums)
        # Frames of a few counts have equal checksums by chance, and then within one set as well.
        varied = len(mine) > 0.98 * len(self.sums) or np.array_equal(self.sums, other.sums)
        common = np.intersect1d(mine, theirs)
        if not (varied and len(common) > max(1, min(len(mine), len(theirs)) / 4)):
            return False
        first, second = (r.stack.stored(r.index[r.sums == common[0]][:1]) for r in (self, other))
        return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")

    def find(self) -> np.ndarray:
        """Which of the frames that have been read repeat an earlier one in every pixel."""
        _, kind, counts = np.unique(
            self.sums, return_inverse=True, return_counts=True, equal_nan=False
        )
        repeated, seen = np.zeros(len(kind), bool), set()
        for place in np.flatnonzero(counts[kind] > 1):
            frame = self.stack.stored(self.index[place : place + 1]).ravel()
            if np.count_nonzero(frame[1:] != frame[:-1]) >= FEWEST_EDGES:
                repeated[place] = (key := hash(frame.tobytes())) in seen
                seen.add(key)
        return repeated
