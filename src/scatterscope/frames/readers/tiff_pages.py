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
from scatterscope.frames.readers.raw import Key, RawArray, is_whole, read_into, read_part, stacked
from scatterscope.frames.stack import FrameStack, Window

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


def _bare_offset(page: Any) -> int:
    """Where the pixels of a page lie, if they are uncompressed and in one piece, or else 0."""
    span = page.dataoffsets[-1] + page.databytecounts[-1] - page.dataoffsets[0]
    return page.dataoffsets[0] if page.keyframe.is_final and span == page.keyframe.nbytes else 0


@dataclass
class Pages:
    """The pages with the given `numbers`, as an array whose first axis counts them.

    `read_parts` takes a key within each page as well, where a part costs less than the whole.
    """

    read: ReadPages
    numbers: np.ndarray
    page_shape: tuple[int, ...]
    dtype: Any
    read_parts: Callable[[np.ndarray, Key], np.ndarray] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.numbers), *self.page_shape)

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        numbers, rest = self.numbers[key[0]], key[1:]
        if is_whole(rest):
            return self.read(numbers)
        if self.read_parts is not None and isinstance(rest[0], slice):
            return self.read_parts(numbers, rest)
        return stacked((self.read(number[None])[0][rest] for number in numbers), len(numbers))

    def stack(self, name: object, planar: bool, **about: Any) -> FrameStack:
        """The stack of these pages, whose colours come first if they are `planar`."""
        order = (0, 2, 3, 1) if planar else tuple(range(len(self.shape)))
        shape = [self.shape[axis] for axis in order]

        def fetch(wanted: np.ndarray, window: Window) -> np.ndarray:
            return self[wanted, *[slice(None)] * planar, *window].transpose(order)

        return FrameStack(str(name), shape, self.dtype, fetch, crops=True, **about)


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

    def decoded(number: int) -> np.ndarray | None:
        """The values of a page, or None if they lie bare at its entry in `offsets`."""
        if not offsets[number]:
            offsets[number] = _bare_offset(page := parse(number))
        return None if offsets[number] else decode_page(page)

    def read(wanted: np.ndarray) -> np.ndarray:
        out = np.empty((len(wanted), *first.shape), stored)
        for image, number in zip(out, wanted.tolist(), strict=True):
            if (values := decoded(number)) is None:
                read_into(handle, offsets[number], image)
            else:
                image[...] = values
        return out

    def part(number: int, key: Key) -> np.ndarray:
        if (values := decoded(number)) is None:
            return read_part(handle, offsets[number], first.shape, stored, key)
        return values[*key]

    def read_parts(wanted: np.ndarray, key: Key) -> np.ndarray:
        return stacked((part(number, key) for number in wanted.tolist()), len(wanted))

    return Pages(read, numbers, first.shape, first.dtype, read_parts)


def series_pages(path: Path, series: Any) -> Pages:
    """Those pages of a series that exist, under their numbers in it. They may be in other files."""
    first, tiff = series.keyframe, series.parent
    count = series.size // first.size
    stored = series.dtype.newbyteorder(tiff.byteorder)
    if not series.is_multifile and first.parent is tiff and series.dataoffset is not None:
        raw = RawArray(path, series.dataoffset, (count, *first.shape), stored)
        return Pages(
            lambda wanted: raw[wanted,],
            np.arange(count),
            first.shape,
            series.dtype,
            lambda wanted, key: raw[wanted, *key],
        )
    pages = list(series)[:count]
    # Only the file that was read last stays open, as a recording may have thousands.
    others: list[Any] = []

    def part(page: Any, key: Key) -> np.ndarray:
        if (handle := page.parent.filehandle).closed:
            while others:
                others.pop().close()
            handle.open()
            others.append(handle)
        if not is_whole(key) and (offset := _bare_offset(page)):
            dtype = series.dtype.newbyteorder(page.parent.byteorder)
            return read_part(handle, offset, first.shape, dtype, key)
        return decode_page(page)[*key]

    def read(wanted: np.ndarray, key: Key = ()) -> np.ndarray:
        try:
            return stacked((part(pages[number], key) for number in wanted.tolist()), len(wanted))
        finally:
            while others:
                others.pop().close()

    present = np.flatnonzero([page is not None for page in pages])
    return Pages(read, present, first.shape, series.dtype, read)
