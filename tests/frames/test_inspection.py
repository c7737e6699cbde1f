"""`info` and `prepare` name what is broken, and keep it."""

import numpy as np
import pytest

from scatterscope import InputError, info, load_frames, prepare
from scatterscope.frames.stack import FrameStack
from scatterscope.scene.screen import screen

FAULTS = ["blank_frames", "cosmic_rays", "counter_pixels", "half_written_frames"]


def spot(count=120, seed=0):
    y, x = np.mgrid[:32, :40]
    light = 100 + 900 * np.exp(-((x - 20) ** 2 + (y - 16) ** 2) / 30)
    return np.random.default_rng(seed).poisson(light, (count, 32, 40)).astype(np.uint16)


def broken():
    frames = spot()
    frames[:, 0, 0] = 1000 + np.arange(len(frames))
    frames[17], frames[40, 20:], frames[77, 5, 30] = 0, 0, 30_000
    return frames


def masked(frames):
    frames = frames.astype(np.float32)
    frames[:, 14, 18] = np.nan
    return frames


def codes(result):
    return sorted(finding.code for finding in result.findings)


def test_a_clean_recording_has_no_findings():
    assert codes(info(spot())) == []


@pytest.mark.parametrize("options", [{}, {"bin": 2}, {"flat": np.ones((1, 32, 40))}])
def test_info_names_faults_and_counts_every_stored_value(options):
    result = info(frames := broken(), **options)
    assert (result.frames, result.frames_read, codes(result)) == (120, 120, FAULTS)
    assert result.mean == pytest.approx(frames.mean(), rel=1e-9)
    messages = {finding.code: finding.message for finding in result.findings}
    assert "blank, 1 in all: 17. They are kept" in messages["blank_frames"]
    assert not any("were left out" in message for message in messages.values())


def test_info_reads_each_frame_once_besides_the_screens_sample():
    frames, asked = spot(2000), []
    stack = FrameStack("run", frames.shape, frames.dtype, lambda n: asked.extend(n) or frames[n])
    assert info(stack).mean == pytest.approx(frames.mean(), rel=1e-12)
    assert len(asked) < 2000 + 250


def test_info_of_a_region_describes_that_region():
    result = info(frames := broken(), region="10,8,20,10", slice="20:")
    assert result.mean == pytest.approx(frames[20:, 8:18, 10:30].mean(), rel=1e-12)
    assert codes(result) == []


def test_info_gives_the_mean_of_the_values_that_are_finite():
    frames = masked(spot())
    frames[9, 3, 3] = np.inf
    result, finite = info(frames), frames[np.isfinite(frames)]
    assert result.mean == pytest.approx(finite.mean(dtype=float), rel=1e-12)
    assert (result.minimum, result.maximum) == (finite.min(), finite.max())
    assert codes(result) == ["masked_pixels", "missing_values"]


def test_frames_without_any_value_are_refused(tmp_path):
    for command in (info, lambda frames: prepare(frames, tmp_path / "out.npy")):
        with pytest.raises(InputError, match="only NaN"):
            command(np.full((20, 8, 8), np.nan))
    assert not list(tmp_path.iterdir())


def test_prepare_keeps_broken_frames_in_their_places(tmp_path):
    result = prepare(frames := broken(), tmp_path / "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), frames)
    assert codes(result) == FAULTS


def test_prepare_replaces_only_nan(tmp_path):
    frames = masked(clean := spot())
    frames[9, 16, 20], frames[50] = np.nan, np.nan
    result = prepare(frames, tmp_path / "out.npy")
    assert codes(result) == ["blank_frames", "masked_pixels", "missing_values"]
    written, finite = np.load(tmp_path / "out.npy"), np.isfinite(frames)
    np.testing.assert_array_equal(written[finite], frames[finite])
    assert written[0, 14, 18] == pytest.approx(clean[:, 14, 18].mean(), rel=0.02)
    assert written[9, 16, 20] == pytest.approx(1000, rel=0.02)
    # An analysis of the written file still leaves out the pixel and the lost frame.
    again = screen(load_frames(tmp_path / "out.npy"))
    assert again.bad_pixels[14, 18] and 50 not in again.index


def test_a_mask_in_the_background_and_the_flat_field_too(tmp_path):
    dark = np.random.default_rng(1).poisson(100, (60, 32, 40))
    options = {"background": masked(dark), "flat": masked(np.ones((2, 32, 40))), "bin": 2}
    result = prepare(masked(spot()), tmp_path / "out.npy", **options)
    expected = (spot() - dark.mean(axis=0)).reshape(120, 16, 2, 20, 2).mean(axis=(2, 4))
    written = np.load(tmp_path / "out.npy")
    np.testing.assert_allclose(written[:, :7], expected[:, :7], atol=1e-3)
    np.testing.assert_allclose(written.mean(axis=0), expected.mean(axis=0), atol=4)
    assert "masked_pixels" in codes(result)
    assert info(masked(spot()), **options).mean == pytest.approx(result.mean)


def test_frames_that_no_analysis_could_use_are_described_all_the_same():
    result = info(
        np.where(np.eye(30)[:, :, None], 9.0, np.full((30, 30, 16), np.nan)), frame_axis=0
    )
    assert (result.mean, codes(result)) == (9, ["unusable_frames"])


def test_the_summary_starts_with_the_size_and_rounds_the_mean():
    frames = np.random.default_rng(0).integers(0, 40_000, (1200, 6, 10), np.uint16)
    size, values, *_ = info(frames).summary()
    assert size[1].startswith("1,200 frames of 6 × 10 pixels")
    assert values[1].startswith(f"{frames.min()} to {frames.max():,}, with a mean of ")
    assert "." not in values[1]
