"""Properties of the score method's building blocks."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from scatterscope.bound.features.maps import Pointwise
from scatterscope.bound.features.trial import free_of_pattern
from scatterscope.bound.information import Moments, cross_fit
from scatterscope.scene.derivative import gradient
from scatterscope.scene.design import candidates
from scatterscope.scene.modes import smooth_modes
from scatterscope.stats.correlation import correlation_times

sides = st.integers(3, 30)


@given(sides, sides, st.floats(-1e6, 1e6))
def test_a_constant_has_exactly_no_slope(rows, columns, level):
    assert not gradient(np.full((rows, columns), level)).any()


@given(sides, sides, st.floats(-9, 9), st.floats(-9, 9))
def test_a_quadratic_is_differentiated_exactly_up_to_the_edges(rows, columns, a, b):
    y, x = np.mgrid[:rows, :columns]
    assert gradient(a * x**2 + b * x * y) == pytest.approx(
        np.stack([2 * a * x + b * y, b * x]), abs=1e-8
    )


@given(sides, sides, st.integers(0, 99))
def test_modes_are_orthonormal_whatever_their_focus(rows, columns, seed):
    focus = np.random.default_rng(seed).random((rows, columns)) ** 20
    modes = smooth_modes((rows, columns), 9, [1], [0], focus)
    maps = modes.expand(torch.eye(9, dtype=torch.float64), 1)
    assert modes(maps).numpy() == pytest.approx(np.eye(9), abs=1e-9)


@given(st.integers(0, 99))
def test_the_pointwise_response_is_the_derivative_of_the_maps(seed):
    rng, maps = np.random.default_rng(seed), Pointwise()
    u, motion = (
        torch.tensor(rng.normal(size=(5, 3, 4))),
        torch.tensor(rng.normal(size=(1, 2, 3, 4))),
    )
    nudge = 1e-6 * (motion[0, 0] + motion[0, 1] * u)
    expected = (maps(u + nudge) - maps(u - nudge)).mean(0) / 2e-6
    assert maps.respond(u, motion)[1][0].numpy() == pytest.approx(expected.numpy(), abs=1e-6)


def test_cross_fitting_removes_both_biases_of_the_plain_estimate(device):
    rng, features, estimates = np.random.default_rng(0), 60, []
    for _ in range(60):
        noise = rng.normal(size=(10, 40, features))
        slopes = np.eye(features)[0] + rng.normal(0, 0.3, (10, features))
        tensors = (
            torch.tensor(m, device=device) for m in (slopes[:, None, :, None], noise.mT @ noise)
        )
        moments = Moments(*tensors, np.full(10, 40), np.zeros(features))
        estimates.append(cross_fit(moments, [features])[0].fisher[0, 0])
    # The plain estimate averages (1 + 60 × 0.3²/10) / (1 − 60/400) = 1.8.
    assert np.mean(estimates) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("keep", [0, 0.5, 0.9])
def test_the_correlation_time_of_an_autoregression_is_found(keep):
    series = signal.lfilter(
        [1], [1, -keep], np.random.default_rng(0).normal(size=(20_000, 8)), axis=0
    )
    assert correlation_times(series).mean() == pytest.approx((1 + keep) / (1 - keep), rel=0.1)


@given(st.floats(0.01, 1))
def test_central_differences_keep_the_share_that_theory_gives_for_a_gaussian_spot(sharpness):
    (design,) = candidates(np.repeat([-1.0, 0, 1], 100)[:, None])
    expected = (1 - np.exp(-2 * sharpness)) / (2 * sharpness)
    assert design.stencil.kept(np.array([sharpness]))[0] == pytest.approx(expected, rel=0.03)


def test_a_trace_of_pattern_in_a_fit_that_found_nothing_does_not_spoil_the_next():
    def fit(fisher, static):
        return SimpleNamespace(fisher=np.eye(2) * fisher, static=np.eye(2) * static)

    fits = [fit(0, 0.0005), fit(3, 0), fit(-9, 12), fit(5, 0)]
    assert free_of_pattern(fits) == fits[:2]
