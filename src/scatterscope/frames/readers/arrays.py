"""Stacks from anything that is indexed like an array, and the search for one in a container."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scatterscope.core.errors import InputError, require_range
from scatterscope.frames.stack import FrameStack, Selection, check_size

SLAB_BYTES = 2**27
NOT_NUMERIC = np.dtype(object)

#: The shape and the type of each array in a container, by name.
Contents = Mapping[str, tuple[tuple[int, ...], np.dtype]]


def as_slice(numbers: np.ndarray) -> slice | np.ndarray:
    """Evenly spaced numbers as a slice, which every library reads faster than a list."""
    step = int(numbers[1] - numbers[0]) if len(numbers) > 1 else 1
    if (np.diff(numbers) == step).all():
        return slice(int(numbers[0]), int(numbers[-1]) + 1, step)
    return numbers


def _arrange_axes(name: str, shape: Sequence[int], frame_axis: int | None) -> list[int]:
    """The axes of `shape` that are (frame,) row, column (and channel). Others have length 1."""
    axes = list(range(len(shape)))
    if frame_axis is not None:
        require_range(f"{name}: --frame-axis", frame_axis, -len(shape), len(shape) - 1)
        axes.insert(0, axes.pop(frame_axis))
    while len(axes) > 3 and (spare := [axis for axis in axes[1:] if shape[axis] == 1]):
        axes.remove(spare[0])
    while len(axes) > 3 and frame_axis is None and shape[axes[0]] == 1:
        axes.pop(0)
    if len(axes) == 4 and shape[axes[3]] > 4 >= shape[axes[1]]:
        axes.append(axes.pop(1))
    if not 2 <= len(axes) <= 4 or (len(axes) == 4 and shape[axes[3]] not in (3, 4)):
        raise InputError(
            f"{name}: has the shape {tuple(shape)}, but frames are (frame, row, column), perhaps "
            "with three colours. Reshape it, or name the axis that counts frames with --frame-axis."
        )
    return axes


def _check_unambiguous(name: str, shape: Sequence[int], axes: list[int]) -> None:
    """Refuse to read long strips where the axis at the other end would give camera-like frames."""
    other = axes[2] if axes[0] < axes[1] else axes[1]
    usual = [shape[axis] for axis in axes[1:]]
    likely = [shape[axis] for axis in sorted(axes) if axis != other]
    strip = shape[other] / min(usual)
    if min(likely) > 1 and (
        (strip > 4 and likely[0] == likely[1]) or (strip > 16 and max(likely) <= 2 * min(likely))
    ):
        raise InputError(
            f"{name}: the shape {tuple(shape)} may be {shape[other]} frames of "
            f"{likely[0]}×{likely[1]}, or {shape[axes[0]]} frames of {usual[0]}×{usual[1]}. "
            f"Say which, with --frame-axis {other} or --frame-axis {axes[0]}."
        )


def measure_axes(
    name: str, shape: Sequence[int], frame_axis: int | None, frames_last: bool
) -> list[int]:
    """The (frame,) row, column (and channel) axes, if the shape is clear and within the limits."""
    if frame_axis is not None and len(shape) == 2:
        raise InputError(f"{name}: has two axes, so it is one frame. Drop --frame-axis.")
    usual = -1 if frames_last and len(shape) > 2 else None
    axes = _arrange_axes(name, shape, usual if frame_axis is None else frame_axis)
    sizes = [shape[axis] for axis in axes]
    check_size(name, *(sizes[:3] if len(axes) > 2 else [1, *sizes]))
    if len(axes) == 3 and frame_axis is None:
        _check_unambiguous(name, shape, axes)
    return axes


def _in_slabs(
    fetch: Callable[[np.ndarray], np.ndarray], count: int, size: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Read `size` frames at a time, for storage in which fewer cost as much."""

    # Two, as the background is read ahead of the frames.
    @functools.lru_cache(2)
    def slab(number: int) -> np.ndarray:
        return np.ascontiguousarray(
            fetch(np.arange(number * size, min((number + 1) * size, count)))
        )

    def fetch_cached(numbers: np.ndarray) -> np.ndarray:
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers // size)) + 1)
        return np.concatenate([slab(run[0] // size)[as_slice(run % size)] for run in runs])

    return fetch_cached


def array_stack(
    name: str,
    array: Any,
    selection: Selection,
    *,
    frames_last: bool = False,
    transposed: bool = False,
    chunks: Sequence[int] | None = None,
) -> FrameStack:
    """A stack over `array`, which is stored in blocks of the shape `chunks`.

    `frames_last` is MATLAB's convention. `transposed` says that the user knows the array with
    its axes in reverse order.
    """
    shape = tuple(array.shape)
    known = shape[::-1] if transposed else shape
    axes = measure_axes(name, known, selection.frame_axis, frames_last)
    if transposed:
        axes = [len(shape) - 1 - axis for axis in axes]
    order = axes + [axis for axis in range(len(shape)) if axis not in axes]
    sizes = [shape[axis] for axis in axes]
    if len(axes) == 2:
        whole = (slice(None),) * len(shape)
        return FrameStack(
            name,
            [1, *sizes],
            array.dtype,
            lambda _: np.asarray(array[whole]).transpose(order)[None],
            selection.channel,
        )

    def fetch(numbers: np.ndarray) -> np.ndarray:
        key = tuple(as_slice(numbers) if a == axes[0] else slice(None) for a in range(len(shape)))
        return np.asarray(array[key]).transpose(order).reshape(len(numbers), *sizes[1:])

    frame_bytes = math.prod(sizes[1:]) * array.dtype.itemsize
    slab = min(chunks[axes[0]], SLAB_BYTES // frame_bytes) if chunks else 1
    cached = _in_slabs(fetch, sizes[0], slab) if slab > 1 else fetch
    return FrameStack(name, sizes, array.dtype, cached, selection.channel)


def open_array(source: Any, selection: Selection) -> FrameStack:
    """A stack over an array, a tensor, or an open HDF5, Zarr or Dask array."""
    if hasattr(source, "detach"):
        tensor = source.detach().cpu()
        source = (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()
    elif not hasattr(source, "dtype"):
        try:
            source = np.asarray(source)
        except ValueError as error:
            raise InputError("The frames have mixed sizes. Give frames of one size.") from error
    elif isinstance(source, np.ma.MaskedArray) and np.ma.is_masked(source):
        raise InputError("The array has masked pixels. Fill them, or crop them away.")
    return array_stack("the array", source, selection)


def choose_variable(path: Path, contents: Contents, variable: str | None) -> str:
    """The array that was named, or else the only one that can be frames."""

    def listing(names: Sequence[str]) -> str:
        def describe(name: str) -> str:
            shape, dtype = contents[name]
            kind = "not numeric" if dtype.kind not in "buifc" else dtype.name
            return f"{name} ({'×'.join(map(str, shape)) or 'scalar'}, {kind})"

        more = f" and {len(names) - 60} more" if len(names) > 60 else ""
        return ", ".join(map(describe, names[:60])) + more if names else "nothing"

    if variable is not None:
        for name in (variable, variable.strip("/"), variable.strip("/").replace(".", "/")):
            if name in contents:
                return name
        raise InputError(
            f"{path}: has no variable {variable!r}. It holds {listing(list(contents))}. "
            "Name one of these with --variable."
        )
    # Small matrices, such as a table of positions, are taken only by name.
    real = {name: shape for name, (shape, dtype) in contents.items() if dtype.kind in "buif"}
    stacks = [n for n, s in real.items() if len(s) > 2 and sorted(s)[-2] > 1 and math.prod(s) >= 64]
    images = [n for n, s in real.items() if len(s) == 2 and min(s) >= 8]
    candidates = list(real) if len(contents) == len(real) == 1 else stacks or images
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise InputError(
            f"{path}: holds several arrays that could be the frames: {listing(candidates)}. "
            "Name one with --variable."
        )
    raise InputError(
        f"{path}: holds no camera stack. It holds {listing(list(contents))}. "
        "If one of these is the frames, name it with --variable."
    )
