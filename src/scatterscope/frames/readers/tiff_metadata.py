"""The calibration that ImageJ and OME store in a TIFF file."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from html import unescape
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from scatterscope.core.errors import InputError
from scatterscope.frames.axes import MICROMETRES, SECONDS, converted


@dataclass(frozen=True)
class Calibration:
    """In µm and seconds. `has_channels` is false where channels may be a writer's mere default."""

    pixel_size: float | None = None
    frame_time: float | None = None
    z_step: float | None = None
    depths: Sequence[float] = ()
    channels: Sequence[str] = ()
    has_channels: bool = False


def pixel_size(page: Any, unit: str | None = None) -> float | None:
    """From the resolution tags. Dots per inch are a setting for printers, and are ignored."""
    unit = unit or {3: "cm", 4: "mm", 5: "um"}.get(page.resolutionunit)
    if unit is None or (unit == "cm" and page.resolution[0] < 100) or not page.resolution[0]:
        return None
    # The tag is a ratio of whole numbers, which ImageJ rounds to six digits.
    return converted(f"{1 / page.resolution[0]:.5g}", unit, MICROMETRES)


def of_imagej(tiff: tifffile.TiffFile) -> Calibration:
    stored = tiff.imagej_metadata or {}
    size = pixel_size(tiff.pages.first, stored.get("unit"))
    step = converted(stored.get("spacing"), stored.get("zunit", stored.get("unit")), MICROMETRES)
    frame_time = converted(stored.get("finterval"), stored.get("tunit", "s"), SECONDS)
    plain_stack = stored.get("frames", 1) == 1
    if plain_stack and step and (frame_time or (size and abs(step / size - 1) < 1e-3)):
        # ImageJ's Set Scale copies the pixel size to the spacing of any stack.
        step = None
    return Calibration(
        size, frame_time, step, has_channels=stored.get("mode") in ("composite", "color")
    )


@functools.lru_cache(1)
def _images(xml: str) -> list[ElementTree.Element]:
    return ElementTree.fromstring(xml).findall("{*}Image")


def position_names(tiff: tifffile.TiffFile) -> tuple[str, ...]:
    return tuple(image.get("Name", "") for image in _images(tiff.ome_metadata or "<OME/>"))


def image_number(tiff: tifffile.TiffFile, number: int) -> int:
    """The OME image of a series. tifffile makes no series of an image whose files are absent."""
    names, name = position_names(tiff), tiff.series[number].name
    return names.index(name) if len(names) > len(tiff.series) and name in names else number


def _along(pixels: ElementTree.Element, axis: str, key: str, unit: str) -> list[float]:
    """The mean of the planes' `key` at each number along `axis`, if that changes."""
    found, factors = defaultdict(list), SECONDS if unit == "s" else MICROMETRES
    for plane in pixels.iterfind("{*}Plane"):
        if key in plane.attrib and (one := converted(1, plane.get(f"{key}Unit", unit), factors)):
            found[int(plane.get(f"The{axis}", 0))].append(float(plane.attrib[key]) * one)
    means = [sum(found[number]) / len(found[number]) for number in sorted(found)]
    return means if len(set(means)) > 1 else []


def _ome(tiff: tifffile.TiffFile, number: int) -> Calibration:
    pixels = _images(tiff.ome_metadata)[image_number(tiff, number)].findall("{*}Pixels")[0]

    def step(key: str, unit: str) -> float | None:
        factors = SECONDS if unit == "s" else MICROMETRES
        return converted(pixels.get(key), pixels.get(f"{key}Unit", unit), factors)

    times = _along(pixels, "T", "DeltaT", "s")
    measured = converted(np.median(np.diff(times)), "s", SECONDS) if times else None
    channels = tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
    return Calibration(
        step("PhysicalSizeX", "um"),
        measured or step("TimeIncrement", "s"),
        step("PhysicalSizeZ", "um"),
        _along(pixels, "Z", "PositionZ", "um"),
        channels,
        has_channels=len(channels) > 1 and all(channels),
    )


def of_series(tiff: tifffile.TiffFile, number: int) -> Calibration:
    kind = tiff.series[number].kind
    if kind == "ome":
        return _ome(tiff, number)
    if kind == "imagej":
        return of_imagej(tiff)
    return Calibration(pixel_size(tiff.pages.first), has_channels="C" in tiff.series[number].axes)


def companion(path: Path, tiff: tifffile.TiffFile) -> Path | None:
    """The file with the metadata of an OME-TIFF that has none of its own."""
    if not tiff.is_ome or tiff.is_mmstack:
        return None
    found = re.search(r'<(?:\w+:)?BinaryOnly[^>]*MetadataFile="([^"]*)"', tiff.ome_metadata or "")
    if found and not (file := path.parent / unescape(found[1])).is_file():
        raise InputError(f"{path}: its axes are described in {file}, which is absent. Copy it.")
    return file if found else None


def read_xml(path: Path) -> str:
    if path.suffix.lower() in (".tif", ".tiff", ".btf", ".tf8"):
        return str(tifffile.tiffcomment(path))
    return path.read_text("utf-8")
