"""Nikon's ND2, through the nd2 package."""

import functools
import weakref
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from scatterscope.frames.axes import (
    CHANNEL,
    POSITION,
    SECONDS,
    TIME,
    axis_name,
    converted,
    counted_axes,
    grid,
    incomplete,
)
from scatterscope.frames.stack import FrameStack, Selection


def _written(file: Any, path: Path, count: int) -> np.ndarray:
    """The numbers of the exposures that the file holds. The library gives zeros for the others."""
    offsets = getattr(file._rdr, "_frame_offsets", None)
    if offsets is None:
        return np.arange(min(count, file.attributes.sequenceCount))
    size = file.attributes.heightPx * file.attributes.widthBytes
    end = path.stat().st_size - (0 if file.attributes.compressionType else size)
    return np.array([n for n in range(count) if offsets.get(n, end + 1) <= end], int)


def _frame_time(file: Any, loops: dict[str, np.ndarray], written: np.ndarray) -> float | None:
    """The median time between exposures of the first plane and position, from a few of them."""
    others = [numbers[written] for name, numbers in loops.items() if name != TIME]
    series = written[~np.any(others, axis=0)] if others else written
    if TIME not in loops or len(series) < 2 or file.is_legacy:
        return None
    series = series[np.unique(np.linspace(0, len(series) - 1, 9).astype(int))]
    times = [file.frame_metadata(n).channels[0].time.relativeTimeMs for n in series.tolist()]
    return converted(np.median(np.diff(times) / np.diff(loops[TIME][series])), "ms", SECONDS)


def _copy_channel(exposure: np.ndarray, channel: int, out: np.ndarray) -> None:
    """The file interleaves its channels' pixels. Where those of one pixel fill a machine word,
    cutting each word down to its first value is twice as fast as picking every nth value."""
    count, pixels = len(exposure), np.moveaxis(exposure, 0, -1)
    word = count * exposure.itemsize
    if count == 1 or word not in (2, 4, 8) or out.dtype.kind != "u" or not pixels.flags.contiguous:
        out[...] = exposure[channel]
        return
    values, flat = pixels.reshape(-1)[channel:], out.reshape(-1)
    # The last pixel's word would reach beyond the exposure.
    last = (out.size - 1) * count
    flat[:-1], flat[-1] = values[:last].view(f"<u{word}"), values[last]


def _open(path: Path, file: Any) -> FrameStack:
    sizes = {axis_name(key): size for key, size in file.sizes.items() if key not in "CYXS"}
    loops, channels = grid(list(sizes), list(sizes.values())), file.sizes.get("C", 1)
    listed = int(np.prod(list(sizes.values())))
    written = _written(file, path, listed)
    shape = (channels, file.attributes.heightPx, file.attributes.widthPx, *[3] * file.is_rgb)

    # A compressed exposure holds all channels, so it is unpacked once for them.
    read = functools.lru_cache(int(bool(file.attributes.compressionType)))(file.read_frame)

    def fetch(numbers: np.ndarray) -> np.ndarray:
        out = np.empty((len(numbers), *shape[1:]), file.dtype)
        for image, exposure, channel in zip(out, *np.divmod(numbers, channels), strict=True):
            _copy_channel(read(written[exposure]).reshape(shape), channel, image)
        return out[..., ::-1] if file.is_rgb else out

    counts = {name: np.repeat(numbers[written], channels) for name, numbers in loops.items()}
    described = file.metadata.channels or () if not file.is_legacy else ()
    calibrated = not described or described[0].volume.axesCalibrated[0]
    steps = {loop.type: loop.parameters for loop in file.experiment}
    frame_time = _frame_time(file, loops, written)
    points = steps["XYPosLoop"].points if POSITION in loops and "XYPosLoop" in steps else ()
    axes = counted_axes(
        counts | {CHANNEL: np.tile(np.arange(channels), len(written))},
        frame_time=frame_time,
        z_step=steps["ZStackLoop"].stepUm if "ZStackLoop" in steps else None,
        channels=[channel.channel.name for channel in described],
        positions=[point.name or "" for point in points],
    )
    return FrameStack(
        str(path),
        (len(written) * channels, *shape[1:]),
        file.dtype,
        fetch,
        findings=incomplete(path, len(written) * channels, listed * channels),
        axes=axes,
        pixel_size=file.voxel_size().x if calibrated else None,
        frame_time=frame_time,
    )


def open_file(path: Path, selection: Selection) -> FrameStack:
    file = nd2.ND2File(path)
    try:
        stack = _open(path, file)
    except BaseException:
        file.close()
        raise
    weakref.finalize(stack, file.close)
    return stack
