"""Stacks from anything that is indexed like an array, and the search for one in a container."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.frames.axes import axis_name, counted_axes, grid
from scatterscope.frames.readers.absent import WithoutFilling
from scatterscope.frames.readers.frame_axis import arrange_axes, settle_frame_axis
from scatterscope.frames.readers.raw import empty_windows
from scatterscope.frames.stack import FrameStack, Selection, Window, check_size

SLAB_BYTES = 2**27
NOT_NUMERIC = np.dtype(object)

#: The shape and the type of each array in a container, by name.
Contents = Mapping[str, tuple[tuple[int, ...], np.dtype]]
Limits = tuple[tuple[int | None, int | None], ...]


def as_slice(numbers: np.ndarray) -> slice | np.ndarray:
    """Evenly spaced numbers as a slice, which every library reads faster than a list."""
    step = int(numbers[1] - numbers[0]) if len(numbers) > 1 else 1
    if (np.diff(numbers) == step).all():
        return slice(int(numbers[0]), int(numbers[-1]) + 1, step)
    return numbers


def _limits(window: Window) -> Limits:
    """A window as a key for a cache, which slices cannot be before Python 3.12."""
    return tuple((part.start, part.stop) for part in window)


def _in_slabs(fetch: Callable[..., np.ndarray], count: int, size: int) -> Callable[..., np.ndarray]:
    """Read `size` frames at a time, for storage in which fewer cost as much."""

    # Two, as the background is read ahead of the frames.
    @functools.lru_cache(2)
    def slab(number: int, limits: Limits) -> np.ndarray:
        numbers = np.arange(number * size, min((number + 1) * size, count))
        return np.ascontiguousarray(fetch(numbers, [slice(*ends) for ends in limits]))

    def fetch_cached(numbers: np.ndarray, window: Window) -> np.ndarray:
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers // size)) + 1)
        limits = _limits(window)
        return np.concatenate([slab(run[0] // size, limits)[as_slice(run % size)] for run in runs])

    return fetch_cached


def array_stack(
    name: str,
    array: Any,
    selection: Selection,
    *,
    frames_last: bool = False,
    transposed: bool = False,
    chunks: Sequence[int] | None = None,
    customary: bool = False,
) -> FrameStack:
    """A stack over `array`, which is stored in blocks of the shape `chunks`.

    `frames_last` is MATLAB's convention. `transposed` says that the user knows the array with
    its axes in reverse order. `customary` says that such arrays seldom break the convention.
    """
    shape, findings = tuple(array.shape), ()
    known = shape[::-1] if transposed else shape
    axes = arrange_axes(name, known, selection.frame_axis, frames_last)
    if len(axes) == 3 and selection.frame_axis is None:

        def sample(key: tuple[slice, ...]) -> np.ndarray:
            return np.asarray(array[key[::-1]]).T if transposed else np.asarray(array[key])

        intact = array.intact if isinstance(array, WithoutFilling) else shape
        extent = intact[::-1] if transposed else intact
        axes, findings = settle_frame_axis(name, known, axes, sample, extent, customary)  # type: ignore[assignment]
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
        )

    def fetch(numbers: np.ndarray, window: Window) -> np.ndarray:
        parts = dict(zip(axes, (as_slice(numbers), *window), strict=False))
        key = tuple(parts.get(axis, slice(None)) for axis in range(len(shape)))
        frames = np.asarray(array[key]).transpose(order)
        return frames.reshape(frames.shape[: len(axes)])

    frame_bytes = math.prod(sizes[1:]) * array.dtype.itemsize
    slab = min(chunks[axes[0]], SLAB_BYTES // frame_bytes) if chunks else 1
    cached = _in_slabs(fetch, sizes[0], slab) if slab > 1 else fetch
    return FrameStack(name, sizes, array.dtype, cached, crops=True, findings=findings)


def has_named_axes(names: Sequence[Any] | None) -> bool:
    """Whether each axis of an array has a name of its own, with y and x among them."""
    found = [axis_name(name) for name in names or () if isinstance(name, str) and name]
    return {"y", "x"} <= set(found) and len(set(found)) == len(names or ())


def named_stack(
    name: str, array: Any, names: Sequence[str], chunks: Sequence[int] | None, **scales: Any
) -> FrameStack:
    """Every image of an array whose axes have `names`. `scales` are those of `counted_axes`."""
    names, shape = [axis_name(axis) for axis in names], tuple(array.shape)
    image = [names.index("y"), names.index("x")]
    lead = [axis for axis in range(len(shape)) if axis not in image]
    counts, size = [shape[axis] for axis in lead], [shape[axis] for axis in image]
    check_size(name, math.prod(counts), *size)
    # Images are read in runs along the longest axis, so that no other channel or plane is decoded.
    along = int(np.argmax(counts)) if lead else 0
    most = max(1, SLAB_BYTES // 8 // (math.prod(size) * array.dtype.itemsize))
    run = min(chunks[lead[along]], most) if chunks and lead else 1
    step = math.prod(counts[along + 1 :])

    @functools.lru_cache(16)
    def images(first: int, limits: Limits) -> np.ndarray:
        key = [slice(None)] * len(shape)
        key[image[0]], key[image[1]] = (slice(*ends) for ends in limits)
        for axis, start in zip(lead, np.unravel_index(first, counts) if lead else (), strict=True):
            key[axis] = slice(int(start), int(start) + (run if axis == lead[along] else 1))
        found = np.asarray(array[tuple(key)]).transpose(*lead, *image)
        return found.reshape(-1, *found.shape[-2:])

    def fetch(numbers: np.ndarray, window: Window) -> np.ndarray:
        places = numbers // step % (counts[along] if lead else 1) % run
        firsts = numbers - places * step
        out = empty_windows(len(numbers), size, array.dtype, window)
        for first in np.unique(firsts).tolist():
            out[firsts == first] = images(first, _limits(window))[places[firsts == first]]
        return out

    axes = counted_axes(grid([names[axis] for axis in lead], counts), **scales)
    frames = (math.prod(counts), *size)
    return FrameStack(
        name, frames, array.dtype, fetch, crops=True, axes=axes, frame_time=scales.get("frame_time")
    )


def image_stack(
    name: str, count: int, image: Callable[[int], np.ndarray], **about: Any
) -> FrameStack:
    """A stack from a function that reads one image. `about` goes to `FrameStack`."""
    # A copy, since a library may give a view of a file that it will want to close.
    first = np.array(image(0))

    def fetch(numbers: np.ndarray) -> np.ndarray:
        out = np.empty((len(numbers), *first.shape), first.dtype)
        for place, number in enumerate(numbers.tolist()):
            if (found := image(number)).shape != first.shape or found.dtype != first.dtype:
                raise InputError(
                    f"{name}: has frames of mixed sizes or types: number {number} is {found.shape} "
                    f"{found.dtype}, but the first is {first.shape} {first.dtype}. Save them apart."
                )
            out[place] = found
        return out

    return FrameStack(name, (count, *first.shape), first.dtype, fetch, **about)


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
    return array_stack("the array", source, selection, customary=True)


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
