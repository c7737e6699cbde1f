"""Uncompressed pixels at known places in a file, which `--raw` describes where no header does."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.frames.stack import FrameStack, Selection, Window, check_size

LAYOUT = re.compile(
    r"(\d+)[x×*](\d+):([<>]?)(u?int\d+|float\d+|[ui][124]|f[248])_?(be|le)?(?::(\d+))?"
)
#: What to take along each axis of an array: slices, or numbers.
Key = Sequence[Any]
#: Longer rows than a sensor has are series in time, of which little is wanted at once.
LONGEST_ROW_BYTES = 2**16


def opened(file: Path | IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    return file.open("rb") if isinstance(file, Path) else nullcontext(file)


def read_into(file: Any, offset: int, out: np.ndarray) -> None:
    file.seek(offset)
    if file.readinto(out) < out.nbytes:
        raise EOFError("it ends early")


def read_part(file: Any, offset: int, shape: Sequence[int], dtype: Any, key: Key) -> np.ndarray:
    """The part `key` of the image at `offset`. Only its rows, `key[0]`, are read, and in one go."""
    start, stop, step = key[0].indices(shape[0])
    band = np.empty((stop - start, *shape[1:]), dtype)
    read_into(file, offset + start * band[0].nbytes, band)
    return band[::step, *key[1:]]


def read_image(
    file: Any, offset: int, shape: Sequence[int], window: Window, out: np.ndarray
) -> None:
    """Fill `out` with the `window` of the image at `offset`."""
    if out.shape == tuple(shape):
        read_into(file, offset, out)
    else:
        out[...] = read_part(file, offset, shape, out.dtype, window)


def empty_windows(count: int, shape: Sequence[int], dtype: Any, window: Window) -> np.ndarray:
    """Room for the `window` of `count` images."""
    kept = (len(range(length)[part]) for length, part in zip(shape, window, strict=False))
    return np.empty((count, *kept, *shape[2:]), dtype)


def stacked(images: Iterator[np.ndarray], count: int) -> np.ndarray:
    """As `np.stack`, but a view is let go before the next is made, and with it what it views."""
    first = next(images)
    out = np.empty((count, *first.shape), first.dtype)
    for place, image in enumerate(itertools.chain([first], images)):
        out[place] = image
    return out


def is_whole(key: Key) -> bool:
    return all(isinstance(part, slice) and part == slice(None) for part in key)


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
        if not is_whole(rest):
            return stacked(self._parts(rows.tolist(), rest), len(rows))
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        apart = (np.diff(rows) != 1) | (self.stride > self.frame_bytes)
        starts = [0, *(np.flatnonzero(apart) + 1).tolist()]
        with opened(self.path) as file:
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
                read_into(file, self.offset + int(rows[start]) * self.stride, out[start:stop])
        return out

    def _parts(self, numbers: list[int], key: Key) -> Iterator[np.ndarray]:
        shape = self.shape[1:]
        by_rows = isinstance(key[0], slice) and self.frame_bytes <= LONGEST_ROW_BYTES * shape[0]
        with opened(self.path) as file:
            for offset in (self.offset + number * self.stride for number in numbers):
                if by_rows:
                    yield read_part(file, offset, shape, self.dtype, key)
                else:
                    yield np.memmap(file, self.dtype, "r", offset, shape)[*key]

    def stack(self, name: object, **about: Any) -> FrameStack:
        """The stack of an array whose first axis counts frames. `about` goes to `FrameStack`."""
        return FrameStack(
            str(name),
            self.shape,
            self.dtype,
            lambda numbers, window: self[numbers, *window],
            crops=True,
            **about,
        )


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
