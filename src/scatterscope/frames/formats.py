"""Which reader opens which file, and what to do with a file that none opens."""

from pathlib import Path

from scatterscope.core.errors import InputError

READERS = {
    "tiff": (".tif", ".tiff", ".btf", ".tf8"),
    "npy": (".npy", ".npz"),
    "hdf5": (".h5", ".hdf5", ".hdf", ".nxs"),
    "matlab": (".mat",),
    "zarr": (".zarr",),
    "andor": (".sif", ".sifx"),
    "video": (".avi", ".mov", ".mp4", ".m4v", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg"),
    "images": (".png", ".apng", ".bmp", ".jpg", ".jpeg", ".pgm", ".ppm", ".jp2", ".jxl", ".jxr"),
    "nd2": (".nd2",),
    "czi": (".czi",),
    "fits": (".fits", ".fit", ".fts", ".fz"),
    "spe": (".spe",),
    "seq": (".seq",),
    "cine": (".cine",),
    "dcimg": (".dcimg",),
}
FAMILIES = {suffix: family for family, suffixes in READERS.items() for suffix in suffixes}
#: Formats that can hold several arrays, in any order of axes.
CONTAINERS = ("tiff", "npy", "hdf5", "matlab", "zarr", "fits")
#: A folder with one of these files in it is one recording.
MARKERS = dict.fromkeys(("zarr.json", ".zarray", ".zgroup"), "zarr") | {
    "acquisitionmetadata.ini": "andor",
    "NDTiff.index": "ndtiff",
    "Full resolution/NDTiff.index": "ndtiff",
}
CONVERSION = (
    "Export it as TIFF from the camera's software or from Fiji, or convert it with Bio-Formats: "
    "bfconvert FILE frames.ome.tif. If it holds bare pixels, add --raw WIDTHxHEIGHT:DTYPE[:OFFSET]."
)


def family_of(path: Path, raw: bool) -> str:
    """The name of the reader for a file or a folder."""
    if path.is_dir():
        return next((kind for name, kind in MARKERS.items() if (path / name).exists()), "folder")
    if path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty. Copy or export it again.")
    if raw:
        return "raw"
    if path.suffix.lower() not in FAMILIES:
        raise InputError(
            f"{path}: not a known kind of frame file. {CONVERSION} These are read as they are: "
            f"{' '.join(FAMILIES)}"
        )
    return FAMILIES[path.suffix.lower()]
