"""One recording of times, planes and channels means the same in every format."""

import shutil

import camera_files
import h5py
import numpy as np
import pytest
import tifffile
import zarr
from pylibCZIrw.czi import create_czi

import scatterscope
from scatterscope import InputError, load_frames
from scatterscope.frames.series import one_series
from scatterscope.frames.tables import read_labels

#: (time, z, channel, row, column), with planes 0.25 µm apart.
DATA = np.random.default_rng(0).integers(0, 4000, (4, 3, 2, 10, 14), dtype=np.uint16)
IMAGES, PLACES = DATA.reshape(-1, 10, 14), list(np.ndindex(4, 3, 2))


def imagej(path):
    metadata = {"axes": "TZCYX", "spacing": 250, "unit": "nm", "finterval": 20, "tunit": "ms"}
    tifffile.imwrite(path, DATA, imagej=True, resolution=(1 / 2000, 1 / 2000), metadata=metadata)


def ome(path):
    scale = {"PhysicalSizeX": 2, "PhysicalSizeZ": 0.25, "TimeIncrement": 0.02}
    camera_files.ome(path, DATA.transpose(2, 0, 1, 3, 4), "CTZYX", **scale)


def ome_zarr(path, version):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    group.create_array("s0", data=DATA.swapaxes(1, 2), chunks=(3, 1, 2, 10, 8))
    group.create_array("s1", data=DATA.swapaxes(1, 2)[..., ::2, ::2])
    units = {"t": "millisecond", "c": None} | dict.fromkeys("zyx", "micrometer")
    scale = [{"type": "scale", "scale": [20, 1, 0.25, 2, 2]}]
    levels = {
        "axes": [{"name": name, "unit": unit} for name, unit in units.items()],
        "datasets": [{"path": "s0", "coordinateTransformations": scale}, {"path": "s1"}],
    }
    group.attrs.update(
        {"ome": {"multiscales": [levels]}} if version == 3 else {"multiscales": [levels]}
    )


def micro_manager(path):
    places = [(c, z, t, 0) for t, z, c in PLACES]
    summary = {"Frames": 4, "Slices": 3, "Channels": 2, "z-step_um": 0.25}
    camera_files.micro_manager(path, IMAGES[:9], places[:9], **summary)
    second = path.with_name(path.name.replace(".ome", "_1.ome"))
    camera_files.micro_manager(second, IMAGES[9:], places[9:], **summary)


def ndtiff(path):
    places = [{"time": t, "z": z, "channel": ["red", "far red"][c]} for t, z, c in PLACES]
    camera_files.ndtiff(path, IMAGES, places, per_file=10)


def czi(path):
    with create_czi(str(path)) as file:
        for place, image in zip(PLACES, IMAGES, strict=True):
            file.write(image[..., None], plane=dict(zip("TZC", place, strict=True)))
        file.write_metadata(scale_x=2e-6, scale_y=2e-6, scale_z=0.25e-6)


def folded_tiff(path):
    layout = {"photometric": "rgb", "planarconfig": "separate", "metadata": {"axes": "TCZYX"}}
    tifffile.imwrite(path, DATA.swapaxes(1, 2), **layout)


