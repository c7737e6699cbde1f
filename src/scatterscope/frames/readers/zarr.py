"""Zarr arrays and groups, in formats 2 and 3, and OME-Zarr images."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from scatterscope.frames.axes import MICROMETRES, POSITION, SECONDS, Axis, Z, axis_name, converted
from scatterscope.frames.readers.absent import WithoutFilling, chunk_grid
from scatterscope.frames.readers.arrays import (
    array_stack,
    choose_variable,
    has_named_axes,
    named_stack,
)
from scatterscope.frames.readers.folder import join_stacks
from scatterscope.frames.readers.names import in_numeric_order
from scatterscope.frames.stack import MAX_FRAMES, FrameStack, Selection


def _chunks_in_shards(folder: Path, array: Any, shards: np.ndarray) -> np.ndarray:
    """Which chunks the existing `shards` hold, by the index of offsets and lengths in each."""
    sharding = next(codec for codec in array.metadata.codecs if hasattr(codec, "index_codecs"))
    inner = chunk_grid(array.shards, array.chunks)
    size, checksums = 16 * math.prod(inner), 4 * (len(sharding.index_codecs) - 1)
    at_start = getattr(sharding.index_location, "value", sharding.index_location) == "start"
    present = np.zeros(np.multiply(shards.shape, inner), bool)
    for place in np.argwhere(shards).tolist():
        with (folder / array.metadata.encode_chunk_key(tuple(place))).open("rb") as file:
            file.seek(*(0,) if at_start else (-size - checksums, os.SEEK_END))
            offsets = np.frombuffer(file.read(size), "<i8")[::2].reshape(inner)
        part = tuple(slice(at * n, (at + 1) * n) for at, n in zip(place, inner, strict=True))
        present[part] = offsets != -1
    return present[tuple(map(slice, chunk_grid(array.shape, array.chunks)))]


def _checked(path: Path, keys: set[str], array: Any) -> tuple[Any, list[int]]:
    """The array, refusing its absent chunks, and the blocks in which it is best read."""
    stored = array.shards or array.chunks
    grid, folder = chunk_grid(array.shape, stored), path / array.path
    if math.prod(grid) > 10 * MAX_FRAMES:
        raise ValueError(f"it lists {math.prod(grid):,} chunks, which is beyond the limit")
    prefix = f"{array.path}/" if array.path else ""
    found = [prefix + array.metadata.encode_chunk_key(place) in keys for place in np.ndindex(grid)]
    present = np.reshape(found, grid)
    if array.shards:
        stored, present = array.chunks, _chunks_in_shards(folder, array, present)
    if not present.all():
        # The frames before a gap can then be read without touching it.
        return WithoutFilling(str(path), array, stored, present), list(array.chunks)
    # Each request has a fixed cost, so small chunks are fetched several at a time.
    return array, [
        size * max(1, min(64, 2**24 * length // max(1, array.nbytes)) // size)
        for size, length in zip(array.chunks, array.shape, strict=True)
    ]


def _ome(group: Any) -> dict[str, Any]:
    """A group's OME metadata, which version 0.5 keeps under a key of its own."""
    return dict(group.attrs.get("ome", group.attrs))


def _finest(group: Any) -> Any:
    return group[_ome(group)["multiscales"][0]["datasets"][0]["path"]]


def _image(path: Path, keys: set[str], group: Any) -> FrameStack:
    """The finest level of an OME-Zarr image."""
    levels, array = _ome(group)["multiscales"][0], _finest(group)
    listed = [a if isinstance(a, dict) else {"name": a} for a in levels.get("axes", "tczyx")]
    kinds = {"time": "t", "channel": "c"}
    names = [axis_name(kinds.get(axis.get("type", "")) or axis["name"]) for axis in listed]
    scale, origin = np.ones(len(names)), np.zeros(len(names))
    for owner in (levels["datasets"][0], levels):
        for step in owner.get("coordinateTransformations") or ():
            scale, origin = (part * step.get("scale", 1) for part in (scale, origin))
            origin += step.get("translation", 0)

    def physical(name: str, values: np.ndarray = scale) -> float | None:
        if name not in names:
            return None
        place = names.index(name)
        factors = SECONDS if name == "time" else MICROMETRES
        return converted(values[place], listed[place].get("unit"), factors)

    channels = [str(c.get("label", "")) for c in _ome(group).get("omero", {}).get("channels", ())]
    checked, chunks = _checked(path, keys, array)
    scales = {"frame_time": physical("time"), "z_step": physical(Z), "channels": channels}
    stack = named_stack(str(path), checked, names, chunks, **scales)
    stack.pixel_size = physical("x")
    if Z in stack.axes and (start := physical(Z, origin)):
        stack.axes[Z] = replace(stack.axes[Z], values=stack.axes[Z].values + start)
    return stack


def _positions(path: Path, keys: set[str], images: dict[str, Any]) -> FrameStack:
    names = tuple(in_numeric_order(list(images)))
    parts = {name: _image(path, keys, images[name]) for name in names}
    for number, part in enumerate(parts.values()):
        part.axes = {POSITION: Axis(np.full(len(part), number, float), names=names)} | part.axes
    return join_stacks(str(path), list(names), parts.__getitem__)[0]


def _open(path: Path, keys: set[str], selection: Selection) -> FrameStack:
    root: Any = zarr.open(path, mode="r")
    members: dict[str, Any] = {path.stem: root} if isinstance(root, zarr.Array) else {"": root}
    members |= {} if isinstance(root, zarr.Array) else dict(root.members(max_depth=None))
    images = {
        name: item
        for name, item in members.items()
        if "multiscales" in _ome(item) and "labels" not in name.split("/")
    }
    if images and selection.variable in (None, *images) and selection.frame_axis is None:
        contents = {name: (_finest(g).shape, _finest(g).dtype) for name, g in images.items()}
        if len(images) == 1:
            return _image(path, keys, *images.values())
        if selection.variable is None and len(set(contents.values())) == 1:
            return _positions(path, keys, images)
        return _image(path, keys, images[choose_variable(path, contents, selection.variable)])
    arrays = {name: item for name, item in sorted(members.items()) if isinstance(item, zarr.Array)}
    contents = {name: (array.shape, array.dtype) for name, array in arrays.items()}
    array: Any = arrays[choose_variable(path, contents, selection.variable)]
    checked, chunks = _checked(path, keys, array)
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    if has_named_axes(names) and selection.frame_axis is None:
        return named_stack(str(path), checked, names, chunks)
    return array_stack(str(path), checked, selection, chunks=chunks, customary=array.chunks[0] == 1)


def _keys(folder: str, prefix: str = "") -> Iterator[str]:
    """The name of each file in a store, from its root."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _keys(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name


def open_file(path: Path, selection: Selection) -> FrameStack:
    stack = _open(path, keys := set(_keys(folder := str(path))), selection)
    stack.files += [f"{folder}/{key}" for key in keys]
    return stack
