"""Targets that are not those of the calibration, or no longer look quite like them."""

import numpy as np
import optics
import pytest
from optics import counts

from scatterscope import InputError, load_model, predict_positions, train_localiser

SHAPE, PLANES = (64, 80), np.repeat(np.linspace(-700, 700, 36), 3)
SLIDE = np.array([[14.2, 16.7], [52.5, 13.2], [28.9, 47.4], [64.1, 45.6]])
OTHERS = np.array([[40, 31], [11, 52], [68, 27], [12, 13], [35, 10], [48, 53], [70, 52]]) + 0.3
#: Each bead of the slide has its focus elsewhere, by 25 nm rms.
FOCI = np.array([-30, 10, 35, -15])


def beads(places, depths, shape=SHAPE, seed=1):
    """`depths` are (frame, bead)."""
    spots = optics.astigmatic_light(shape, np.asarray(depths, float), *np.transpose(places))
    return counts(10 + 8000 * spots.sum(axis=1), seed)


def matched(table, places):
    """The bead of each row, which must lie where that bead is."""
    found = table[["x0", "y0"]].to_numpy() + table[["x", "y"]].to_numpy()
    distances = np.linalg.norm(found[:, None] - places, axis=2)
    assert distances.min(axis=1).max() < 0.4
    return distances.argmin(axis=1)


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("slide") / "model"
    train_localiser(beads(SLIDE, PLANES[:, None] + FOCI), path, labels=PLANES, parameter="z")
    return path


@pytest.mark.parametrize(
    ("places", "shape"),
    [(OTHERS, SHAPE), (OTHERS[:3], SHAPE), (1.5 * OTHERS, (100, 120)), (OTHERS[3:5], (30, 50))],
)
def test_other_beads_are_all_measured_in_frames_of_any_size(model, places, shape):
    depths = np.linspace(-450, 450, len(places)) + np.linspace(-50, 50, 6)[:, None]
    frames = beads(places, depths, shape)
    table = (result := predict_positions(model, frames)).table
    assert (len(table), table["confident"].all()) == (depths.size, True)
    assert sorted(set(table["target"])) == list(range(4, 4 + len(places)))
    assert np.abs(table["z"] - depths[table["frame"], matched(table, places)]).max() < 70
    assert codes(result) == {"other_targets"}
    assert load_model(model).predict(frames)["z"].to_numpy() == pytest.approx(table["z"], abs=0.1)


def test_the_sigma_of_other_beads_covers_how_beads_differ(model):
    rng = np.random.default_rng(0)
    depths = rng.uniform(-450, 450, (25, 7))
    table = load_model(model).predict(beads(OTHERS, depths + rng.normal(0, 25, depths.shape)))
    pulls = (table["z"] - depths[table["frame"], matched(table, OTHERS)]) / table["sigma_z"]
    assert 0.6 < np.sqrt((pulls**2).mean()) < 1.2


def test_a_calibrated_field_keeps_its_responses_when_a_bead_joins_it(model):
    places, depths = np.vstack([SLIDE + np.array([3.4, -2.2]), [44, 30]]), np.full((16, 5), 200)
    frames = beads(places, depths + np.r_[FOCI, 0])
    frames[:4] = beads(places[:4], depths[:4, :4] + FOCI)
    table = predict_positions(model, frames).table
    own, new = table[table["target"] < 4], table[table["target"] >= 4]
    assert (len(own), own["confident"].all()) == (64, True)
    assert np.abs(own.groupby("target")["z"].mean() - 200).max() < 8
    assert set(matched(new, places)) == set(new["target"]) == {4}
    assert set(new["frame"]) >= set(range(4 + 8, 16))
    assert new["sigma_z"].min() > 2 * own["sigma_z"].max()


def test_frames_that_the_camera_has_binned_are_refused(model):
    binned = beads(SLIDE, np.zeros((3, 4))).reshape(3, 32, 2, 40, 2).sum(axis=(2, 4))
    with pytest.raises(InputError, match="unbinned frames"):
        predict_positions(model, binned)


def test_the_region_of_training_is_named_and_left_if_it_is_empty():
    scan = beads(SLIDE, PLANES[:, None] + FOCI)
    model = train_localiser(scan, labels=PLANES, parameter="z", region="16,34,26,26").model
    same, other = (
        predict_positions(model, f) for f in (scan[50:55], beads(OTHERS, [[99] * 7] * 3))
    )
    assert (len(same.table), len(other.table), other.table["confident"].all()) == (5, 21, True)
    for result, advice in ((same, "give --region 0,0,80,64"), (other, "the whole frames")):
        (finding,) = result.findings
        assert finding.code == "stored_region"
        assert "--region 16,34,26,26" in finding.message and advice in finding.message


def test_a_bead_between_two_matches_is_a_close_call():
    def rate(z, astigmatism):
        wide, tall = (1.2 * np.hypot(1, (z + way * astigmatism) / 400) for way in (-1, 1))
        return 10 + 30_000 * optics.gaussian((24, 26), 12.3 + 0 * z, 11.6 + 0 * z, wide, tall)

    model = train_localiser(counts(rate(PLANES, 60)), labels=PLANES, parameter="z").model
    z = np.linspace(300, 600, 200)
    assert model.predict(counts(rate(z, 60), 1))["confident"].mean() > 0.98
    # Without the astigmatism that told the two sides apart, noise picks the side.
    table = model.predict(counts(rate(z, 0), 1))
    assert (table["z"] < 0).sum() > 20
    assert (table["confident"] & (table["z"] < 0)).sum() <= 1
