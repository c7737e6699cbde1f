"""Frames and calibrations on which a fit could be confident and wrong."""

import numpy as np
import optics
import pytest
from optics import astigmatic_light, counts, true_bound

from scatterscope import load_model, predict_positions, train_localiser
from scatterscope.locate.fit.outline import _widest

PLANES = np.repeat(np.linspace(-780, 780, 40), 3)
POINTS = np.random.default_rng(0).uniform(-1, 1, (400, 3)) * [700, 2, 2]
BEAD = optics.astigmatic()


def calibrated(frames, z=PLANES, **options):
    return train_localiser(frames, labels=z, parameter="z", **options)


def pulls(table, true):
    """The confident rows' errors in z, x and y, over their σ."""
    sigma = table[["sigma_z", "sigma_x", "sigma_y"]].to_numpy()
    return ((table[["z", "x", "y"]].to_numpy() - true) / sigma)[table["confident"]]


def assert_honest(table, true=POINTS):
    assert table["confident"].mean() > 0.97
    assert (np.abs(pulls(table, true)) < 1.96).mean(axis=0).min() > 0.91
    assert np.abs(pulls(table, true)).max() < 5
    assert np.sqrt(np.mean(pulls(table, true)[:, 0] ** 2)) > 0.7


def codes(result):
    return [finding.code for finding in result.findings]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("bead") / "model"
    calibrated(counts(BEAD(PLANES)), out=path)
    return load_model(path)


def test_a_bead_ten_times_as_bright_on_the_same_floor_has_an_honest_sigma(model):
    assert_honest(model.predict(counts(optics.astigmatic(30_000)(*POINTS.T), 1)))


def test_a_clipped_peak_is_measured_from_its_flanks(model):
    frames = counts(optics.astigmatic(6000)(*POINTS.T), 1).clip(max=150)
    assert_honest(model.predict(frames))
    assert_honest(predict_positions(model, frames).table)


def test_a_peak_at_three_times_the_full_scale_errs_little_more_than_sigma(model):
    table = model.predict(counts(optics.astigmatic(12_000)(*POINTS.T), 1).clip(max=255))
    assert table["confident"].mean() > 0.95
    assert np.sqrt(np.mean(pulls(table, POINTS) ** 2, axis=0)).max() < 1.3


def test_clipping_is_seen_through_a_flat_field_and_binning():
    gain = np.random.default_rng(1).uniform(0.8, 1.2, (48, 52))

    def frames(photons, z, x=0, y=0):
        light = photons / 4 * astigmatic_light((24, 26), z, 12.3 + x / 2, 11.8 + y / 2)
        return counts(gain * (3 + light.repeat(2, -1).repeat(2, -2)), photons).clip(max=110)

    model = calibrated(frames(3000, PLANES), flat=gain[None], bin=2).model
    assert_honest(predict_positions(model, frames(12_000, *POINTS.T)).table)


@pytest.mark.parametrize("photons", [3000, 8000])
def test_a_clipped_calibration_does_not_teach_its_plateau(photons):
    model = calibrated(counts(optics.astigmatic(8000)(PLANES)).clip(max=255)).model
    assert_honest(model.predict(counts(optics.astigmatic(photons)(*POINTS.T), 1).clip(max=255)))


def test_two_beads_side_by_side_seldom_pass_for_one(model):
    z, x, y = POINTS.T
    turn = 2.5 * np.exp(2j * np.pi * np.arange(len(z)) / 17)
    pairs = BEAD(z, x, y) + BEAD(z, x + turn.real, y + turn.imag) - 10
    assert model.predict(counts(pairs, 1))["confident"].mean() < 0.1


def field(z, places, photons=4000, shape=(44, 48)):
    """Frames of beads at (frame, bead) depths `z` and (frame, bead, [x, y]) `places`."""
    light = astigmatic_light(shape, z, *np.moveaxis(places, -1, 0))
    return 10 + (np.reshape(photons, (-1, 1, 1)) * light).sum(axis=1)


def test_beads_that_cross_are_never_confident_of_a_shared_depth(model):
    across = np.linspace(-7, 7, 36)[:, None] * [1, -1] + 24
    places, z = np.stack([across, 0 * across + [21.8, 22.1]], axis=2), np.array([-150, 100])
    table = model.predict(counts(field(z + 0 * across, places), 1)).query("confident")
    misses = np.abs(table["z"].to_numpy()[:, None] - z).min(axis=1) / table["sigma_z"]
    assert misses.max() < 4.5
    assert len(table) > 40


