"""The options of every function that reads frames, and their written forms."""

import builtins
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from scatterscope.core.errors import InputError
from scatterscope.frames.axes import Select
from scatterscope.frames.stack import Source

#: The options that `open_stack` takes.
READING = ("variable", "frame_axis", "channel", "raw")


class FrameOptions(TypedDict, total=False):
    """How frames are read and prepared. None stands for the default."""

    #: The array to read from a file that holds several.
    variable: str | None
    #: The axis that counts frames.
    frame_axis: int | None
    #: "WIDTHxHEIGHT:DTYPE" or "WIDTHxHEIGHT:DTYPE:OFFSET", for a file without a header.
    raw: str | None
    #: A channel's number or name, or red, green or blue. By default, colours are averaged.
    channel: int | str | None
    #: The values of named axes to keep: "z=1.5", a list of such texts, or {"z": 1.5}.
    select: Select | None
    #: (x, y, width, height) in unbinned pixels, or "X,Y,WIDTH,HEIGHT".
    region: Sequence[int] | str | None
    #: A slice of the original frame numbers, or "START:STOP:STEP".
    slice: builtins.slice | str | None
    #: The repeating order of streams, such as "background,static,background,moving".
    sequence: Sequence[str] | str | None
    #: The stream of the sequence to take.
    stream: str | None
    #: Frames without the target.
    background: Source
    #: "mean", or "savgol", which is the default for the background stream of a sequence.
    background_method: str | None
    #: The Savitzky–Golay window, in camera frames.
    background_window: int | None
    #: Frames of even illumination, with the dark level removed.
    flat: Source
    #: Average over this many pixels along each side.
    bin: int | None


class Region(NamedTuple):
    """A rectangle of unbinned pixels. (x, y) is its top left pixel."""

    x: int
    y: int
    width: int
    height: int

    @property
    def rows(self) -> slice:
        return slice(self.y, self.y + self.height)

    @property
    def columns(self) -> slice:
        return slice(self.x, self.x + self.width)


def parse_region(name: str, region: Sequence[int] | str | None, height: int, width: int) -> Region:
    """The region, which must lie in a frame of `height` × `width`. By default, all of that."""
    if region is None:
        return Region(0, 0, width, height)
    try:
        if isinstance(region, str):
            parsed = Region(*map(int, re.split(r"[,\s]+", region.strip("()[] "))))
        else:
            parsed = Region(*map(operator.index, region))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"--region is {region!r}, but must be four whole numbers: X,Y,WIDTH,HEIGHT."
        ) from error
    if not (
        0 <= parsed.x < parsed.columns.stop <= width and 0 <= parsed.y < parsed.rows.stop <= height
    ):
        raise InputError(
            f"{name}: {parsed} does not lie in frames {width} wide and {height} high. "
            "Give --region as X,Y,WIDTH,HEIGHT in unbinned pixels, counted from 0."
        )
    return parsed


def parse_slice(name: str, part: slice | str | None, count: int) -> range:
    """The numbers, out of `count` frames, that the slice keeps."""
    try:
        if isinstance(part, str):
            start, stop, *step = (int(end) if end.strip() else None for end in part.split(":"))
            part = slice(start, stop, *step)
        numbers = range(*(part or slice(None)).indices(count))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"--slice is {part!r}, but must be START:STOP or START:STOP:STEP, as in 0:5000."
        ) from error
    if numbers.step < 0:
        raise InputError("--slice has a negative step, but frames stay in order. Make it positive.")
    if not numbers:
        raise InputError(f"{name}: --slice keeps none of its {count:,} frames, which count from 0.")
    return numbers


def parse_sequence(sequence: Sequence[str] | str) -> tuple[str, ...]:
    """The stream names of one cycle, in lower case."""
    names = re.split(r"[,;\s]+", sequence.strip(",; ")) if isinstance(sequence, str) else sequence
    cycle = tuple(str(name).lower() for name in names)
    if len(set(cycle)) < 2:
        raise InputError(
            f"--sequence is {sequence!r}, but must name at least two streams in their order, "
            "as in background,static,background,moving."
        )
    return cycle
