"""Opens one file with the reader that `formats.FORMATS` names for it."""

import importlib
import os
from pathlib import Path
from types import ModuleType

from scatterscope.core.errors import InputError
from scatterscope.core.extras import needing
from scatterscope.frames.formats import Format, format_of
from scatterscope.frames.stack import FrameStack, Selection, reading


def reader_of(known: Format) -> ModuleType:
    """Readers are imported on use, so that a command loads only the library that it needs."""
    return importlib.import_module(known.reader, __package__)


def open_file(path: Path, selection: Selection) -> FrameStack:
    """Open one file, or one folder that a format treats as a file, with all its channels."""
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{path}: no such file or folder. Check the path.")
    with reading(path):
        known = format_of(path, selection.raw is not None)
        if selection.variable is not None and not known.container:
            raise InputError(f"{path}: this format has no variables. Drop --variable.")
        if selection.frame_axis and not known.container:
            raise InputError(f"{path}: this format fixes the frame axis. Drop --frame-axis.")
        with needing(known.extra):
            stack = reader_of(known).open_file(path, selection)
    stack.files += [str(path), *stack.includes]
    return stack
