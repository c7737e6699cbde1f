"""Arrays stored in chunks, some of which were never written or have been lost."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from scatterscope.core.errors import InputError


class WithoutFilling:
    """An array that refuses to read an absent chunk, which its library would fill with zeros.

    `present` has one entry for each chunk, of the shape `chunks`.
    """

    def __init__(self, name: str, array: Any, chunks: Sequence[int], present: np.ndarray) -> None:
        self.name, self.array, self.chunks, self.present = name, array, chunks, present
        self.shape, self.dtype = array.shape, array.dtype

    @property
    def intact(self) -> tuple[int, ...]:
        """The shape of the largest part that ends, along one axis, before any absent chunk."""
        ends = np.argwhere(~self.present).min(axis=0) * self.chunks
        axis = int(np.argmax(ends / self.shape))
        return (*self.shape[:axis], int(ends[axis]) or self.shape[axis], *self.shape[axis + 1 :])

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        touched = [
            np.unique(np.arange(length)[part] // size)
            for part, length, size in zip(key, self.shape, self.chunks, strict=True)
        ]
        if not self.present[np.ix_(*touched)].all():
            start = np.argwhere(~self.present)[0] * self.chunks
            raise InputError(
                f"{self.name}: {np.sum(~self.present):,} of its {self.present.size:,} chunks are "
                f"absent, the first at {tuple(start.tolist())} in the shape {tuple(self.shape)}. "
                "Copy it again or, if the recording was stopped early, keep the frames before "
                "that with --slice."
            )
        return self.array[key]


def chunk_grid(shape: Sequence[int], chunks: Sequence[int]) -> tuple[int, ...]:
    """The number of chunks along each axis."""
    return tuple(-(-length // size) for length, size in zip(shape, chunks, strict=True))
