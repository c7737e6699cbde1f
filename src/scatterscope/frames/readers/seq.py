"""NorPix StreamPix's SEQ, uncompressed, whose header PIMS reads."""

from pathlib import Path

import numpy as np
import pims

from scatterscope.core.errors import InputError
from scatterscope.frames.axes import SECONDS, converted, incomplete
from scatterscope.frames.formats import CONVERSION
from scatterscope.frames.readers.raw import RawArray
from scatterscope.frames.stack import FrameStack, Selection

#: The order of red, green and blue in each image format. Grey and a mosaic have none.
FORMATS = {100: (), 101: (), 200: (2, 1, 0), 400: (0, 1, 2)}


def open_file(path: Path, selection: Selection) -> FrameStack:
    with pims.NorpixSeq(str(path), as_raw=True) as file:
        header, offset = file.header_dict, file._image_offset
        colours = FORMATS.get(header["image_format"])
        if colours is None or header["bit_depth"] % (8 * len(colours or [0])):
            raise InputError(f"{path}: its pixels are packed or compressed. {CONVERSION}")
        # StreamPix may make the file longer than the recording.
        listed = header["allocated_frames"] or len(file)
        count = min(listed, len(file))
        span = file.get_time_float(count - 1) - file.get_time_float(0) if count > 1 else 0
    rate = (count - 1) / span if span > 0 else header["suggested_frame_rate"]
    height, width, samples = header["height"], header["width"], len(colours) or 1
    dtype = np.dtype(f"<u{header['bit_depth'] // 8 // samples}")
    # Rows may be padded.
    shape = (count, height, header["image_size_bytes"] // height // dtype.itemsize)
    rows = RawArray(path, offset, shape, dtype, header["true_image_size"])

    def fetch(numbers: np.ndarray) -> np.ndarray:
        pixels = rows[numbers,][..., : width * samples]
        return pixels.reshape(-1, height, width, samples)[..., colours] if colours else pixels

    return FrameStack(
        str(path),
        (count, height, width, *[samples] * bool(colours)),
        dtype,
        fetch,
        findings=incomplete(path, count, listed),
        frame_time=converted(1 / rate, "s", SECONDS) if rate > 0 else None,
    )
