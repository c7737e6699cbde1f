"""Cameras' own formats and headerless files give back their frames and their calibration."""

import camera_files
import numpy as np
import pytest
from astropy.io import fits

from scatterscope import InputError, info, load_frames
from scatterscope.frames.opening import open_stack
from scatterscope.frames.readers.nd2 import _copy_channel

FRAMES = np.random.default_rng(0).integers(0, 60_000, (11, 12, 18), dtype=np.uint16)


def fits_units(path, units):
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto(path)


WRITERS = {
    "a.czi": camera_files.czi,
    "zstd.czi": lambda path, frames: camera_files.czi(path, frames, "zstd1:ExplicitLevel=1"),
    "cube.fits": fits.writeto,
    "extensions.fits": lambda path, frames: fits_units(path, map(fits.ImageHDU, frames)),
    "rice.fits.fz": lambda path, frames: fits_units(path, [fits.CompImageHDU(frames)]),
    "winspec.SPE": camera_files.spe,
    "lightfield.spe": lambda path, frames: camera_files.spe(path, frames, stamps=True),
    "a.seq": camera_files.seq,
    "a.cine": camera_files.cine,
    "new.dcimg": camera_files.dcimg,
    "old.dcimg": lambda path, frames: camera_files.dcimg(path, frames, old=True),
    "run_MMStack.ome.tif": camera_files.micro_manager,
    "crashed.ome.tif": lambda path, frames: camera_files.micro_manager(path, frames, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_frames_come_back_as_written(tmp_path, name):
    WRITERS[name](tmp_path / name, FRAMES)
    stack = open_stack(tmp_path / name)
    assert (stack.shape, stack.dtype, stack.findings) == (FRAMES.shape, np.uint16, ())
    np.testing.assert_array_equal(stack.read(), FRAMES)
    np.testing.assert_array_equal(stack.stored(np.array([1, 2, 9])), FRAMES[[1, 2, 9]])
    if name.endswith((".seq", ".cine", ".dcimg", ".tif")):
        assert stack.frame_time == pytest.approx(0.02, rel=1e-5)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.8, 0.93])
@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_short_is_refused_or_says_so(tmp_path, name, share):
    WRITERS[name](path := tmp_path / name, FRAMES)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    try:
        read = (frames := load_frames(path)).to_array()
    except InputError as error:
        assert name in str(error)
    else:
        np.testing.assert_array_equal(read, FRAMES[: len(read)])
        assert len(read) == len(FRAMES) or frames.findings[0].code == "incomplete_recording"


def test_fits_floats_that_compression_rounded_are_reported(tmp_path):
    fits_units(tmp_path / "a.fits", [fits.CompImageHDU(FRAMES.astype(np.float32) / 7)])
    assert [f.code for f in open_stack(tmp_path / "a.fits").findings] == ["lossy_compression"]


@pytest.mark.parametrize(
    ("layout", "dtype", "offset"),
    [("18x12:uint16", "<u2", 0), ("18X12:uint16be:7", ">u2", 7), ("18x12:>f4:512", ">f4", 512)],
)
def test_a_headerless_file_is_read_by_its_layout(tmp_path, layout, dtype, offset):
    for number, part in enumerate((FRAMES[:4], FRAMES[4:])):
        (tmp_path / f"run{number}.bin").write_bytes(bytes(offset) + part.astype(dtype).tobytes())
    (tmp_path / "settings.txt").write_text("exposure")
    np.testing.assert_array_equal(load_frames(tmp_path, raw=layout).to_array(), FRAMES)
    dark = load_frames(tmp_path / "run0.bin", raw=layout, background=tmp_path / "run1.bin")
    np.testing.assert_allclose(dark.to_array(), FRAMES[:4] - FRAMES[4:].mean(axis=0), atol=0.01)


@pytest.mark.parametrize(
    ("layout", "cause"),
    [(None, "bfconvert.*--raw"), ("17x12:uint16", "no whole number"), ("18x12:u8", "WIDTHxHEIGHT")],
)
def test_a_headerless_file_without_its_layout_is_refused(tmp_path, layout, cause):
    FRAMES.tofile(tmp_path / "a.raw")
    with pytest.raises(InputError, match=cause):
        info(tmp_path / "a.raw", raw=layout)


@pytest.mark.parametrize("dtype", ["u1", "<u2", "<f4"])
@pytest.mark.parametrize(("channels", "padding"), [(1, 0), (2, 0), (2, 1), (3, 0), (4, 0)])
def test_each_of_nd2s_interleaved_channels_is_copied_exactly(dtype, channels, padding):
    stored = np.frombuffer(np.random.default_rng(0).bytes(640), dtype)
    pixels = stored[: 5 * (7 + padding) * channels].reshape(5, -1, channels)[:, :7]
    for channel in range(channels):
        _copy_channel(pixels.transpose(2, 0, 1), channel, out := np.empty((5, 7), dtype))
        np.testing.assert_array_equal(out, pixels[..., channel])
