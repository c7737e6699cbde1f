"""Every format gives back the frames that its own library wrote."""

import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
import torch
import zarr
from PIL import Image

from scatterscope import InputError, load_frames
from scatterscope.frames.opening import open_stack
from scatterscope.frames.readers import andor


def make_frames(count=11, height=12, width=17):
    return np.random.default_rng(0).integers(0, 60_000, (count, height, width), dtype=np.uint16)


def appended_tiff(path, frames, **options):
    for frame in frames:
        tifffile.imwrite(path, frame, append=True, **options)


def pillow_tiff(path, frames):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest)


def hdf5(path, frames, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("run/camera", data=frames, **options)
        file["positions"] = np.zeros((len(frames), 2))


def matlab_73(path, frames):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["stack"] = frames.transpose(1, 2, 0).T
        file["stack"].attrs["MATLAB_class"] = np.bytes_("uint16")


def matlab_5(path, frames, struct=False, **options):
    variables = {"stack": frames.transpose(1, 2, 0), "exposure": 0.1, "note": "text"}
    scipy.io.savemat(path, {"run": variables} if struct else variables, **options)


def zarr_group(path, frames):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("a/frames", data=frames, chunks=(4, 8, 8))


def zarr_shards(path, frames):
    # Given the data at once, zarr 3.1.1 loses most chunks of a shard.
    layout = {"chunks": (2, 6, 9), "shards": (8, 12, 9)}
    zarr.create_array(path, shape=frames.shape, dtype=frames.dtype, **layout)[:] = frames


def folder_of(suffix, save, group=1):
    def write(path, frames):
        path.mkdir()
        (path / "notes.txt").write_text("not a frame")
        (path / f"._shot_1{suffix}").write_text("left by macOS")
        for number, start in enumerate(range(0, len(frames), group)):
            part = frames[start : start + group] if group > 1 else frames[start]
            save(path / f"shot_{number}{suffix}", part)

    return write


def twelve_bit_pgm(path, frame):
    path.write_bytes(b"P5 %d %d 60000\n" % frame.shape[::-1] + frame.astype(">u2").tobytes())


WRITERS = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, frames: np.save(path, np.asfortranarray(frames)),
    "big-endian.npy": lambda path, frames: np.save(path, frames.astype(">u2")),
    "with-channel.npy": lambda path, frames: np.save(path, frames[:, None]),
    "stored.npz": lambda path, frames: np.savez(path, theta=np.arange(9), frames=frames),
    "deflated.npz": lambda path, frames: np.savez_compressed(path, frames),
    "shaped.tif": tifffile.imwrite,
    "bare.TIF": lambda path, frames: tifffile.imwrite(path, frames, metadata=None, photometric=1),
    "imagej.tif": lambda path, frames: tifffile.imwrite(path, frames, imagej=True),
    "imagej-one-header.tif": lambda p, f: tifffile.imwrite(p, f, imagej=True, truncate=True),
    "stack.ome.tif": lambda path, frames: tifffile.imwrite(path, frames, metadata={"axes": "TYX"}),
    "big.tiff": lambda path, frames: tifffile.imwrite(path, frames, bigtiff=True, byteorder=">"),
    "lzw.tif": lambda path, frames: tifffile.imwrite(path, frames, compression="lzw"),
    "tiled.tif": lambda path, frames: tifffile.imwrite(path, frames, tile=(16, 16)),
    "appended.tif": appended_tiff,
    "appended-zlib.tif": lambda path, frames: appended_tiff(path, frames, compression="zlib"),
    "pillow.tif": pillow_tiff,
    "plain.h5": hdf5,
    "chunked.hdf5": lambda path, frames: hdf5(path, frames, chunks=(2, 8, 8), compression="gzip"),
    "v5.mat": matlab_5,
    "v7-struct.mat": lambda path, frames: matlab_5(path, frames, True, do_compression=True),
    "v73.mat": matlab_73,
    "array.zarr": lambda path, frames: zarr.create_array(path, data=frames, chunks=(1, 12, 17)),
    "shards.zarr": zarr_shards,
    "group.zarr": zarr_group,
    "pngs": folder_of(".png", lambda path, frame: Image.fromarray(frame).save(path)),
    "pgms": folder_of(".pgm", twelve_bit_pgm),
    "tiffs": folder_of(".tif", tifffile.imwrite),
    "parts": folder_of(".npy", np.save, group=2),
}


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "mesure été [1]").mkdir()
    return path


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("count", [3, 11])
@pytest.mark.parametrize("name", WRITERS)
def test_frames_come_back_as_written(folder, name, count):
    frames = make_frames(count)
    WRITERS[name](folder / name, frames)
    stack = open_stack(folder / name)
    assert (stack.shape, stack.dtype, stack.findings) == (frames.shape, np.uint16, ())
    np.testing.assert_array_equal(np.concatenate(list(stack.chunks())), frames)
    np.testing.assert_array_equal(stack.read(1, 3), frames[1:3])
    for numbers in ([0, 2], [1, 2, 5, 9]):
        numbers = np.array(numbers)[np.array(numbers) < count]
        np.testing.assert_array_equal(stack.stored(numbers), frames[numbers])


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("name", [name for name in WRITERS if "." in name and "zarr" not in name])
def test_a_truncated_file_is_refused_or_has_every_frame(folder, name, share):
    frames, path = make_frames(height=32, width=40), folder / name
    WRITERS[name](path, frames)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    try:
        read = load_frames(path).to_array()
    except InputError as error:
        assert name in str(error)
    else:
        np.testing.assert_array_equal(read, frames)


