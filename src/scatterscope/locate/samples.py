"""(sample, feature) arrays, as frames of one row."""

from collections.abc import Mapping
from typing import Any

from scatterscope.core.errors import InputError
from scatterscope.frames.loading import load_frames
from scatterscope.frames.opening import open_stack
from scatterscope.frames.options import READING
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.stack import FrameStack, Source


def as_samples(stack: FrameStack, options: Mapping[str, Any]) -> PreparedFrames:
    """The rows of a `stack` of one frame."""
    given = [name for name, value in options.items() if value is not None]
    if wrong := [name for name in given if name not in ("variable", "slice")]:
        raise InputError(f"{stack.name}: is a (sample, feature) array, so drop --{wrong[0]}.")
    frames = load_frames(stack.read(0, 1)[0][:, None], frame_axis=0, slice=options.get("slice"))
    frames.name = stack.name
    return frames


def load_scan(source: Source, **options: Any) -> PreparedFrames:
    """Frames or, where `source` is one two-dimensional array, its samples."""
    if isinstance(source, PreparedFrames):
        return load_frames(source, **options)
    stack = open_stack(source, **{key: options.get(key) for key in READING})
    return as_samples(stack, options) if len(stack) == 1 else load_frames(stack, **options)
