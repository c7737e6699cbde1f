"""Look at frames, and write them as the methods see them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from scatterscope.core.output import PathLike
from scatterscope.core.progress import track
from scatterscope.core.results import Result
from scatterscope.frames.loading import input_paths, load_frames
from scatterscope.frames.options import FrameOptions
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.stack import Source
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
        rows = [
            ("Source", steps["source"]),
            ("Frames", f"{self.frames:,}"),
            ("Height × width", f"{self.height} × {self.width}"),
            ("Type", self.dtype),
            ("Mean", f"{self.mean:.6g}{sample}"),
            ("Range", f"{self.minimum:.6g} to {self.maximum:.6g}{sample}"),
        ]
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


class _Survey:
    """Reads chunks of `frames`, and keeps their statistics."""

    def __init__(self, frames: PreparedFrames) -> None:
        self.frames = frames
        self.count, self.total, self.low, self.high = 0, 0.0, math.inf, -math.inf

    def chunks(self, share: float = 1.0) -> Iterator[np.ndarray]:
        """Chunks at even intervals, which hold about `share` of the frames."""
        size = max(1, self.frames.chunk_frames(binned=False) // 4)
        starts = np.arange(0, len(self.frames), size)
        picks = np.linspace(0, len(starts) - 1, math.ceil(share * len(starts))).round().astype(int)
        for start in track(starts[picks].tolist(), "Reading frames", len(picks)):
            chunk = self.frames.read(start, start + size)
            self.count += len(chunk)
            self.total += float(chunk.sum(dtype=np.float64))
            self.low, self.high = min(self.low, chunk.min()), max(self.high, chunk.max())
            yield chunk

    def result(self, dtype: str) -> FramesResult:
        count, height, width = self.frames.shape
        return FramesResult(
            frames=count,
            height=height,
            width=width,
            dtype=dtype,
            mean=self.total / (self.count * height * width),
            minimum=float(self.low),
            maximum=float(self.high),
            frames_read=self.count,
            pixel_size=self.frames.stack.pixel_size,
            frame_time=self.frames.stack.frame_time,
            findings=self.frames.findings,
            preparation=self.frames.describe(),
        )


def info(frames: Source, **options: Unpack[FrameOptions]) -> FramesResult:
    """What is read from `frames`: their number, size, stored type and mean.

    The mean is over all frames up to 1 GB, and over 1 GB of evenly spread frames beyond that.
    """
    survey = _Survey(prepared := load_frames(frames, **options))
    stack = prepared.stack
    size = len(prepared) * stack.shape[1] * stack.shape[2] * stack.stored_dtype.itemsize
    for _ in survey.chunks(min(1.0, EXACT_BYTES / size)):
        pass
    return survey.result(stack.stored_dtype.name)


def prepare(
    frames: Source, out: PathLike, *, overwrite: bool = False, **options: Unpack[FrameOptions]
) -> FramesResult:
    """Write `frames` as the methods see them, in float32, to a .npy, .tif or .h5 file."""
    check_stack_output(out, overwrite, input_paths(frames, options))
    prepared = load_frames(frames, **options)
    survey = _Survey(prepared)
    write_stack(out, survey.chunks(), prepared.shape, overwrite=overwrite)
    return survey.result("float32")
