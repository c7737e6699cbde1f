"""PNG, BMP, JPEG and PGM images, at their full bit depth."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from scatterscope.frames.stack import FrameStack, Selection, check_size, lossy


def decode(path: str | Path) -> np.ndarray:
    """The (row, column) or (row, column, channel) values of one image."""
    with open(path, "rb") as file:  # noqa: PTH123
        if (start := file.read(24)).startswith(b"\x89PNG"):
            # Pillow would cut 16-bit colour down to 8 bits.
            check_size(str(path), 1, int.from_bytes(start[20:]), int.from_bytes(start[16:20]))
            return imagecodecs.png_decode(start + file.read())
        image = Image.open(file, formats=("BMP", "JPEG", "PPM"))
        check_size(str(path), 1, image.height, image.width)
        decoder, _, offset, arguments = image.tile[0]
        if decoder == "ppm" and image.mode != "RGB":
            # Pillow would stretch 10- and 12-bit counts to fill 16 bits.
            file.seek(offset)
            dtype = ">u2" if arguments[-1] > 255 else "u1"  # type: ignore[index,operator]
            return np.fromfile(file, dtype, image.height * image.width).reshape(image.size[::-1])
        return np.asarray(image.convert("RGB") if image.mode in ("P", "CMYK") else image)


def open_file(path: Path, selection: Selection) -> FrameStack:
    image = decode(path)[None]
    findings = [lossy(path, "JPEG")] if path.suffix.lower() in (".jpg", ".jpeg") else []
    return FrameStack(
        str(path), image.shape, image.dtype, lambda _: image, selection.channel, findings
    )
