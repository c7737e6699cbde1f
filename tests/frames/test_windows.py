"""A region is read without the rest of its frames, and holds the same values."""

import tracemalloc

import camera_files
import numpy as np
import pytest
import tifffile
import zarr
from test_formats import WRITERS as COMMON

from scatterscope import load_frames
from scatterscope.frames.mosaic import at_place
from scatterscope.frames.opening import open_stack


def ome_page_by_page(path, frames):
    description = tifffile.OmeXml()
    description.addimage(
        frames.dtype, frames.shape, (len(frames), 1, 1, *frames.shape[1:], 1), axes="TYX"
    )
    with tifffile.TiffWriter(path, byteorder=">", ome=False) as tiff:
        for number, frame in enumerate(frames):
            tiff.write(frame, description=None if number else str(description), metadata=None)


def named_zarr(path, frames):
    zarr.create_array(path, data=frames, chunks=(2, 64, 64), dimension_names=["t", "y", "x"])


WRITERS = COMMON | {
    "pages.ome.tif": ome_page_by_page,
    "run_MMStack.ome.tif": camera_files.micro_manager,
    "ndtiff": camera_files.ndtiff,
    "named.zarr": named_zarr,
    "a.spe": camera_files.spe,
}
TINY_CHUNKS = ("array.zarr", "shards.zarr", "group.zarr", "chunked.hdf5")


def noise(*shape):
    return np.random.default_rng(0).integers(0, 60_000, shape, dtype=np.uint16)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [name for name in WRITERS if name not in TINY_CHUNKS])
def test_a_window_holds_the_values_of_the_whole_frame(tmp_path, name):
    frames, numbers = noise(6, 181, 200), np.array([0, 1, 4])
    WRITERS[name](tmp_path / name, frames)
    stack = open_stack(tmp_path / name)
    for window in (np.s_[7:30, 190:200], np.s_[0:181, 3:4], np.s_[180:181, 0:200], np.s_[:, :]):
        np.testing.assert_array_equal(stack.stored(numbers, window), frames[numbers][:, *window])


@pytest.mark.parametrize("planar", [False, True])
def test_a_window_of_one_colour(tmp_path, planar):
    frames = noise(5, 181, 200, 3)
    stored = frames.transpose(0, 3, 1, 2) if planar else frames
    layout = "separate" if planar else "contig"
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", planarconfig=layout)
    read = load_frames(tmp_path / "a.tif", channel="green", region=(9, 4, 30, 20)).to_array()
    np.testing.assert_array_equal(read, frames[:, 4:24, 9:39, 1])


@pytest.mark.parametrize("place", range(4))
def test_a_window_of_a_mosaic_has_the_cells_of_the_whole_frame(place):
    stack = at_place(open_stack(noise(2, 181, 201)), place)
    for window in (np.s_[3:10, 4:9], np.s_[180:181, 200:201], np.s_[0:1, 0:1]):
        np.testing.assert_array_equal(stack.stored(np.arange(2), window), stack.read()[:, *window])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "name",
    [
        "plain.npy",
        "shaped.tif",
        "pillow.tif",
        "pages.ome.tif",
        "run_MMStack.ome.tif",
        "plain.h5",
        "parts",
    ],
)
def test_a_small_region_takes_less_memory_than_one_frame(tmp_path, name):
    WRITERS[name](tmp_path / name, frames := noise(6, 700, 700))
    prepared = load_frames(tmp_path / name, region=(300, 300, 16, 16))
    tracemalloc.start()
    try:
        read = prepared.to_array()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(read, frames[:, 300:316, 300:316])
    assert peak < frames[0].nbytes / 2
