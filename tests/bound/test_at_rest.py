"""The score method on a target at rest. Each expected J is exact."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from scatterscope import InputError, estimate_bound, load_frames
from scatterscope.bound.features import experiment, learned, trial
from scatterscope.bound.features.local_maps import LocalMaps
from scatterscope.bound.features.maps import trim
from scatterscope.bound.features.tails import Tails
from scatterscope.scene.following import wandering_view
from scatterscope.scene.screen import screen
from scatterscope.scene.targets import Target
from scatterscope.scene.view import View
from scatterscope.simulate.exact import EXACT_MODELS, Grain, Photons, SpecklePixels
from scatterscope.simulate.target import TargetBench

COUNT = 3000
PHOTONS = Photons(shape=(26, 30), width=2.2)
SPOT = PHOTONS.spot()[0]
SLOPE = (PHOTONS.spot((1e-4, 0)) - PHOTONS.spot((-1e-4, 0)))[0] / 2e-4
RADIUS = np.hypot(*np.meshgrid(np.linspace(-0.7, 0.7, 30), np.linspace(-0.7, 0.7, 26)))
NOISE = np.random.default_rng(0).normal(size=SPOT.shape)
GRAINS = np.exp(1.6 * ndimage.gaussian_filter(NOISE, 1.5))


def bound(frames, **options):
    return estimate_bound(frames, **{"learn": False} | options)


def codes(result):
    return {finding.code for finding in result.findings}


def counts(rate, seed=1, count=COUNT):
    return np.random.default_rng(seed).poisson(rate, (count, *rate.shape))


def assert_information(result, truth, tolerance=0.1):
    assert np.diag(result.fisher) == pytest.approx(np.diag(truth), rel=tolerance)


@pytest.fixture(scope="module")
def frames():
    return PHOTONS.sample(COUNT)


@pytest.fixture(scope="module")
def plain(frames):
    return bound(frames)


@pytest.mark.parametrize("name", [name for name in EXACT_MODELS if name not in {"grain", "null"}])
def test_fixed_features_find_the_exact_information(name, device):
    model = EXACT_MODELS[name]
    result = bound(model.sample(4000, seed=3), device=device)
    assert_information(result, model.fisher())
    assert codes(result) <= {"motion_unresolved"}
    assert (result.motion is None) == (name == "log-normal")
    for crb, attained, (low, high) in zip(
        result.crb, result.crb_attained, result.crb_interval, strict=True
    ):
        assert low < crb < 1.03 * attained < 1.15 * crb
        assert crb < high < 1.2 * low


def test_learned_features_find_information_that_no_single_pixel_has(device):
    model = Grain(shape=(22, 22), width=2.2)
    frames = model.sample(6000)
    assert bound(frames).crb == (None, None)
    assert_information(bound(frames, learn=True, device=device), model.fisher(), 0.15)


def test_the_network_finds_what_a_nonlinear_camera_hides_from_the_products(device, monkeypatch):
    model = Grain(shape=(20, 20), width=2)
    # A rising function of each pixel loses nothing, so J is still that of the Gaussian field.
    frames = np.sinh(0.7 * model.sample(5000))
    found = np.trace(bound(frames, learn=True, device=device).fisher)
    monkeypatch.setattr(learned, "_network", lambda *_: [])
    without = np.trace(bound(frames, learn=True, device=device).fisher)
    assert 1.2 * without < found and 0.7 < found / np.trace(model.fisher()) < 1.05


def test_a_static_pattern_gives_no_false_information_between_pixels():
    bench = TargetBench(3, shape=(64, 64))
    frames, empty = (bench.frames(np.full((2000, 2), x), seed=s) for s, x in enumerate((0, np.nan)))
    fine, binned = (bound(frames, background=empty, learn=True, bin=k).crb for k in (1, 2))
    # The grain is 8 pixels wide, so bins of 2 lose next to nothing.
    assert fine == pytest.approx(binned, rel=0.12)


def test_smooth_noise_in_the_first_frame_is_not_followed_as_a_wandering_target():
    noise = np.random.default_rng(0).normal(size=(200, 32, 32))
    frames = ndimage.gaussian_filter(noise, 1.5, axes=(1, 2)).astype(np.float32)
    blob = np.hypot(*(np.indices((32, 32)) - 16)) < 5
    target = Target(blob, ~blob, np.ones_like(blob), (16.0, 16.0))
    view = View.whole(load_frames(frames))
    assert wandering_view(view, 0 * frames[0], frames[0], target, 12, 1) is None


def test_light_that_lifts_the_dark_parts_of_speckle_shows_in_the_tails(monkeypatch):
    rng, k = np.random.default_rng(0), np.fft.fftfreq(40)
    pupil = np.hypot(k, k[:, None]) < 0.25
    light = abs(np.fft.ifft2(pupil * (rng.normal(size=(3000, 40, 40, 2)) @ [1, 1j]))) ** 2
    spot = 150 * np.exp(-((np.indices((40, 40)) - 19.7) ** 2).sum(axis=0) / 50)
    frames = rng.poisson(200 * light / light.mean() + spot + 5)
    monkeypatch.setattr(learned, "_network", lambda *_: [])
    monkeypatch.setattr(trial, "FAMILIES", [Tails])
    assert np.trace(bound(frames, learn=True).fisher) > 1.5 * np.trace(bound(frames).fisher)


def test_the_network_is_trained_in_speckle_even_if_no_family_hints_at_a_gain():
    rng, k = np.random.default_rng(0), np.fft.fftfreq(32)
    pupil = np.hypot(k, k[:, None]) < 0.2
    light = abs(np.fft.ifft2(pupil * (rng.normal(size=(2500, 32, 32, 2)) @ [1, 1j]))) ** 2
    spot = 150 * np.exp(-((np.indices((32, 32)) - 15.7) ** 2).sum(axis=0) / 24)
    frames = rng.poisson(200 * light / light.mean() + spot + 5)
    assert np.trace(bound(frames, learn=True).fisher) > 2 * np.trace(bound(frames).fisher)


def test_a_registered_family_of_features_is_tried_and_used(monkeypatch):
    class Neighbours(LocalMaps):
        CHANNELS = 2

        def forward(self, u):
            across, down = u * u.roll(self.stride, -1), u * u.roll(self.stride, -2)
            return trim(torch.stack([across, down], dim=1), self.margin)

    model = Grain(shape=(20, 20), width=2)
    frames = model.sample(3000)
    monkeypatch.setattr(trial, "FAMILIES", [])
    assert bound(frames, learn=True).crb == (None, None)
    trial.FAMILIES.append(Neighbours)
    assert 0.03 < np.trace(bound(frames, learn=True).fisher) / np.trace(model.fisher()) < 1


def test_a_trial_in_a_long_recording_drops_only_modes_that_hold_nothing(monkeypatch):
    model = SpecklePixels(coherent=10, scale=2, shape=(20, 20), width=2)
    frames = model.sample(66_000)
    monkeypatch.setitem(experiment.BUDGET, "train", 400 * 16_000)
    result = bound(frames)
    assert result.tables["by_features"]["features"].max() <= 400
    assert_information(result, model.fisher(), 0.03)


def test_learned_features_invent_nothing_on_a_bright_spot():
    model = SpecklePixels(coherent=300, shape=(26, 26), width=2)
    assert_information(bound(model.sample(COUNT), learn=True), model.fisher())


def test_a_tilted_target_has_the_right_off_diagonal_information():
    y, x = np.mgrid[-13:13, -15:15]
    spot = 40 * np.exp(-((x + y) ** 2) / 36 - (x - y) ** 2 / 12)
    slopes = spot * np.stack([(x + y) / 18 + (x - y) / 6, (x + y) / 18 - (x - y) / 6])
    truth = np.einsum("irc,jrc->ij", slopes / (10 + spot), slopes)
    result = bound(counts(10 + spot))
    assert result.fisher == pytest.approx(truth, abs=0.08 * truth[0, 0])
    assert result.crb == pytest.approx(np.sqrt(np.diag(np.linalg.inv(result.fisher))))


def test_a_wire_has_a_bound_across_it_and_none_along_it():
    profile = 20 * np.exp(-((np.arange(40) - 19.3) ** 2) / 8)
    result = bound(counts(np.tile(10 + profile, (16, 1))))
    truth = 16 * ((profile * (np.arange(40) - 19.3) / 4) ** 2 / (10 + profile)).sum()
    assert result.crb[0] == pytest.approx(truth**-0.5, rel=0.05)
    assert result.crb[1] is None
    assert "no_information" in codes(result)


def test_offset_and_gain_change_nothing(frames, plain):
    assert bound(3.5 * frames - 500).fisher == pytest.approx(plain.fisher, abs=0.1)


def test_pixel_size_and_magnification_scale_the_result(frames, plain):
    result = bound(frames, pixel_size=6.5, magnification=2.6)
    assert result.unit == "um"
    assert result.crb == pytest.approx(2.5 * np.array(plain.crb))
    assert result.fisher == pytest.approx(plain.fisher / 2.5**2)


@pytest.mark.parametrize(
    "field",
    [
        1 + 0 * RADIUS,
        1 - 0.3 * RADIUS**2,
        1 + 0.01 * NOISE,
        (1 - 0.3 * RADIUS**2) * (1 + 0.01 * NOISE),
        np.exp(-3 * RADIUS**2),
        GRAINS,
    ],
    ids=["flat", "vignetted", "gain", "both", "beam", "speckle"],
)
@pytest.mark.parametrize("level", [20, 5000])
def test_frames_without_a_target_get_no_bound(field, level):
    result = bound(counts(level * field, count=1000))
    assert result.crb == result.crb_interval == (None, None)
    assert codes(result) & {"no_target", "static_background", "several_targets", "target_at_edge"}


@pytest.mark.parametrize(
    "pattern", [1 - 0.3 * RADIUS**2, 1 + 0.01 * NOISE], ids=["vignetted", "gain"]
)
def test_static_structure_under_a_target_is_not_counted(pattern):
    rate = 500 * pattern + 500 * SPOT
    truth = ((500 * SLOPE) ** 2 / rate).sum()
    assert bound(counts(rate)).fisher[0, 0] == pytest.approx(truth, rel=0.1)


def test_a_background_takes_out_a_static_pattern():
    rate = 10 * GRAINS + 30 * SPOT
    result = bound(counts(rate), background=counts(10 * GRAINS, seed=2))
    assert result.fisher[0, 0] == pytest.approx(((30 * SLOPE) ** 2 / rate).sum(), rel=0.08)


@pytest.mark.parametrize(("floor", "peak"), [(4, 6), (20, 30)])
def test_a_strong_pixel_sharp_pattern_does_not_pass_for_the_target(floor, peak):
    pattern = floor * np.exp(0.7 * NOISE)
    rate = pattern + peak * SPOT
    result = bound(counts(rate), background=counts(pattern, seed=2))
    truth = ((peak * SLOPE) ** 2 / rate).sum()
    assert result.fisher[0, 0] == pytest.approx(truth, rel=0.15)
    assert result.crb_interval[0][0] < truth**-0.5 < result.crb_interval[0][1]


@pytest.mark.parametrize(("noise", "peak"), [(0.45, 3), (0.6, 25)])
def test_noise_of_under_a_count_gives_no_false_information(noise, peak):
    frames = np.random.default_rng(0).normal(10 + peak * SPOT, noise, (COUNT, *SPOT.shape)).round()
    truth = ((peak * SLOPE) ** 2).sum() / (noise**2 + 1 / 12)
    assert bound(frames).fisher[0, 0] == pytest.approx(truth, rel=0.1)


@pytest.mark.parametrize("limits", [(0, 200), (60, 1000)], ids=["saturated", "black level"])
def test_a_target_that_is_cut_off_abruptly_gets_no_bound(limits):
    result = bound(counts(10 + 300 * SPOT).clip(*limits))
    assert result.crb == (None, None)
    assert "clipped_target" in codes(result)


def test_saturated_speckle_gets_the_bound_of_its_clipped_frames():
    mean = 1 + 50 * SPOT
    frames = np.random.default_rng(0).exponential(mean, (COUNT, *SPOT.shape)).clip(max=30)
    truth = ((50 * SLOPE / mean) ** 2 * (1 - np.exp(-30 / mean))).sum()
    result = bound(frames)
    assert result.fisher[0, 0] == pytest.approx(truth, rel=0.1)
    assert "saturation" in codes(result)


def test_a_recording_joined_to_itself_gives_the_bound_of_one_copy():
    frames = PHOTONS.sample(1000)
    once, repeated = bound(frames), bound(np.tile(frames, (4, 1, 1)))
    assert repeated.crb == once.crb
    assert repeated.frames == 1000
    assert "repeated_frames" in codes(repeated)


def test_frames_of_a_few_photons_are_equal_by_chance_and_all_count():
    frames = counts(0.02 * SPOT)
    assert len(np.unique(frames, axis=0)) < COUNT / 2
    assert len(screen(load_frames(frames))) == COUNT


def test_neighbouring_hot_pixels_are_repaired_together():
    frames = PHOTONS.sample(COUNT)
    frames[:, [18, 19], [11, 12]] += np.random.default_rng(0).poisson(300, (COUNT, 2))
    result = bound(frames)
    assert result.crb == pytest.approx(PHOTONS.crb(), rel=0.08)
    assert "hot_pixels" in codes(result)


def test_dark_frames_as_background_do_not_turn_vignetting_into_a_target():
    lit = 100 + counts(500 * (1 - 0.3 * RADIUS**2), count=1000)
    assert bound(lit, background=counts(np.full(SPOT.shape, 1.0), count=200) + 99).crb == (
        None,
        None,
    )


@pytest.mark.parametrize("travel", [1, 5])
def test_slow_drift_is_reported_and_hides_nothing(travel):
    path = np.linspace(-0.5, 0.5, COUNT)[:, None] * [travel, 0]
    result = bound(PHOTONS.sample(COUNT, path))
    assert_information(result, PHOTONS.fisher())
    assert "drift" in codes(result)
    assert np.ptp(result.tables["drift"]["x"]) == pytest.approx(travel, rel=0.25)


def test_fast_jitter_is_motion_and_not_noise():
    jitter = np.random.default_rng(0).normal(0, 0.15, (COUNT, 2))
    result = bound(PHOTONS.sample(COUNT, jitter))
    assert result.crb == pytest.approx(PHOTONS.crb(), rel=0.03)
    assert result.motion == pytest.approx(jitter.std(axis=0), rel=0.1)
    assert result.crb_with_motion == pytest.approx(np.hypot(PHOTONS.crb(), 0.15), rel=0.05)
    assert "drift" not in codes(result)


def test_correlated_frames_count_for_less_and_widen_the_interval(plain):
    result = bound(PHOTONS.sample(COUNT, correlation=0.7))
    assert result.effective_frames == pytest.approx(COUNT * 0.3 / 1.7, rel=0.25)
    assert "correlated_frames" in codes(result)
    assert np.ptp(result.crb_interval[0]) > np.ptp(plain.crb_interval[0])
    assert_information(result, PHOTONS.fisher(), 0.15)


def test_hot_pixels_are_reported_and_not_counted(frames, plain):
    marked = frames.copy()
    marked[:, 11, 13] += 60
    marked[:, 3, 25] = 4000
    result = bound(marked)
    assert "hot_pixels" in codes(result)
    assert_information(result, plain.fisher, 0.04)


def test_a_small_spot_is_followed_in_a_large_frame():
    model = Photons(shape=(70, 90), width=2, centre=(71.4, 15.2))
    result = bound(model.sample(2000))
    assert_information(result, model.fisher())
    left, right, bottom, top = result.pictures["information"].extent
    assert 50 < left < 71.4 < right
    assert top < 15.2 < bottom < 40


def test_a_target_at_the_edge_is_reported():
    model = Photons(shape=(24, 24), centre=(4, 12))
    result = bound(model.sample(COUNT))
    assert "target_at_edge" in codes(result)
    assert_information(result, model.fisher())


def test_two_targets_each_have_a_bound_and_together_a_lower_one():
    spots = Photons(shape=(24, 56), width=2).spot([(-14, 0), (14, 0)])
    frames = counts(10 + 20 * spots[0] + 30 * spots[1])
    dim, bright = Photons(width=2, peak=20), Photons(width=2)
    result = bound(frames)
    assert codes(result) == {"several_targets"}
    assert [t.x for t in result.targets] == pytest.approx([41.5, 13.5], abs=0.2)
    assert result.crb == result.targets[0].crb == pytest.approx(bright.crb(), rel=0.03)
    assert result.targets[1].crb == pytest.approx(dim.crb(), rel=0.03)
    assert_information(bound(frames, whole_scene=True), dim.fisher() + bright.fisher(), 0.05)


def test_a_spot_too_sharp_to_differentiate_is_refused():
    with pytest.raises(InputError, match="too sharp"):
        bound(Photons(shape=(20, 20), width=0.7).sample(1000))


def test_binning_phases_differentiate_a_spot_that_is_sharp_in_its_bins():
    model = Photons(shape=(36, 36), width=2)
    low, middle, high = (
        model.spot([(-1e-4, 0), (0, 0), (1e-4, 0)]).reshape(3, 12, 3, 12, 3).sum((2, 4))
    )
    truth = ((30 * (high - low) / 2e-4) ** 2 / (90 + 30 * middle)).sum()
    result = bound(model.sample(COUNT), bin=3)
    assert result.diagnostics["binning_phases"] == 9
    assert result.fisher[0, 0] == pytest.approx(truth, rel=0.08)


def test_smooth_coherent_speckle_gives_the_slope_of_a_target_that_really_moves():
    bench = TargetBench(1.7, static_share=0)
    centre, minus, plus = (
        bench.frames(np.tile([x, 0.0], (COUNT, 1)), bin=4, seed=seed)
        for seed, x in enumerate((0, -1, 1))
    )
    moved = bound(centre, minus=minus, plus=plus, step=0.25)
    assert bound(centre, learn=True).crb[0] == pytest.approx(moved.crb[0], rel=0.12)


def test_the_network_does_not_take_a_static_pattern_for_information():
    rate = 500 * (1 + 0.02 * NOISE) + 500 * SPOT
    result = bound(counts(rate), learn=True)
    assert not result.diagnostics["learned_share"].any()
    assert result.fisher[0, 0] == pytest.approx(((500 * SLOPE) ** 2 / rate).sum(), rel=0.12)


def test_speckle_whose_grain_alone_shows_the_target_is_not_taken_for_motion():
    model = Grain(shape=(22, 22), width=2.2)
    frames = model.sample(3000) ** 2 + model.sample(3000, seed=5) ** 2
    result = bound(frames, learn=True)
    # The intensity cannot hold more than the two parts of its field do.
    assert result.motion is None and 0.1 < np.trace(result.fisher) / np.trace(model.fisher()) < 2
