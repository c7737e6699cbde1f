"""From a source to a lazy stack: the choice of a reader, and then of a channel."""

import dataclasses
import glob
import os
from pathlib import Path

from scatterscope.core.errors import InputError
from scatterscope.core.guard import note_inputs
from scatterscope.frames.channels import choose_channel
from scatterscope.frames.formats import format_by_suffix
from scatterscope.frames.readers.arrays import open_array
from scatterscope.frames.readers.dispatch import open_file
from scatterscope.frames.readers.folder import join_files, open_matches
from scatterscope.frames.readers.names import continued
from scatterscope.frames.stack import FrameStack, Selection, Source


def _open_source(source: Source, selection: Selection) -> FrameStack:
    if isinstance(source, list | tuple) and source and isinstance(source[0], str | os.PathLike):
        name = f"{source[0]} and {len(source) - 1} more" if len(source) > 1 else str(source[0])
        return join_files(name, [os.fspath(path) for path in source], selection)
    if not isinstance(source, str | os.PathLike):
        return open_array(source, selection)
    text = os.path.expanduser(source)  # noqa: PTH111
    if os.path.exists(text):  # noqa: PTH110
        stack = open_file(Path(text), selection)
        stack.findings += continued(Path(text))
        return stack
    container, _, inner = text.rpartition(":")
    if format_by_suffix(container) and os.path.exists(container):  # noqa: PTH110
        return open_file(Path(container), dataclasses.replace(selection, variable=inner))
    if matches := glob.glob(text, recursive=True):  # noqa: PTH207
        return open_matches(text, matches, selection, chosen=True)
    problem = (
        "no file matches this pattern" if glob.escape(text) != text else "no such file or folder"
    )
    raise InputError(f"{source}: {problem}. Check the path.")


def open_stack(
    source: Source,
    *,
    variable: str | None = None,
    frame_axis: int | None = None,
    channel: int | str | None = None,
    raw: str | None = None,
) -> FrameStack:
    """Open a file, a folder, a glob, a list of paths, an array or a tensor, without reading it.

    `variable` names the stack in a file that holds several, as does "file.h5:name". See
    `FrameOptions` for the others. A list of paths keeps its order; a folder or a glob is read in
    the order of the numbers in its names.
    """
    if not isinstance(source, FrameStack):
        stack = _open_source(source, Selection(variable, frame_axis, channel, raw))
        source = choose_channel(stack, channel, frame_axis)
    note_inputs(source.files)
    return source
