"""The options of every function that reads frames, and their written forms.

The command line builds its options from `FrameOptions`, so nothing heavy is imported here.
"""

import builtins
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypedDict

from scatterscope.core.errors import InputError

#: The options that `open_stack` takes.
READING = ("variable", "frame_axis", "channel", "raw")

#: "z=1.5", a list of such texts, or {"z": 1.5}.
Select = str | Sequence[str] | Mapping[str, Any]


class Typed(NamedTuple):
    """An option's form on the command line, and what it does."""

    placeholder: str
    help: str
    kind: Any = str


class FrameOptions(TypedDict, total=False):
    """How frames are read and prepared. None stands for the default.

    Each option takes the text of the command line, or the Python value that its type shows.
    """

    background: Annotated[Any, Typed("FRAMES", "Subtract these frames, taken without the target.")]
    flat: Annotated[
        Any, Typed("FRAMES", "Divide by these frames of even light, less their dark level.")
    ]
    bin: Annotated[int | None, Typed("K", "Average over K×K pixels.", int)]
    region: Annotated[
        Sequence[int] | str | None,
        Typed("X,Y,W,H", "Keep this rectangle: left, top, width and height in unbinned pixels."),
    ]
    slice: Annotated[
        builtins.slice | str | None,
        Typed("START:STOP", "Keep these frames, counted from 0. 0:1000:2 keeps every second one."),
    ]
    channel: Annotated[
        int | str | None,
        Typed("NAME", "Keep one channel: its number or name, or red, green or blue."),
    ]
    select: Annotated[
        Select | None,
        Typed("NAME=VALUE", "Keep this time, z or position of a microscope's file.", list[str]),
    ]
    variable: Annotated[str | None, Typed("NAME", "The array to read, if the file holds several.")]
    frame_axis: Annotated[
        int | None, Typed("AXIS", "The array's axis that counts frames, from 0.", int)
    ]
    raw: Annotated[
        str | None,
        Typed("WxH:DTYPE", "Read bare pixels, as in 640x480:uint16. A further :N skips N bytes."),
    ]
    sequence: Annotated[
        Sequence[str] | str | None,
        Typed("NAMES", "Name the kinds of frame that take turns, as in background,static."),
    ]
    stream: Annotated[str | None, Typed("NAME", "The kind of frame in the sequence to use.")]
    background_method: Annotated[
        str | None,
        Typed("NAME", "mean, or savgol, which follows drift and is the default in a sequence."),
    ]
    background_window: Annotated[
        int | None, Typed("N", "How many camera frames savgol smooths over.", int)
    ]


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
