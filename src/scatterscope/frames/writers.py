"""Stacks written to NPY, TIFF or HDF5, a chunk at a time."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.output import PathLike, atomic_file, check_output

Shape = tuple[int, ...]


def _write_npy(path: Path, chunks: Iterator[np.ndarray], shape: Shape, dtype: np.dtype) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in chunks:
            file.write(chunk.data)


def _write_tiff(path: Path, chunks: Iterator[np.ndarray], shape: Shape, dtype: np.dtype) -> None:
    import tifffile

    big = math.prod(shape) * dtype.itemsize + 512 * shape[0] > 2**32 - 2**25
    frames = (frame for chunk in chunks for frame in chunk)
    # Without "minisblack", three frames would be saved as one colour image.
    tifffile.imwrite(path, frames, shape=shape, dtype=dtype, photometric="minisblack", bigtiff=big)


def _write_hdf5(path: Path, chunks: Iterator[np.ndarray], shape: Shape, dtype: np.dtype) -> None:
    import h5py

    # Through a Python file, a full disk is an OSError, and not a failure inside HDF5's clean-up.
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        frames, start = file.create_dataset("frames", shape, dtype), 0
        for chunk in chunks:
            frames[start : (start := start + len(chunk))] = chunk


WRITERS = {
    ".npy": _write_npy,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
}


def _check_format(out: PathLike) -> None:
    if Path(out).suffix.lower() not in WRITERS:
        raise InputError(f"{out}: frames cannot be written in this format. Use .npy, .tif or .h5.")


def check_stack_output(out: PathLike, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work, an output that `write_stack` could not write."""
    _check_format(out)
    check_output(out, overwrite, inputs)


def write_stack(
    out: PathLike,
    chunks: Iterable[np.ndarray],
    shape: Shape,
    dtype: Any = np.float32,
    *,
    overwrite: bool = False,
) -> None:
    """Write (frame, row, column) `chunks` that add up to `shape`: whole, or not at all."""
    _check_format(out)
    shape, dtype = tuple(map(int, shape)), np.dtype(dtype)

    def checked() -> Iterator[np.ndarray]:
        count = 0
        for chunk in chunks:
            count += len(chunk)
            if chunk.shape[1:] != shape[1:] or count > shape[0]:
                raise ValueError(f"A chunk of the shape {chunk.shape} does not fit into {shape}.")
            yield np.ascontiguousarray(chunk, dtype)
        if count < shape[0]:
            raise ValueError(f"Expected {shape[0]} frames, but received {count}.")

    with atomic_file(out, overwrite) as path:
        WRITERS[Path(out).suffix.lower()](path, checked(), shape, dtype)