@pytest.mark.parametrize("name", ["plain.npy", "fortran.npy", "shaped.tif", "lzw.tif", "plain.h5"])
def test_frames_on_the_last_axis_are_read_when_named_and_never_guessed(folder, name):
    frames = make_frames(90, 12, 12)
    WRITERS[name](folder / name, frames.transpose(1, 2, 0))
    with pytest.raises(InputError, match="--frame-axis 2"):
        open_stack(folder / name)
    np.testing.assert_array_equal(open_stack(folder / name, frame_axis=2).read(5), frames[5:])


def test_a_matlab_file_in_numpy_order_is_not_misread(folder):
    frames = make_frames(400, 12, 17)
    scipy.io.savemat(folder / "a.mat", {"frames": frames})
    with pytest.raises(InputError, match="--frame-axis 0"):
        open_stack(folder / "a.mat")
    np.testing.assert_array_equal(open_stack(folder / "a.mat", frame_axis=0).read(), frames)


def test_several_candidates_are_listed_and_one_can_be_named(folder):
    frames, path = make_frames(), folder / "two.npz"
    np.savez(path, dark=frames[:2] * 0 + 7, light=frames)
    with pytest.raises(InputError, match=r"dark \(2×12×17, uint16\), light"):
        open_stack(path)
    with pytest.raises(InputError, match="no variable 'lihgt'"):
        open_stack(path, variable="lihgt")
    prepared = load_frames(path, variable="light", background=f"{path}:dark")
    np.testing.assert_array_equal(prepared.to_array(), frames - 7.0)


def test_a_hyperstack_needs_a_channel(folder):
    frames = make_frames(12).reshape(6, 2, 12, 17)
    tifffile.imwrite(folder / "a.tif", frames, imagej=True, metadata={"axes": "TCYX"})
    with pytest.raises(InputError, match="--channel"):
        open_stack(folder / "a.tif")
    np.testing.assert_array_equal(open_stack(folder / "a.tif", channel=1).read(), frames[:, 1])


def test_a_thumbnail_is_no_frame_but_another_size_is_refused(folder):
    frames, path = make_frames(), folder / "a.tif"
    appended_tiff(path, frames, metadata=None)
    tifffile.imwrite(path, frames[0, :4, :4], append=True, subfiletype=1, metadata=None)
    np.testing.assert_array_equal(open_stack(path).read(), frames)
    appended_tiff(folder / "b.tif", [*frames[:4], frames[4, :9], *frames[5:]])
    with pytest.raises(InputError, match=r"mixed sizes.*page 4"):
        open_stack(folder / "b.tif").read()


def test_an_ome_recording_in_two_files_is_read_once(folder):
    frames = make_frames(4)
    planes = "".join(
        f'<TiffData FirstT="{2 * n}" IFD="0" PlaneCount="2">'
        f'<UUID FileName="run_{n}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
        for n in range(2)
    )
    for n in range(2):
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{n}">'
            '<Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="17" '
            f'SizeY="12" SizeC="1" SizeZ="1" SizeT="4">{planes}</Pixels></Image></OME>'
        )
        path = folder / f"run_{n}.ome.tif"
        tifffile.imwrite(path, frames[2 * n : 2 * n + 2], description=xml, metadata=None)
    np.testing.assert_array_equal(open_stack(folder).read(), frames)
    path.unlink()
    stack = open_stack(folder)
    np.testing.assert_array_equal(stack.read(), frames[:2])
    assert "2 of the 4 images" in stack.findings[0].message


def test_colour_keeps_16_bits_and_is_averaged_or_picked(folder):
    image = make_frames(3).transpose(1, 2, 0).copy()
    (folder / "a.png").write_bytes(imagecodecs.png_encode(image))
    stack = open_stack(folder / "a.png")
    np.testing.assert_allclose(stack.read()[0], image.mean(axis=2), rtol=1e-6)
    assert [finding.code for finding in stack.findings] == ["colour_converted"]
    green = open_stack(folder / "a.png", channel="green")
    np.testing.assert_array_equal(green.read()[0], image[..., 1])


