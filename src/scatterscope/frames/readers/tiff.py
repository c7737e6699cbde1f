"""TIFF: multi-page, ImageJ, OME, Big, appended and compressed."""

import json
import logging
import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from scatterscope.core.errors import InputError
from scatterscope.frames.readers.arrays import array_stack, choose_variable
from scatterscope.frames.readers.npy import RawArray
from scatterscope.frames.stack import FrameStack, Selection, channel_number, lossy

#: Dialects whose metadata says how the pages form a stack.
DESCRIBED = {"ome", "imagej", "mmstack", "ndtiff", "stk", "lsm", "fluoview"}
LOSSY = {tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG, tifffile.COMPRESSION.JPEG_LOSSY}

ReadPages = Callable[[np.ndarray], np.ndarray]


@contextmanager
def _strictly() -> Iterator[None]:
    """tifffile only logs that a file is cut short, and goes on with the pages that are left."""
    damage = []

    def note(record: logging.LogRecord) -> bool:
        # Cameras write malformed private tags, which do no harm.
        if record.levelno >= logging.ERROR and "TiffTag" not in record.getMessage():
            damage.append(record.getMessage().partition("> ")[2])
        return False

    tifffile.logger().addFilter(note)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(note)
    if damage:
        raise EOFError(damage[0])


def decode(path: str) -> np.ndarray:
    """All of a small file."""
    with _strictly():
        return tifffile.imread(path)


@dataclass
class _Pages:
    """The pages with the given `numbers`, as an array whose first axis counts them."""

    read: ReadPages
    numbers: np.ndarray
    page_shape: tuple[int, ...]
    dtype: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.numbers), *self.page_shape)

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        numbers, rest = self.numbers[key[0]], (slice(None), *key[1:])
        if all(isinstance(part, slice) and part == slice(None) for part in rest):
            return self.read(numbers)
        return np.concatenate([self.read(number[None])[rest].copy() for number in numbers])


def _check_alike(path: Path, page: Any, first: Any) -> None:
    if (page.shape, page.dtype) != (first.shape, first.dtype):
        raise InputError(
            f"{path}: has frames of mixed sizes or types: page {page.index} is {page.shape} "
            f"{page.dtype}, but the first is {first.shape} {first.dtype}. Save them apart."
        )


def _page_chain(path: Path, tiff: tifffile.TiffFile) -> _Pages:
    """Every page but thumbnails, in order. Appending gives each page a series of its own."""
    pages, first, handle = tiff.pages, tiff.pages.first, tiff.filehandle
    pages.cache = False
    numbers = np.arange(len(pages))
    if not tiff.is_uniform:
        full = [page for page in pages if not page.aspage().is_reduced] or [first]
        first, numbers = full[0].aspage(), np.array([page.index for page in full])
        for page in full:
            _check_alike(path, page, first)
    # Parsing a page costs more than reading a small one. So only its data offsets are parsed, and
    # only once, if its first tags, which hold the size and the bit depth, are those of the first.
    pages.set_keyframe(first.index)
    pages.useframes = True
    offsets = np.zeros(len(pages), np.int64)
    stored = np.dtype(first.dtype).newbyteorder(tiff.byteorder)

    def first_tags(page: Any) -> bytes:
        handle.seek(page.offset + tiff.tiff.tagnosize)
        return handle.read(4 * tiff.tiff.tagsize)

    usual = first_tags(first) if tiff.is_uniform else None

    def parse(number: int) -> Any:
        with suppress(RuntimeError):
            if usual and first_tags(frame := pages[number]) == usual:
                return frame
        _check_alike(path, page := pages.get(number, aspage=True), first)
        return page

    def read(wanted: np.ndarray) -> np.ndarray:
        out = np.empty((len(wanted), *first.shape), stored)
        for image, number in zip(out, wanted.tolist(), strict=True):
            if not offsets[number]:
                page = parse(number)
                pieces = page.dataoffsets[-1] + page.databytecounts[-1] - page.dataoffsets[0]
                if not page.keyframe.is_final or pieces != image.nbytes:
                    image[...] = page.asarray(maxworkers=1)
                    continue
                offsets[number] = page.dataoffsets[0]
            handle.seek(offsets[number])
            if handle.readinto(image) < image.nbytes:
                raise EOFError(f"it ends inside page {number}")
        return out

    return _Pages(read, numbers, first.shape, first.dtype)


