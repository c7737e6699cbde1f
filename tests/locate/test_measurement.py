"""Grading tables of any parameter, and their stability, on errors with a known law."""

import json

import numpy as np
import pandas as pd
import pytest

from scatterscope import InputError, evaluate_positions

RNG = np.random.default_rng(0)
Z = np.repeat(np.linspace(-10, 10, 21), 200)
LIMIT = 0.1 + 0.002 * Z**2
CURVE = {"at": Z[::200].tolist(), "crb": LIMIT[::200].tolist(), "crb_interval": [None] * 21}


def bound(folder, **values):
    record = {"kind": "bound", "format_version": 1, "parameters": ["z"], "unit": "um", "crb": [0.1]}
    record |= {"settings": {}, "preparation": {}} | values
    record.setdefault("crb_interval", [None] * len(record["crb"]))
    (folder / "result.json").write_text(json.dumps(record))
    return folder / "result.json"


def test_errors_are_set_against_the_bound_at_their_own_value(cli, tmp_path):
    stage = np.repeat(RNG.normal(0, 0.2, 21), 200)
    found = Z + stage + 1.2 * LIMIT * RNG.normal(size=len(Z))
    pd.DataFrame({"z": found, "sigma_z": 1.2 * LIMIT}).to_csv(tmp_path / "z.csv", index=False)
    pd.DataFrame({"z": Z}).to_csv(tmp_path / "labels.csv", index=False)
    options = ["--labels", tmp_path / "labels.csv", "--bound", bound(tmp_path, curve=CURVE)]
    graded = cli(
        "locate", "evaluate", tmp_path / "z.csv", *options, "--out", tmp_path / "out", "--json"
    ).json
    assert graded["spread_over_crb"] == pytest.approx([1.2], rel=0.04)
    assert graded["rms"] == pytest.approx([np.sqrt(((found - Z) ** 2).mean())])
    assert [point["crb"] for point in graded["curve"]] == pytest.approx(CURVE["crb"])
    assert {path.stem for path in (tmp_path / "out/figures").glob("*.pdf")} == {
        "precision-z",
        "errors-z",
    }


def test_shrinking_towards_the_middle_gains_nothing(tmp_path):
    found = 0.8 * (Z + LIMIT * RNG.normal(size=len(Z)))
    graded = evaluate_positions(found, Z, parameter="z", bound=bound(tmp_path, curve=CURVE))
    assert [graded.slope[0], graded.spread_over_crb[0]] == pytest.approx([0.8, 1], rel=0.04)


def test_each_target_gets_its_own_bound_and_lost_rows_are_counted(tmp_path):
    rows = {
        "frame": np.arange(500).repeat(2),
        "target": [0, 1] * 500,
        "x0": [10, 50] * 500,
        "y0": 5,
    }
    table = pd.DataFrame(
        rows | {"z": np.tile([0.1, 0.4], 500) * RNG.normal(size=1000), "sigma_z": 1}
    )
    table.loc[:99, "z"] = np.nan
    targets = [{"x": 50.2, "y": 5, "crb": [0.4]}, {"x": 9.9, "y": 5, "crb": [0.1]}]
    graded = evaluate_positions(
        table, pd.DataFrame({"z": np.zeros(500)}), bound=bound(tmp_path, targets=targets)
    )
    assert (graded.confident_share, graded.rms_over_crb[0]) == (0.9, pytest.approx(1, rel=0.06))


@pytest.mark.parametrize("shown", [False, True])
def test_motion_that_the_labels_do_not_show_belongs_to_the_bound(tmp_path, shown):
    stage = np.repeat(np.indices((3, 3)).reshape(2, -1).T * 2.0, 200, axis=0)
    places = stage + RNG.normal(0, 0.3, stage.shape)
    keys = {
        "parameters": ["x", "y"],
        "unit": "px",
        "crb": [0.04] * 2,
        "crb_with_motion": [0.3027] * 2,
    }
    found = places + RNG.normal(0, 0.04, stage.shape)
    graded = evaluate_positions(found, places if shown else stage, bound=bound(tmp_path, **keys))
    assert graded.spread_over_crb == pytest.approx([1, 1], rel=0.06)


