"""TIFF: multi-page, ImageJ, OME, Micro-Manager, Big, appended and compressed."""

import json
import math
import re
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from scatterscope.core.errors import InputError
from scatterscope.frames.axes import (
    CHANNEL,
    POSITION,
    TIME,
    Axis,
    Z,
    counted_axes,
    grid,
    incomplete,
)
from scatterscope.frames.readers import micromanager, ndtiff, tiff_metadata
from scatterscope.frames.readers.arrays import (
    array_stack,
    choose_variable,
    has_named_axes,
    named_stack,
)
from scatterscope.frames.readers.codecs import lossy_codec
from scatterscope.frames.readers.folder import join_stacks
from scatterscope.frames.readers.tiff_pages import Folded, Pages, page_chain, series_pages, strictly
from scatterscope.frames.stack import FrameStack, Selection, lossy

#: Dialects whose metadata says how the pages form a stack.
DESCRIBED = {"ome", "imagej", "stk", "lsm", "fluoview"}
LETTERS = {"T": TIME, "Z": Z, "C": CHANNEL, "R": POSITION, "P": POSITION, "M": "tile"}
#: Parts of the names of the compressions that may lose something.
LOSSY_FAMILIES = re.compile("JPEG|JP2000|LERC|WEBP|JETRAW")


def decode(path: str) -> np.ndarray:
    """All of a small file."""
    with strictly():
        return tifffile.imread(path)


