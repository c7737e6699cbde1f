"""Andor's SIF files and spool folders."""

import configparser
import io
from pathlib import Path

import numpy as np

# The public functions load every frame. This one gives the header and where the frames start.
from sif_parser._sif_open import _open as parse_header

from scatterscope.core.errors import InputError, require_choice
from scatterscope.frames.axes import SECONDS, converted
from scatterscope.frames.readers.raw import RawArray
from scatterscope.frames.stack import FrameStack, Selection

ENCODINGS = {"Mono16": "<u2", "Mono12": "<u2", "Mono32": "<u4", "Mono12Packed": "<u2"}


class _EndingFile(io.BufferedReader):
    """sif-parser loops for ever on a header that is cut short, unless reading it fails."""

    def read(self, size: int | None = -1) -> bytes:
        if not (data := super().read(size)) and size:
            raise EOFError("it ends inside its header")
        return data


def _header(path: Path) -> tuple[int, tuple[int, int, int], float | None]:
    """The offset of the frames, their shape, and the time from one to the next."""
    with _EndingFile(io.FileIO(path)) as file:
        _, (width, height), count, details = parse_header(file)
    cycle = converted(details.get("CycleTime"), "s", SECONDS) if count > 1 else None
    return details["offset"], (count, height, width), cycle


def _unpack_12_bits(rows: np.ndarray, width: int) -> np.ndarray:
    """Two pixels in three bytes, of which the middle one holds the low four bits of both."""
    first, shared, second = (rows[..., byte::3].astype(np.uint16) for byte in range(3))
    pixels = np.empty((*rows.shape[:-1], width), np.uint16)
    even, odd = (width + 1) // 2, width // 2
    pixels[..., 0::2] = first[..., :even] << 4 | shared[..., :even] & 15
    pixels[..., 1::2] = second[..., :odd] << 4 | shared[..., :odd] >> 4
    return pixels


def _open_spool(folder: Path) -> FrameStack:
    metadata = configparser.ConfigParser()
    metadata.read_string((folder / "acquisitionmetadata.ini").read_text("utf-8-sig"))
    data = metadata["data"]
    require_choice(f"{folder}: PixelEncoding", encoding := data["PixelEncoding"], ENCODINGS)
    keys = ("AOIHeight", "AOIWidth", "AOIStride", "ImageSizeBytes")
    height, width, stride, size = (int(data[key]) for key in keys)
    per_file = metadata.getint("multiimage", "ImagesPerFile")
    header = next(folder.glob("*.sifx"), None)
    if header is None:
        raise InputError(f"{folder}: lacks the .sifx file that counts its frames. Copy it here.")
    # The last data file is padded, so only the header knows the count.
    _, (count, _, _), frame_time = _header(header)
    # Data files are numbered with the lowest digit first.
    files = {int(file.name[:10][::-1]): file for file in folder.glob("[0-9]*spool.dat")}
    parts = []
    for number, start in enumerate(range(0, count, per_file)):
        if number not in files:
            raise InputError(
                f"{folder}: {f'{number:010}'[::-1]}spool.dat, with frame {start} of {count}, is "
                "missing. Copy the whole folder."
            )
        parts.append(RawArray(files[number], 0, (min(per_file, count - start), size), np.uint8))

    def fetch(numbers: np.ndarray) -> np.ndarray:
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers // per_file)) + 1)
        images = np.concatenate([parts[run[0] // per_file][run % per_file,] for run in runs])
        rows = images[:, : height * stride].reshape(-1, height, stride)
        if encoding == "Mono12Packed":
            return _unpack_12_bits(rows, width)
        dtype = np.dtype(ENCODINGS[encoding])
        return rows[..., : width * dtype.itemsize].view(dtype)

    shape = (count, height, width)
    stack = FrameStack(str(folder), shape, ENCODINGS[encoding], fetch, frame_time=frame_time)
    stack.files += map(str, [header, folder / "acquisitionmetadata.ini", *files.values()])
    return stack


def open_file(path: Path, selection: Selection) -> FrameStack:
    if path.suffix.lower() != ".sif" or path.is_dir():
        return _open_spool(path if path.is_dir() else path.parent)
    offset, shape, frame_time = _header(path)
    return RawArray(path, offset, shape, "<f4").stack(path, frame_time=frame_time)
