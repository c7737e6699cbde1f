"""Phantom's CINE, through PIMS."""

import weakref
from collections import defaultdict
from pathlib import Path
from typing import Any

import pims

from scatterscope.frames.axes import MICROMETRES, SECONDS, converted
from scatterscope.frames.readers.arrays import image_stack
from scatterscope.frames.stack import FrameStack, Selection, check_size, lossy

#: The file's compression where it holds a bare mosaic, and the bitmap's where it has 10 bits.
UNINTERPOLATED, PACKED_10 = 2, 256


class _Cine(pims.Cine):
    def _read_tagged_blocks(self) -> dict[str, Any]:
        """PIMS fails on a file without these optional blocks, and none is needed."""
        return defaultdict(list)


def open_file(path: Path, selection: Selection) -> FrameStack:
    file = _Cine(str(path))
    bitmap, setup = file.bitmapinfo_dict, file.setup_fields_dict
    check_size(str(path), len(file), bitmap["bi_height"], bitmap["bi_width"])
    if file.compression == UNINTERPOLATED:
        # PIMS refuses a mosaic, which is stored just as a grey image is.
        file.header_dict["compression"] = setup["cfa"] = 0
    per_metre, rate = bitmap["bi_x_pels_per_meter"], file.frame_rate
    stack = image_stack(
        str(path),
        len(file),
        file._get_frame,
        findings=[lossy(path, "10-bit packing, a curve from 12 bits")]
        * (bitmap["bi_compression"] == PACKED_10),
        pixel_size=converted(f"{1 / per_metre:.4g}", "m", MICROMETRES) if per_metre > 0 else None,
        frame_time=converted(max(1, setup.get("decimation", 1)) / rate, "s", SECONDS)
        if rate
        else None,
    )
    weakref.finalize(stack, file.close)
    return stack
