"""NumPy's NPY and NPZ files. Pickled objects are never loaded."""

import shutil
import struct
import tempfile
import weakref
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from scatterscope.core.errors import InputError
from scatterscope.frames.readers.arrays import array_stack, choose_variable
from scatterscope.frames.readers.raw import RawArray, opened
from scatterscope.frames.stack import FrameStack, Selection


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


def _open_at(path: Path | IO[bytes], name: str, offset: int, selection: Selection) -> FrameStack:
    with opened(path) as file:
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
        # That has no name, so it is gone with the process, however that ends.
        scratch = tempfile.TemporaryFile()  # noqa: SIM115
        with archive.open(member) as file:
            shutil.copyfileobj(file, scratch)
    stack = _open_at(scratch, str(path), 0, selection)
    weakref.finalize(stack, scratch.close)
    return stack


def open_file(path: Path, selection: Selection) -> FrameStack:
    if path.suffix.lower() == ".npz":
        return _open_archive(path, selection)
    if selection.variable is not None:
        raise InputError(f"{path}: holds one array, which has no name. Drop --variable.")
    return _open_at(path, str(path), 0, selection)
