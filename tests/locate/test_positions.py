"""The response fit of a position, against bounds that are known exactly."""

import numpy as np
import optics
import pandas as pd
import pytest
from optics import counts, gaussian, true_bound

from scatterscope import load_model, predict_positions, train_localiser
from scatterscope.simulate.exact import EXACT_MODELS

MOVES = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
SPOT = optics.spot(24)


def still(rate, frames=1500, seed=1):
    return counts(np.broadcast_to(rate, (frames, *rate.shape)), seed)


def assert_at_bound(model, rate, moves=MOVES, most=1.05):
    found = model.predict(counts(rate(*moves.T), 2))
    errors, sigma = np.column_stack(found[:2]) - moves, np.column_stack(found[2:4])
    bounds = np.array([true_bound(rate, move) for move in moves[:40]])
    assert 0.95 < np.sqrt((errors**2).mean() / (bounds**2).mean()) < most
    assert 0.93 < (np.abs(errors) < 1.96 * sigma).mean() < 0.97
    assert found.confident.mean() > 0.995


@pytest.fixture(scope="module")
def model():
    return train_localiser(still(SPOT(0, 0))).model


@pytest.mark.parametrize(
    ("side", "sigma", "photons"),
    [(9, 1.0, 2000), (9, 1.5, 2000), (13, 1.0, 50_000), (13, 1.3, 500)],
)
def test_small_crops_reach_the_bound(side, sigma, photons):
    rate = optics.spot(side, photons, sigma)
    training = train_localiser(still(rate(0, 0)))
    assert training.arch == "fit"
    assert_at_bound(training.model, rate)


@pytest.mark.parametrize(("light", "floor"), [(0.5, 0), (2, 0), (1, 40)])
def test_other_light_gives_confident_answers_with_a_matching_sigma(model, light, floor):
    assert_at_bound(model, lambda x, y: light * SPOT(x, y) + floor, 5 * MOVES)


@pytest.mark.parametrize("light", [0.5, 2])
def test_the_network_in_speckle_also_takes_other_light(light):
    speckle = EXACT_MODELS["speckle-both"]
    training = train_localiser(speckle.sample(2000), epochs=1)
    assert training.arch == "equivariant"
    found = training.model.predict(light * speckle.sample(500, 4 * MOVES[:500], seed=1))
    errors = np.column_stack(found[:2]) - 4 * MOVES[:500]
    assert errors.std() < 1.15 * speckle.crb().mean()
    assert 0.92 < (np.abs(errors) < 1.96 * np.column_stack(found[2:4])).mean() < 0.98
    assert found.confident.mean() > 0.95


def test_frames_without_the_target_are_not_confident(model):
    hit = still(SPOT(0, 0), 20)
    hit[:, 10, 9:12] = 60_000
    for frames in (still(np.full((24, 24), 10), 300), np.zeros((2, 24, 24)), hit):
        assert not model.predict(frames).confident.any()


@pytest.mark.parametrize(("motion", "memory"), [(0.5, 0), (2, 0.99)])
def test_a_moving_target_trains_as_well_as_a_still_one(motion, memory):
    from scipy import signal

    kicks = np.random.default_rng(3).normal(0, motion * np.sqrt(1 - memory**2), (2, 1500))
    path, rate = signal.lfilter([1], [1, -memory], kicks), optics.spot(32)
    training = train_localiser(counts(rate(*path - path.mean(axis=1, keepdims=True))))
    assert [finding.code for finding in training.findings] == ["moving_target"]
    assert_at_bound(training.model, rate)


def test_a_dim_trapped_bead_gives_its_variance_once_sigma_is_taken_off():
    path = np.random.default_rng(4).normal(0, [0.4, 0.6], (2000, 2))
    frames = counts(optics.spot(24, 250, 1.6, 20)(*path.T))
    training = train_localiser(frames)
    found = training.model.predict(frames)
    assert training.arch == "fit"
    variance = np.var(found[:2], axis=1) - np.square(found[2:4]).mean(axis=1)
    assert variance == pytest.approx(path.var(axis=0), rel=0.12)


def test_bad_frames_and_a_time_stamp_change_nothing(tmp_path):
    def stamped(frames):
        frames[:, 0, :8] = np.arange(len(frames))[:, None] * 7919 // 10 ** np.arange(8) % 100 * 150
        return frames

    frames = stamped(still(SPOT(0, 0)))
    frames[750, 12, 10:13], frames[900], frames[1100, 12:] = 60_000, 0, 0
    train_localiser(frames, tmp_path / "model")
    moved = stamped(counts(SPOT(*MOVES.T), 2))
    table = predict_positions(tmp_path / "model", moved).table
    assert (table[["x", "y"]] - MOVES).to_numpy().std() < 1.05 * true_bound(SPOT, [0, 0]).mean()
    assert table["confident"].all()
    assert np.allclose(
        load_model(tmp_path / "model").predict(moved[:9]).x, table["x"][:9], atol=1e-4
    )


