"""Zeiss's CZI, through pylibCZIrw."""

import math
import mmap
import weakref
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw.czi import CziReader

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
from scatterscope.frames.readers.arrays import image_stack
from scatterscope.frames.readers.codecs import lossy_codec
from scatterscope.frames.stack import FrameStack, Selection, check_size, lossy

LETTERS = {"S": POSITION, "T": TIME, "Z": Z, "C": CHANNEL, "H": "phase", "V": "view"}
JPEG, JPEG_XR = 1, 4


def _planes(file: Any) -> tuple[dict[tuple, list[tuple[int, ...]]], set[int]]:
    """The tiles (x, y, width, height) of each plane that is stored, and their compressions."""
    planes: dict[tuple, list[tuple[int, ...]]] = {}
    compressions = set()

    def note(_: int, block: Any) -> bool:
        box, place = block.logicalRect, tuple(sorted(block.coordinate.to_dict().items()))
        planes.setdefault(place, []).append((box.x, box.y, box.w, box.h))
        compressions.add(block.compressionModeRaw)
        return True

    file.enumerate_subblocks_subset(note, only_layer0=True)
    return planes, compressions


def _rectangle(path: Path, tiles: list[tuple[int, ...]]) -> tuple[int, ...]:
    """The rectangle that the tiles of a plane fill. The library would give zeros between them."""
    if len(tiles) == 1:
        return tiles[0]
    boxes = np.array(tiles)
    low = boxes[:, :2].min(axis=0)
    width, height = ((boxes[:, :2] + boxes[:, 2:]).max(axis=0) - low).tolist()
    check_size(str(path), 1, height, width)
    filled = np.zeros((height, width), bool)
    for x, y, w, h in boxes - [*low, 0, 0]:
        filled[y : y + h, x : x + w] = True
    if not filled.all():
        raise InputError(f"{path}: its tiles leave gaps. Export one tile, or a stitched part.")
    return (*low.tolist(), width, height)


def _lossy_codec(path: Path, compressions: set[int]) -> str | None:
    if JPEG_XR not in compressions:
        return "JPEG" if JPEG in compressions else None
    # The library gives no stream, so the first one is found by its signature.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = max(0, data.find(b"WMPHOTO\0"))
        return lossy_codec(data[start : start + 4096], "JPEG XR")


def _open(path: Path, file: Any) -> FrameStack:
    planes, compressions = _planes(file)
    places = [dict(place) for place in planes]
    # The library lists blocks in an order of its own, so frames are put by scene, time and plane.
    letters = sorted({key for place in places for key in place}, key=lambda key: "STZC".find(key))
    places.sort(key=lambda place: [place.get(key, 0) for key in letters])

    def image(number: int) -> np.ndarray:
        place = dict(places[number])
        box = _rectangle(path, planes[tuple(sorted(place.items()))])
        check_size(str(path), 1, box[3], box[2])
        scene = place.pop("S", None)
        found = file.read(roi=box, plane=place, scene=scene)
        return found[..., 0] if found.shape[2] == 1 else found[..., 2::-1]

    try:
        xml = ElementTree.fromstring(file.raw_metadata)
    except (RuntimeError, ElementTree.ParseError):
        # A recording that was broken off has no metadata.
        xml = ElementTree.Element("none")
    pixel_size, z_step = (
        converted(xml.findtext(f".//Scaling/Items/Distance[@Id='{axis}']/Value"), "m", MICROMETRES)
        for axis in "XZ"
    )
    interval = xml.findtext(".//Dimensions/T/Positions/Interval/Increment")
    frame_time = converted(interval, "s", SECONDS)
    counts = {key: np.array([place.get(key, 0) for place in places]) for key in letters}
    axes = counted_axes(
        {LETTERS.get(key, key.lower()): numbers for key, numbers in counts.items()},
        frame_time=frame_time,
        z_step=z_step,
        channels=[c.get("Name", "") for c in xml.iterfind(".//Image/Dimensions/Channels/Channel")],
        positions=[scene.get("Name", "") for scene in xml.iterfind(".//Scenes/Scene")],
    )
    listed = math.prod(
        int(xml.findtext(f".//Information/Image/Size{key}") or np.ptp(numbers) + 1)
        for key, numbers in counts.items()
    )
    findings = incomplete(path, len(places), listed)
    findings += (lossy(path, codec),) if (codec := _lossy_codec(path, compressions)) else ()
    about = {"axes": axes, "pixel_size": pixel_size, "frame_time": frame_time}
    return image_stack(str(path), len(places), image, findings=findings, **about)


def open_file(path: Path, selection: Selection) -> FrameStack:
    file = CziReader(str(path))
    stack = _open(path, file)
    weakref.finalize(stack, file.close)
    return stack