def _series(path: Path, tiff: tifffile.TiffFile, selection: Selection) -> tuple[_Pages, Selection]:
    """The pages of one series and one channel, and the part of `selection` that is left."""
    named = {str(number): series for number, series in enumerate(tiff.series)}
    contents = {name: (series.shape, series.dtype) for name, series in named.items()}
    series = named[choose_variable(path, contents, selection.variable)]
    page = series.keyframe
    count = series.size // page.size
    if series.dataoffset is not None:
        dtype = series.dtype.newbyteorder(tiff.byteorder)
        raw = RawArray(path, series.dataoffset, (count, *page.shape), dtype)

        def read(wanted: np.ndarray) -> np.ndarray:
            return raw[wanted,]

    else:
        pages: list[Any] = list(series)
        if len(pages) < count or any(item is None for item in pages):
            raise InputError(
                f"{path}: has {sum(item is not None for item in pages):,} of the {count:,} images "
                "that its metadata lists. Copy all files of the recording, under their own names."
            )

        def read(wanted: np.ndarray) -> np.ndarray:
            # The pages may lie in other files, which tifffile opens as it needs them.
            return tiff.asarray(wanted.tolist(), series=series, maxworkers=1).reshape(
                -1, *page.shape
            )

    # The axes that count pages: time, depth, channel and so on.
    lead = next(n for n in range(series.ndim + 1) if math.prod(series.shape[:n]) == count)
    axes = [axis for axis in range(lead) if series.shape[axis] > 1]
    numbers = np.arange(count).reshape([series.shape[axis] for axis in axes] or [1])
    letters = "".join(series.axes[axis] for axis in axes)
    if len(axes) > 1:
        time = selection.frame_axis
        time = max(letters.find("T"), int(letters[0] == "C")) if time is None else time
        if len(axes) > 2 or selection.channel is None or time not in (0, 1):
            remedy = f"Pick one {letters[1 - bool(time)]} plane with --channel NUMBER."
            raise InputError(
                f"{path}: is a hyperstack, with the axes {series.axes} and the shape "
                f"{series.shape}. {remedy if len(axes) == 2 else 'Export one time series from it.'}"
            )
        channel = channel_number(str(path), selection.channel, numbers.shape[1 - time], False)
        numbers, selection = numbers.take([channel], 1 - time).ravel(), Selection(frame_axis=0)
    elif letters == "C" and selection.channel is not None:
        numbers = numbers[[channel_number(str(path), selection.channel, count, False)]]
        selection = Selection(frame_axis=0)
    return _Pages(read, numbers, page.shape, series.dtype), selection


def _is_one_array(tiff: tifffile.TiffFile) -> bool:
    """Whether one call of tifffile's writer made all pages."""
    text = tiff.pages.first.shaped_description or ""
    return text.startswith("{") and math.prod(
        json.loads(text)["shape"]
    ) >= tiff.pages.first.size * len(tiff.pages)


def _open(path: Path, tiff: tifffile.TiffFile, selection: Selection) -> FrameStack:
    first = tiff.pages.first
    if tiff.flags & DESCRIBED or _is_one_array(tiff):
        pages, selection = _series(path, tiff, selection)
    elif selection.variable is not None:
        raise InputError(f"{path}: holds one stack, which has no name. Drop --variable.")
    else:
        pages = _page_chain(path, tiff)
    # tifffile saves three or four frames as the planes of one colour image, and frames that are
    # three or four pixels wide as its rows.
    if tiff.is_shaped and len(pages.page_shape) == 3 and selection.channel is None:
        planes, rows, _ = pages.page_shape
        if first.axes == "SYX" or (len(pages.numbers) == 1 and rows <= 8):
            whole = pages

            def read(wanted: np.ndarray) -> np.ndarray:
                needed, places = np.unique(wanted // planes, return_inverse=True)
                return whole[needed,][places, wanted % planes]

            numbers = np.arange(planes * len(whole.numbers))
            pages = _Pages(read, numbers, whole.page_shape[1:], whole.dtype)
    if selection.frame_axis is None and not tiff.is_shaped:
        selection = replace(selection, frame_axis=0)
    stack = array_stack(str(path), pages, selection, chunks=(1, *pages.page_shape))
    stack.findings += (lossy(path, "JPEG"),) * (first.compression in LOSSY)
    if tiff.flags & {"ome", "mmstack", "ndtiff"}:
        spanned = (page for series in tiff.series if series.is_multifile for page in series)
        stack.includes = {page.parent.filehandle.path for page in spanned if page}
    return stack


def open_file(path: Path, selection: Selection) -> FrameStack:
    tiff = None
    try:
        with _strictly():
            stack = _open(path, tiff := tifffile.TiffFile(path), selection)
    except BaseException:
        if tiff is not None:
            tiff.close()
        raise
    weakref.finalize(stack, tiff.close)
    return stack
