"""The default localiser, always tested on targets that really moved."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from scatterscope import InputError, train_localiser
from scatterscope.locate.equivariant.posterior import Posterior
from scatterscope.simulate.exact import EXACT_MODELS, Photons
from scatterscope.simulate.target import TargetBench

PHOTONS = Photons()
MOVES = np.random.default_rng(0).uniform(-6, 6, (1000, 2))
GRID = np.repeat(np.indices((5, 5)).reshape(2, -1).T * 3.0 - 6, 80, axis=0)


def quick(frames, **options):
    return train_localiser(frames, epochs=1, hyperparameters={"channels": 0}, **options)


def scores(model, frames, positions):
    """The rms error, and the share of the errors within the 95% intervals."""
    found = model.predict(frames)
    errors = np.column_stack([found.x, found.y]) - positions
    sigma = np.column_stack([found.sigma_x, found.sigma_y])
    return np.sqrt(np.mean(errors**2)), np.mean(np.abs(errors) < 1.96 * sigma)


def assert_at_bound(trained, model, positions=MOVES, camera=lambda frames: frames):
    frames = camera(model.sample(len(positions), positions, seed=1))
    rms, coverage = scores(trained.model, frames, positions)
    assert 0.94 < rms / model.crb().mean() < 1.08
    assert 0.92 < coverage < 0.98


def speckle(seed=0):
    pattern = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(32, 32)), 1.2)
    return pattern / pattern.std()


@pytest.fixture(scope="module")
def trained():
    return quick(PHOTONS.sample(3000))


@pytest.mark.parametrize("name", ["photons", "speckle-coherent", "speckle-bright"])
def test_it_reaches_the_true_bound_with_honest_intervals(name):
    model = EXACT_MODELS[name]
    assert_at_bound(quick(model.sample(4000)), model)


def test_it_agrees_with_the_true_posterior_mean_frame_by_frame(trained):
    frames = PHOTONS.sample(50, (2.3, -4.6), seed=2)
    grid = np.indices((21, 21)).reshape(2, -1).T * 0.07 - 0.7 + (2.3, -4.6)
    weights = torch.from_numpy(PHOTONS.log_likelihood(frames, grid)).softmax(1).numpy()
    found = trained.model.predict(frames)
    difference = np.column_stack([found.x, found.y]) - weights @ grid
    assert difference.std() < 0.25 * PHOTONS.crb()[0]


def test_estimates_do_not_lock_to_whole_pixels(trained):
    found = trained.model.predict(PHOTONS.sample(600, (3.25, -1.7), seed=3))
    assert np.abs([found.x.mean() - 3.25, found.y.mean() + 1.7]).max() < 0.15 * PHOTONS.crb()[0]


def test_frames_without_a_target_in_range_are_not_confident(trained):
    predict = trained.model.predict
    assert predict(PHOTONS.sample(200, MOVES[:200], seed=4)).confident.all()
    assert not predict(Photons(peak=0).sample(100)).confident.any()
    assert not predict(PHOTONS.sample(100, (14, 0))).confident.any()
    assert not predict(np.zeros((32, 32))).confident


def test_a_small_off_centre_target_is_followed_across_an_oblong_frame():
    model = Photons(shape=(41, 66), centre=(50, 12), width=1.8)
    positions = np.random.default_rng(1).uniform((-42, -5), (8, 22), (600, 2))
    assert_at_bound(quick(model.sample(2000)), model, positions)


def test_offset_gain_gradient_and_hot_pixels_change_nothing():
    static = 0.5 * np.arange(32) + np.zeros((32, 1))
    static[13, 17] = 300

    def camera(frames):
        return (frames + static - 500) * 1e-6

    assert_at_bound(quick(camera(PHOTONS.sample(3000))), PHOTONS, camera=camera)


def test_static_speckle_is_refused_without_a_background_and_harmless_with_one():
    def camera(frames):
        return frames + 3 * speckle()

    frames = camera(PHOTONS.sample(3000))
    with pytest.raises(InputError, match="--background"):
        quick(frames)
    background = camera(Photons(peak=0).sample(1000, seed=5))
    assert_at_bound(quick(frames, background=background), PHOTONS, camera=camera)


@pytest.mark.parametrize("pattern", [0, 1])
def test_frames_without_a_target_are_refused(pattern):
    vignetting = 1 - 0.3 * pattern * ((np.indices((32, 32)) - 15.5) ** 2).sum(0) / 480
    with pytest.raises(InputError, match=r"no target|--background"):
        quick(Photons(peak=0).sample(1000) * vignetting * (1 + 0.05 * pattern * speckle()))


def test_static_speckle_in_the_noise_is_not_learned():
    """Held-out frames share the static speckle, so learning it makes them look too good."""
    bench = TargetBench(4.2, correlation=0, static_share=0.3, static_frames=1e12)
    background = bench.frames(np.full((2000, 2), np.nan), bin=4, seed=1)
    training = train_localiser(bench.frames(5000, bin=4), background=background, epochs=2, range=10)
    rms, coverage = scores(training.model, bench.frames(4 * MOVES, bin=4, seed=2), MOVES)
    assert rms < 1.2 * training.held_out_rms.mean()
    assert 0.92 < coverage < 0.98


@pytest.mark.parametrize("travel", [1, 8])
def test_drift_in_training_costs_no_precision(travel):
    path = np.linspace((-0.5, 0.25), (0.5, -0.25), 4000) * travel
    training = quick(PHOTONS.sample(4000, path))
    assert [finding.code for finding in training.findings] == ["drift"]
    assert_at_bound(training, PHOTONS)


@pytest.mark.parametrize("name", ["photons", "speckle-coherent"])
def test_vibration_in_training_is_not_counted_in_sigma(name):
    model = EXACT_MODELS[name]
    path = np.random.default_rng(2).normal(0, 3 * model.crb(), (2000, 2))
    training = quick(model.sample(len(path), path))
    assert [finding.code for finding in training.findings] == ["moving_target"]
    rms, coverage = scores(training.model, model.sample(len(MOVES), MOVES, seed=1), MOVES)
    assert rms < 1.2 * model.crb().mean()
    assert training.held_out_rms == pytest.approx([rms, rms], rel=0.2)
    assert 0.92 < coverage < 0.98


def test_noise_that_is_correlated_across_the_target_does_not_pass_for_vibration():
    model = EXACT_MODELS["log-normal"]
    training = quick(model.sample(2000))
    assert not training.findings
    assert 0.92 < scores(training.model, model.sample(len(MOVES), MOVES, seed=1), MOVES)[1] < 0.98


def test_labels_from_a_mirrored_stage_in_millimetres_are_put_on_the_camera():
    stage = GRID @ np.array([[0.8, 0.6], [0.6, -0.8]]) / 1000
    training = quick(PHOTONS.sample(len(GRID), GRID), labels=stage)
    assert [finding.code for finding in training.findings] == ["labels_converted"]
    assert_at_bound(training, PHOTONS)


def test_labels_of_other_frames_are_refused():
    with pytest.raises(InputError, match="labels"):
        quick(PHOTONS.sample(len(GRID), GRID), labels=np.random.default_rng(0).permutation(GRID))


def test_binned_frames_give_unbinned_lengths_in_micrometres():
    model = Photons(shape=(64, 64), width=4, floor=2, peak=10)
    training = quick(model.sample(1500), bin=2, pixel_size=6.0, magnification=2.0)
    rms, _ = scores(training.model, model.sample(500, 2 * MOVES[:500], seed=1), 6 * MOVES[:500])
    assert rms == pytest.approx(3 * model.crb().mean(), rel=0.12)


def test_convolutions_find_a_target_that_shows_only_between_pixels():
    model = EXACT_MODELS["grain"]
    frames, moved = model.sample(6000), model.sample(len(MOVES), MOVES, seed=1)
    fixed = quick(frames, range=7).model
    learned = train_localiser(frames, range=7, epochs=3, hyperparameters={"channels": 8}).model
    (fixed_rms, _), (rms, coverage) = (scores(each, moved, MOVES) for each in (fixed, learned))
    assert rms < 0.95 * fixed_rms
    assert 0.92 < coverage < 0.98


@given(st.floats(0.02, 1.5), st.floats(-5, 5), st.floats(-5, 5))
def test_the_grids_give_the_moments_of_a_posterior_of_any_width(sigma, x, y):
    """ℓ = κ cos(k(u − u₀)) is a von Mises law, whose moments a dense sum gives."""
    wave, pixels = 2 * np.pi / 32, torch.arange(32.0)
    along_x, along_y = (torch.cos(wave * (pixels - at)) / (wave * sigma) ** 2 for at in (x, y))
    posterior = Posterior((32, 32), [(-16, 16)] * 2, min(0.8 * sigma, 0.5))
    mean, deviation, _, _ = posterior.moments(torch.fft.rfft2(along_x + along_y[:, None])[None])
    dense = np.linspace(-10, 10, 20_001)
    mass = np.exp((np.cos(wave * dense) - 1) / (wave * sigma) ** 2)
    assert np.allclose(mean[0], (x, y), atol=0.04 * sigma)
    assert np.allclose(deviation[0], np.sqrt(mass @ dense**2 / mass.sum()), rtol=0.05)


def test_the_correlation_has_the_gradient_of_the_plain_formula():
    generator = torch.Generator().manual_seed(0)
    maps, template = (torch.randn(n, 2, 6, 8, generator=generator).requires_grad_() for n in (3, 1))
    posterior, weights = Posterior((6, 8), [(-3, 3)] * 2, 0.5), torch.arange(30.0).view(6, 5) + 2j
    filters = posterior.filters(template[0])
    ours, plain = (
        torch.autograd.grad((spectrum * weights).real.square().sum(), (maps, template), None, True)
        for spectrum in (
            posterior.spectrum(maps, filters),
            (torch.fft.rfft2(maps) * filters).sum(1),
        )
    )
    for one, other in zip(ours, plain, strict=True):
        assert torch.allclose(one, other, atol=1e-4 * other.abs().max().item())
