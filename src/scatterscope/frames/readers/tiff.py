"""TIFF."""

from pathlib import Path

import tifffile

from scatterscope.frames.readers.arrays import array_stack
from scatterscope.frames.stack import FrameStack, Selection


def open_file(path: Path, selection: Selection) -> FrameStack:
    return array_stack(str(path), tifffile.imread(path), selection)
