"""HDF5, which NeXus and MATLAB 7.3 also use."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.frames.axes import MICROMETRES, SECONDS, converted
from scatterscope.frames.readers.absent import WithoutFilling
from scatterscope.frames.readers.arrays import (
    NOT_NUMERIC,
    array_stack,
    choose_variable,
    has_named_axes,
    image_stack,
    named_stack,
)
from scatterscope.frames.readers.folder import join_stacks
from scatterscope.frames.readers.frame_axis import arrange_axes
from scatterscope.frames.readers.hdf5_storage import BloscChunks, chunks_present, storage
from scatterscope.frames.stack import FrameStack, Selection, lossy

#: A detector's master file links to the parts of one recording under such names.
PART = re.compile(r"(.*data_)\d{6}")


def _get(path: Path, group: h5py.Group, name: str) -> Any:
    """The item, or None. A link to a file that is absent is refused, as it may be the frames."""
    item = group.get(name)
    if item is None and isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
        raise InputError(
            f"{path}: its {name} lies in {link.filename}, which is absent or damaged. Copy that "
            "file here, or name another array with --variable."
        )
    return item


def _datasets(path: Path, group: h5py.Group, prefix: str, seen: set[Any]) -> Iterator[Any]:
    """Each dataset once, with its name. h5py's own walk follows no links."""
    for key in group:
        if key.startswith("#") or (item := _get(path, group, key)) is None or item.id in seen:
            continue
        seen.add(item.id)
        if isinstance(item, h5py.Group):
            yield from _datasets(path, item, f"{prefix}{key}/", seen)
        elif isinstance(item, h5py.Dataset):
            yield prefix + key, item


def _stack(path: Path, dataset: h5py.Dataset, selection: Selection, matlab: bool) -> FrameStack:
    name, shape = str(path), dataset.shape
    array: Any = BloscChunks(dataset) if BloscChunks.needed(dataset) else dataset
    if matlab and dataset.attrs.get("MATLAB_class") == b"cell":
        cells = dataset[()].ravel()
        return image_stack(name, len(cells), lambda number: dataset.file[cells[number]][()].T)
    names = [] if matlab else [dimension.label for dimension in dataset.dims]
    if not (named := has_named_axes(names) and selection.frame_axis is None):
        # The limits are checked before a list of chunks is made.
        arrange_axes(name, shape[::-1] if matlab else shape, selection.frame_axis, matlab)
    files, codecs = storage(path, dataset)
    chunks = dataset.chunks or (1, *shape[1:])
    if not dataset.is_virtual and not (present := chunks_present(dataset)).all():
        array = WithoutFilling(name, array, dataset.chunks or shape, present)
    if named:
        stack = named_stack(name, array, names, chunks)
    else:
        stack = array_stack(
            name,
            array,
            selection,
            frames_last=matlab,
            transposed=matlab,
            chunks=chunks,
            customary=dataset.chunks is not None and chunks[0] == 1 and not matlab,
        )
    stack.findings += tuple(lossy(path, codec) for codec in sorted(codecs))
    stack.files += files
    stack.includes = set(map(os.path.abspath, files)) - {os.path.abspath(path)}  # noqa: PTH100
    return stack


def _entry(dataset: h5py.Dataset, matlab: bool) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and the type under which a dataset is listed."""
    shape, kind = dataset.shape or (), dataset.attrs.get("MATLAB_class") if matlab else None
    if kind == b"cell" and dataset.size > 1 and dataset.size == max(shape):
        first = dataset.file[dataset[(0,) * len(shape)]]
        if isinstance(first, h5py.Dataset) and min(first.shape[-2:]) > 1:
            image, dtype = _entry(first, matlab)
            return (*image, dataset.size), dtype
    # MATLAB stores text as 16-bit integers.
    return shape[::-1] if matlab else shape, NOT_NUMERIC if kind == b"char" else dataset.dtype


def _nexus_value(datasets: dict[str, Any], key: str, factors: dict[str, float]) -> float | None:
    """A detector's field, if the file has one of that name."""
    found = [dataset for name, dataset in datasets.items() if name.endswith(f"/{key}")]
    if len(found) != 1 or found[0].size != 1:
        return None
    unit = found[0].attrs.get("units")
    return converted(
        np.ravel(found[0])[0], unit.decode() if isinstance(unit, bytes) else unit, factors
    )


def open_file(path: Path, selection: Selection, matlab: bool = False) -> FrameStack:
    file = h5py.File(path, "r")
    dataset = _get(path, file, selection.variable) if selection.variable else None
    if isinstance(dataset, h5py.Dataset):
        return _stack(path, dataset, selection, matlab)
    datasets = dict(_datasets(path, file, "", {file["/"].id}))
    contents = {name: _entry(dataset, matlab) for name, dataset in datasets.items()}
    stacks = sorted(name for name, (shape, _) in contents.items() if len(shape) == 3)
    series = {found and found[1] for found in map(PART.fullmatch, stacks)}
    if selection.variable is None and len(stacks) > 1 and len(series) == 1 and None not in series:
        parts = {name: _stack(path, datasets[name], selection, matlab) for name in stacks}
        stack = join_stacks(str(path), stacks, parts.__getitem__)[0]
        stack.files += [file for part in parts.values() for file in part.files]
    else:
        name = choose_variable(path, contents, selection.variable)
        stack = _stack(path, datasets[name], selection, matlab)
    stack.pixel_size = _nexus_value(datasets, "x_pixel_size", MICROMETRES)
    stack.frame_time = _nexus_value(datasets, "frame_time", SECONDS)
    return stack
