"""Hamamatsu's DCIMG, through the dcimg package."""

from pathlib import Path
from typing import Any

import dcimg
import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.axes import SECONDS, converted
from scatterscope.frames.formats import CONVERSION
from scatterscope.frames.readers.raw import RawArray
from scatterscope.frames.stack import FrameStack, Selection


class _Header(np.ndarray):
    """The library calls `int` on its headers' arrays of one value, which NumPy 2.4 refuses."""

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return int(self.item())


class _File(dcimg.DCIMGFile):
    def __setattr__(self, name: str, value: Any) -> None:
        is_header = isinstance(value, np.ndarray) and value.dtype.names
        super().__setattr__(name, value.view(_Header) if is_header else value)


def open_dcimg(path: Path) -> Any:
    try:
        return _File(path)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{path}: is truncated, or a kind of DCIMG that cannot be read ({error}). {CONVERSION}"
        ) from error


def open_file(path: Path, selection: Selection) -> FrameStack:
    file = open_dcimg(path)
    count, height, width = map(int, file.shape)
    steps = np.diff(file.framestamps.astype(np.int64)) % 2**16
    if count > 1 and np.median(steps) > 1:
        # The library knows one size of the record after each frame, and would misread any other.
        raise InputError(f"{path}: is a kind of DCIMG that cannot be read. {CONVERSION}")
    stride, row_bytes, _ = file.mma.strides
    offset = file.mma.ctypes.data - file.mm.ctypes.data
    shape = (count, height, row_bytes // file.dtype.itemsize)
    rows, line = RawArray(path, offset, shape, file.dtype, stride), np.ravel(file._target_line)[0]

    def fetch(numbers: np.ndarray) -> np.ndarray:
        frames = rows[numbers,][..., :width]
        if file._4px is not None and 0 <= line < height:
            # The camera writes a counter over four pixels, whose values the file keeps elsewhere.
            frames[:, line, :4] = file._4px[numbers]
        return frames

    span = (file.ts(count - 1) - file.ts(0)) / np.timedelta64(1, "s")
    message = (
        f"The frame counter of {path} skips {np.sum(steps[steps > 1] - 1):,} frames, so time "
        "between frames is uneven, and labels by row may be out of step. Record at a lower rate."
    )
    return FrameStack(
        str(path),
        (count, height, width),
        file.dtype,
        fetch,
        findings=[Finding("dropped_frames", message)] * bool((steps > 1).any()),
        frame_time=converted(span / max(1, count - 1, steps.sum()), "s", SECONDS),
    )