def test_a_crowded_calibration_finds_a_hidden_bead_and_knows_the_errors_of_the_others():
    rng = np.random.default_rng(2)
    places = np.array([[12, 11], [16.6, 12.5], [22, 17], [33, 12], [36, 17.5], [14, 30], [30, 33]])
    photons = [6000, 2500, 4000, 5000, 4000, 3500, 4500]
    still = field(PLANES[:, None] + np.zeros(7), places + np.zeros((120, 1, 1)), photons)
    z = (rng.uniform(-450, 450, 7) + rng.normal(0, 60, (50, 7)).cumsum(axis=0)).clip(-700, 700)
    moves = rng.normal(0, 0.3, (50, 7, 2))
    table = calibrated(counts(still)).model.predict(counts(field(z, places + moves, photons), 1))
    bead = np.linalg.norm(table[["x0", "y0"]].to_numpy()[:, None] - places, axis=2).argmin(axis=1)
    assert sorted(bead[:7]) == list(range(7))
    true, apart = np.column_stack([z[table["frame"], bead], moves[table["frame"], bead]]), bead > 1
    assert_honest(table[apart], true[apart])
    # The first two overlap, so their light is divided with an error that σ does not know of.
    assert np.abs(pulls(table[~apart], true[~apart]).mean(axis=0)).max() < 3


@pytest.mark.parametrize("z", [np.linspace(-780, 780, 120), PLANES])
def test_sigma_covers_drift_in_a_scan_that_runs_one_way(z):
    time = np.linspace(-0.5, 0.5, len(z))
    training = calibrated(counts(BEAD(z, 1.5 * time, -0.8 * time)), z)
    assert codes(training) == ["one_way_scan"]
    assert_honest(training.model.predict(counts(BEAD(*POINTS.T), 1)))


@pytest.mark.parametrize("order", [np.s_[::-1], np.s_[:]])
def test_a_second_pass_tells_drift_from_a_tilted_axis(order):
    def tilted(z, x, y):
        return BEAD(z, x + z / 1000, y)

    z = np.r_[PLANES, PLANES[order]].repeat(2)
    time = np.linspace(-0.5, 0.5, len(z))
    training = calibrated(counts(tilted(z, 2 * time, -time)), z)
    table = training.model.predict(counts(tilted(*POINTS.T), 1))
    assert not training.findings
    assert_honest(table)
    bounds = np.array([true_bound(tilted, point) for point in POINTS[:100]])
    assert table["sigma_x"].mean() < 1.15 * bounds[:, 1].mean()


@pytest.mark.parametrize(
    "beads",
    [
        pytest.param([(12, 15, 2e5, 0.5), (21, 15, 2e5, 0.5)], id="two moving beads"),
        pytest.param([(12, 15, 1e5, 0.5), (22, 18, 1e4, 0)], id="dust"),
        pytest.param(
            [(12, 15, 5e4, 1), (23, 15, 2e4, 0), (38, 8, 2e4, 0), (38, 24, 2e4, 0)], id="much dust"
        ),
    ],
)
def test_targets_that_each_move_by_themselves_keep_their_own_sigma(beads):
    """Each is its x, y, photons and rms motion."""
    x, y, photons, motion = np.array(beads).T[..., None]
    across, down = np.random.default_rng(0).normal(size=(2, len(beads), 250)) * motion
    spots = zip(x + across, y + down, photons, strict=True)
    frames = counts(10 + sum(n * optics.gaussian((32, 48), u, v, 1.8) for u, v, n in spots))
    table = predict_positions(train_localiser(frames).model, frames).table
    assert table["target"].nunique() == len(beads)
    for _, rows in table.groupby("target"):
        own = np.hypot(x - rows["x0"].iloc[0], y - rows["y0"].iloc[0]).argmin()
        error = np.std(rows["x"] - across[own])
        assert rows["sigma_x"].median() == pytest.approx(error, rel=0.2)
        # Without a floor or a neighbour, the bound is the spot's width over √photons.
        assert error < 1.4 * 1.8 / np.sqrt(photons[own, 0])


def test_a_bead_that_was_not_found_does_not_widen_the_windows_of_the_others():
    centres = np.array([[20.0, 20], [60, 20], [20, 60], [60, 60]])
    image = sum(optics.gaussian((80, 160), x, y, 2) for x, y in centres)
    overlooked = image + 3 * optics.gaussian((80, 160), 140, 20, 2)
    assert _widest(centres, overlooked[None]) <= 2 * _widest(centres, image[None]) < 30
