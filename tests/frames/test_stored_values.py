"""Values are the stored ones, losses are reported rightly, and absent data is never filled in."""

import av
import camera_files
import h5py
import hdf5plugin
import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
import zarr
from PIL import Image

from scatterscope import InputError, load_frames
from scatterscope.frames.opening import open_stack

FRAMES = np.random.default_rng(0).gamma(4, 200, (6, 48, 64)).astype(np.uint16)
BYTES = (FRAMES // 16).astype(np.uint8)


def codes(stack):
    return [finding.code for finding in stack.findings]


@pytest.mark.parametrize("frames", [FRAMES, BYTES], ids=["16", "8"])
@pytest.mark.parametrize(
    ("codec", "settings"),
    [
        ("jpeg2000", {}),
        ("jpeg2000", {"reversible": True, "resolutions": 2}),
        ("jpeg2000", {"level": 30, "reversible": False}),
        ("jpeg2000", {"level": 45, "reversible": True}),
        ("jpegxl", {}),
        ("jpegxl", {"lossless": True, "effort": 1}),
        ("jpegxl", {"distance": 1.0, "lossless": False}),
        ("jpegxl", {"level": 95}),
        ("jpegxr", {}),
        ("jpegxr", {"level": 0.9}),
        ("jpegxr", {"level": 0.3}),
        ("lerc", {}),
        ("lerc", {"level": 0.5, "compression": "zstd"}),
        ("lerc", {"level": 2.0, "compression": "deflate"}),
        ("jpeg", {"lossless": True}),
    ],
    ids=str,
)
def test_a_tiff_is_called_lossy_exactly_if_its_values_changed(tmp_path, frames, codec, settings):
    options = {"compression": codec, "compressionargs": settings, "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "a.tif", frames, **options)
    stack = open_stack(tmp_path / "a.tif")
    assert codes(stack) == ["lossy_compression"] * (not np.array_equal(stack.read(), frames))


@pytest.mark.parametrize("settings", [{}, {"codeblock_size": (16, 16)}, {"quality_layers": [3]}])
def test_jpeg_2000_from_another_encoder(tmp_path, settings):
    Image.fromarray(BYTES[0]).save(tmp_path / "a.jp2", **settings)
    stack = open_stack(tmp_path / "a.jp2")
    assert codes(stack) == ["lossy_compression"] * (not np.array_equal(stack.read(), BYTES[:1]))


def write_video(path, codec, form, arrays, source=None, **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 50, options, width=64, height=48, pix_fmt=form)
        for array in arrays:
            if form.startswith(("yuv", "gray")) and source is None:
                frame = av.VideoFrame(64, 48, form)
                for number, plane in enumerate(frame.planes):
                    rows = np.zeros((plane.height, plane.line_size // array.itemsize), array.dtype)
                    grey = 2 ** (frame.format.components[0].bits - 1)
                    rows[:, : plane.width] = grey if number else array
                    plane.update(rows.tobytes())
            else:
                frame = av.VideoFrame.from_ndarray(array, source)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize(
    ("name", "codec", "form", "frames", "options"),
    [
        ("a.avi", "rawvideo", "yuv420p", BYTES, {}),
        ("a.mkv", "ffv1", "yuv422p10le", FRAMES // 4, {}),
        ("a.mkv", "ffv1", "gray12le", FRAMES, {}),
        ("a.mov", "png", "gray16be", FRAMES.astype(">u2"), {}),
        ("a.mp4", "libx264", "yuv420p", BYTES, {"qp": "0"}),
        ("a.avi", "libx264", "yuv444p", BYTES, {"crf": "0"}),
        ("a.mkv", "libx265", "yuv420p", BYTES, {"x265-params": "lossless=1:log-level=none"}),
    ],
)
def test_lossless_video_gives_its_stored_levels(tmp_path, name, codec, form, frames, options):
    write_video(tmp_path / name, codec, form, frames, **options)
    stack = open_stack(tmp_path / name)
    np.testing.assert_array_equal(stack.read(), frames)
    assert (codes(stack), stack.frame_time) == ([], pytest.approx(0.02))


def test_packed_luma_is_not_stretched(tmp_path):
    packed = np.stack([BYTES, np.full_like(BYTES, 128)], axis=-1)
    write_video(tmp_path / "a.avi", "rawvideo", "yuyv422", packed, "yuyv422")
    np.testing.assert_array_equal(open_stack(tmp_path / "a.avi").read(), BYTES)


def test_h264_in_the_profile_for_lossless_video_may_still_be_lossy(tmp_path):
    write_video(tmp_path / "a.mp4", "libx264", "yuv444p", BYTES, crf="10")
    assert codes(open_stack(tmp_path / "a.mp4")) == ["lossy_compression"]


@pytest.mark.parametrize("form", ["bgr0", "yuv444p"])
def test_colour_is_noticed_after_a_dark_start(tmp_path, form):
    frames = np.zeros((80, 48, 64, 3), np.uint8)
    frames[50:, ..., 0] = 150
    write_video(tmp_path / "a.mkv", "ffv1", form, frames, "rgb24")
    stack = open_stack(tmp_path / "a.mkv")
    np.testing.assert_allclose(stack.read()[[0, -1], 0, 0], [0, 50], atol=1)
    assert codes(stack) == ["colour_converted"]


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif"])
def test_a_palette_for_display_is_ignored(tmp_path, name):
    image = Image.fromarray(BYTES[0])
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    image.save(tmp_path / name)
    np.testing.assert_array_equal(open_stack(tmp_path / name).read(), BYTES[:1])


def test_a_grey_palette_that_only_saves_space_is_applied(tmp_path):
    levels = np.array([200, 3, 90], np.uint8)
    image = Image.fromarray(BYTES[0] % 3)
    image.putpalette(levels.repeat(3).tobytes())
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(open_stack(tmp_path / "a.png").read(), levels[BYTES[:1] % 3])


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_few_bits_are_not_stretched(tmp_path, bits):
    camera_files.grey_png(tmp_path / "a.png", BYTES[0] % 2**bits, bits)
    np.testing.assert_array_equal(open_stack(tmp_path / "a.png").read(), BYTES[:1] % 2**bits)


@pytest.mark.parametrize("frames", [FRAMES, BYTES], ids=["16", "8"])
def test_an_animated_png_has_all_its_frames(tmp_path, frames):
    (tmp_path / "a.png").write_bytes(imagecodecs.apng_encode(frames, photometric="gray"))
    np.testing.assert_array_equal(open_stack(tmp_path / "a.png").read(), frames)


def test_netpbm_counts_are_kept_in_text_in_colour_and_in_streams(tmp_path):
    text = " ".join(map(str, FRAMES[0].ravel()))
    (tmp_path / "a.pgm").write_text(f"P2\n# 12 bits\n64 48\n4095\n{text}\n")
    colours = FRAMES[:3].transpose(1, 2, 0).astype(">u2")
    (tmp_path / "b.ppm").write_bytes(b"P6 64 48 4095\n" + colours.tobytes())
    (tmp_path / "c.pgm").write_bytes(b"".join(b"P5 64 48 255\n" + f.tobytes() for f in BYTES))
    np.testing.assert_array_equal(open_stack(tmp_path / "a.pgm").read(), FRAMES[:1])
    np.testing.assert_array_equal(
        open_stack(tmp_path / "b.ppm", channel="blue").read(), FRAMES[2:3]
    )
    np.testing.assert_array_equal(open_stack(tmp_path / "c.pgm").read(), BYTES)


@pytest.mark.parametrize("plugin", [hdf5plugin.Blosc, hdf5plugin.Bitshuffle, hdf5plugin.Zstd])
def test_linked_and_compressed_parts_are_read_in_place_of_the_flat_field(tmp_path, plugin):
    with h5py.File(tmp_path / "master.h5", "w") as master:
        master["flat"] = np.ones((48, 64))
        master.create_dataset("detector/x_pixel_size", data=75e-6).attrs["units"] = "m"
        master["loop"] = h5py.SoftLink("/")
        for part in (1, 2):
            with h5py.File(tmp_path / f"{part}.h5", "w") as file:
                file.create_dataset("data", data=FRAMES[3 * part - 3 : 3 * part], **plugin())
            master[f"entry/data_{part:06}"] = h5py.ExternalLink(f"{part}.h5", "data")
    np.testing.assert_array_equal(open_stack(tmp_path / "master.h5").read(), FRAMES)
    assert open_stack(tmp_path / "master.h5").pixel_size == 75
    (tmp_path / "2.h5").unlink()
    with pytest.raises(InputError, match=r"2\.h5, which is absent"):
        open_stack(tmp_path / "master.h5")


@pytest.mark.parametrize("fault", [None, "file", "dataset", "short", "unwritten", "unmapped"])
def test_a_virtual_dataset_is_read_only_if_it_is_whole(tmp_path, fault):
    layout = h5py.VirtualLayout(FRAMES.shape, "u2")
    layout[:3] = h5py.VirtualSource("0.h5", "data", (3, 48, 64))
    if fault != "unmapped":
        layout[3:] = h5py.VirtualSource("1.h5", "data", (3, 48, 64))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("frames", layout)
    with h5py.File(tmp_path / "0.h5", "w") as file:
        file["data"] = FRAMES[:3]
    with h5py.File(tmp_path / ("other.h5" if fault == "file" else "1.h5"), "w") as file:
        count = 2 if fault == "short" else 3
        name = "other" if fault == "dataset" else "data"
        data = file.create_dataset(name, (count, 48, 64), "u2", chunks=(1, 48, 64))
        data[: count - (fault == "unwritten")] = FRAMES[3 : 3 + count - (fault == "unwritten")]
    if fault is None:
        np.testing.assert_array_equal(open_stack(tmp_path / "all.h5").read(), FRAMES)
    else:
        with pytest.raises(InputError, match="Copy all files"):
            open_stack(tmp_path / "all.h5")


@pytest.mark.parametrize("name", ["a.h5", "2.zarr", "3.zarr", "sharded.zarr"])
def test_chunks_that_were_never_written_are_refused(tmp_path, name):
    layout = {"shape": FRAMES.shape, "dtype": "u2", "chunks": (2, 24, 64)}
    if name == "a.h5":
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("frames", **layout)[:4] = FRAMES[:4]
    else:
        layout |= {"zarr_format": int(name[0])} if name[0].isdigit() else {"shards": (8, 48, 64)}
        zarr.create_array(tmp_path / name, **layout)[:4] = FRAMES[:4]
    with pytest.raises(InputError, match=r"absent, the first at \(4, 0, 0\)"):
        load_frames(tmp_path / name).to_array()
    np.testing.assert_array_equal(load_frames(tmp_path / name, slice=":4").to_array(), FRAMES[:4])


def test_matlab_lists_of_frames_are_stacks(tmp_path):
    movie = np.array([(frame, 0) for frame in FRAMES], [("cdata", object), ("colormap", object)])
    scipy.io.savemat(tmp_path / "struct.mat", {"movie": movie})
    with h5py.File(tmp_path / "cell.mat", "w", userblock_size=512) as file:
        cells = [[file.create_dataset(f"#refs#/{n}", data=f.T).ref] for n, f in enumerate(FRAMES)]
        file.create_dataset("frames", data=cells, dtype=h5py.ref_dtype)
        file["frames"].attrs["MATLAB_class"] = np.bytes_("cell")
    for name in ("struct.mat", "cell.mat"):
        np.testing.assert_array_equal(open_stack(tmp_path / name).read(), FRAMES)
