"""The parts of the fitted model, against theory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from scatterscope.scene.noise_law import fit_noise_law
from scatterscope.scene.shift import PAD, Template, shift_matrices, shift_slopes
from scatterscope.scene.spline import choose_spline
from scatterscope.simulate.situations import gaussian_spot
from scatterscope.stats.correlation import revival, typical_correlation_time
from scatterscope.stats.jackknife import linear_pseudo_values, others, pseudo_values

offsets = st.floats(-0.5, 0.5)


@given(st.integers(7, 40), st.floats(-2, 2))
def test_a_constant_is_shifted_exactly(size, shift):
    assert shift_matrices(size, np.array([shift])).sum(axis=2) == pytest.approx(1, abs=1e-4)


@given(offsets, offsets, st.floats(0.9, 2.5), st.floats(3, 6))
def test_a_spot_is_shifted_and_differentiated_at_any_brightness(x, y, sigma, photons):
    def rate(right, down):
        return 2 + 10**photons * gaussian_spot(24, right, down, sigma)

    template = Template.of(rate(0, 0), rate(0, 0), knee=2)
    (moved,), ((slope, _),) = template.shifted(np.array([[x, y]]))
    inner = np.s_[PAD:-PAD, PAD:-PAD]
    truth, true_slope = rate(x, y)[inner], (rate(x + 1e-4, y) - rate(x - 1e-4, y))[inner] / 2e-4
    assert ((np.sqrt(moved) - np.sqrt(truth)) ** 2).sum() < 2e-4 * truth.sum()
    assert (slope**2 / moved).sum() == pytest.approx((true_slope**2 / truth).sum(), rel=0.03)


@given(st.integers(0, 99), st.floats(0.2, 8), st.floats(0, 30))
def test_the_noise_law_of_a_camera_follows_from_twenty_frames(seed, gain, read):
    rng, light = np.random.default_rng(seed), np.geomspace(20, 5000, 900).reshape(30, 30)
    frames = 100 + gain * rng.poisson(light, (20, 30, 30)) + rng.normal(0, read, (20, 30, 30))
    law = fit_noise_law(frames.mean(axis=0), frames.var(axis=0, ddof=1), 20)
    assert law(100 + gain * light) == pytest.approx(gain**2 * light + read**2, rel=0.15)


@pytest.mark.parametrize("turns", [0.3, 4, 20])
def test_the_spline_has_the_slope_of_a_sine_of_any_period(turns):
    x, rate = np.linspace(0, 1, 1500), 2 * np.pi * turns
    values = np.random.default_rng(0).normal(np.sin(rate * x), 0.02)[:, None]
    spline = choose_spline(x, values)
    slope = spline.basis(x, 1) @ np.linalg.lstsq(spline.basis(x), values)[0]
    assert slope[200:-200, 0] == pytest.approx(rate * np.cos(rate * x[200:-200]), abs=0.06 * rate)


@given(st.integers(0, 99), st.integers(2, 10))
def test_the_pseudo_values_of_a_mean_are_the_means_of_the_blocks(seed, blocks):
    values = np.random.default_rng(seed).normal(size=(blocks, 6, 3))
    means, flat = values.mean(axis=1), values.reshape(-1, 3)
    weights, block = np.full(len(flat), 1 / len(flat)), np.repeat(np.arange(blocks), 6)
    assert pseudo_values(flat.mean(axis=0), others(means)) == pytest.approx(means)
    linear = linear_pseudo_values(flat.mean(axis=0), weights, flat - flat.mean(axis=0), block)
    assert linear == pytest.approx(means)


@pytest.mark.parametrize("keep", [0, 0.8])
def test_an_autoregression_has_its_correlation_time_across_gaps_and_never_comes_round(keep):
    noise = np.random.default_rng(0).normal(size=(4000, 30))
    times = np.flatnonzero(np.arange(4000) % 200 < 120)
    series = signal.lfilter([1], [1, -keep], noise, axis=0)[times]
    expected = (1 + keep) / (1 - keep)
    assert typical_correlation_time(series, times) == pytest.approx(expected, rel=0.15)
    assert revival(series, times) is None


def test_a_bright_target_gives_no_slope_to_the_dark_edge_far_from_it():
    line = 1e4 * np.exp(-0.5 * ((np.arange(112) - 56) / 8) ** 2)
    across = shift_slopes(np.tile(line, (8, 1)))[0]
    assert np.abs(across[:, [0, 1, -2, -1]]).max() < 0.1
