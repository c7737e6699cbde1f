import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from scatterscope import InputError
from scatterscope.api.evaluate import evaluate_positions
from scatterscope.locate.accuracy import assess
from scatterscope.locate.evaluation import evaluate

GRID = np.repeat(np.indices((5, 5)).reshape(2, -1).T * 5.0 - 10, 100, axis=0)
NOISE = np.random.default_rng(0).normal(size=GRID.shape) * (0.5, 1)


def bound(crb=(0.5, 1.0), unit="px", **preparation):
    return {
        "parameters": ["x", "y"],
        "unit": unit,
        "crb": crb,
        "crb_interval": [value and [0.98 * value, 1.02 * value] for value in crb],
        "preparation": {"frame_shape": [32, 32], "bin": 1} | preparation,
        "settings": {"pixel_size": 2.0 if unit == "um" else None},
    }


def codes(result):
    return [finding.code for finding in result.findings]


@given(st.floats(0.05, 1.4), st.floats(0.5, 1))
def test_shrinking_never_looks_like_beating_the_bound(slope, ratio):
    result = evaluate((GRID + NOISE) * (slope, slope * ratio), GRID, None, bound(), bound())
    assert result.spread_over_crb == pytest.approx(1, abs=0.04)
    assert result.slope == pytest.approx((slope, slope * ratio), rel=0.02)
    assert "beats_bound" not in codes(result)


def test_saturating_towards_the_edges_is_corrected_by_the_local_slope():
    true = np.random.default_rng(1).uniform(-10, 10, GRID.shape)
    seen = true + NOISE / 5
    accuracy = assess(seen - 0.0025 * seen**3, true)
    assert accuracy.overall["spread"] == pytest.approx((0.1, 0.2), rel=0.05)
    assert accuracy.positions["spread_x"].to_numpy() == pytest.approx(0.1, rel=0.25)


@given(st.floats(-179, 179), st.booleans())
def test_a_turned_or_mirrored_stage_is_reported_and_costs_nothing(degrees, mirrored):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn = np.array([[cos, -sin], [sin, cos]]) * (1, -1 if mirrored else 1)
    result = evaluate(GRID + NOISE, GRID @ turn + 500)
    assert result.affine["rotation_degrees"] == pytest.approx(degrees, abs=0.3)
    assert result.affine["mirrored"] == mirrored
    assert result.rms == pytest.approx((0.5, 1), rel=0.04)


def test_bias_outliers_and_robust_spread_are_what_was_put_in():
    estimates = GRID + NOISE + (0.3, 0)
    estimates[::50] += np.resize([12, -12], (50, 1))
    result = evaluate(estimates, GRID, np.full(GRID.shape, (0.5, 1)))
    assert result.outlier_rate == pytest.approx(0.02, abs=0.002)
    assert result.robust_spread == pytest.approx((0.5, 1), rel=0.07)
    assert result.bias == pytest.approx((0.3, 0), abs=0.05)
    assert result.rms == pytest.approx(np.sqrt(((estimates - GRID) ** 2).mean(0)))
    assert result.coverage[1] == pytest.approx(0.93, abs=0.015)
    assert [row["frames"] for row in result.positions] == [100] * 25


@pytest.mark.parametrize("memory", [0, 0.6])
def test_intervals_cover_the_truth_even_if_frames_are_correlated(memory):
    true, hits = np.repeat(np.indices((2, 2)).reshape(2, -1).T * 20.0, 400, axis=0), []
    for noise in np.random.default_rng(2).normal(size=(40, *true.shape)):
        errors = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)
        intervals = assess(true + errors, true).intervals
        hits += [(intervals[k] - v).prod(1) < 0 for k, v in {"spread": 1, "bias": 0}.items()]
    assert 0.89 < np.mean(hits) < 0.995


def test_no_ratio_is_given_where_the_slope_cannot_be_known():
    along_x = GRID * (1, 0)
    result = evaluate(along_x + NOISE * (1, 0.1), along_x, None, bound(), bound())
    assert np.isfinite(result.spread_over_crb).tolist() == [True, False]
    assert codes(result) == ["slope_unknown"]
    for estimates, labels in [(GRID + NOISE, GRID / 1000), (NOISE / 10, GRID), (0 * GRID, GRID)]:
        result = evaluate(estimates, labels, None, bound(), bound())
        assert result.to_dict()["spread_over_crb"] == [None, None]


def test_the_bound_is_converted_checked_and_may_lack_an_axis():
    result = evaluate(GRID + NOISE, GRID, None, bound(), bound((1.0, None), "um", bin=4))
    assert result.to_dict()["crb"] == [0.5, None]
    assert "bin 4, here 1" in result.findings[0].message
    assert codes(evaluate(GRID + NOISE / 2, GRID, None, bound(), bound())) == ["beats_bound"]


def test_a_users_table_is_matched_by_frame_whatever_its_order(tmp_path):
    table = pd.DataFrame(GRID + NOISE, columns=["X", "Y"]).rename_axis("Frame")
    table.sample(2000, random_state=0).to_csv(tmp_path / "mine.csv", sep=";", decimal=",")
    labels = pd.DataFrame(GRID / 1000, columns=["u", "v"])
    result = evaluate_positions(tmp_path / "mine.csv", labels, columns=("u", "v"), label_scale=1000)
    assert result.rms == pytest.approx((0.5, 1), rel=0.05)
    with pytest.raises(InputError, match="rows"):
        evaluate_positions(GRID, GRID[1:])


def test_rows_that_are_not_confident_are_counted_and_the_rest_also_graded_alone():
    sure = np.arange(len(GRID)) % 10 > 0
    table = pd.DataFrame(GRID + NOISE * np.where(sure, 1, 8)[:, None], columns=["x", "y"])
    result = evaluate_positions(table.assign(confident=sure), GRID)
    assert (codes(result), result.confident_share) == (["not_confident", "gross_errors"], 0.9)
    assert result.spread_confident == pytest.approx((0.5, 1), rel=0.05)
    assert result.rms / result.rms_confident == pytest.approx(np.sqrt(0.9 + 6.4), rel=0.1)
    assert evaluate_positions(table.assign(confident=False), GRID).rms_confident is None


def test_gross_errors_of_a_position_are_counted_in_the_answer():
    found = GRID + NOISE
    found[[7, 900]] += 60
    result = evaluate_positions(found, GRID)
    assert codes(result) == ["gross_errors"]
    assert "apart from 2 gross errors in 2,500 rows" in result.summary()[0][1]
