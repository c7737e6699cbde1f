"""Look at frames, and write them as the methods see them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from scatterscope.api.inspection import (
    Statistics,
    faults,
    joined,
    stored_statistics,
    with_stand_ins,
)
from scatterscope.core.digits import number
from scatterscope.core.findings import Finding
from scatterscope.core.output import PathLike
from scatterscope.core.progress import track
from scatterscope.core.results import Result
from scatterscope.frames.loading import input_paths, load_frames
from scatterscope.frames.options import FrameOptions
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.stack import CHUNK_PIXELS, Source
from scatterscope.frames.writers import check_stack_output, write_stack

#: `info` reads this many bytes of frames at most.
EXACT_BYTES = 2**30


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FramesResult(Result):
    """Frames after their preparation. `dtype` is that of the file that was read or written.

    `mean`, `minimum` and `maximum` are over `frames_read` frames, spread through the stack.
    `pixel_size`, in µm, and `frame_time`, in seconds, are those that the file stores.
    """

    kind = "frames"
    title = "Frames"

    frames: int
    height: int
    width: int
    dtype: str
    mean: float
    minimum: float
    maximum: float
    frames_read: int
    pixel_size: float | None = None
    frame_time: float | None = None

    def summary(self) -> list[tuple[str, str]]:
        steps = self.preparation
        sample = f" (from {self.frames_read:,} frames)" * (self.frames_read < self.frames)
        count = f"{self.frames:,} frame" + "s" * (self.frames > 1)
        ends = (self.minimum, self.maximum)
        levels = " to ".join(f"{v:,.0f}" if v % 1 == 0 else number(v, digits=4) for v in ends)
        rows = [
            ("Size", f"{count} of {self.height} × {self.width} pixels (height × width)."),
            ("Values", f"{levels}, with a mean of {number(self.mean, digits=4)}{sample}"),
            ("Type", self.dtype),
            ("Source", steps["source"]),
        ]
        if steps["bin"] > 1:
            rows.append(("Binning", "{0} × {0} camera pixels in each".format(steps["bin"])))
        if "axes" in steps:
            rows.append(("Axes", steps["axes"]))
        if "stream" in steps:
            rows.append(("Stream", f"{steps['stream']}, of {', '.join(steps['sequence'])}"))
        if "background" in steps:
            window = steps["background_window"]
            method = f"Savitzky–Golay over {window:,} camera frames" if window else "mean"
            rows.append(("Background", f"{steps['background_frames']:,} frames, {method}"))
        if "flat" in steps:
            rows.append(("Flat field", steps["flat"]))
        return rows


def _result(
    frames: PreparedFrames, dtype: str, statistics: Statistics, findings: Iterable[Finding]
) -> FramesResult:
    count, height, width = frames.shape
    return FramesResult(
        frames=count,
        height=height,
        width=width,
        dtype=dtype,
        mean=statistics.total / statistics.values,
        minimum=statistics.low,
        maximum=statistics.high,
        frames_read=statistics.frames,
        pixel_size=frames.stack.pixel_size,
        frame_time=frames.stack.frame_time,
        findings=tuple(findings),
        preparation=frames.describe(),
    )


def _within_budget(frames: PreparedFrames) -> PreparedFrames:
    """All frames, or runs of them at even intervals that hold `EXACT_BYTES`."""
    _, height, width = frames.stack.shape
    share = EXACT_BYTES / (len(frames) * height * width * frames.stack.stored_dtype.itemsize)
    if share >= 1:
        return frames
    runs = np.arange(len(frames)) // max(1, CHUNK_PIXELS // 4 // (height * width))
    picks = np.linspace(0, runs[-1], math.ceil(share * (runs[-1] + 1))).round()
    return frames.only(np.isin(runs, picks))


def _chunks(frames: PreparedFrames) -> Iterator[np.ndarray]:
    starts = range(0, len(frames), size := max(1, frames.chunk_frames(binned=False) // 4))
    for start in track(starts, "Reading frames", len(starts)):
        yield frames.read(start, start + size)


def info(frames: Source, **options: Unpack[FrameOptions]) -> FramesResult:
    """What is read from `frames`: their number, size, stored type and mean.

    Broken frames and pixels that are not light are named in the findings, and count towards the
    mean unless they are NaN. All frames are examined up to 1 GB, and 1 GB of evenly spread frames
    beyond that.
    """
    sample = _within_budget(prepared := load_frames(frames, **options))
    if sample.background is None and sample.preparation.gain is None:
        statistics, findings = stored_statistics(sample)
    else:
        statistics, found, filled = Statistics(), faults(sample), with_stand_ins(sample)
        for chunk in _chunks(filled):
            statistics.add(chunk)
        findings = joined(filled.findings, found)
    return _result(prepared, prepared.stack.stored_dtype.name, statistics, findings)


def prepare(
    frames: Source, out: PathLike, *, overwrite: bool = False, **options: Unpack[FrameOptions]
) -> FramesResult:
    """Write `frames` as the methods see them, in float32, to a .npy, .tif or .h5 file.

    Broken frames are named and kept, so that rows of a label table still match. Only values that
    are NaN or infinite are replaced, by their pixel's mean or else from its neighbours.
    """
    check_stack_output(out, overwrite, input_paths(frames, options))
    prepared = load_frames(frames, **options)
    statistics, found, filled = Statistics(), faults(prepared), with_stand_ins(prepared)
    write_stack(out, map(statistics.add, _chunks(filled)), prepared.shape, overwrite=overwrite)
    return _result(prepared, "float32", statistics, joined(filled.findings, found))
