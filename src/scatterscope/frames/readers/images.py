"""Single images and animated PNG, with the values that they store."""

import io
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from scatterscope.core.errors import InputError
from scatterscope.frames.readers.codecs import lossy_codec
from scatterscope.frames.stack import FrameStack, Selection, check_size, lossy

CODECS = {".jp2": "jpeg2k_decode", ".jxl": "jpegxl_decode", ".jxr": "jpegxr_decode"}
PNG_GREY, PNG_PALETTE = 0, 3


def palette_values(indices: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """The indices, which are the camera's counts under a palette for display. Only where a grey
    palette was shortened or shuffled to save space are its levels the counts."""
    steps = np.diff(palette[:, 0].astype(int))
    monotonic = (steps >= 0).all() or (steps <= 0).all()
    is_ramp = monotonic and (len(palette) == 256 or len(set(steps)) <= 1)
    if is_ramp or np.ptp(palette, axis=1).any():
        return indices
    # Writers pad a short ramp with black.
    padded = (palette[: indices.max() + 1, 0] == np.arange(int(indices.max()) + 1)).all()
    return indices if padded else palette[:, 0][indices]


def _pillow_values(image: Image.Image) -> np.ndarray:
    if image.mode == "P":
        palette = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
        return palette_values(np.asarray(image), palette)
    return np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)


def _png(path: str | Path, data: bytes) -> np.ndarray:
    """(frame, row, column), and perhaps channel. Pillow would cut 16-bit colour down to 8 bits."""
    width, height, bits, kind = (
        int.from_bytes(data[16:20]),
        int.from_bytes(data[20:24]),
        *data[24:26],
    )
    control = data.find(b"acTL", 0, data.find(b"IDAT"))
    count = int.from_bytes(data[control + 4 : control + 8]) if control > 0 else 1
    check_size(str(path), count, height, width)
    if kind == PNG_PALETTE or (count > 1 and (bits < 16 or kind == PNG_GREY)):
        image, frames = Image.open(io.BytesIO(data)), []
        for number in range(getattr(image, "n_frames", 1)):
            image.seek(number)
            frames.append(_pillow_values(image))
        return np.stack(frames)
    values = imagecodecs.apng_decode(data) if count > 1 else imagecodecs.png_decode(data)[None]
    # The decoder stretches 1, 2 and 4 bits to 8.
    return values // (255 // (2**bits - 1)) if bits < 8 else values


def _netpbm(data: bytes, image: Any) -> np.ndarray:
    """All images of a PGM or PPM file. Pillow would stretch their counts to fill 8 or 16 bits."""
    offset, shape = image.tile[0][2], (image.height, image.width, *[3] * (image.mode == "RGB"))
    header = b" ".join(line.partition(b"#")[0] for line in data[:offset].splitlines())
    dtype = np.dtype(">u2" if int(header.split()[3]) > 255 else "u1")
    if data[:2] in (b"P2", b"P3"):
        lines = (line.partition(b"#")[0] for line in data[offset:].splitlines())
        return np.array(b" ".join(lines).split(), int).astype(dtype).reshape(1, *shape)
    size = int(np.prod(shape))
    frame = np.frombuffer(data, dtype, size, offset).reshape(1, *shape)
    if (rest := data[offset + frame.nbytes :].lstrip()).startswith(data[:2]):
        # A stream of images repeats its header before each.
        layout = np.dtype([("header", f"V{offset}"), ("image", dtype, shape)])
        records = np.frombuffer(data[: offset + frame.nbytes] + rest, layout)
        if (records["header"] != records["header"][0]).any():
            raise ValueError("its images have different headers")
        return records["image"]
    return frame


def _frames(path: str | Path, data: bytes) -> np.ndarray:
    if data.startswith(b"\x89PNG"):
        return _png(path, data)
    if codec := CODECS.get(str(path)[-4:].lower()):
        values = getattr(imagecodecs, codec)(data)
        return values[None] if values.ndim == 2 or values.shape[2] <= 4 else values
    image = Image.open(io.BytesIO(data), formats=("BMP", "JPEG", "PPM"))
    check_size(str(path), 1, image.height, image.width)
    if data[:2] in (b"P2", b"P3", b"P5", b"P6"):
        return _netpbm(data, image)
    return _pillow_values(image)[None]


def decode(path: str | Path) -> np.ndarray:
    """The (row, column) or (row, column, channel) values of a file with one image."""
    with open(path, "rb") as file:  # noqa: PTH123
        frames = _frames(path, file.read())
    if len(frames) > 1:
        raise InputError(
            f"{path}: has {len(frames)} frames, but the files before it have one each. "
            "Leave it out with a glob."
        )
    return frames[0]


def open_file(path: Path, selection: Selection) -> FrameStack:
    frames = _frames(path, data := path.read_bytes())
    codec = lossy_codec(data, "")
    findings = [lossy(path, codec)] if codec else []
    return FrameStack(str(path), frames.shape, frames.dtype, frames.__getitem__, findings=findings)
