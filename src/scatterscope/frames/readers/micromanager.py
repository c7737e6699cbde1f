"""Micro-Manager's image stacks, by the index that each of their files carries.

tifffile would join all positions, fill what is absent with zeros, and lose renamed files.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from scatterscope.core.errors import InputError
from scatterscope.frames.axes import (
    CHANNEL,
    MICROMETRES,
    POSITION,
    SECONDS,
    TIME,
    Z,
    converted,
    counted_axes,
    incomplete,
)
from scatterscope.frames.readers.raw import empty_windows, read_image
from scatterscope.frames.readers.tiff_pages import strictly
from scatterscope.frames.stack import FrameStack, Window

#: The columns of the index, with their keys in an image's metadata and in the summary.
COLUMNS = {
    CHANNEL: ("ChannelIndex", "Channels"),
    Z: ("SliceIndex", "Slices"),
    TIME: ("FrameIndex", "Frames"),
    POSITION: ("PositionIndex", "Positions"),
}
IMAGE_METADATA = 51123
#: A recording goes on in name_1.ome.tif at 4 GB.
PART = re.compile(r"(.*?)(?:_(\d+))?((?:\.ome)?\.tiff?)", re.IGNORECASE)


def calibration(
    summary: Mapping[str, Any], first: Mapping[str, Any], last: Mapping[str, Any], intervals: int
) -> tuple[float | None, float | None, float | None]:
    """The pixel size, the frame time and the z step, from two images `intervals` times apart."""
    size = first.get("PixelSizeUm", summary.get("PixelSize_um"))
    interval = summary.get("Interval_ms")
    # The interval that was asked for is often 0, or shorter than the camera managed.
    if intervals and "ElapsedTime-ms" in first and "ElapsedTime-ms" in last:
        interval = (float(last["ElapsedTime-ms"]) - float(first["ElapsedTime-ms"])) / intervals
    return (
        converted(size, "um", MICROMETRES),
        converted(interval, "ms", SECONDS),
        converted(summary.get("z-step_um"), "um", MICROMETRES),
    )


def _image_metadata(page: Any) -> Mapping[str, Any]:
    stored = page.tags.valueof(IMAGE_METADATA)
    return stored if isinstance(stored, dict) else {}


def _index(tiff: tifffile.TiffFile) -> np.ndarray:
    """For each whole image in a file, its numbers along `COLUMNS` and the offset of its page."""
    stored = tiff.micromanager_metadata or {}
    index = np.asarray(stored.get("IndexMap", ()), np.int64).reshape(-1, 5)
    if not index[:, 4].any():
        # A crash leaves no index, but each image says where it belongs.
        rows = []
        for number, page in enumerate(tiff.pages):
            own = {"FrameIndex": number} | dict(_image_metadata(page))
            for key, total in COLUMNS.values():
                if key not in own and int(stored.get("Summary", {}).get(total, 1)) > 1:
                    raise InputError(
                        f"{tiff.filehandle.path}: has lost the index of its {total.lower()}. Open "
                        "it in Micro-Manager, and save it again."
                    )
            rows.append([*(int(own.get(key, 0)) for key, _ in COLUMNS.values()), page.offset])
        index = np.array(rows)
    whole = index[:, 4] + tiff.pages.first.nbytes < tiff.filehandle.size
    return index[(index[:, 4] > 0) & whole]


def _parts(path: Path, tiff: tifffile.TiffFile) -> dict[Path, np.ndarray]:
    """The index of this file, and of those that go on with its positions in the same recording."""
    summary = (tiff.micromanager_metadata or {}).get("Summary")
    parts = {path: _index(tiff)}
    if not (own := PART.fullmatch(path.name)):
        return parts
    seen = set(map(tuple, parts[path][:, :4].tolist()))
    numbers = {path: int(own[2] or 0)}
    for other in sorted(path.parent.iterdir()):
        name = PART.fullmatch(other.name)
        if other == path or not name or name[3] != own[3]:
            continue
        # A position's own name may end in a number too.
        stems = {name[1], other.name.removesuffix(name[3])}
        if not stems & {own[1], path.name.removesuffix(own[3])}:
            continue
        with tifffile.TiffFile(other) as sibling:
            if (sibling.micromanager_metadata or {}).get("Summary") != summary:
                continue
            index = _index(sibling)
        places = set(map(tuple, index[:, :4].tolist()))
        if np.isin(index[:, 3], parts[path][:, 3]).any() and not places & seen:
            parts[other], numbers[other] = index, int(name[2] or 0)
            seen |= places
    return {file: parts[file] for file in sorted(parts, key=lambda f: (len(f.name), numbers[f]))}


def open_file(path: Path, tiff: tifffile.TiffFile) -> FrameStack:
    summary = (tiff.micromanager_metadata or {}).get("Summary") or {}
    parts, first = _parts(path, tiff), tiff.pages.first
    files, index = list(parts), np.concatenate(list(parts.values()))
    owners = np.repeat(np.arange(len(files)), [len(part) for part in parts.values()])
    stored = np.dtype(first.dtype).newbyteorder(tiff.byteorder)

    def metadata(number: int) -> Mapping[str, Any]:
        with tifffile.TiffFile(files[owners[number]]) as file:
            file.filehandle.seek(int(index[number, 4]))
            return _image_metadata(tifffile.TiffPage(file, 0))

    def fetch(numbers: np.ndarray, window: Window) -> np.ndarray:
        out = empty_windows(len(numbers), first.shape, stored, window)
        for owner in np.unique(owners[numbers]):
            with strictly(), tifffile.TiffFile(files[owner]) as file:
                for place in np.flatnonzero(owners[numbers] == owner).tolist():
                    offset = int(index[numbers[place], 4])
                    page = tifffile.TiffFrame(file, 0, offset=offset, keyframe=file.pages.first)
                    read_image(
                        file.filehandle, page.dataoffsets[0], first.shape, window, out[place]
                    )
        return out

    if not first.is_final or not len(index):
        raise EOFError("it has no whole, uncompressed image")
    last = np.flatnonzero((index[:, [0, 1, 3]] == index[0, [0, 1, 3]]).all(axis=1))[-1]
    intervals = int(index[last, 2] - index[0, 2])
    pixel_size, frame_time, z_step = calibration(summary, metadata(0), metadata(last), intervals)
    listed = {name: int(summary.get(total) or 1) for name, (_, total) in COLUMNS.items()}
    places = summary.get("StagePositions") or summary.get("InitialPositionList") or ()
    axes = counted_axes(
        {name: index[:, column] for column, name in enumerate(COLUMNS)},
        frame_time=frame_time,
        z_step=z_step,
        channels=[str(name) for name in summary.get("ChNames") or ()],
        positions=[str(place.get("Label", place.get("label", ""))) for place in places],
    )
    listed[POSITION] = len(np.unique(index[:, 3]))
    stack = FrameStack(
        str(path),
        (len(index), *first.shape),
        stored,
        fetch,
        crops=True,
        findings=incomplete(path, len(index), math.prod(listed.values())),
        axes=axes,
        pixel_size=pixel_size,
        frame_time=frame_time,
    )
    stack.includes = {str(file.absolute()) for file in files}
    return stack
