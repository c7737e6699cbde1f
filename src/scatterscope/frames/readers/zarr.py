"""Zarr arrays and groups, in formats 2 and 3."""

from pathlib import Path

from scatterscope.core.extras import import_extra
from scatterscope.frames.readers.arrays import array_stack, choose_variable
from scatterscope.frames.stack import FrameStack, Selection


def open_file(path: Path, selection: Selection) -> FrameStack:
    zarr = import_extra("zarr", "zarr")
    root = zarr.open(path, mode="r")
    members = [(path.stem, root)] if isinstance(root, zarr.Array) else root.members(max_depth=None)
    arrays = {name: item for name, item in sorted(members) if isinstance(item, zarr.Array)}
    contents = {name: (array.shape, array.dtype) for name, array in arrays.items()}
    array = arrays[choose_variable(path, contents, selection.variable)]
    # Each request has a fixed cost, so small chunks are fetched several at a time.
    chunks = [
        size * max(1, min(64, 2**24 * length // max(1, array.nbytes)) // size)
        for size, length in zip(array.chunks, array.shape, strict=True)
    ]
    return array_stack(str(path), array, selection, chunks=chunks)
