"""Each finding of `locate` appears where it should, and summaries start with the answer."""

import re

import numpy as np
import optics
import pandas as pd
import pytest
from optics import counts, gaussian

from scatterscope import evaluate_positions, predict_positions, train_localiser
from scatterscope.frames.tables import read_table
from scatterscope.locate.estimates import Estimates
from scatterscope.locate.evaluation import evaluate
from scatterscope.locate.measurement import measure
from scatterscope.simulate.exact import EXACT_MODELS

RNG = np.random.default_rng(0)
TRUE = RNG.uniform(-5, 5, (400, 2))
FOUND = TRUE + RNG.normal(0, 0.1, TRUE.shape)
SPOT = optics.spot(24)


def codes(result):
    return {finding.code for finding in result.findings}


def still(rate, frames=120, seed=1):
    return counts(np.broadcast_to(rate, (frames, *rate.shape)), seed)


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        (TRUE, None),
        (TRUE[:, ::-1], "labels_turned"),
        (TRUE + 3, "labels_offset"),
        (TRUE / 10, "label_unit"),
        (TRUE * 2, "shrinkage"),
        (TRUE[::-1], "no_response"),
    ],
)
def test_labels_that_differ_from_the_estimates_are_named(labels, code):
    assert codes(evaluate(FOUND, labels)) == {code} - {None}


def test_a_bound_counts_the_motion_that_the_labels_do_not_show():
    bound = {"parameters": ["x", "y"], "unit": "px"}
    bound |= {
        "crb": [0.05, 0.05],
        "crb_interval": [[0.04, 0.06]] * 2,
        "crb_with_motion": [0.1, 0.1],
    }
    result = evaluate(FOUND, TRUE, bound=bound)
    assert codes(result) == {"bound_with_motion", "preparation_unknown"}
    assert result.spread_over_crb == pytest.approx([1, 1], abs=0.1)
    assert re.fullmatch(
        r"\S+ px in x and \S+ px in y, which is .* times the bound.", result.summary()[0][1]
    )


def graded(table, labels):
    estimates = Estimates.read(read_table(table), ["z"], None)
    return measure(estimates, labels[:, None], {"parameters": ["z"], "unit": None, "crb": [0.1]})


def test_a_bound_at_one_value_is_said_to_stand_for_all():
    result = graded(pd.DataFrame({"z": FOUND[:, 0]}), TRUE[:, 0])
    assert codes(result) == {"no_curve"}
    assert result.rms_over_crb == pytest.approx([1], abs=0.1)


def test_the_bound_of_a_whole_field_is_not_that_of_each_target():
    frame, target = np.divmod(np.arange(400), 2)
    table = {"frame": frame, "target": target, "x0": 20 * target, "y0": 5}
    table["z"] = TRUE[frame, 0] + (FOUND - TRUE)[:, 0]
    result = graded(pd.DataFrame(table), TRUE[frame, 0])
    assert (codes(result), result.rms_over_crb) == ({"no_target_bounds"}, None)


def test_a_trapped_bead_moves_but_does_not_drift():
    from scipy import signal

    path = signal.lfilter([1], [1, -0.9], RNG.normal(size=(2, 3000))).T
    assert codes(evaluate_positions(path)) == {"moving_target"}


def test_a_wrong_label_is_left_out_and_ranges_keep_their_digits():
    z = np.linspace(-780, 780, 80)
    labels = 780.22 + z / 39_000
    labels[20] = labels[70]
    training = train_localiser(counts(optics.astigmatic()(z)), labels=labels, parameter="v")
    assert codes(training) == {"stray_frames"}
    assert dict(training.summary())["Valid from"].startswith("780.2000 to 780.2400 in v")
    held = training.held_out
    assert (held["error"] / held["sigma"]).std() == pytest.approx(1, abs=0.25)


def test_a_speck_among_bright_targets_is_left_out():
    z, spots = np.linspace(-500, 500, 60), [(12, 12, 9000), (36, 13, 9000), (13, 36, 9000)]
    spots.append((35, 35, 500))
    rate = 10 + sum(n * optics.astigmatic_light((48, 48), z, x, y) for x, y, n in spots)
    training = train_localiser(counts(rate), labels=z, parameter="z")
    assert ("faint_targets" in codes(training), len(training.targets)) == (True, 3)


def test_a_spot_within_one_pixel_is_undersampled():
    training = train_localiser(still(optics.spot(15, 20_000, 0.45)(0, 0), 60))
    (finding,) = training.findings
    assert (finding.code, "Bin less" in finding.message) == ("undersampled", False)


def test_vignetting_is_named_and_empty_frames_are_not_confident():
    y, x = np.indices((24, 24)) - 11.5
    falloff = 1 - (x**2 + y**2) / 500
    empty = still(100 * falloff, 200, 4)
    training = train_localiser(still(falloff * (90 + 5 * SPOT(0, 0) - 40), 60), background=empty)
    assert codes(training) == {"vignetting"}
    result = predict_positions(training.model, empty[:20])
    assert [(f.code, f.rank) for f in result.findings] == [("not_confident", "warning")]
    assert result.summary()[0] == ("Measured", "nothing with confidence.")


def test_larger_frames_without_the_target_say_so():
    model = train_localiser(still(SPOT(0, 0), 40)).model
    assert codes(predict_positions(model, still(np.full((40, 40), 10), 3))) == {"no_target"}


def test_a_background_that_was_followed_in_time_should_be_given_again():
    frames = still(SPOT(0, 0), 240)
    frames[1::2] = still(np.full((24, 24), 10))
    model = train_localiser(frames, sequence="static,background", arch="fit").model
    assert "stored_background" in codes(predict_positions(model, still(SPOT(0, 0), 5)))


def test_a_network_says_what_its_frames_lack():
    frames = EXACT_MODELS["speckle-both"].sample(150)
    options = {"epochs": 0.1, "hyperparameters": {"filters": 2, "kernel": 3}}
    assert codes(train_localiser(frames, arch="coordconv", **options)) == {"no_background"}
    assert "few_frames" in codes(train_localiser(frames, arch="network", epochs=0.1))


def test_a_weak_static_pattern_widens_the_sigma_of_a_network():
    pattern = 100 + RNG.normal(0, 4, (32, 32)) + 3000 * gaussian((32, 32), 15.6, 16.2, 2)
    training = train_localiser(still(pattern, 1000), arch="network", epochs=0.1)
    assert "static_pattern" in codes(training)


def test_right_labels_stay_as_they_are_however_sparse():
    places = RNG.uniform(-9, 9, (300, 2))
    frames = counts(10 + 300 * gaussian((32, 32), *(16 + places).T, 1.3))
    assert not train_localiser(frames, labels=places, arch="gaussian").findings


def test_labels_cannot_be_checked_where_few_frames_share_one():
    places = RNG.uniform(-9, 9, (300, 2))
    frames = counts(10 + 30 * gaussian((32, 32), *(16 + places).T, 1.3))
    training = train_localiser(frames, labels=places, arch="gaussian")
    assert codes(training) == {"labels_unchecked"}