def test_the_allan_deviation_falls_until_drift_takes_over(cli, tmp_path):
    """With white noise σ and a drift d a frame, it is √(σ²/m + (d m)²/2), lowest at (σ/d)^⅔."""
    z = RNG.normal(size=20_000) + 1e-3 * np.arange(20_000)
    table = pd.DataFrame({"frame": np.arange(20_000), "z": z, "sigma_z": 1, "confident": True})
    table.loc[::97, ["z", "confident"]] = 1e6, False
    table.to_csv(tmp_path / "z.csv", index=False)
    options = ["--frame-time", 0.01, "--out", tmp_path / "out", "--json"]
    result = cli("locate", "evaluate", tmp_path / "z.csv", *options).json
    curve = pd.DataFrame(result["curve"])
    lag = curve["lag"].to_numpy()
    assert curve["allan"].to_numpy() == pytest.approx(
        np.sqrt(1 / lag + (1e-3 * lag) ** 2 / 2), rel=0.12
    )
    assert curve["msd"].to_numpy() == pytest.approx(2 + (1e-3 * lag) ** 2, rel=0.05)
    assert curve["seconds"].to_numpy() == pytest.approx(lag / 100)
    assert 60 < result["best_lag"][0] < 150
    assert [finding["code"] for finding in result["findings"]] == ["drift"]
    assert {path.stem for path in (tmp_path / "out/figures").glob("*.pdf")} == {
        "track-z",
        "allan-z",
        "msd-z",
    }


def test_any_table_of_several_targets_is_graded_against_each_ones_own_labels():
    rows = {"frame": np.arange(100).repeat(2), "target": [0, 1] * 100}
    labels = pd.DataFrame(rows | {"z": RNG.normal(size=200)})
    table = labels.assign(z=labels["z"] + np.repeat([0.1, -0.1] * 50, 2), sigma_z=0.1)
    assert evaluate_positions(table, labels[::-1]).rms[0] == pytest.approx(0.1)


def test_diffusing_targets_pool_their_displacements_without_mixing():
    steps = RNG.normal(0, 0.5, (400, 12, 2)).cumsum(axis=0).reshape(-1, 2)
    rows = {"frame": 4 * np.arange(400).repeat(12), "target": np.tile(range(12), 400)}
    curve = pd.DataFrame(
        evaluate_positions(pd.DataFrame(rows | {"x": steps[:, 0], "y": steps[:, 1]})).curve
    )
    short = curve[curve["lag"] <= 24]
    assert short["msd"].to_numpy() == pytest.approx(0.25 * short["lag"].to_numpy() / 4, rel=0.12)


def test_a_bound_on_something_else_or_too_short_a_track_is_refused(tmp_path):
    with pytest.raises(InputError, match="one on z is needed"):
        evaluate_positions(
            Z, Z, parameter="z", bound=bound(tmp_path, parameters=["x", "y"], crb=[1, 1])
        )
    with pytest.raises(InputError, match="too short"):
        evaluate_positions(Z[:10], parameter="z")


def test_one_gross_error_is_counted_and_does_not_become_the_answer():
    found = Z + np.random.default_rng(1).normal(0, 0.2, len(Z))
    found[40] += 90
    labels = pd.DataFrame({"Z (um)": Z})
    result = evaluate_positions(pd.DataFrame({"z": found, "sigma_z": 0.2}), labels)
    assert result.summary()[0][1] == "0.20 in z, apart from 1 gross error in 4,200 rows."
    assert result.rms_confident == pytest.approx(np.hypot(0.2, 90 / len(Z) ** 0.5), rel=0.02)
    assert [(f.code, "frame 40" in f.message) for f in result.findings] == [("gross_errors", True)]