def test_vignetting_that_the_background_shows_does_not_bias_positions():
    y, x = np.indices((40, 40)) - 19.5
    falloff, spot = 1 - 0.7 * (x**2 + y**2) / 760, optics.spot(40, 20_000, 2, 100)
    background = 100 + still(100 * falloff, 500, 4)
    training = train_localiser(100 + still(falloff * spot(0, 0), 500), background=background)
    found = training.model.predict(100 + still(falloff * spot(12, -11), 400, 5))
    # Uncorrected, the bias is σ² ∇ ln V = 0.12 px.
    assert [found.x.mean(), found.y.mean()] == pytest.approx([12, -11], abs=0.02)


def test_labels_from_a_turned_stage_set_the_zero_and_keep_the_camera_axes():
    moves = 4 * MOVES[:600] + [1, -2]
    stage = moves @ np.array([[0.8, 0.6], [0.6, -0.8]]) / 1000
    training = train_localiser(counts(SPOT(*moves.T)), labels=stage)
    assert (training.arch, [f.code for f in training.findings]) == ("fit", ["labels_converted"])
    assert_at_bound(training.model, SPOT)


def field(paths, photons=2000, shape=(48, 60)):
    """Frames of spots along (frame, spot, [x, y]) `paths`."""
    return 10 + (
        np.reshape(photons, (-1, 1, 1)) * gaussian(shape, *paths.transpose(2, 0, 1), 1.2)
    ).sum(1)


def walks(starts, frames=40, step=0.25, seed=6):
    steps = np.random.default_rng(seed).normal(0, step, (frames, *np.shape(starts)))
    return starts + steps.cumsum(axis=0)


def by_place(table, paths):
    """Each row's error against the path that starts nearest to its target."""
    places = table[["x", "y"]].to_numpy() + table[["x0", "y0"]].to_numpy()
    first = pd.DataFrame(places).groupby(table["target"].to_numpy()).transform("first").to_numpy()
    spot = np.linalg.norm(first[:, None] - paths[0], axis=2).argmin(axis=1)
    return places - paths[table["frame"], spot]


def test_several_targets_are_followed_each_with_its_own_image():
    starts, photons = (
        np.array([[12.3, 10.6], [19.2, 13.1], [44.5, 30.2], [20.8, 36.4]]),
        [2000, 1500, 3000, 900],
    )
    training = train_localiser(still(field(starts[None], photons)[0], 300))
    paths = walks(starts + np.array([4, -3]))
    table = predict_positions(training.model, counts(field(paths, photons))).table
    assert list(table) == [
        "frame",
        "target",
        "x",
        "y",
        "sigma_x",
        "sigma_y",
        "x0",
        "y0",
        "confident",
    ]
    assert (len(table), table["confident"].all()) == (160, True)
    errors = by_place(table, paths)
    errors -= pd.DataFrame(errors).groupby(table["target"].to_numpy()).transform("mean").to_numpy()
    assert 0.85 < (errors / table[["sigma_x", "sigma_y"]].to_numpy()).std() < 1.15


def test_a_model_of_one_target_finds_its_like_in_larger_frames(model):
    paths = walks(
        np.array([[8.3, 9.6], [30.2, 22.1], [35.0, 23.0], [50.5, 38.2], [14.8, 36.4]]), step=0.15
    )
    rate = field(paths, [2000, 1500, 3000, 900, 2000])
    rate[:20] = field(paths[:20, :4], [2000, 1500, 3000, 900])
    table = predict_positions(model, counts(rate)).table
    assert table.groupby("target").size().sort_values().tolist() == [20, 40, 40, 40, 40]
    assert np.abs(by_place(table, paths)).mean() < 0.05


@pytest.mark.parametrize(("lighting", "plain"), [(1.05, 1500), (1, 60)])
def test_static_speckle_is_not_taken_for_detail_of_the_target(lighting, plain):
    pattern = 20_000 + 5 * optics.wavemeter(32, 4)(0)

    def rate(x, y):
        return pattern - 20_000 * gaussian((32, 32), 15.8 + x, 16.3 + y, 2)

    background = still(lighting * pattern, plain, 7)
    model = train_localiser(still(rate(0, 0)), background=background, arch="fit").model
    assert_at_bound(model, rate, 4 * MOVES[:1500], most=1.08)
