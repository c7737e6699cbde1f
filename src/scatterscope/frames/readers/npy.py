"""NumPy's NPY and NPZ files. Pickled objects are never loaded."""

import math
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from scatterscope.core.errors import InputError
from scatterscope.frames.readers.arrays import array_stack
from scatterscope.frames.stack import FrameStack, Selection


class RawArray:
    """A C-ordered array in a file. Unlike a memory map, it keeps no pages resident."""

    def __init__(self, path: Path, offset: int, shape: tuple[int, ...], dtype: Any) -> None:
        self.path, self.offset, self.shape, self.dtype = path, offset, shape, np.dtype(dtype)
        self.stride = math.prod(shape[1:]) * self.dtype.itemsize
        needed, found = offset + shape[0] * self.stride, path.stat().st_size
        if found < needed:
            raise InputError(
                f"{path}: is truncated: it has {found:,} of the {needed:,} bytes that its header "
                "promises. Copy or export it again."
            )

    @property
    def chunks(self) -> tuple[int, ...]:
        """A cut across any axis but the first is spread over the whole file."""
        return (1, *self.shape[1:])

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        first, *rest = key
        rows = np.arange(*first.indices(self.shape[0])) if isinstance(first, slice) else first
        if not all(isinstance(part, slice) and part == slice(None) for part in rest):
            return np.stack([self._mapped(row)[tuple(rest)].copy() for row in rows])
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        starts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist()]
        with self.path.open("rb") as file:
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
                file.seek(self.offset + int(rows[start]) * self.stride)
                if file.readinto(out[start:stop]) < (stop - start) * self.stride:  # type: ignore[arg-type]
                    raise EOFError("it ends early")
        return out

    def _mapped(self, row: int) -> np.ndarray:
        offset = self.offset + int(row) * self.stride
        return np.memmap(self.path, self.dtype, "r", offset, self.shape[1:])


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


def _open_at(path: Path, name: str, offset: int, selection: Selection) -> FrameStack:
    with path.open("rb") as file:
        file.seek(offset)
        shape, fortran, dtype = _header(file)
        offset = file.tell()
    if dtype.hasobject or not shape:
        raise InputError(
            f"{name}: holds Python objects or one value, not frames. Frames of mixed sizes are "
            "saved like that. Save a numeric (frame, row, column) array."
        )
    array = RawArray(path, offset, shape[::-1] if fortran else shape, dtype)
    return array_stack(name, array, selection, transposed=fortran, chunks=array.chunks)


def open_file(path: Path, selection: Selection) -> FrameStack:
    return _open_at(path, str(path), 0, selection)