def labelled_hdf5(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("stack", data=DATA.transpose(0, 1, 3, 4, 2))
        for dimension, label in zip(dataset.dims, "tzyxc", strict=True):
            dimension.label = label


def named_files(path):
    path.mkdir()
    for (t, z, c), image in zip(PLACES, IMAGES, strict=True):
        tifffile.imwrite(path / f"cell_t{t:03}_z{z}_c{c}.tif", image)


#: The writer, and the z step, the pixel size and the frame time that it stores.
FORMATS = {
    "imagej.tif": (imagej, 0.25, 2, 0.02),
    "a.ome.tif": (ome, 0.25, 2, 0.02),
    "v4.zarr": (lambda path: ome_zarr(path, 2), 0.25, 2, 0.02),
    "v5.zarr": (lambda path: ome_zarr(path, 3), 0.25, 2, 0.02),
    "run_MMStack_Pos0.ome.tif": (micro_manager, 0.25, 2, 0.02),
    "ndtiff": (ndtiff, 0.25, None, None),
    "a.czi": (czi, 0.25, 2, None),
    "folded.tif": (folded_tiff, 1, None, None),
    "a.h5": (labelled_hdf5, 1, None, None),
    "files": (named_files, 1, None, None),
}


@pytest.mark.parametrize("name", FORMATS)
def test_axes_are_joined_selected_and_serve_as_labels(tmp_path, name):
    write, step, pixel_size, frame_time = FORMATS[name]
    write(path := tmp_path / name)
    with pytest.raises(InputError, match="several channels"):
        load_frames(path)
    frames = load_frames(path, channel=1)
    np.testing.assert_array_equal(frames.to_array(), DATA[:, :, 1].reshape(-1, 10, 14))
    assert (frames.stack.pixel_size, frames.stack.frame_time) == (pixel_size, frame_time)
    assert frames.findings == ()
    np.testing.assert_allclose(read_labels(None, ["Z"], frames)[:, 0], [0, step, 2 * step] * 4)
    for mixing in (one_series, lambda frames: read_labels(None, ["time"], frames)):
        with pytest.raises(InputError, match="--select z="):
            mixing(frames)
    plane = one_series(load_frames(path, channel=0, select=f"z={2 * step}"))
    np.testing.assert_array_equal(plane.to_array(), DATA[:, 2, 0])
    assert plane.describe().get("seconds_per_frame") == pytest.approx(frame_time and frame_time / 3)
    assert len(one_series(load_frames(path, channel=0, select={"z": "all"}))) == 12
    assert len(load_frames(path, channel=0, select=[f"z={step}:", "time=0"])) == 2
    with pytest.raises(InputError, match="no frame at z=7"):
        load_frames(path, channel=0, select="z=7")


def test_a_channel_is_chosen_by_name_and_stands_for_z_only_where_there_is_none(tmp_path):
    ndtiff(tmp_path / "a")
    np.testing.assert_array_equal(
        load_frames(tmp_path / "a", channel="Far Red").read(), IMAGES[1::2]
    )
    camera_files.ome(tmp_path / "b.ome.tif", DATA[:, :, 0], "TZYX")
    planes = load_frames(tmp_path / "b.ome.tif", channel=2)
    np.testing.assert_array_equal(planes.to_array(), DATA[:, 2, 0])


@pytest.mark.parametrize(
    ("metadata", "is_scan"),
    [({}, False), ({"spacing": 2, "unit": "um"}, False), ({"spacing": 0.5, "unit": "um"}, True)],
)
def test_slices_of_a_plain_imagej_stack_are_times(tmp_path, metadata, is_scan):
    options = {"resolution": (0.5, 0.5), "metadata": {"axes": "ZYX"} | metadata}
    tifffile.imwrite(tmp_path / "a.tif", IMAGES, imagej=True, **options)
    frames = load_frames(tmp_path / "a.tif")
    if is_scan:
        with pytest.raises(InputError, match="--select"):
            one_series(frames)
    else:
        assert len(one_series(frames)) == 24


def test_positions_in_one_file_are_an_axis_and_stage_depths_are_labels(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for name, images in (("left", DATA[0, :, 0]), ("right", DATA[1, :, 0])):
            planes = {"PositionZ": [7.0, 7.1, 7.5], "PositionZUnit": ["µm"] * 3}
            metadata = {"axes": "ZYX", "Name": name, "Plane": planes}
            tiff.write(images, photometric="minisblack", metadata=metadata)
    with pytest.raises(InputError, match="--select position="):
        read_labels(None, ["z"], load_frames(tmp_path / "a.ome.tif"))
    right = load_frames(tmp_path / "a.ome.tif", select="position=right")
    np.testing.assert_array_equal(right.to_array(), DATA[1, :, 0])
    assert read_labels(None, ["z"], right).ravel().tolist() == [7.0, 7.1, 7.5]


@pytest.mark.parametrize("with_companion", [False, True])
def test_an_ome_file_of_one_position_reads_only_that_one(tmp_path, with_companion):
    images = "".join(
        f'<Image ID="Image:{n}" Name="P{n}"><Pixels DimensionOrder="XYCZT" Type="uint16" '
        'SizeX="14" SizeY="10" SizeC="2" SizeZ="1" SizeT="3"><TiffData IFD="0" PlaneCount="6">'
        f'<UUID FileName="p{n}.ome.tif">urn:uuid:{n}</UUID></TiffData></Pixels></Image>'
        for n in range(2)
    )
    xml = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">{}</OME>'
    )
    (tmp_path / "run.companion.ome").write_text(xml.format(9, images))
    inner = '<BinaryOnly MetadataFile="run.companion.ome"/>' if with_companion else images
    for n in range(2):
        options = {"description": xml.format(n, inner), "metadata": None}
        tifffile.imwrite(tmp_path / f"p{n}.ome.tif", IMAGES[6 * n : 6 * n + 6], **options)
    np.testing.assert_array_equal(
        load_frames(tmp_path / "p1.ome.tif", channel=1).read(), DATA[1, :, 1]
    )
    both = load_frames(tmp_path, channel=1)
    assert read_labels(None, ["position"], both).ravel().tolist() == [0, 0, 0, 1, 1, 1]
    (tmp_path / "p0.ome.tif").unlink()
    alone = load_frames(tmp_path / "p1.ome.tif", channel=1, select="position=1")
    np.testing.assert_array_equal(alone.read(), DATA[1, :, 1])


def test_micro_manager_files_of_other_positions_and_runs_are_not_joined(tmp_path):
    for position in range(2):
        places = [(0, 0, time, position) for time in range(6)]
        path = tmp_path / f"run_MMStack_Pos_00{position}.ome.tif"
        camera_files.micro_manager(path, IMAGES[6 * position :][:6], places, Positions=2)
    shutil.copy(path, path.with_name("run_MMStack_Pos_001_1.ome.tif"))
    frames = load_frames(path)
    np.testing.assert_array_equal(frames.to_array(), IMAGES[6:12])
    assert frames.findings == ()


def test_a_missing_part_is_reported_and_never_filled(tmp_path):
    ndtiff(tmp_path / "a")
    (tmp_path / "a/run_NDTiffStack_1.tif").unlink()
    frames = load_frames(tmp_path / "a", channel=0)
    np.testing.assert_array_equal(frames.to_array(), IMAGES[[0, 2, 4, 6, 8, 20, 22]])
    assert "14 of the 24" in frames.findings[0].message


def test_a_scan_needs_no_table_and_a_stored_pixel_size_is_used_only_on_request(cli, tmp_path):
    depths, (y, x) = np.arange(9) * 0.5, np.indices((16, 16)) - 7.5
    mean = 100 + np.multiply.outer(400 + 40 * depths, np.exp(-(x**2 + y**2) / 12))
    frames = np.random.default_rng(0).poisson(mean, (150, 9, 16, 16)).astype(np.uint16)
    path = tmp_path / "scan.ome.tif"
    camera_files.ome(path, frames, "TZYX", PhysicalSizeZ=0.5, PhysicalSizeX=6.5, TimeIncrement=0.1)
    result = cli("bound", path, "--parameter", "z", "--no-learn", "--json").json
    slope = (mean[1] - mean[0]) / 0.5
    assert result["unit"] == "um"
    assert result["crb"][0] == pytest.approx(np.sum(slope**2 / mean[4]) ** -0.5, rel=0.15)
    for command in (["bound"], ["speckle"], ["locate", "train", "--out", tmp_path / "model"]):
        assert "--select z=" in cli(*command, path).err
    options = [path, "--select", "z=2", "--no-learn", "--json"]
    pixels, lengths = (
        cli("bound", *options, *more).json for more in ([], ["--pixel-size", "file"])
    )
    assert (pixels["unit"], lengths["unit"]) == ("px", "um")
    assert lengths["crb"][0] == pytest.approx(6.5 * pixels["crb"][0], rel=1e-3)
    with pytest.raises(InputError, match="stores no pixel size"):
        scatterscope.measure_speckle(frames[:, 0], pixel_size="file")


def test_an_ome_recording_that_was_stopped_early_is_read(tmp_path):
    xml = tifffile.OmeXml()
    xml.addimage(DATA.dtype, (50, 2, 10, 14), (100, 1, 1, 10, 14, 1), axes="TCYX")
    tifffile.imwrite(tmp_path / "a.ome.tif", IMAGES[:9], description=xml.tostring(), metadata=None)
    frames = load_frames(tmp_path / "a.ome.tif", channel=1)
    np.testing.assert_array_equal(frames.to_array(), IMAGES[1:9:2])
    assert "9 of the 100" in frames.findings[0].message


def test_names_give_channels_in_a_folder_but_not_in_a_list_of_files(tmp_path):
    for time, channel in np.ndindex(3, 2):
        name = f"img_{time:09}_{['Cy5', 'DAPI'][channel]}_000.tif"
        tifffile.imwrite(tmp_path / name, DATA[time, 0, channel])
    np.testing.assert_array_equal(load_frames(tmp_path, channel="dapi").read(), DATA[:3, 0, 1])
    assert len(load_frames(sorted(tmp_path.iterdir()))) == 6


def test_a_hyperstack_that_was_stopped_early_keeps_its_axes(tmp_path):
    images = np.random.default_rng(0).integers(0, 4000, (17, 12, 16), dtype=np.uint16)
    listed = "ImageJ=1.53\nimages=60\nchannels=2\nslices=3\nframes=10\nspacing=0.5\nunit=um\n"
    with tifffile.TiffWriter(path := tmp_path / "stopped.tif") as tiff:
        for number, image in enumerate(images):
            tiff.write(image, description=None if number else listed, metadata=None)
    frames = load_frames(path, channel=1, select="z=0.5")
    np.testing.assert_array_equal(frames.to_array(), images[[3, 9, 15]])
    assert "17 of the 60" in frames.findings[0].message
