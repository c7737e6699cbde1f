"""Frames as they are stored, for `info` and `prepare`: what is broken is named, and stays."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.raw_counts import RawCounts
from scatterscope.frames.stack import Window
from scatterscope.scene.bad_pixels import repair
from scatterscope.scene.screen import screen

#: A stand-in is a pixel's mean over this many frames.
STAND_IN_FRAMES = 200


class Statistics:
    """The mean and the range of the finite values in the chunks that are added."""

    def __init__(self) -> None:
        self.frames, self.values, self.total = 0, 0, 0.0
        self.low, self.high = math.inf, -math.inf

    def add(self, chunk: np.ndarray) -> np.ndarray:
        self.frames += len(chunk)
        # Columns of a camera's counts add up exactly, and four times as fast, in 32 bits.
        short = chunk.dtype.kind in "ui" and chunk.itemsize <= 2 and chunk.shape[1] < 2**15
        with np.errstate(invalid="ignore"):
            columns = chunk.sum(axis=1, dtype=np.int32) if short else chunk
            values, total = chunk, columns.sum(dtype=np.float64)
        if not np.isfinite(total):
            values = chunk[np.isfinite(chunk)]
            total = values.sum(dtype=np.float64)
        if values.size:
            self.values, self.total = self.values + values.size, self.total + float(total)
            self.low = min(self.low, float(values.min()))
            self.high = max(self.high, float(values.max()))
        return chunk


def _require_values(frames: PreparedFrames, found: bool | np.bool) -> None:
    if not found:
        raise InputError(f"{frames.name}: holds only NaN or infinity. Export it again.")


def _intercepted(
    frames: PreparedFrames, grey: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> PreparedFrames:
    """The frames, made from their numbers and the stored values of their region by `grey`."""
    stack, copy = frames.stack, frames.only(np.ones(len(frames), bool))

    def fetch(numbers: np.ndarray, window: Window) -> np.ndarray:
        return grey(numbers, stack.stored(numbers, window))

    copy.stack = stack.through(fetch)
    copy.stack.colours, copy.stack.stored_dtype = 0, stack.dtype
    return copy


def faults(frames: PreparedFrames) -> list[Finding]:
    """What the analyses would leave out of the frames, or why they would refuse them."""
    known = {finding.code for finding in frames.findings}
    try:
        found = screen(frames).findings
    except InputError as error:
        # A file that cannot be read is refused when its values are next asked for.
        return [Finding("unusable_frames", str(error))]
    known |= {finding.code for finding in frames.stack.findings}
    # The screen's last sentence says what it did about them.
    ending = "They are kept here, and left out by bound, speckle and locate train."
    return [
        replace(finding, message=f"{finding.message.rpartition('. ')[0]}. {ending}")
        for finding in found
        if finding.code not in known
    ]


def joined(of_reading: Iterable[Finding], found: list[Finding]) -> list[Finding]:
    """All findings. Reading names blank frames only for the commands that do not screen them."""
    return [finding for finding in of_reading if finding.code != "blank_frames"] + found


def stored_statistics(frames: PreparedFrames) -> tuple[Statistics, list[Finding]]:
    """Statistics and findings of frames without a flat field or a background, in one reading."""
    statistics, counts = Statistics(), RawCounts(frames.name, frames.index)
    seen = np.zeros(len(frames), bool)

    def tally(numbers: np.ndarray, stored: np.ndarray) -> np.ndarray:
        start, grey = int(np.searchsorted(frames.index, numbers[0])), frames.stack.grey(stored)
        if (new := ~seen[start : start + len(numbers)]).any():
            seen[start : start + len(numbers)] = True
            counts.add(stored, start)
            values = grey if new.all() else grey[new]
            statistics.add(values if frames.bin == 1 else bin_frames(values, frames.bin))
        return grey

    tallied = _intercepted(frames, tally)
    found = faults(tallied)
    for start in range(0, len(frames), size := frames.chunk_frames(binned=False)):
        if not seen[start : start + size].all():
            tallied.unchecked(start, start + size)
    _require_values(frames, statistics.values > 0)
    return statistics, joined([*frames.findings, *counts.findings()], found)


def with_stand_ins(frames: PreparedFrames) -> PreparedFrames:
    """The frames and their background, with each value that is not finite replaced.

    The stand-in is the pixel's mean, or is interpolated if the pixel never has a value. A frame
    without any value becomes blank, so that it cannot pass for one without noise.
    """
    stack, window = frames.stack, (frames.region.rows, frames.region.columns)

    @functools.cache
    def stand_ins() -> np.ndarray:
        total, count = np.zeros((2, frames.region.height, frames.region.width))
        for numbers in frames.index[:: math.ceil(len(frames) / STAND_IN_FRAMES), None]:
            frame = stack.grey(stack.stored(numbers, window))[0]
            total += np.where(finite := np.isfinite(frame), frame, 0)
            count += finite
        _require_values(frames, count.any())
        return repair(total / count.clip(min=1), count == 0)

    def fill(_: np.ndarray, stored: np.ndarray) -> np.ndarray:
        finite = np.isfinite(grey := stack.grey(stored))
        if finite.all():
            return grey
        return np.where(finite, grey, stand_ins() * finite.any(axis=(1, 2), keepdims=True))

    has_floats = stack.stored_dtype.kind == "f"
    filled = _intercepted(frames, fill) if has_floats else frames.only(np.ones(len(frames), bool))
    filled.background = frames.background and with_stand_ins(frames.background)
    return filled
