"""From a source and the options of a command to prepared frames."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from scatterscope.core.errors import InputError, require_choice, require_range
from scatterscope.core.findings import Finding
from scatterscope.core.guard import note_inputs
from scatterscope.frames.axes import TIME, describe_axes, parse_select, selected
from scatterscope.frames.background import default_window
from scatterscope.frames.formats import format_by_suffix
from scatterscope.frames.mosaic import at_place, one_colour
from scatterscope.frames.opening import open_stack
from scatterscope.frames.options import (
    READING,
    FrameOptions,
    Region,
    parse_region,
    parse_sequence,
    parse_slice,
)
from scatterscope.frames.preparation import Preparation
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.sequence import split_streams
from scatterscope.frames.stack import FrameStack, Source

BACKGROUND = "background"


def _open_companion(role: str, stack: FrameStack, options: Mapping[str, Any]) -> FrameStack:
    """Open the background or the flat, under as many of the frames' reading options as fit it."""
    source = options[role]
    if isinstance(source, PreparedFrames):
        raise InputError(f"The {role} must be unprepared: give its path or an array.")
    wanted = {key: options.get(key) for key in READING}
    if isinstance(source, str | os.PathLike) and format_by_suffix(source):
        wanted["raw"] = None
    for misfit in (None, *READING):
        if misfit is not None and wanted.pop(misfit) is None:
            continue
        try:
            companion = open_stack(source, **wanted)
        except InputError as error:
            problem = error
            continue
        if companion.shape[1:] == stack.shape[1:]:
            stack.files += companion.files
            # Dark frames do not show the mosaic.
            companion = companion if stack.mosaic is None else at_place(companion, stack.mosaic)
            select = parse_select(options.get("select"))
            shared = {
                key: values
                for key, values in select.items()
                if key != TIME and key in companion.axes and companion.axes[key].varies()
            }
            return companion.take(selected(companion.name, len(companion), companion.axes, shared))
        problem = InputError(
            "{}: the {} is {}×{}, but the frames are {}×{}. Record both with the same camera "
            "region.".format(companion.name, role, *companion.shape[1:], *stack.shape[1:])
        )
    raise problem


def _gain(flat: FrameStack, steps: Preparation) -> tuple[np.ndarray, tuple[Finding, ...]]:
    """The inverse of the flat field, scaled so that the field's mean over the region is 1."""
    frames = PreparedFrames(flat, np.arange(len(flat)), steps)
    total, values = np.zeros((2, steps.region.height, steps.region.width))
    for start in range(0, len(frames), size := frames.chunk_frames(binned=False)):
        chunk = frames.unchecked(start, start + size)
        total += np.nansum(chunk, axis=0, dtype=np.float64)
        values += np.isfinite(chunk).sum(axis=0)
    field = (total / values.clip(min=1)).astype(np.float32)
    dead = field <= max(0, 1e-3 * field.mean())
    count = int(dead.sum())
    # A detector's masked pixels, such as the gaps between its modules, say nothing of the light.
    if np.sum(dead & (values > 0)) > 0.01 * field.size or dead.all():
        raise InputError(
            f"{flat.name}: the flat field is dark or negative in {count:,} of {field.size:,} "
            "pixels. Record it under even light, or keep the lit part with --region."
        )
    message = (
        f"{count:,} pixels of the flat field {flat.name} are dark or NaN, and were left "
        "uncorrected. That matters only if they lie on the target."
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


def _whole_cells(name: str, region: Region, k: int) -> Region:
    """The region of a mosaic, moved up and left to the corner of a 2×2 cell."""
    if k % 2:
        raise InputError(
            f"{name}: is a colour mosaic, so --bin must be even, but is {k}. To keep every pixel "
            "of it, add --channel all."
        )
    return region._replace(x=region.x // 2 * 2, y=region.y // 2 * 2)


def _stored(stack: FrameStack, index: np.ndarray) -> dict[str, Any]:
    """What the file says of itself. `seconds_per_frame` turns a lag in frame numbers into time."""
    axes = {key: axis.take(index) for key, axis in stack.axes.items()}
    interval = None
    if stack.frame_time and len(index) > 1:
        timed = TIME in axes and axes[TIME].unit == "s"
        times = axes[TIME].values if timed else index * stack.frame_time
        interval = float(f"{np.median(np.diff(times) / np.diff(index)):.9g}")
    record = {
        "pixel_size": stack.pixel_size,
        "frame_time": stack.frame_time,
        "seconds_per_frame": interval,
        "axes": describe_axes(axes),
    }
    return {key: value for key, value in record.items() if value}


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
        note_inputs(source.stack.files)
        return source
    reading: dict[str, Any] = {key: given[key] for key in READING if key in given}
    stack = open_stack(source, **reading)
    stack = stack if "channel" in given else one_colour(stack)
    count, height, width = stack.shape
    region = parse_region(stack.name, given.get("region"), height, width)
    k = given.get("bin", 1 if stack.mosaic is None else 2)
    require_range(f"{stack.name}: --bin", k, 1, min(region.width, region.height))
    if k != int(k):
        raise InputError(f"--bin must be a whole number, but is {k}.")
    region = region if stack.mosaic is None else _whole_cells(stack.name, region, k)
    steps = Preparation((height, width), region, int(k), mosaic=stack.mosaic)
    kept = parse_slice(stack.name, given.get("slice"), count)
    record: dict[str, Any] = {**reading, "slice": [kept.start, kept.stop, kept.step]}
    if stack.mosaic is not None:
        # A model then takes the same pixel of the frames that it is applied to.
        record["channel"] = stack.mosaic
    findings: tuple[Finding, ...] = ()

    if "flat" in given:
        flat = _open_companion("flat", stack, given)
        gain, findings = _gain(flat, steps)
        steps = dataclasses.replace(steps, gain=gain)
        record["flat"] = flat.name

    background, wanted = None, parse_select(given.get("select"))
    stream_index = selected(stack.name, count, stack.axes, wanted)
    index = np.arange(kept.start, kept.stop, kept.step)
    if wanted:
        record["select"], index = wanted, np.intersect1d(stream_index, index, assume_unique=True)
        if not len(index):
            raise InputError(f"{stack.name}: --slice keeps none of the frames of --select.")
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
        record=record | _stored(stack, index),
    )
