import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import savgol_filter

from scatterscope import InputError, load_frames
from scatterscope.frames.background import SavitzkyGolay
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.preparation import Preparation


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def codes(frames):
    frames.to_array()
    return [finding.code for finding in frames.findings]


@given(st.integers(1, 6), st.integers(6, 23), st.integers(6, 23))
def test_binning_is_the_mean_of_each_whole_block(k, height, width):
    frames = np.random.default_rng(k).integers(0, 2**16, (3, height, width), dtype=np.uint16)
    blocks = frames[:, : height // k * k, : width // k * k].reshape(3, height // k, k, -1, k)
    np.testing.assert_allclose(bin_frames(frames, k), blocks.mean(axis=(2, 4)), rtol=1e-6)


@given(st.integers(0, 9), st.integers(-9, -1), st.integers(1, 4), st.integers(0, 5))
def test_a_slice_and_a_region_select_as_numpy_does(start, stop, step, x):
    frames = noise(20, 9, 14)
    prepared = load_frames(frames, slice=f"{start}:{stop}:{step}", region=f"{x},2,7,5")
    np.testing.assert_array_equal(prepared.to_array(), frames[start:stop:step, 2:7, x : x + 7])
    np.testing.assert_array_equal(prepared.index, np.arange(20)[start:stop:step])


def test_flat_and_background_are_undone_and_a_live_frame_is_prepared_alike():
    light, level = noise(6, 9, 14) + 20, noise(9, 14, seed=1) + 50
    gain = 1 + 0.1 * noise(9, 14, seed=2)
    camera = (light + level) * gain
    before = camera.copy()
    frames = load_frames(
        camera, flat=1000 * gain, background=level * gain, bin=2, region=(1, 0, 13, 9)
    )
    expected = light[:, :, 1:] * gain[:, 1:].mean()
    np.testing.assert_allclose(frames.read(binned=False), expected, rtol=1e-5)
    np.testing.assert_allclose(frames.to_array(), bin_frames(expected, 2), rtol=1e-5)
    whole = frames.read(subtract=False) - frames.background.to_array()
    np.testing.assert_allclose(whole, frames.to_array(), rtol=1e-5)
    steps = frames.preparation
    live = Preparation.restore(json.loads(json.dumps(steps.settings())), steps.arrays())
    np.testing.assert_allclose(live.apply(camera[3]), frames.to_array()[3], rtol=1e-5)
    np.testing.assert_array_equal(camera, before)


@pytest.mark.parametrize(("window", "tolerance"), [(21, 1e-5), (275, 0.05)])
def test_the_filter_over_time_is_scipys_savitzky_golay(window, tolerance):
    background, times = noise(1100, 2, 3), np.arange(1100)
    estimate = np.zeros_like(background)
    SavitzkyGolay(lambda a, b: background[a:b], times, 6, window).subtract(estimate, times)
    expected = savgol_filter(background.astype(float), window, 3, axis=0)
    np.testing.assert_allclose(-estimate, expected, atol=2 * tolerance)
    np.testing.assert_allclose(-estimate[5::11], expected[5::11], atol=1e-5)


def test_a_drifting_background_is_removed_from_a_sequence_by_default():
    time = np.arange(8000)[:, None, None]
    frames = 1000 + 100 * np.sin(time / 700 + noise(6, 8)) + noise(8000, 6, 8, seed=1)
    frames[1::2, 2, 3] += 40
    options = {"sequence": "background,static", "bin": 2}
    left = load_frames(frames, **options).to_array()
    assert left[:, 1, 1].mean() == pytest.approx(10, abs=0.05)
    assert left.std(axis=0) == pytest.approx(0.5, rel=0.05)
    residuals = load_frames(frames, **options).background_residuals.to_array()
    assert (residuals.mean(), residuals.std()) == pytest.approx((0, 0.5), abs=0.02)
    assert load_frames(frames, background_method="mean", **options).to_array().std() > 50


def test_chunks_do_not_depend_on_where_reading_starts():
    frames = load_frames(noise(3000, 64, 64), sequence="background,static")
    chunks = list(frames.chunks())
    assert len(chunks) > 1
    np.testing.assert_allclose(np.concatenate(chunks)[700:1300], frames.read(700, 1300), atol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
def test_a_value_that_is_not_finite_is_refused_with_its_frame(value):
    frames = np.ones((9, 4, 6))
    frames[7, 1, 1] = value
    with pytest.raises(InputError, match="frame 7 holds NaN"):
        load_frames(frames, slice="3:", bin=2).to_array()
    assert load_frames(frames, region="2,0,4,4").to_array().mean() == 1


@pytest.mark.parametrize("top", [4095, 3000])
def test_saturation_is_seen_in_the_raw_counts(top):
    light = np.random.default_rng(0).exponential(600, (300, 16, 16)).astype(np.uint16)
    assert codes(load_frames(light, bin=4)) == []
    clipped = load_frames(np.minimum(light, top), bin=4, background=light[0])
    assert codes(clipped) == codes(clipped) == ["saturation"]
    assert f"{np.sum(light >= top):,} pixel values" in clipped.findings[0].message


@pytest.mark.parametrize("rate", [0.01, 0.5, 20])
def test_photon_counts_are_not_saturation(rate):
    assert codes(load_frames(np.random.default_rng(0).poisson(rate, (2000, 8, 8)))) == []


def test_blank_frames_among_bright_ones_are_reported():
    frames = 1000 + noise(50, 8, 8)
    frames[40:] = 0
    assert codes(load_frames(frames)) == ["blank_frames"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bin": 0}, "--bin"),
        ({"bin": 9}, "at most 8"),
        ({"bin": 1.5}, "whole"),
        ({"binning": 2}, "frame option"),
        ({"region": "0,0,13,8"}, "does not lie"),
        ({"region": "0:4,0:4"}, "X,Y,WIDTH,HEIGHT"),
        ({"slice": "100"}, "START:STOP"),
        ({"slice": "50:"}, "none of its"),
        ({"slice": "::-1"}, "negative step"),
        ({"stream": "static"}, "Add --sequence"),
        ({"sequence": "static"}, "two streams"),
        ({"sequence": "a,b"}, "--stream"),
        ({"sequence": "background,static", "stream": "statik"}, "Did you mean 'static'"),
        ({"sequence": "background,static", "background": np.ones((8, 12))}, "drop --background"),
        ({"background": np.ones((8, 10))}, "8×10, but the frames are 8×12"),
        ({"background": np.ones((8, 12)), "background_method": "savgol"}, "for each of the 40"),
        ({"background_window": 100}, "no background"),
        ({"flat": np.zeros((8, 12))}, "dark or negative"),
        ({"channel": "red"}, "--channel"),
    ],
)
def test_bad_options_are_refused_by_name(options, cause):
    with pytest.raises(InputError, match=cause):
        load_frames(noise(40, 8, 12), **options)


def test_a_few_clipped_speckles_or_cosmic_rays_are_not_worth_a_finding():
    light = np.random.default_rng(0).exponential(4095 / np.log(1 / 4e-6), (300, 128, 128))
    assert 10 < np.sum(light >= 4095) < 40
    assert codes(load_frames(light.clip(max=4095).astype(np.uint16))) == []
    dim = np.random.default_rng(0).poisson(20, (2000, 8, 8)).astype(np.uint16)
    dim[::400, 3, 3] = 4095
    assert codes(load_frames(dim)) == []


@pytest.mark.parametrize("floor", [100, 3300])
def test_the_clipped_peak_of_a_small_target_on_a_large_sensor_is_reported(floor):
    distance = np.hypot(*np.mgrid[-256:256, -256:256])
    light = floor + (4095 - floor) * 1.1 * np.exp(-(distance**2) / 4)
    frames = np.random.default_rng(0).normal(light, 10, (8, 512, 512)).clip(max=4095)
    assert np.mean(frames == 4095) < 5e-6
    assert codes(load_frames(frames.astype(np.uint16))) == ["saturation"]


def test_dead_pixels_of_a_flat_field_are_named_and_left_uncorrected():
    flat = np.full((20, 20), 500.0)
    flat[3, 4] = 0
    frames = load_frames(np.full((3, 20, 20), 7.0), flat=flat)
    assert codes(frames) == ["dead_pixels"]
    np.testing.assert_allclose(frames.to_array(), 7)
