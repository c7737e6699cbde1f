"""Lazy (frame, row, column) stacks, which every reader returns."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.axes import Axes

#: A path, a folder, a glob, a list of paths, an array, a tensor, or a stack that is already open.
Source = Any

MAX_FRAMES = 20_000_000
MAX_PIXELS = 8192 * 8192
CHUNK_PIXELS = 2**22

#: The rows and the columns to read of each frame.
Window = tuple[slice, slice]
WHOLE: Window = (slice(None), slice(None))
#: Seeking to a window of a frame with fewer pixels costs more than reading all of it.
SMALL_FRAME = 2**15


@dataclass(frozen=True)
class Selection:
    """Which part of a file holds the frames. None leaves the choice to the reader."""

    variable: str | None = None
    frame_axis: int | None = None
    channel: int | str | None = None
    raw: str | None = None


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Report a library's failure on a damaged file, whatever its type, as bad input."""
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{name}: you may not read it. Check its permissions.") from error
    except Exception as error:
        raise InputError(
            f"{name}: cannot be read ({str(error).strip() or type(error).__name__}). It may be "
            "truncated, damaged or of another format: copy or export it again."
        ) from error


def lossy(name: object, codec: str) -> Finding:
    """The finding for frames whose compression has changed their values."""
    return Finding(
        "lossy_compression",
        f"{name} is compressed with {codec}, which is lossy: it alters fine structure and noise, "
        "so statistics and bounds describe the file and not the camera. Record without loss.",
    )


def check_size(name: str, count: int, height: int, width: int) -> None:
    """Refuse a stack that is empty or beyond the limits, before anything is allocated for it."""
    if min(count, height, width) < 1:
        raise InputError(f"{name}: is empty ({count} frames of {height}×{width}). Export it again.")
    if height * width > MAX_PIXELS:
        raise InputError(
            f"{name}: frames of {height}×{width} exceed the limit of {MAX_PIXELS:,} pixels. "
            "Crop them, or name the axis that counts frames with --frame-axis."
        )
    if count > MAX_FRAMES:
        raise InputError(f"{name}: {count:,} frames exceed the limit of {MAX_FRAMES:,}. Split it.")


class FrameStack:
    """Frames that are read on demand, with the values that the file holds.

    `fetch` returns the frames with the given increasing numbers or, if it `crops`, the `Window` of
    them that is its second argument. `shape` is that of all frames, with a fourth axis if they have
    colour channels. `pixel_size` is in µm and `frame_time` in seconds, where the file stores them.
    """

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        dtype: Any,
        fetch: Callable[..., np.ndarray],
        *,
        crops: bool = False,
        findings: Sequence[Finding] = (),
        axes: Axes | None = None,
        pixel_size: float | None = None,
        frame_time: float | None = None,
    ) -> None:
        count, height, width, *colours = map(int, shape)
        check_size(name, count, height, width)
        self.stored_dtype = np.dtype(dtype).newbyteorder("=")
        if self.stored_dtype.kind not in "buif":
            raise InputError(
                f"{name}: holds {self.stored_dtype} values, but frames are real intensities. "
                "Save them as integers or floats; for a field, save its squared modulus."
            )
        self.name = name
        self.shape = (count, height, width)
        self.findings = tuple(findings)
        self.axes, self.pixel_size, self.frame_time = dict(axes or {}), pixel_size, frame_time
        #: Other files that this one refers to, and whose frames the stack includes.
        self.includes: set[str] = set()
        #: All files that the frames come from.
        self.files: list[str] = []
        #: The place in each 2×2 cell of the one colour that is kept of a mosaic.
        self.mosaic: int | None = None
        self.colours = colours[0] if colours else 0
        self._fetch = fetch if crops else lambda numbers, _: fetch(numbers)
        self._crops = crops and height * width >= SMALL_FRAME
        self._colour_seen = False

    @property
    def in_colour(self) -> bool:
        return self.colours >= 3

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32) if self.in_colour else self.stored_dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return "FrameStack({!r}, {} frames of {}×{}, {})".format(self.name, *self.shape, self.dtype)

    def fetch(self, numbers: np.ndarray, window: Window = WHOLE) -> np.ndarray:
        """The frames with these increasing `numbers`, with all their colour channels."""
        _, height, width = self.shape
        rows, columns = range(height)[window[0]], range(width)[window[1]]
        is_whole = (len(rows), len(columns)) == (height, width)
        if is_whole or self._crops:
            window = (slice(rows.start, rows.stop), slice(columns.start, columns.stop))
            with reading(self.name):
                frames = self._fetch(numbers, WHOLE if is_whole else window)
            return frames.astype(self.stored_dtype, copy=False)
        # A few at a time, as the whole frames may be thousands of times larger than their windows.
        size = max(1, CHUNK_PIXELS // (height * width))
        pieces = np.split(numbers, range(size, len(numbers), size))
        return np.concatenate([self.fetch(piece)[:, *window].copy() for piece in pieces])

    def stored(self, numbers: np.ndarray, window: Window = WHOLE) -> np.ndarray:
        """The frames with these increasing `numbers`. Colours still to be averaged come last."""
        frames = self.fetch(numbers, window)
        # A second or fourth channel is transparency.
        if not self.in_colour:
            return frames[..., 0] if self.colours else frames
        red, green, blue = (frames[..., colour] for colour in range(3))
        if not self._colour_seen and ((red != green).any() or (red != blue).any()):
            message = (
                f"{self.name} is in colour, and was read as the mean of red, green and blue. With "
                "light of one colour, its channel alone has less noise: add --channel red, say."
            )
            self.findings += (Finding("colour_converted", message),)
            self._colour_seen = True
        return frames[..., :3]

    def through(self, fetch: Callable[[np.ndarray, Window], np.ndarray]) -> "FrameStack":
        """The same stack, with its frames from another `fetch`."""
        stack = copy.copy(self)
        stack._fetch, stack._crops = fetch, True
        return stack

    def colour(self, number: int) -> "FrameStack":
        """The stack of one colour channel."""
        stack = self.through(lambda numbers, window: self.fetch(numbers, window)[..., number])
        stack.colours = 0
        return stack

    def take(self, kept: np.ndarray) -> "FrameStack":
        """The stack of the frames with the increasing numbers `kept`, counted anew."""
        stack = self.through(lambda numbers, window: self.fetch(kept[numbers], window))
        stack.shape = (len(kept), *self.shape[1:])
        stack.axes = {name: axis.take(kept) for name, axis in self.axes.items()}
        return stack

    @staticmethod
    def grey(stored: np.ndarray) -> np.ndarray:
        """Average the colours, if there are any."""
        if stored.ndim == 3:
            return stored
        return (stored[..., 0].astype(np.float32) + stored[..., 1] + stored[..., 2]) / np.float32(3)

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The frames from `start` up to `stop`. Of an array in memory, this may be a view."""
        numbers = np.arange(*slice(start, stop).indices(len(self)))
        if not len(numbers):
            return np.empty((0, *self.shape[1:]), self.dtype)
        return self.grey(self.stored(numbers))

    def chunks(self) -> Iterator[np.ndarray]:
        """All frames in order, a few million pixels at a time."""
        size = max(1, CHUNK_PIXELS // (self.shape[1] * self.shape[2]))
        return (self.read(start, start + size) for start in range(0, len(self), size))
