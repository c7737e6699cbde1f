"""MATLAB files, whose stacks are row × column × frame, or a list of frames."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from scatterscope.frames.readers import hdf5
from scatterscope.frames.readers.arrays import (
    NOT_NUMERIC,
    array_stack,
    choose_variable,
    image_stack,
)
from scatterscope.frames.readers.frame_axis import arrange_axes
from scatterscope.frames.stack import FrameStack, Selection

NUMERIC = {"double": "f8", "single": "f4", "logical": "u1"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def _fields(name: str, value: Any) -> dict[str, np.ndarray]:
    """The arrays in a struct, by their dotted names. A struct array's fields are cell arrays."""
    if value.dtype.names:
        inner = [_fields(f"{name}.{field}", value[field]) for field in value.dtype.names]
        return {key: array for fields in inner for key, array in fields.items()}
    if value.dtype.hasobject and value.size == 1 and isinstance(value.item(), np.ndarray):
        return _fields(name, value.item())
    return {name: value}


def _entry(array: np.ndarray) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and the type under which an array, or a row or column of images, is listed."""
    if array.dtype.hasobject and array.size == max(array.shape) > 0:
        first = array.flat[0]
        if isinstance(first, np.ndarray) and first.ndim > 1 and min(first.shape[:2]) > 1:
            return (*first.shape, array.size), first.dtype
    return array.shape, array.dtype


def open_file(path: Path, selection: Selection) -> FrameStack:
    if h5py.is_hdf5(path):
        return hdf5.open_file(path, selection, matlab=True)
    # Before version 7.3 a variable is one compressed block, which can only be loaded whole.
    contents = {}
    loaded: dict[str, np.ndarray] = {}
    for name, shape, kind in scipy.io.whosmat(path):
        if kind in ("struct", "cell"):
            loaded |= _fields(name, scipy.io.loadmat(path, variable_names=[name])[name])
        else:
            contents[name] = (shape, np.dtype(NUMERIC.get(kind, NOT_NUMERIC)))
    contents |= {name: _entry(array) for name, array in loaded.items()}
    name = choose_variable(path, contents, selection.variable)
    if name in loaded and contents[name][0] != loaded[name].shape:
        return image_stack(str(path), loaded[name].size, loaded[name].ravel().__getitem__)
    arrange_axes(str(path), contents[name][0], selection.frame_axis, frames_last=True)
    array = loaded[name] if name in loaded else scipy.io.loadmat(path, variable_names=[name])[name]
    return array_stack(str(path), array, selection, frames_last=True)
