"""Folders, globs and lists of files, joined into one stack."""

from pathlib import Path

import natsort
import numpy as np

from scatterscope.frames import stack
from scatterscope.frames.stack import FAMILIES, FrameStack, Selection


def join_files(name: str, paths: list[str], selection: Selection) -> FrameStack:
    first = stack.open_file(Path(paths[0]), selection)

    def fetch(numbers: np.ndarray) -> np.ndarray:
        return np.concatenate([stack.open_file(Path(paths[n]), selection).read() for n in numbers])

    return FrameStack(name, (len(paths), *first.shape[1:]), first.dtype, fetch)


def open_matches(name: str, paths: list[str], selection: Selection) -> FrameStack:
    paths = [path for path in paths if Path(path).suffix.lower() in FAMILIES]
    return join_files(name, natsort.natsorted(paths), selection)


def open_file(path: Path, selection: Selection) -> FrameStack:
    return open_matches(str(path), [str(file) for file in path.iterdir()], selection)
