"""What an analysis takes from the file itself: labels, the pixel size, and one series in time."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from scatterscope.core.errors import InputError
from scatterscope.frames.axes import ALL, axis_name, parse_select, refuse_mixture
from scatterscope.frames.opening import open_stack
from scatterscope.frames.options import READING
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.stack import Source

#: The camera's pixel pitch in µm, or "file" for the one that the recording stores.
PixelSize = float | Literal["file"] | None


def one_series(frames: PreparedFrames, labelled: Collection[str] = ()) -> PreparedFrames:
    """`frames`, unless they mix planes or positions other than those of the `labelled` axes."""
    wanted = parse_select(frames.describe().get("select"))
    explained = [*map(axis_name, labelled), *(key for key in wanted if ALL in wanted[key])]
    axes = {key: axis.take(frames.index) for key, axis in frames.stack.axes.items()}
    refuse_mixture(frames.name, axes, explained)
    return frames


def label_units(frames: PreparedFrames, names: Sequence[str]) -> list[str | None]:
    """The unit of each of the file's own label columns: "um", "s", or None for a mere count."""
    axes = [frames.stack.axes.get(axis_name(name)) for name in names]
    return [axis.unit if axis else None for axis in axes]


def resolve_pixel_size(
    pixel_size: PixelSize, source: Source, options: Mapping[str, Any]
) -> float | None:
    """The pixel size that was given, with "file" replaced by the one that `source` stores."""
    if not isinstance(pixel_size, str):
        return pixel_size
    if pixel_size != "file":
        raise InputError(f"--pixel-size must be a number or file, but is {pixel_size!r}.")
    if isinstance(source, PreparedFrames):
        stack = source.stack
    else:
        stack = open_stack(source, **{key: options.get(key) for key in READING})
    if stack.pixel_size is None:
        raise InputError(f"{stack.name}: stores no pixel size. Give --pixel-size a number, in µm.")
    return stack.pixel_size
