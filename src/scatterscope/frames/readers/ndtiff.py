"""NDTiff, which Pycro-Manager and Micro-Manager write, by its index file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from scatterscope.core.errors import InputError
from scatterscope.frames.axes import TIME, Axis, axis_name, counted_axes, incomplete
from scatterscope.frames.readers.micromanager import calibration
from scatterscope.frames.readers.raw import empty_windows, read_image
from scatterscope.frames.readers.tiff_pages import strictly
from scatterscope.frames.stack import FrameStack, Selection, Window

INDEX = "NDTiff.index"
#: The pixel types that are one byte deep. All others have two.
GREY_8, RGB_8 = 0, 2


def _numbers(values: list[Any]) -> tuple[np.ndarray, tuple[str, ...]]:
    """An axis's values as numbers, and the names of those that were text."""
    if not any(isinstance(value, str) for value in values):
        return np.array(values), ()
    names = {name: number for number, name in enumerate(dict.fromkeys(map(str, values)))}
    return np.array([names[str(value)] for value in values]), tuple(names)


def open_file(path: Path, selection: Selection) -> FrameStack:
    folder = path if (path / INDEX).exists() else path / "Full resolution"
    listed: list[Any] = list(tifffile.read_ndtiff_index(folder / INDEX))
    if len({entry[3:7] for entry in listed}) != 1 or listed[0][6]:
        raise InputError(
            f"{path}: has no images, compressed ones, or ones of mixed sizes or types."
        )
    width, height, kind = listed[0][3:6]
    dtype = np.dtype("u1" if kind in (GREY_8, RGB_8) else "<u2")
    shape = (height, width, *[3] * (kind == RGB_8))
    sizes = {
        name: (folder / name).stat().st_size if (folder / name).is_file() else 0
        for name in {entry[1] for entry in listed}
    }
    # An image is whole if the metadata after it is.
    entries = [entry for entry in listed if entry[7] + entry[8] <= sizes[entry[1]]]
    if not entries:
        raise InputError(f"{path}: {listed[0][1]} is absent or cut short. Copy the whole folder.")
    files, owners = np.unique([entry[1] for entry in entries], return_inverse=True)

    def fetch(numbers: np.ndarray, window: Window) -> np.ndarray:
        out = empty_windows(len(numbers), shape, dtype, window)
        for owner in np.unique(owners[numbers]):
            with (folder / files[owner]).open("rb", buffering=0) as file:
                for place in np.flatnonzero(owners[numbers] == owner).tolist():
                    read_image(file, entries[numbers[place]][2], shape, window, out[place])
        return out

    def metadata(entry: tuple[Any, ...]) -> dict[str, Any]:
        with (folder / entry[1]).open("rb") as file:
            file.seek(entry[7])
            return json.loads(file.read(entry[8]).rstrip(b"\0") or "{}")

    with strictly(), (folder / entries[0][1]).open("rb") as file:
        summary = tifffile.read_micromanager_metadata(file).get("Summary") or {}
    start = entries[0][0]
    last = next(e for e in reversed(entries) if e[0] | {TIME: 0} == start | {TIME: 0})
    intervals = last[0].get(TIME, 0) - start.get(TIME, 0)
    pixel_size, frame_time, z_step = calibration(
        summary, metadata(entries[0]), metadata(last), intervals
    )
    keys = dict.fromkeys(key for entry in entries for key in entry[0])
    found = {axis_name(key): _numbers([e[0].get(key, 0) for e in entries]) for key in keys}
    counts = {name: numbers for name, (numbers, _) in found.items()}
    axes = counted_axes(counts, frame_time=frame_time, z_step=z_step)
    axes |= {
        key: Axis(counts[key] + 0.0, names=names) for key, (_, names) in found.items() if names
    }
    stack = FrameStack(
        str(path),
        (len(entries), *shape),
        dtype,
        fetch,
        crops=True,
        findings=incomplete(path, len(entries), len(listed)),
        axes=axes,
        pixel_size=pixel_size,
        frame_time=frame_time,
    )
    stack.includes = {str((folder / name).absolute()) for name in (INDEX, *files)}
    return stack