@pytest.mark.parametrize(
    "names",
    [
        ["f1", "f2", "f10", "f100"],
        ["img-1", "img-2", "img-10"],
        ["pos_-10", "pos_-2", "pos_-1"],
        ["-2", "-1", "0", "1"],
        ["z-2", "z-1", "z0", "z1"],
        ["t0.25", "t0.5", "t1", "t1.125"],
        ["x_0", "x_0,25", "x_0,5", "x_1", "x_1,125"],
        ["run", "run_X2", "run_X3"],
        ["run1.1", "run1.2", "run1.10"],
        ["2024-01-09_x_-1", "2024-01-09_x_1", "2024-01-10_x_-3"],
        ["img", "img_1", "img_2"],
    ],
)
def test_images_are_read_in_the_order_of_their_numbers(folder, names):
    for value, name in enumerate(names):
        Image.fromarray(np.full((4, 5), value, np.uint8)).save(folder / f"{name}.png")
    assert open_stack(folder).read()[:, 0, 0].tolist() == list(range(len(names)))


def test_a_folder_with_strays_gaps_or_other_sizes_is_never_read_silently(tmp_path):
    def save(name, height=4):
        Image.fromarray(np.zeros((height, 5), np.uint8)).save(tmp_path / name)

    with pytest.raises(InputError, match="no frame files"):
        open_stack(tmp_path)
    for name in ["dark.png", *(f"f{number}.png" for number in (1, 2, 3, 4, 6, 7))]:
        save(name)
    with pytest.raises(InputError, match=r"dark\.png.*f\*\.png"):
        open_stack(tmp_path)
    stack = open_stack(str(tmp_path / "f*.png"))
    assert (len(stack), [finding.code for finding in stack.findings]) == (6, ["dropped_frames"])
    save("f5.png", height=6)
    with pytest.raises(InputError, match=r"f5\.png.*mixed sizes"):
        open_stack(str(tmp_path / "f*.png")).read()


@pytest.mark.parametrize("suffix", [".tif", ".npy"])
def test_many_files_are_checked_as_they_are_read(tmp_path, suffix):
    frames, save = make_frames(210, 5, 6), {".tif": tifffile.imwrite, ".npy": np.save}[suffix]
    for number, frame in enumerate(frames):
        save(tmp_path / f"{number}{suffix}", frame)
    np.testing.assert_array_equal(open_stack(tmp_path).read(), frames)
    save(tmp_path / f"100{suffix}", frames[:2])
    with pytest.raises(InputError, match=f"100{suffix}"):
        open_stack(tmp_path).read()


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((3, 10**5, 10**5), "limit"), ((10**9, 2, 2), "limit"), ((0, 8, 8), "empty")],
)
def test_sizes_beyond_the_limits_are_refused_before_reading(tmp_path, shape, cause):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("frames", shape, "u2")
    with pytest.raises(InputError, match=cause):
        open_stack(tmp_path / "a.h5")


def test_pickles_and_complex_values_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([np.zeros((2, 2)), np.zeros((3, 3))], object))
    with pytest.raises(InputError, match="Python objects"):
        open_stack(tmp_path / "a.npy")
    with pytest.raises(InputError, match="complex"):
        open_stack(np.zeros((3, 4, 5), complex))


def test_tensors_and_lists_of_frames_are_stacks():
    frames = torch.arange(60.0).reshape(3, 1, 4, 5).bfloat16().requires_grad_()
    expected = np.arange(60).reshape(3, 4, 5)
    np.testing.assert_array_equal(open_stack(frames).read(), expected)
    np.testing.assert_array_equal(open_stack(list(expected)).read(), expected)
    with pytest.raises(InputError, match="mixed sizes"):
        open_stack([expected[0], expected[1, :2]])


@pytest.mark.parametrize("encoding", ["Mono16", "Mono12Packed"])
def test_a_spool_is_read_in_order_without_its_padding(monkeypatch, tmp_path, encoding):
    # No library writes Andor's header. The measured spool folder tests that part.
    (tmp_path / "Spooled files.sifx").touch()
    monkeypatch.setattr(andor, "parse_header", lambda file: ([], (6, 4), 23, {"offset": 0}))
    frames = make_frames(23, 4, 6) % 4096
    if encoding == "Mono16":
        rows = frames.view(np.uint8)
    else:
        even, odd = frames[..., ::2], frames[..., 1::2]
        rows = np.stack([even >> 4, even % 16 + odd % 16 * 16, odd >> 4], -1).reshape(23, 4, 9)
    images = np.zeros((24, 80), np.uint8)
    images[:23, :64].reshape(23, 4, 16)[..., : rows.shape[2]] = rows
    for number in range(12):
        images[2 * number : 2 * number + 2].tofile(tmp_path / (f"{number:010}"[::-1] + "spool.dat"))
    (tmp_path / "acquisitionmetadata.ini").write_text(
        f"[data]\nAOIHeight = 4\nAOIWidth = 6\nAOIStride = 16\nPixelEncoding = {encoding}\n"
        "ImageSizeBytes = 80\n[multiimage]\nImagesPerFile = 2\n"
    )
    np.testing.assert_array_equal(open_stack(tmp_path).read(), frames)
    (tmp_path / "0100000000spool.dat").unlink()
    with pytest.raises(InputError, match="frame 20 of 23, is missing"):
        open_stack(tmp_path)
