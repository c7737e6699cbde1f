"""Video, through PyAV."""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np

from scatterscope.core.findings import Finding
from scatterscope.frames.readers.codecs import is_lossless_video, is_lossless_vp9, lossy_codec
from scatterscope.frames.readers.images import palette_values
from scatterscope.frames.stack import FrameStack, Selection, check_size, lossy


def _count_frames(path: Path, container: Any) -> tuple[int, list[Finding]]:
    """Count packets, since a header's count may be absent, or outlive the end of the file."""
    stream = container.streams.video[0]
    stamps, count = [], 0
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise EOFError(f"it is damaged after frame {count}")
        if packet.size:
            count += not packet.is_discard
            stamps.append(packet.pts if packet.pts is not None else packet.dts or 0)
    steps = np.diff(np.sort(stamps))
    step = max(1.0, float(np.median(steps))) if len(steps) else np.inf
    missing = int(np.round(steps[steps > 1.75 * step] / step - 1).sum())
    promised = stream.frames
    if not promised and container.duration and len(container.streams) == 1:
        lasts = container.duration / 1e6 / stream.time_base
        promised = len(stamps) + missing + int((lasts - max(stamps, default=0)) / step) - 2
    if len(stamps) + missing < promised:
        raise EOFError(f"it has {count} of about {promised} frames")
    message = (
        f"The time stamps of {path} skip about {missing:,} frames, so time between frames is "
        "uneven, and labels by row may be out of step. Record at a lower rate."
    )
    return count, [Finding("dropped_frames", message)] * (missing > 0)


def _plane(frame: Any, number: int) -> np.ndarray:
    """One plane of a grey, paletted or planar YUV frame, as it is stored."""
    plane, deep = frame.planes[number], frame.format.components[number].bits > 8
    dtype = np.dtype((">u2" if frame.format.is_big_endian else "<u2") if deep else "u1")
    if plane.line_size < 0:
        # The rows are stored from the bottom up, as in an uncompressed AVI.
        size = -plane.line_size * plane.height
        start = plane.buffer_ptr + plane.line_size * (plane.height - 1)
        rows = np.frombuffer(ctypes.string_at(start, size), dtype).reshape(plane.height, -1)[::-1]
    else:
        rows = np.frombuffer(plane, dtype, plane.height * plane.line_size // dtype.itemsize)
    return rows.reshape(plane.height, -1)[:, : plane.width]


def _planar(frame: Any) -> Any:
    """A YUV frame with a plane for each component. Unpacking changes no value."""
    if frame.format.name.startswith(("yuv4", "yuvj", "yuva")):
        return frame
    bits = frame.format.components[0].bits
    return frame.reformat(format="yuv422p" if bits <= 8 else f"yuv422p{bits}le")


def _has_colour(frame: Any) -> bool:
    """Whether the chroma of a YUV frame leaves grey by more than a codec's rounding does."""
    frame = _planar(frame)
    step = 2 ** (frame.format.components[0].bits - 8)
    chroma = (_plane(frame, number) for number in (1, 2))
    return any(plane.min() < 126 * step or plane.max() > 130 * step for plane in chroma)


def _sample(path: Path) -> Iterator[Any]:
    """The first frames, and key frames throughout: a recording may start in the dark."""
    with av.open(str(path)) as container:
        yield from itertools.islice(container.decode(video=0), 32)
        duration = container.duration or 0
        for part in range(1, 8 * bool(duration)):
            with suppress(av.FFmpegError):
                container.seek((container.start_time or 0) + duration * part // 8)
                yield from itertools.islice(container.decode(video=0), 1)


def _converter(path: Path, first: Any, channel: int | str | None) -> Callable[[Any], Any]:
    """How a frame becomes an array. Grey frames keep their stored values, in whatever range."""
    reformatter: Any = av.video.reformatter.VideoReformatter()
    form, bits = first.format, first.format.components[0].bits
    if form.has_palette:
        palette = np.frombuffer(first.planes[1], np.uint8).reshape(-1, 4)[:, :3].copy()
        return lambda frame: palette_values(_plane(frame, 0), palette)
    if form.name.startswith(("gray", "bayer")):
        return lambda frame: _plane(frame, 0)
    if form.name.startswith("gbrp"):
        return lambda frame: np.stack([_plane(frame, number) for number in (2, 0, 1)], axis=-1)
    is_yuv = not form.is_rgb and len(form.components) >= 3
    if is_yuv and not any(map(_has_colour, _sample(path))):
        if channel is None:
            return lambda frame: _plane(_planar(frame), 0)
        return lambda frame: _plane(_planar(frame), 0)[..., None].repeat(3, axis=2)
    wanted, spare = ("rgb48le", 16 - bits) if bits > 8 else ("rgb24", 0)
    return lambda frame: reformatter.reformat(frame, format=wanted).to_ndarray() >> spare


def _lossy_codec(container: Any) -> str | None:
    context = container.streams.video[0].codec_context
    name = context.codec.canonical_name
    if not context.codec.lossy:
        return None
    packets = (bytes(packet) for packet in container.demux(video=0) if packet.size)
    if name == "vp9":
        return None if is_lossless_vp9(packets) else name
    start = next(packets, b"")
    if name in ("jpeg2000", "mjpeg"):
        return lossy_codec(start, name)
    return None if is_lossless_video(name, (context.extradata or b"") + start[:4096]) else name


def open_file(path: Path, selection: Selection) -> FrameStack:
    def decoded() -> Iterator[Any]:
        with av.open(str(path)) as container:
            yield from container.decode(video=0)

    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        count, findings = _count_frames(path, container)
        check_size(str(path), count, stream.codec_context.height, stream.codec_context.width)
        frame_time = float(1 / stream.average_rate) if stream.average_rate else None
    with av.open(str(path)) as container:
        findings += [lossy(path, codec)] if (codec := _lossy_codec(container)) else []
    first = next(decoded())
    convert = _converter(path, first, selection.channel)
    # Seeking by time is not exact in every container. So decoders only run forward, and a few are
    # kept, each under the number of its next frame, as the background is read ahead of the frames.
    decoders: dict[int, Iterator[Any]] = {}
    image = convert(first)

    def fetch(numbers: np.ndarray) -> np.ndarray:
        position = max((start for start in decoders if start <= numbers[0]), default=0)
        decoder = decoders.pop(position, None) or decoded()
        out = np.empty((len(numbers), *image.shape), image.dtype)
        for place, number in enumerate(numbers.tolist()):
            frame = next(itertools.islice(decoder, number - position, None), None)
            if frame is None or frame.is_corrupt:
                raise EOFError(f"frame {number} of {count} cannot be decoded")
            out[place], position = convert(frame), number + 1
        decoders[position] = decoder
        if len(decoders) > 3:
            del decoders[next(iter(decoders))]
        return out

    shape = (count, *image.shape)
    return FrameStack(
        str(path), shape, image.dtype, fetch, findings=findings, frame_time=frame_time
    )
