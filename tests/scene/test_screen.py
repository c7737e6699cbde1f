"""What is not light is left out and named, and what is light stays."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft

from scatterscope import estimate_bound, load_frames, measure_speckle
from scatterscope.scene.screen import screen
from scatterscope.simulate.situations import gaussian_spot

RATE = 100 + 3000 * gaussian_spot(20, 0.3, 0, 1.3)
NUMBERS = np.arange(200)[:, None]


def frames():
    return np.random.default_rng(0).poisson(RATE, (200, 20, 20)).astype(np.float32)


def speckle(count, seed=0, side=48):
    k = fft.fftfreq(side)
    noise = np.random.default_rng(seed).normal(size=(count, side, side, 2)) @ [1, 1j]
    return 1e5 * np.abs(fft.ifft2(noise * (np.hypot(k, k[:, None]) < 0.15))) ** 2


def codes(screened):
    return {finding.code for finding in screened.findings}


@pytest.mark.parametrize(
    ("code", "where", "values"),
    [
        ("counter_pixels", np.s_[0, :1], NUMBERS),
        ("counter_pixels", np.s_[-1, -3:], NUMBERS * [1, 17, 333] % 256 * 40),
        ("masked_pixels", np.s_[15:, :4], np.nan),
        ("masked_pixels", np.s_[:, 2], 0),
        ("hot_pixels", np.s_[4, 5:6], np.random.default_rng(1).poisson(160, (200, 1))),
    ],
    ids=["counter", "time stamp", "NaN corner", "dead column", "warm pixel"],
)
def test_pixels_that_are_not_light_are_masked(code, where, values):
    stack, expected = frames(), np.zeros((20, 20), bool)
    stack[:, *where], expected[where] = values, True
    screened = screen(load_frames(stack))
    assert codes(screened) == {code}
    assert (screened.bad_pixels == expected).all()
    assert len(screened) == 200
    assert screened.to_array()[:, expected] == pytest.approx(100, abs=5)


@pytest.mark.parametrize(
    ("code", "where", "value"),
    [
        ("blank_frames", np.s_[:], 0),
        ("blank_frames", np.s_[:], np.random.default_rng(1).normal(50, 1, (20, 20))),
        ("half_written_frames", np.s_[14:], 0),
        ("half_written_frames", np.s_[14:], frames()[69, 14:]),
        ("cosmic_rays", np.s_[9, 8:11], 9000),
        ("missing_values", np.s_[3, 3], np.inf),
        ("repeated_frames", np.s_[:], frames()[3]),
    ],
    ids=["zeros", "shutter closed", "cut short", "stale rows", "ray", "infinity", "copy"],
)
def test_broken_frames_are_left_out_by_number(code, where, value):
    stack = frames()
    stack[70][where] = value
    screened = screen(load_frames(stack))
    assert codes(screened) == {code}
    assert set(range(200)) - set(screened.index) == {70}
    assert ": 70." in screened.findings[0].message


def test_rays_in_most_frames_cost_their_pixels_and_not_the_frames():
    stack, rng = frames(), np.random.default_rng(2)
    stack[np.arange(150), *rng.integers(0, 20, (2, 150))] = 50_000
    screened = screen(load_frames(stack))
    assert len(screened) > 190
    assert screened.to_array().max() < 2 * RATE.max()


@given(st.integers(0, 999), st.integers(1, 80), st.floats(-2, 5), st.floats(-2, 2))
def test_photons_of_any_brightness_all_stay(seed, count, photons, floor):
    rng = np.random.default_rng(seed)
    rate = 10**floor + 10**photons * gaussian_spot(16, *rng.normal(0, 0.5, (2, count)), 0.9)
    screened = screen(load_frames(rng.poisson(rate), frame_axis=0))
    assert len(screened) == count
    assert not screened.bad_pixels.any()


@given(st.integers(0, 999), st.integers(1, 60))
def test_the_brightest_grains_of_speckle_stay(seed, count):
    assert not codes(screen(load_frames(speckle(count, seed), frame_axis=0)))


def test_speckle_statistics_ignore_blank_frames_counters_and_masks():
    stack = speckle(100)
    clean = measure_speckle(stack)
    stack[40], stack[:, 0, 0], stack[:, 30:, :10] = 0, 300 * np.arange(100), np.nan
    found = measure_speckle(stack)
    assert found.contrast == pytest.approx(clean.contrast, rel=0.015)
    assert {"blank_frames", "counter_pixels", "masked_pixels"} <= codes(found)


def test_a_clock_among_detectors_gives_no_information():
    x = np.linspace(-1, 1, 1000)[:, None]
    samples = np.column_stack([np.random.default_rng(0).normal(x, 1, (1000, 4)), np.arange(1000)])
    result = estimate_bound(
        samples, labels=pd.DataFrame(x, columns=["x"]), parameter="x", learn=False
    )
    assert result.crb[0] == pytest.approx(1 / 2, rel=0.2)
    assert "counter_pixels" in codes(result)
