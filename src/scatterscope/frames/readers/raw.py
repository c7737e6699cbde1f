"""Uncompressed pixels at known places in a file, which `--raw` describes where no header does."""

import math
import os
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.frames.stack import FrameStack, Selection, check_size

LAYOUT = re.compile(
    r"(\d+)[x×*](\d+):([<>]?)(u?int\d+|float\d+|[ui][124]|f[248])_?(be|le)?(?::(\d+))?"
)


def opened(file: Path | IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    return file.open("rb") if isinstance(file, Path) else nullcontext(file)


def read_into(file: Any, offset: int, out: np.ndarray) -> None:
    file.seek(offset)
    if file.readinto(out) < out.nbytes:
        raise EOFError("it ends early")


class RawArray:
    """A C-ordered array in a file. Unlike a memory map, it keeps no pages resident.

    `stride` is the distance in bytes between frames, where something else lies between them.
    """

    def __init__(
        self,
        path: Path | IO[bytes],
        offset: int,
        shape: tuple[int, ...],
        dtype: Any,
        stride: int | None = None,
    ) -> None:
        self.path, self.offset, self.shape, self.dtype = path, offset, shape, np.dtype(dtype)
        self.frame_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        self.stride = stride or self.frame_bytes
        with opened(path) as file:
            found = file.seek(0, os.SEEK_END)
        if found < (needed := offset + (shape[0] - 1) * self.stride + self.frame_bytes):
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
            return np.stack([self._mapped(row)[tuple(rest)].copy() for row in rows.tolist()])
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        apart = (np.diff(rows) != 1) | (self.stride > self.frame_bytes)
        starts = [0, *(np.flatnonzero(apart) + 1).tolist()]
        with opened(self.path) as file:
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
                read_into(file, self.offset + int(rows[start]) * self.stride, out[start:stop])
        return out

    def _mapped(self, row: int) -> np.ndarray:
        offset = self.offset + row * self.stride
        return np.memmap(self.path, self.dtype, "r", offset, self.shape[1:])

    def stack(self, name: object, **about: Any) -> FrameStack:
        """The stack of an array whose first axis counts frames. `about` goes to `FrameStack`."""
        return FrameStack(str(name), self.shape, self.dtype, lambda rows: self[rows,], **about)


def parse_layout(text: object) -> tuple[int, int, np.dtype, int]:
    """The height, the width, the type and the offset that `--raw` gives."""
    try:
        parts = LAYOUT.fullmatch(str(text).lower().replace(" ", "")).groups()  # type: ignore[union-attr]
        width, height, order, kind, ending, offset = parts
        dtype = np.dtype(kind).newbyteorder(">" if order == ">" or ending == "be" else "<")
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"--raw is {text!r}, but must be WIDTHxHEIGHT:DTYPE or WIDTHxHEIGHT:DTYPE:OFFSET, as "
            "in 640x480:uint16. DTYPE is uint8, uint16, int16, float32 or the like, with be at "
            "its end if it is big-endian."
        ) from error
    return int(height), int(width), dtype, int(offset or 0)


def open_file(path: Path, selection: Selection) -> FrameStack:
    height, width, dtype, offset = parse_layout(selection.raw)
    check_size(str(path), 1, height, width)
    size, frame_bytes = path.stat().st_size - offset, height * width * dtype.itemsize
    if size <= 0 or size % frame_bytes:
        raise InputError(
            f"{path}: its {max(0, size):,} bytes after the offset are no whole number of frames of "
            f"{frame_bytes:,} bytes. Check the size, the type and the offset in --raw."
        )
    return RawArray(path, offset, (size // frame_bytes, height, width), dtype).stack(path)
