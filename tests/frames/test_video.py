import av
import numpy as np
import pytest

from scatterscope import InputError
from scatterscope.frames.opening import open_stack

RAMP = np.add.outer(np.arange(32), np.arange(48))
FRAMES = np.stack([RAMP + 4 * number for number in range(40)]).astype(np.uint8)


def write_video(path, frames, codec, pixel_format, times=None, options=None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options, width=48, height=32, pix_fmt=pixel_format)
        for number, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, "gray16le" if image.itemsize > 1 else "gray")
            frame.pts = number if times is None else times[number]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "frames"),
    [
        ("a.avi", "rawvideo", "gray", FRAMES),
        ("a.avi", "ffv1", "bgr0", FRAMES),
        ("a.mkv", "ffv1", "gray16le", FRAMES * np.uint16(250)),
    ],
)
def test_lossless_video_is_exact_in_any_order_and_refused_when_cut(
    tmp_path, name, codec, pixel_format, frames
):
    write_video(path := tmp_path / name, frames, codec, pixel_format)
    stack = open_stack(path)
    assert (len(stack), stack.findings) == (40, ())
    for start in (30, 5, 35, 0, 10):
        np.testing.assert_array_equal(stack.read(start, start + 5), frames[start : start + 5])
    path.write_bytes(path.read_bytes()[: int(0.8 * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated"):
        open_stack(path).read()


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4")])
def test_lossy_video_keeps_its_levels_and_says_that_it_is_lossy(tmp_path, name, codec):
    write_video(tmp_path / name, FRAMES, codec, "yuv420p")
    stack = open_stack(tmp_path / name)
    assert [finding.code for finding in stack.findings] == ["lossy_compression"]
    # The encoder squeezed the levels into the range of video, which reading does not undo.
    stored = 16 + FRAMES.mean(axis=(1, 2)) * 219 / 255
    np.testing.assert_allclose(stack.read().mean(axis=(1, 2)), stored, atol=3)


def test_a_gap_in_the_time_stamps_is_reported(tmp_path):
    write_video(tmp_path / "a.mkv", FRAMES, "ffv1", "gray", [*range(20), *range(22, 42)])
    (finding,) = open_stack(tmp_path / "a.mkv").findings
    assert finding.code == "dropped_frames" and "about 2 frames" in finding.message


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p", "gbrp"])
@pytest.mark.parametrize(
    "options",
    [
        {"lossless": "1"},
        {"lossless": "1", "error-resilient": "default", "g": "7"},
        {"crf": "4"},
        # The first frames are black, and so cost nothing at the finest quantiser.
        {"b": "20k", "qmin": "0"},
    ],
)
def test_vp9_is_called_lossy_exactly_when_its_values_changed(tmp_path, pixel_format, options):
    noise = np.random.default_rng(0).integers(0, 40, FRAMES[:12].shape, np.uint8)
    frames = (FRAMES[:12] + noise) * (np.arange(12) > 1)[:, None, None]
    write_video(
        exact := tmp_path / "exact.mkv", frames, "ffv1", pixel_format.replace("gbrp", "bgr0")
    )
    options = options | {"cpu-used": "8"}
    write_video(path := tmp_path / "a.webm", frames, "libvpx-vp9", pixel_format, options=options)
    stack = open_stack(path)
    changed = not np.array_equal(stack.read(), open_stack(exact).read())
    assert changed == ("lossless" not in options)
    assert ("lossy_compression" in [finding.code for finding in stack.findings]) == changed
