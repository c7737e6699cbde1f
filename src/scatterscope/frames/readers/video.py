"""Video, through PyAV."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scatterscope.core.extras import import_extra
from scatterscope.core.findings import Finding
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


def _pixel_format(frame: Any, channel: int | str | None) -> str:
    """The format that keeps the bit depth, and the colours if there are any."""
    deep = frame.format.components[0].bits > 8
    if frame.format.name in ("gray", "gray10le", "gray12le", "gray16le"):
        return frame.format.name
    if channel is not None or np.ptp(frame.to_ndarray(format="rgb24"), axis=2).any():
        return "rgb48le" if deep else "rgb24"
    return "gray16le" if deep else "gray"


def open_file(path: Path, selection: Selection) -> FrameStack:
    av = import_extra("av", "video")

    def decoded() -> Iterator[Any]:
        with av.open(str(path)) as container:
            yield from container.decode(video=0)

    with av.open(str(path)) as container:
        context = container.streams.video[0].codec_context
        count, findings = _count_frames(path, container)
        check_size(str(path), count, context.height, context.width)
        findings += [lossy(path, context.codec.canonical_name)] * context.codec.lossy
    first = next(decoded())
    pixel_format = _pixel_format(first, selection.channel)
    reformatter = av.video.reformatter.VideoReformatter()
    # Seeking by time is not exact in every container. So decoders only run forward, and a few are
    # kept, each under the number of its next frame, as the background is read ahead of the frames.
    decoders: dict[int, Iterator[Any]] = {}

    def convert(frame: Any) -> np.ndarray:
        return reformatter.reformat(frame, format=pixel_format).to_ndarray()

    def fetch(numbers: np.ndarray) -> np.ndarray:
        position = max((start for start in decoders if start <= numbers[0]), default=0)
        decoder, images = decoders.pop(position, None) or decoded(), []
        for number in numbers.tolist():
            frame = next(itertools.islice(decoder, number - position, None), None)
            if frame is None or frame.is_corrupt:
                raise EOFError(f"frame {number} of {count} cannot be decoded")
            images.append(convert(frame))
            position = number + 1
        decoders[position] = decoder
        if len(decoders) > 3:
            del decoders[next(iter(decoders))]
        return np.stack(images)

    image = convert(first)
    shape = (count, *image.shape)
    return FrameStack(str(path), shape, image.dtype, fetch, selection.channel, findings)
