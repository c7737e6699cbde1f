"""Reading time for microscopes' and cameras' formats, beside each one's own library.

python benchmarks/reading_cameras.py [--frames 2000] [--nd2 FILE]
"""

import argparse
import functools
import math
import sys
import tempfile
from pathlib import Path

import hdf5plugin
import imageio.v3 as imageio
import nd2
import numpy as np
import pims
import tifffile
import zarr
from astropy.io import fits
from pylibCZIrw.czi import open_czi
from reading import compare, read_hdf5, speckle, write_hdf5

from scatterscope.frames.readers.dcimg import open_dcimg

sys.path.append(str(Path(__file__).parents[1] / "tests/frames"))
import camera_files


def write_ome_zarr(path, frames):
    group = zarr.open_group(path, mode="w")
    group.create_array("0", data=frames[:, None, None], chunks=(1, 1, 1, 128, 128))
    group.attrs["multiscales"] = [{"axes": list("tczyx"), "datasets": [{"path": "0"}]}]


def write_nd2(template, path, frames):
    """The same pixels, as the template's 30 exposures of two channels."""
    side = math.isqrt(frames.size // 60)
    pixels = frames.ravel()[: 60 * side**2]
    camera_files.nd2_like(path, template, pixels.reshape(30, side, side, 2))


def read_czi(path):
    with open_czi(str(path)) as file:
        return np.stack([file.read(plane={"T": t}) for t in range(file.total_bounding_box["T"][1])])


def read_pims(path):
    with (pims.NorpixSeq if path.suffix == ".seq" else pims.Cine)(str(path)) as file:
        return np.stack(list(file))


CAMERAS = {
    "stack.ome.tif": (lambda p, f: camera_files.ome(p, f, "TYX"), tifffile.imread),
    "run_MMStack.ome.tif": (camera_files.micro_manager, tifffile.imread),
    "ndtiff": (camera_files.ndtiff, lambda path: tifffile.imread(path / "run_NDTiffStack.tif")),
    "image.ome.zarr": (write_ome_zarr, lambda path: zarr.open(path)["0"][:]),
    "blosc.h5": (lambda p, f: write_hdf5(p, f, **hdf5plugin.Blosc()), read_hdf5),
    "a.czi": (camera_files.czi, read_czi),
    "a.fits": (fits.writeto, fits.getdata),
    "a.spe": (camera_files.spe, lambda path: imageio.imread(path, plugin="SPE")),
    "a.seq": (camera_files.seq, read_pims),
    "a.cine": (camera_files.cine, read_pims),
    # The dcimg package runs on NumPy 2.4 only as the reader adapts it.
    "a.dcimg": (camera_files.dcimg, lambda path: np.array(open_dcimg(path).mma)),
    "a.raw": (lambda p, f: f.tofile(p), lambda path: np.fromfile(path, np.uint16)),
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=2000)
    parser.add_argument("--nd2", type=Path, help="cluster.nd2 from the tests of PIMS.")
    arguments = parser.parse_args()
    if arguments.nd2:
        write = functools.partial(write_nd2, arguments.nd2)
        # The library leaves the channels' pixels interleaved, behind a transposed view.
        CAMERAS["view.nd2"] = (write, nd2.imread)
        CAMERAS["frames.nd2"] = (write, lambda path: np.ascontiguousarray(nd2.imread(path)))
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch), CAMERAS, speckle(arguments.frames, 128), 3)
