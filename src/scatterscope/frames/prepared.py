"""Frames as the methods see them: selected, flat-fielded, less their background, and binned."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from scatterscope.core.errors import InputError, require_choice, require_range
from scatterscope.core.findings import Finding
from scatterscope.frames.background import SavitzkyGolay, default_window
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.options import (
    FrameOptions,
    Region,
    parse_region,
    parse_sequence,
    parse_slice,
)
from scatterscope.frames.preparation import Preparation
from scatterscope.frames.raw_counts import RawCounts
from scatterscope.frames.repeats import Repeats
from scatterscope.frames.sequence import split_streams
from scatterscope.frames.stack import CHUNK_PIXELS, FrameStack, Source, open_stack

__all__ = [
    "FrameOptions",
    "Preparation",
    "PreparedFrames",
    "Region",
    "bin_frames",
    "input_paths",
    "load_frames",
]

BACKGROUND = "background"
READ_PIXELS = 2**19


class PreparedFrames:
    """Float32 (frame, row, column) frames, prepared as they are read. `load_frames` makes them.

    `index` holds each frame's number in `stack`, and `stream_index` those of its whole stream,
    before any slice. `region` is in unbinned pixels. `background` is None, or the background
    frames under the same preparation.
    """

    def __init__(
        self,
        stack: FrameStack,
        index: np.ndarray,
        steps: Preparation,
        *,
        background: "PreparedFrames | None" = None,
        window: int | None = None,
        stream_index: np.ndarray | None = None,
        findings: Sequence[Finding] = (),
        record: Mapping[str, Any] | None = None,
    ) -> None:
        self.stack, self.index, self.background = stack, index, background
        self.stream_index = index if stream_index is None else stream_index
        self.name, self.region, self.bin = stack.name, steps.region, steps.bin
        self.shape = (len(index), self.region.height // self.bin, self.region.width // self.bin)
        self._steps, self._window = steps, window
        self._findings, self._record = tuple(findings), dict(record or {})
        self._counts, self._repeats = RawCounts(self.name, index), Repeats(stack, index)
        self._filters: dict[int, SavitzkyGolay] = {}

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return "PreparedFrames({!r}, {} frames of {}×{})".format(self.name, *self.shape)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What reading has shown so far. Ask after the frames have been read."""
        return (*self.stack.findings, *self._findings, *self._counts.findings())

    @property
    def preparation(self) -> Preparation:
        """The same steps for a live frame, with the mean background."""
        mean = None if self.background is None else self.background.unbinned_mean
        return dataclasses.replace(self._steps, background=mean)

    @cached_property
    def background_residuals(self) -> "PreparedFrames | None":
        """The background frames, less the same background as these frames."""
        if (frames := self.background) is None:
            return None
        return PreparedFrames(
            frames.stack, frames.index, self._steps, background=frames, window=self._window
        )

    @cached_property
    def unbinned_mean(self) -> np.ndarray:
        """The mean frame, unbinned and with its background in."""
        chunks = self.chunks(binned=False, subtract=False)
        total = sum(chunk.sum(axis=0, dtype=np.float64) for chunk in chunks)
        return np.asarray(total / len(self), np.float32)

    def without_repeats(self) -> "PreparedFrames":
        """Less the frames, and background frames, that reading has shown to be exact copies."""
        repeated, background = self._repeats.find(), self.background
        background = None if background is None else background.without_repeats()
        if not repeated.any() and background is self.background:
            return self
        message = (
            f"{repeated.sum():,} frames of {self.name} are exact copies of earlier ones, first "
            f"frame {self.index[repeated.argmax()]}. They were left out, as their noise would pass "
            "for structure. Check whether files were joined or listed twice."
        )
        findings = [Finding("repeated_frames", message)] * bool(repeated.any())
        inherited = () if background is None else background._findings
        return PreparedFrames(
            self.stack,
            self.index[~repeated],
            self._steps,
            background=background,
            window=self._window,
            stream_index=self.stream_index,
            findings=[*self._findings, *findings, *inherited],
            record=self._record,
        )

    def describe(self) -> dict[str, Any]:
        """The record of the preparation, for a result or a model file."""
        return {"source": self.name, "frames": len(self), **self._steps.settings(), **self._record}

    def read(
        self, start: int = 0, stop: int | None = None, *, binned: bool = True, subtract: bool = True
    ) -> np.ndarray:
        """The frames at positions `start` up to `stop`, in a new array.

        `binned=False` leaves out the binning, and `subtract=False` the background removal.
        """
        start, stop, _ = slice(start, stop).indices(len(self))
        k = self.bin if binned else 1
        height, width = self.region.height // k, self.region.width // k
        out = np.empty((max(0, stop - start), height, width), np.float32)
        size = max(1, READ_PIXELS // (self.stack.shape[1] * self.stack.shape[2]))
        for low in range(start, stop, size):
            high = min(low + size, stop)
            self._fill(out[low - start : high - start], low, high, k)
        if subtract and self.background is not None:
            self._subtract(self.background, out, self.index[start:stop], k)
        return out

    def chunks(self, binned: bool = True, subtract: bool = True) -> Iterator[np.ndarray]:
        """All frames in order, a few million pixels at a time."""
        for start in range(0, len(self), size := self.chunk_frames(binned)):
            yield self.read(start, start + size, binned=binned, subtract=subtract)

    def chunk_frames(self, binned: bool = True) -> int:
        """How many frames a chunk holds."""
        pixels = self.shape[1] * self.shape[2] if binned else self.region.height * self.region.width
        return max(1, CHUNK_PIXELS // pixels)

    def to_array(self) -> np.ndarray:
        """All frames, in memory."""
        return self.read()

    def _fill(self, out: np.ndarray, start: int, stop: int, k: int) -> None:
        raw = self.stack.stored(self.index[start:stop])[:, self.region.rows, self.region.columns]
        frames = self.stack.grey(raw)
        with np.errstate(over="ignore", invalid="ignore"):
            if self._steps.gain is not None:
                frames = frames * self._steps.gain
            out[...] = frames if k == 1 else bin_frames(frames, k)
        if raw.dtype.kind == "f" and not np.isfinite(out).all():
            number = self.index[start + np.isfinite(out).all(axis=(1, 2)).argmin()]
            raise InputError(
                f"{self.name}: frame {number} holds NaN or infinity. Repair it, or leave it out "
                "with --slice, or such pixels with --region."
            )
        self._counts.add(raw, start)
        self._repeats.add(raw, start)

    def _subtract(
        self, background: "PreparedFrames", frames: np.ndarray, times: np.ndarray, k: int
    ) -> None:
        if self._window is None:
            frames -= bin_frames(background.unbinned_mean, k)
            return
        if k not in self._filters:
            self._filters[k] = SavitzkyGolay(
                lambda start, stop: background.read(start, stop, binned=k > 1),
                background.index,
                frames.shape[1] * frames.shape[2],
                self._window,
            )
        self._filters[k].subtract(frames, times)


def _open_companion(role: str, stack: FrameStack, options: Mapping[str, Any]) -> FrameStack:
    """Open the background or the flat, under as many of the frames' reading options as fit it."""
    source = options[role]
    if isinstance(source, PreparedFrames):
        raise InputError(f"The {role} must be unprepared: give its path or an array.")
    wanted = {key: options.get(key) for key in ("variable", "frame_axis", "channel")}
    for misfit in (None, "variable", "frame_axis", "channel"):
        if misfit is not None and wanted.pop(misfit) is None:
            continue
        try:
            companion = open_stack(source, **wanted)
        except InputError as error:
            problem = error
            continue
        if companion.shape[1:] == stack.shape[1:]:
            return companion
        problem = InputError(
            "{}: the {} is {}×{}, but the frames are {}×{}. Record both with the same camera "
            "region.".format(companion.name, role, *companion.shape[1:], *stack.shape[1:])
        )
    raise problem


def _gain(flat: FrameStack, steps: Preparation) -> tuple[np.ndarray, tuple[Finding, ...]]:
    """The inverse of the flat field, scaled so that the field's mean over the region is 1."""
    field = PreparedFrames(flat, np.arange(len(flat)), steps).unbinned_mean
    dead = field <= max(0, 1e-3 * field.mean())
    count = int(dead.sum())
    if count > 0.01 * field.size:
        raise InputError(
            f"{flat.name}: the flat field is dark or negative in {count:,} of {field.size:,} "
            "pixels. Record it under even light, or keep the lit part with --region."
        )
    message = (
        f"{count:,} pixels of the flat field {flat.name} are dark, and were left uncorrected. "
        "If they lie on the target, move it or the --region."
    )
    level = field[~dead].mean()
    return level / np.where(dead, level, field), (Finding("dead_pixels", message),) * (count > 0)


def _choose_stream(cycle: tuple[str, ...], stream: str | None, default: str | None) -> str:
    others = sorted(set(cycle) - {BACKGROUND})
    if stream is not None:
        require_choice("--stream", stream.lower(), dict.fromkeys(cycle))
        return stream.lower()
    if default in others:
        return str(default)
    if len(others) > 1:
        raise InputError(f"The sequence has the streams {', '.join(others)}. Choose with --stream.")
    return others[0]


def _window(background: PreparedFrames, stack: FrameStack, given: Mapping[str, Any]) -> int | None:
    """The Savitzky–Golay window in camera frames, or None for the mean."""
    interleaved = background.stack is stack and "sequence" in given
    smooth = interleaved or "background_window" in given
    method = given.get("background_method", "savgol" if smooth else "mean")
    require_choice("--background-method", method, ("mean", "savgol"))
    if method == "mean":
        if "background_window" in given:
            raise InputError("--background-window is for savgol. Drop it, or the method mean.")
        return None
    if not interleaved and len(background) != len(stack):
        raise InputError(
            f"{background.name}: a filter over time needs a background frame for each of the "
            f"{len(stack):,} frames, but there are {len(background):,}. Use --sequence for an "
            "interleaved recording, or --background-method mean."
        )
    times = background.index
    window = given.get("background_window", default_window(times))
    require_range("--background-window", window, 5 * np.diff(times).max(initial=1) + 1)
    return int(window) if len(times) >= 10 else None


def input_paths(source: Source, options: Mapping[str, Any]) -> list[str]:
    """The paths that frames under `options` come from, for `check_output` to protect."""
    paths = []
    for item in (source, options.get(BACKGROUND), options.get("flat")):
        if isinstance(item, PreparedFrames):
            paths += [item.name, *(item.describe().get(role) for role in (BACKGROUND, "flat"))]
        else:
            paths += item if isinstance(item, list | tuple) else [item]
    names = [os.fspath(path) for path in paths if isinstance(path, str | os.PathLike)]
    # "file.h5:name" reads file.h5.
    return names + [name.rpartition(":")[0] for name in names if ":" in name[2:]]


def load_frames(
    source: Source, *, default_stream: str | None = "static", **options: Unpack[FrameOptions]
) -> PreparedFrames:
    """Open frames for reading under a preparation. See `FrameOptions` for the options.

    `source` is a file, a folder, a glob, a list of paths, an array or a tensor. Frames that are
    already prepared pass through. `default_stream` is taken from a sequence if none is named.
    """
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    for key in given:
        require_choice("A frame option", key, FrameOptions.__annotations__)
    if isinstance(source, PreparedFrames):
        if given:
            raise InputError(
                f"{source.name}: is already prepared. Give {', '.join(given)} to load_frames."
            )
        return source
    reading: dict[str, Any] = {
        key: given[key] for key in ("variable", "frame_axis", "channel") if key in given
    }
    stack = open_stack(source, **reading)
    count, height, width = stack.shape
    region = parse_region(stack.name, given.get("region"), height, width)
    k = given.get("bin", 1)
    require_range(f"{stack.name}: --bin", k, 1, min(region.width, region.height))
    if k != int(k):
        raise InputError(f"--bin must be a whole number, but is {k}.")
    steps = Preparation((height, width), region, int(k))
    kept = parse_slice(stack.name, given.get("slice"), count)
    record: dict[str, Any] = {**reading, "slice": [kept.start, kept.stop, kept.step]}
    findings: tuple[Finding, ...] = ()

    if "flat" in given:
        flat = _open_companion("flat", stack, given)
        gain, findings = _gain(flat, steps)
        steps = dataclasses.replace(steps, gain=gain)
        record["flat"] = flat.name

    background, stream_index = None, np.arange(count)
    index = stream_index[kept.start : kept.stop : kept.step]
    if "sequence" in given:
        cycle = parse_sequence(given["sequence"])
        stream = _choose_stream(cycle, given.get("stream"), default_stream)
        # Frames after the slice are left unchecked, so a slice can end before a fault.
        streams, dropped = split_streams(stack, region, cycle, kept.stop)
        findings += dropped
        stream_index = streams[stream]
        index = np.intersect1d(stream_index, index, assume_unique=True)
        if not len(index):
            raise InputError(f"{stack.name}: no {stream} frame is left. Widen or drop --slice.")
        record |= {"sequence": list(cycle), "stream": stream}
        if BACKGROUND in cycle and stream != BACKGROUND:
            if BACKGROUND in given:
                raise InputError("The sequence has a background stream, so drop --background.")
            times = streams[BACKGROUND]
            times = times[(times > index[0] - len(cycle)) & (times < index[-1] + len(cycle))]
            if not len(times):
                raise InputError(f"{stack.name}: has no background frame. Check --sequence.")
            background = PreparedFrames(stack, times, steps)
    elif "stream" in given:
        raise InputError("--stream picks from a sequence. Add --sequence, or drop it.")
    if BACKGROUND in given:
        companion = _open_companion(BACKGROUND, stack, given)
        background = PreparedFrames(companion, np.arange(len(companion)), steps)

    window = None
    if background is not None:
        window = _window(background, stack, given)
        record |= {
            "background": background.name,
            "background_frames": len(background),
            "background_method": "mean" if window is None else "savgol",
            "background_window": window,
        }
    elif "background_method" in given or "background_window" in given:
        raise InputError("There is no background to remove. Add --background or --sequence.")
    return PreparedFrames(
        stack,
        index,
        steps,
        background=background,
        window=window,
        stream_index=stream_index,
        findings=findings,
        record=record,
    )
