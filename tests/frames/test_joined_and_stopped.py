"""Files that are joined, and arrays that were never filled."""

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from test_inspection import codes, spot

from scatterscope import InputError, info, load_frames


@pytest.mark.parametrize("master", ["a.nxs", "master.h5"])
def test_a_master_file_and_its_data_are_read_once(tmp_path, master):
    with h5py.File(tmp_path / "data_1.h5", "w") as file:
        file["data"] = (frames := spot(12))
    with h5py.File(tmp_path / master, "w") as file:
        file["entry/data"] = h5py.ExternalLink("data_1.h5", "data")
    result = info(tmp_path)
    assert (result.frames, result.mean, codes(result)) == (12, pytest.approx(frames.mean()), [])


def test_stacks_with_unlike_names_are_not_joined_silently(tmp_path):
    tifffile.imwrite(tmp_path / "bead.tif", spot(6))
    tifffile.imwrite(tmp_path / "dark.tif", spot(6, seed=1))
    assert "mixed_files" in codes(info(tmp_path))


@pytest.mark.parametrize("name", ["stopped.h5", "stopped.zarr"])
def test_a_slice_keeps_the_frames_before_a_recording_stopped(tmp_path, name):
    layout = {"shape": (50, 32, 40), "dtype": "u2", "chunks": (1, 32, 40)}
    if name.endswith("h5"):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("frames", **layout)[:20] = spot(20)
    else:
        zarr.create_array(tmp_path / name, **layout)[:20] = spot(20)
    np.testing.assert_array_equal(load_frames(tmp_path / name, slice=":20").to_array(), spot(20))
    with pytest.raises(InputError, match="30 of its 50 chunks are absent"):
        info(tmp_path / name)
