"""The pages of a TIFF file, as an array."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from scatterscope.core.errors import InputError
from scatterscope.frames.readers.raw import RawArray, read_into
from scatterscope.frames.stack import FrameStack

ReadPages = Callable[[np.ndarray], np.ndarray]


@contextmanager
def strictly() -> Iterator[None]:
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


def decode_page(page: Any) -> np.ndarray:
    """The values of a page. tifffile would fill a strip or tile that was never written."""
    if 0 in page.databytecounts:
        raise EOFError(f"a part of page {page.index} was never written")
    return page.asarray(maxworkers=1)


@dataclass
class Pages:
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

    def stack(self, name: object, planar: bool, **about: Any) -> FrameStack:
        """The stack of these pages, whose colours come first if they are `planar`."""
        order = (0, 2, 3, 1) if planar else tuple(range(len(self.shape)))
        shape = [self.shape[axis] for axis in order]
        return FrameStack(
            str(name), shape, self.dtype, lambda wanted: self[wanted,].transpose(order), **about
        )


@dataclass
class Folded:
    """Pages as an array of `shape`, of which the first `lead` axes count them. Keys are slices."""

    pages: Pages
    shape: tuple[int, ...]
    lead: int

    @property
    def dtype(self) -> Any:
        return self.pages.dtype

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        numbers = self.pages.numbers.reshape(self.shape[: self.lead])[key[: self.lead]]
        values = self.pages.read(np.ravel(numbers))
        inner = (slice(None),) * self.lead + key[self.lead :]
        return values.reshape(*np.shape(numbers), *self.shape[self.lead :])[inner]


def _check_alike(path: Path, page: Any, first: Any) -> None:
    if (page.shape, page.dtype) != (first.shape, first.dtype):
        raise InputError(
            f"{path}: has frames of mixed sizes or types: page {page.index} is {page.shape} "
            f"{page.dtype}, but the first is {first.shape} {first.dtype}. Save them apart."
        )


def page_chain(path: Path, tiff: tifffile.TiffFile) -> Pages:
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
                    image[...] = decode_page(page)
                    continue
                offsets[number] = page.dataoffsets[0]
            read_into(handle, offsets[number], image)
        return out

    return Pages(read, numbers, first.shape, first.dtype)


def series_pages(path: Path, series: Any) -> Pages:
    """Those pages of a series that exist, under their numbers in it. They may be in other files."""
    first, tiff = series.keyframe, series.parent
    count = series.size // first.size
    stored = series.dtype.newbyteorder(tiff.byteorder)
    if not series.is_multifile and first.parent is tiff and series.dataoffset is not None:
        raw = RawArray(path, series.dataoffset, (count, *first.shape), stored)
        return Pages(lambda wanted: raw[wanted,], np.arange(count), first.shape, series.dtype)
    pages = list(series)[:count]
    # Only the file that was read last stays open, as a recording may have thousands.
    others: list[Any] = []

    def read(wanted: np.ndarray) -> np.ndarray:
        out = np.empty((len(wanted), *first.shape), series.dtype)
        try:
            for image, number in zip(out, wanted.tolist(), strict=True):
                if (handle := pages[number].parent.filehandle).closed:
                    while others:
                        others.pop().close()
                    handle.open()
                    others.append(handle)
                image[...] = decode_page(pages[number])
        finally:
            while others:
                others.pop().close()
        return out

    present = np.flatnonzero([page is not None for page in pages])
    return Pages(read, present, first.shape, series.dtype)
