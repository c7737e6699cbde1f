"""NumPy's NPY and NPZ files. Pickled objects are never loaded."""

import math
import shutil
import struct
import tempfile
import weakref
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from scatterscope.core.errors import InputError
from scatterscope.frames.readers.arrays import array_stack, choose_variable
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
            return np.stack([self._mapped(row)[tuple(rest)].copy() for row in rows.tolist()])
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        starts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist()]
        with self.path.open("rb") as file:
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
                file.seek(self.offset + int(rows[start]) * self.stride)
                if file.readinto(out[start:stop]) < (stop - start) * self.stride:  # type: ignore[arg-type]
                    raise EOFError("it ends early")
        return out

    def _mapped(self, row: int) -> np.ndarray:
        offset = self.offset + row * self.stride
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


def _open_archive(path: Path, selection: Selection) -> FrameStack:
    with zipfile.ZipFile(path) as archive:
        members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
        contents = {}
        for key, member in members.items():
            with archive.open(member) as file:
                shape, _, dtype = _header(file)
            contents[key] = (shape, dtype)
        member = members[choose_variable(path, contents, selection.variable)]
        if member.compress_type == zipfile.ZIP_STORED:
            with path.open("rb") as file:
                # A member's data follows 30 bytes of header, which end with two lengths to skip.
                file.seek(member.header_offset + 26)
                offset = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
            return _open_at(path, str(path), offset, selection)
        # A deflated member can be read only from its start, so it is unpacked to a scratch file.
        scratch = tempfile.mkdtemp(prefix="scatterscope-")
        try:
            stack = _open_at(Path(archive.extract(member, scratch)), str(path), 0, selection)
        except BaseException:
            shutil.rmtree(scratch)
            raise
    weakref.finalize(stack, shutil.rmtree, scratch, ignore_errors=True)
    return stack


def open_file(path: Path, selection: Selection) -> FrameStack:
    if path.suffix.lower() == ".npz":
        return _open_archive(path, selection)
    if selection.variable is not None:
        raise InputError(f"{path}: holds one array, which has no name. Drop --variable.")
    return _open_at(path, str(path), 0, selection)
