"""MATLAB files, whose stacks are row × column × frame."""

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
    measure_axes,
)
from scatterscope.frames.stack import FrameStack, Selection

NUMERIC = {"double": "f8", "single": "f4", "logical": "u1"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def _fields(name: str, value: Any) -> dict[str, np.ndarray]:
    """The arrays in a struct, by their dotted names."""
    if not (value.dtype.names and value.size == 1):
        return {name: value}
    inner = (_fields(f"{name}.{field}", value[field].item()) for field in value.dtype.names)
    return {key: array for fields in inner for key, array in fields.items()}


def open_file(path: Path, selection: Selection) -> FrameStack:
    if h5py.is_hdf5(path):
        return hdf5.open_file(path, selection, matlab=True)
    # Before version 7.3 a variable is one compressed block, which can only be loaded whole.
    contents = {}
    loaded: dict[str, np.ndarray] = {}
    for name, shape, kind in scipy.io.whosmat(path):
        if kind == "struct":
            loaded |= _fields(name, scipy.io.loadmat(path, variable_names=[name])[name])
        else:
            contents[name] = (shape, np.dtype(NUMERIC.get(kind, NOT_NUMERIC)))
    contents |= {name: (array.shape, array.dtype) for name, array in loaded.items()}
    name = choose_variable(path, contents, selection.variable)
    measure_axes(str(path), contents[name][0], selection.frame_axis, frames_last=True)
    array = loaded[name] if name in loaded else scipy.io.loadmat(path, variable_names=[name])[name]
    return array_stack(str(path), array, selection, frames_last=True)
