"""Files from other programs, with the counts and means that those programs report."""

import camera_files
import numpy as np
import pytest

from scatterscope import InputError, info, load_frames, measure_speckle
from scatterscope.frames.tables import read_labels

EXPECTED = [
    ("imagej_uncompressed.avi", {}, (12, 38, 50), 128.5002, None),
    ("untagged_i420.avi", {}, (20, 32, 64), 24.4376, None),
    ("colour_first_dark.avi", {}, (24, 32, 40), 19.4697, "colour_converted"),
    ("palette.png", {}, (1, 32, 40), 133.475, None),
    ("animated.png", {}, (6, 32, 40), 130.1309, None),
    ("ascii_12bit.pgm", {}, (1, 32, 40), 2143.1211, None),
    ("planar_rgb.tif", {}, (6, 32, 40), None, "colour_converted"),
    ("lossy_jpeg2000.tif", {}, (6, 32, 40), None, "lossy_compression"),
    ("imagej.fits", {}, (1, 38, 50), 656.25, None),
    ("imagej_u16.raw", {"raw": "50x38:uint16"}, (12, 38, 50), 716.75, None),
    ("spestack_test.spe", {}, (5, 128, 128), 214.0821, None),
    ("mm_positions/run_1_MMStack_Pos1.ome.tif", {}, (12, 32, 40), 189.8357, None),
    ("mm_stopped_two_files", {}, (12, 32, 40), 419.7908, "incomplete_recording"),
    ("mm_stopped_between_channels", {"channel": 1}, (4, 32, 40), None, "incomplete_recording"),
    ("mm_renamed", {}, (12, 32, 40), 419.7908, None),
    ("mm_second_file_absent", {}, (8, 32, 40), None, "incomplete_recording"),
    ("mm_separate_two_channels", {"channel": 0}, (6, 32, 40), 410.6452, None),
    ("andor_split", {}, (24, 32, 40), 399.9846, None),
    ("andor_split/run.tif", {}, (8, 32, 40), None, "incomplete_recording"),
    ("cell.mat", {}, (24, 32, 40), 399.9846, None),
    ("frames_last.npy", {}, (20, 64, 64), None, "frame_axis"),
    ("frames_first.mat", {}, (20, 64, 64), None, "frame_axis"),
    ("nexus/master.nxs", {}, (6, 32, 40), 2089.5746, None),
    ("blosc.h5", {}, (6, 32, 40), 2089.5746, None),
    ("ome_two_channels.zarr", {"channel": 1}, (6, 32, 40), 2089.5746, None),
]


@pytest.fixture
def files(measured):
    return measured / "awkward-files"


@pytest.mark.parametrize(("name", "options", "shape", "mean", "code"), EXPECTED)
def test_the_stored_values_are_read(files, name, options, shape, mean, code):
    result = info(files / name, **options)
    assert (result.frames, result.height, result.width) == shape
    assert mean is None or result.mean == pytest.approx(mean, abs=1e-4)
    # Some files hold ramps, which are not light.
    content = {"saturation", "blank_frames", "counter_pixels", "unusable_frames"}
    codes = {finding.code for finding in result.findings} - content
    assert codes == {code} - {None}


@pytest.mark.parametrize(
    ("name", "count", "mean"),
    [
        ("imagej_tzc.tif", 6, 716.75),
        ("cluster.nd2", 30, 68.3771),
        ("ndtiffv2.0_test", 5, 3276.1875),
    ],
)
def test_each_channel_has_all_its_times_and_planes(files, name, count, mean):
    with pytest.raises(InputError, match="--channel"):
        info(files / name)
    channels = [info(files / name, channel=number) for number in range(2)]
    assert [channel.frames for channel in channels] == [count, count]
    assert np.mean([channel.mean for channel in channels]) == pytest.approx(mean, abs=1e-4)


def test_an_nd2_file_that_was_stopped_early_gives_no_zeros(files, tmp_path):
    exposures = np.random.default_rng(0).integers(1, 4000, (23, 9, 12, 2), np.uint16)
    camera_files.nd2_like(tmp_path / "a.nd2", files / "cluster.nd2", exposures)
    frames = load_frames(tmp_path / "a.nd2", channel=1, select="z=1")
    np.testing.assert_array_equal(frames.to_array(), exposures[2::10, ..., 1])
    assert "46 of the 60" in frames.findings[0].message


def test_imagej_calibration_is_shown(cli, files):
    result = cli("info", files / "imagej_calibrated.tif", "--json").json
    assert (result["pixel_size"], result["frame_time"]) == (6.5, 0.01)
    assert "6.5 µm" in cli("info", files / "imagej_calibrated.tif").out


def test_an_absent_source_is_named(files):
    with pytest.raises(InputError, match=r"gone\.h5"):
        info(f"{files}/virtual_source_absent.h5:frames")


def test_a_mosaic_has_the_speckle_of_the_light_on_it(files):
    found, true = (measure_speckle(files / f"{name}.tif") for name in ("bayer", "bayer_reference"))
    assert found.contrast == pytest.approx(true.contrast, rel=0.03)
    assert found.grain_size == pytest.approx(true.grain_size, rel=0.05)


def test_a_row_of_units_is_no_label(files):
    tables = [files / "labels" / name for name in ("labels.csv", "units_row.csv")]
    np.testing.assert_array_equal(*(read_labels(t, ["x", "y"], np.arange(3)) for t in tables))