def _planes_as_frames(tiff: tifffile.TiffFile, pages: Pages, selection: Selection) -> Pages:
    """tifffile saves three or four frames as the planes of one colour image, and frames that are
    three or four pixels wide as its rows."""
    first = tiff.pages.first
    if not tiff.is_shaped or len(pages.page_shape) != 3 or selection.channel is not None:
        return pages
    planes, rows, _ = pages.page_shape
    written = json.loads(text) if (text := first.shaped_description or "").startswith("{") else {}
    if len(written.get("shape", ())) > 3 or "S" in written.get("axes", ""):
        return pages
    if first.axes != "SYX" and not (len(pages.numbers) == 1 and rows <= 8):
        return pages

    def read(wanted: np.ndarray) -> np.ndarray:
        needed, places = np.unique(wanted // planes, return_inverse=True)
        return pages[needed,][places, wanted % planes]

    return Pages(read, np.arange(planes * len(pages.numbers)), pages.page_shape[1:], pages.dtype)


def _plain(path: Path, tiff: tifffile.TiffFile, pages: Pages, selection: Selection) -> FrameStack:
    """Pages without named axes. Only an array that tifffile wrote may have its frames elsewhere."""
    pages = _planes_as_frames(tiff, pages, selection)
    if selection.frame_axis is None and not tiff.is_shaped:
        selection = replace(selection, frame_axis=0)
    return array_stack(str(path), pages, selection, chunks=(1, *pages.page_shape), customary=True)


def _series(path: Path, tiff: tifffile.TiffFile, number: int, selection: Selection) -> FrameStack:
    series = tiff.series[number]
    pages, first = series_pages(path, series), series.keyframe
    count = series.size // first.size
    # The axes that count pages: time, depth, channel and so on.
    lead = next(n for n in range(series.ndim + 1) if math.prod(series.shape[:n]) == count)
    names = [LETTERS.get(letter, letter) for letter in series.axes]
    is_folded = series.kind == "shaped" and series.axes[lead:] != "YX" and "S" not in series.axes
    if is_folded and has_named_axes(names) and selection.frame_axis is None:
        # tifffile has stored a short axis, such as three planes, as the colours of a page.
        return named_stack(str(path), Folded(pages, series.shape, lead), names, None)
    sizes: dict[str, int] = {}
    for place, (letter, size) in enumerate(zip(series.axes[:lead], series.shape, strict=False)):
        unnamed = TIME if TIME not in sizes and "T" not in series.axes else f"axis{place}"
        name = LETTERS.get(letter, unnamed)
        sizes |= {name if name not in sizes else f"axis{place}": size} if size > 1 else {}
    stored = tiff_metadata.of_series(tiff, number)
    counts = grid(list(sizes), list(sizes.values()))
    axes = counted_axes(
        {name: numbers[pages.numbers] for name, numbers in counts.items()},
        frame_time=stored.frame_time,
        z_step=stored.z_step,
        channels=stored.channels,
    )
    if Z in axes and len(stored.depths) == sizes[Z]:
        axes[Z] = Axis(np.array(stored.depths)[counts[Z][pages.numbers]], "um")
    if len(axes) == 1 and (name := next(iter(axes))) in (Z, CHANNEL):
        sure = axes[Z].unit is not None if name == Z else stored.has_channels
        axes[name] = replace(axes[name], doubtful=not sure)
    if len(axes) > 1 or (set(series.axes[:lead]) & set(LETTERS) and not selection.frame_axis):
        stack = pages.stack(path, first.axes == "SYX", axes=axes)
    elif first.axes == "SYX" and stored.has_channels and series.kind != "shaped":
        stack = pages.stack(path, planar=True)
    else:
        stack = _plain(path, tiff, pages, selection)
    stack.findings += incomplete(path, len(pages.numbers), count)
    stack.pixel_size, stack.frame_time = stored.pixel_size, stored.frame_time
    if series.kind == "ome":
        stack.includes = {page.parent.filehandle.path for page in series if page}
        stack.includes -= {tiff.filehandle.path}
    return stack


def _described(path: Path, tiff: tifffile.TiffFile, selection: Selection) -> FrameStack:
    """The series that was named, or else those with pages in this file, which are positions."""

    def is_here(series: Any) -> bool:
        own = tiff.filehandle.path
        return series.kind != "ome" or any(p and p.parent.filehandle.path == own for p in series)

    named = selection.variable is not None
    found = {str(n): series for n, series in enumerate(tiff.series) if named or is_here(series)}
    contents = {name: (series.shape, series.dtype) for name, series in found.items()}
    if named or not tiff.is_ome or len(set(contents.values())) > 1:
        return _series(
            path, tiff, int(choose_variable(path, contents, selection.variable)), selection
        )
    parts = {name: _series(path, tiff, int(name), selection) for name in found}
    titles = tiff_metadata.position_names(tiff)
    for name, part in parts.items() if len(titles) > 1 else ():
        place = np.full(len(part), tiff_metadata.image_number(tiff, int(name)), float)
        part.axes = {POSITION: Axis(place, names=titles)} | part.axes
    if len(parts) == 1:
        return next(iter(parts.values()))
    return join_stacks(str(path), list(parts), parts.__getitem__)[0]


def _stopped_hyperstack(path: Path, tiff: tifffile.TiffFile) -> FrameStack:
    """The pages of an ImageJ file that lists more. tifffile makes no series of those."""
    listed, stored = tiff.imagej_metadata or {}, tiff_metadata.of_imagej(tiff)
    keys = {"c": "channels", "z": "slices", "t": "frames"}
    order = listed.get("order", "czt").lower()[::-1]
    sizes = {LETTERS[letter.upper()]: listed.get(keys[letter], 1) for letter in order}
    sizes = {name: size for name, size in sizes.items() if size > 1}
    pages = page_chain(path, tiff)
    # Slices alone are times, unless they have a spacing.
    if list(sizes) == [Z] and stored.z_step is None:
        sizes = {TIME: sizes[Z]}
    places = np.unravel_index(pages.numbers, list(sizes.values())) if sizes else ()
    return pages.stack(
        path,
        planar=False,
        findings=incomplete(path, len(pages.numbers), listed["images"]),
        axes=counted_axes(
            dict(zip(sizes, places, strict=True)),
            frame_time=stored.frame_time,
            z_step=stored.z_step,
        ),
        pixel_size=stored.pixel_size,
        frame_time=stored.frame_time,
    )


def _is_one_array(tiff: tifffile.TiffFile) -> bool:
    """Whether one call of tifffile's writer made all pages."""
    text = tiff.pages.first.shaped_description or ""
    return text.startswith("{") and math.prod(
        json.loads(text)["shape"]
    ) >= tiff.pages.first.size * len(tiff.pages)


def _lossy_codec(tiff: tifffile.TiffFile) -> str | None:
    """The codec that has changed the values, judged by the largest piece of three pages."""
    first = tiff.pages.first
    name = getattr(first.compression, "name", "")
    if not LOSSY_FAMILIES.search(name):
        return None
    pages = (tiff.pages[number] for number in (0, len(tiff.pages) // 2, -1))
    size, offset = max(max(zip(p.databytecounts, p.dataoffsets, strict=True)) for p in pages)
    tiff.filehandle.seek(offset)
    return lossy_codec(tiff.filehandle.read(size), name)


def _open(path: Path, tiff: tifffile.TiffFile, selection: Selection) -> FrameStack:
    if tiff.is_ndtiff and (path.parent / ndtiff.INDEX).exists():
        return ndtiff.open_file(path.parent, selection)
    if (tiff.micromanager_metadata or {}).get("Summary"):
        return micromanager.open_file(path, tiff)
    listed = 0 if tiff.is_ome else (tiff.imagej_metadata or {}).get("images", 0)
    # A single page may stand for all that follow it, as in ImageJ's files of over 4 GB.
    if listed and tiff.pages.first.samplesperpixel == 1 < len(tiff.pages) < listed:
        stack = _stopped_hyperstack(path, tiff)
    elif tiff.flags & DESCRIBED or _is_one_array(tiff):
        stack = _described(path, tiff, selection)
    elif selection.variable is not None:
        raise InputError(f"{path}: holds one stack, which has no name. Drop --variable.")
    else:
        stack = _plain(path, tiff, page_chain(path, tiff), selection)
        stack.pixel_size = tiff_metadata.pixel_size(tiff.pages.first)
    if codec := _lossy_codec(tiff):
        stack.findings += (lossy(path, codec),)
    return stack


def open_file(path: Path, selection: Selection) -> FrameStack:
    tiff = None
    try:
        with strictly():
            tiff = tifffile.TiffFile(path)
            if companion := tiff_metadata.companion(path, tiff):
                tiff.close()
                tiff = tifffile.TiffFile(path, omexml=tiff_metadata.read_xml(companion))
            stack = _open(path, tiff, selection)
    except BaseException:
        if tiff is not None:
            tiff.close()
        raise
    stack.files += [str(companion)] if companion else []
    weakref.finalize(stack, tiff.close)
    return stack
