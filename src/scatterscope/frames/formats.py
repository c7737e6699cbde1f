"""The file formats: which reader opens which file, and what to do with a file that none opens.

A new format takes a module with `open_file(path, selection)`, and a line in `FORMATS`. The help,
the search of folders and the error messages all follow from that line. Nothing heavy is imported
here, since `--help` lists the formats.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from scatterscope.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Format:
    """A kind of file, or of folder that holds one recording.

    Attributes:
        name: What users call it.
        reader: The module that opens it. One that starts with a dot is in `frames/readers`.
        suffixes: Its files' endings, in lower case.
        markers: A folder with one of these files in it is one recording of this format.
        extra: The optional dependency in pyproject.toml that brings the reader's library.
        container: Whether it can hold several arrays in any order of axes, so that `--variable`
            and `--frame-axis` apply.
    """

    name: str
    reader: str
    suffixes: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    extra: str | None = None
    container: bool = False


_VIDEO = (".avi", ".mov", ".mp4", ".m4v", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg")
_IMAGES = (".png", ".apng", ".bmp", ".jpg", ".jpeg", ".pgm", ".ppm", ".jp2", ".jxl", ".jxr")

FORMATS = [
    TIFF := Format("TIFF", ".tiff", (".tif", ".tiff", ".btf", ".tf8"), container=True),
    Format("NumPy", ".npy", (".npy", ".npz"), container=True),
    Format("HDF5", ".hdf5", (".h5", ".hdf5", ".hdf", ".nxs"), container=True),
    Format("MATLAB", ".matlab", (".mat",), container=True),
    Format("Zarr", ".zarr", (".zarr",), ("zarr.json", ".zarray", ".zgroup"), "zarr", True),
    Format("Andor", ".andor", (".sif", ".sifx"), ("acquisitionmetadata.ini",)),
    Format("NDTiff", ".ndtiff", markers=("NDTiff.index", "Full resolution/NDTiff.index")),
    Format("video", ".video", _VIDEO, extra="video"),
    IMAGES := Format("images", ".images", _IMAGES),
    Format("ND2", ".nd2", (".nd2",), extra="nd2"),
    Format("CZI", ".czi", (".czi",), extra="czi"),
    Format("FITS", ".fits", (".fits", ".fit", ".fts", ".fz"), extra="fits", container=True),
    Format("SPE", ".spe", (".spe",), extra="cameras"),
    Format("SEQ", ".seq", (".seq",), extra="cameras"),
    Format("CINE", ".cine", (".cine",), extra="cameras"),
    Format("DCIMG", ".dcimg", (".dcimg",), extra="cameras"),
]
#: These two are chosen by the path's being a folder and by `--raw`, and not by a name.
FOLDER, RAW = Format("folder", ".folder", container=True), Format("raw", ".raw")

CONVERSION = (
    "Export it as TIFF from the camera's software or from Fiji, or convert it with Bio-Formats: "
    "bfconvert FILE frames.ome.tif. If it holds bare pixels, add --raw WIDTHxHEIGHT:DTYPE[:OFFSET]."
)


def known_suffixes() -> str:
    """All endings of frame files, for a message."""
    return " ".join(suffix for known in FORMATS for suffix in known.suffixes)


def format_by_suffix(name: str | os.PathLike[str]) -> Format | None:
    """The format that a file's ending stands for, if there is one."""
    suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122
    for known in FORMATS:
        if suffix in known.suffixes:
            return known
    return None


def format_of(path: Path, raw: bool) -> Format:
    """The format of a file or a folder that exists."""
    if path.is_dir():
        marked = (known for known in FORMATS for name in known.markers if (path / name).exists())
        return next(marked, FOLDER)
    if path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty. Copy or export it again.")
    if found := RAW if raw else format_by_suffix(path):
        return found
    raise InputError(
        f"{path}: not a known kind of frame file. {CONVERSION} These are read as they are: "
        f"{known_suffixes()}"
    )
