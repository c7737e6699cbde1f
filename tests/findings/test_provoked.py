"""Findings of `bound` and `speckle`, provoked by recordings that are made here."""

import numpy as np
import pandas as pd
import pytest
from scipy import fft

from scatterscope import (
    estimate_bound,
    evaluate_positions,
    measure_speckle,
    predict_positions,
    train_localiser,
)

Y, X = np.mgrid[:24, :24] - 11.5


def spot(x=0.0, photons=20_000):
    x = np.asarray(x)[..., None, None]
    return photons / (8 * np.pi) * np.exp(-((X - x) ** 2 + Y**2) / 8)


def counts(light, frames=200, seed=0):
    shape = (frames, *np.shape(light)[-2:])
    return np.random.default_rng(seed).poisson(np.broadcast_to(light, shape)).astype(np.uint16)


def found(result):
    return {finding.code: finding.message for finding in result.findings}


def bound(frames=None, **options):
    return estimate_bound(frames, learn=False, **options)


def test_a_plain_recording_has_no_finding_but_its_length():
    assert set(found(bound(counts(spot() + 20)))) <= {"few_frames"}


def test_a_vibrating_target_is_said_to_move():
    shifts = np.random.default_rng(1).normal(0, 0.3, 200)
    result = bound(counts(spot(shifts) + 20))
    assert "moving_target" in found(result)
    assert result.motion[0] == pytest.approx(shifts.std(), rel=0.05)


def test_a_frame_unlike_the_others_is_named():
    frames = counts(spot() + 20)
    frames[77] = counts(spot(-3, 10_000) + spot(3, 10_000) + 20, 1)[0]
    assert ": 77." in found(bound(frames))["outlying_frames"]


def test_vignetting_under_the_target_is_said_to_be_left_out():
    y, x = np.mgrid[:48, :48] - 23.5
    light = np.pad(spot(), 12) + 1000 * np.exp(-(x**2 + y**2) / 1500)
    assert "smooth_background" in found(bound(counts(light)))


@pytest.mark.parametrize("ratio", [1, 1.3])
def test_a_background_recorded_in_other_light_is_said_to_be_scaled(ratio):
    pattern = 100 + 60 * np.sin(X / 2) * np.cos(Y / 3)
    result = bound(counts(spot() + ratio * pattern), background=counts(pattern, seed=1))
    assert ("background_rescaled" in found(result)) == (ratio != 1)


@pytest.mark.parametrize("gain", [1, 1.2])
def test_a_change_of_the_light_between_two_positions_is_said_to_be_left_out(gain):
    minus, plus = counts(spot(-0.2) + 20), counts(gain * (spot(0.2) + 20), seed=1)
    assert ("brightness_left_out" in found(bound(minus=minus, plus=plus, step=0.2))) == (gain != 1)


def test_two_parameters_with_one_effect_have_no_bound():
    labels = pd.DataFrame(np.random.default_rng(1).uniform(-0.3, 0.3, (300, 2)), columns=["a", "b"])
    result = bound(counts(spot(labels.sum(axis=1)) + 20, 300), labels=labels, parameter=["a", "b"])
    assert result.crb == (None, None)
    assert result.findings[0].code == "confounded_parameters"


def test_two_sets_far_apart_ask_for_a_third_until_it_is_given():
    random, slope = np.random.default_rng(0), np.linspace(-2, 2, 6)
    minus, middle, plus = (random.normal(value * slope, 1, (400, 6)) for value in (-1, 0, 1))
    assert "step_unchecked" in found(bound(minus=minus, plus=plus, step=1))
    assert "step_unchecked" not in found(bound(middle, minus=minus, plus=plus, step=1))


def test_estimates_are_not_set_against_the_bound_of_other_binning_unannounced():
    frames, labels = counts(spot() + 20), np.zeros((200, 2))
    estimates = predict_positions(train_localiser(frames, arch="fit").model, frames)
    for binning in (1, 2):
        graded = evaluate_positions(estimates, labels, bound=bound(frames, bin=binning))
        assert ("different_preparation" in found(graded)) == (binning == 2)


def speckle(frames, size, memory=0.0):
    """Grains of 3 pixels, whose field keeps the share `memory` from frame to frame."""
    noise = np.random.default_rng(0).normal(size=(frames, size, size, 2)) @ [1, 1j]
    for t in range(1, frames):
        noise[t] = memory * noise[t - 1] + (1 - memory**2) ** 0.5 * noise[t]
    pupil = np.hypot(*np.meshgrid(*[fft.fftfreq(size)] * 2)) < 0.17
    return np.abs(fft.ifft2(noise * pupil)) ** 2


def test_plain_speckle_has_no_finding():
    assert not measure_speckle(speckle(20, 64, memory=0.7)).findings


def test_one_small_frame_has_few_grains():
    assert "few_grains" in found(measure_speckle(speckle(1, 48)))


def test_speckle_that_is_new_in_every_frame_gets_an_upper_limit():
    result = measure_speckle(speckle(20, 64))
    assert "decay_unresolved" in found(result)
    assert "less than one frame" in result.summary()[0][1]


def test_overexposed_speckle_does_not_follow_the_gamma_law():
    light = speckle(8, 64)
    assert "not_gamma" in found(measure_speckle(light.clip(max=light.mean()), offset=0))


def test_only_binned_frames_are_told_to_bin_less():
    light = speckle(4, 128)
    assert "Bin less" in found(measure_speckle(light, bin=2))["undersampled"]
    assert "Bin" not in found(measure_speckle(light[:, ::2, ::2]))["undersampled"]
