"""What a study says first, and the findings of its own."""

import json

import numpy as np
import pandas as pd

from scatterscope.study.answer import best_settings, main_results
from scatterscope.study.bounds import WITH_MOTION
from scatterscope.study.diffusers import scores
from scatterscope.study.grading import accuracy
from scatterscope.study.store import RECORD


def test_each_parameter_gets_its_best_and_worst_condition_in_its_own_unit():
    table = pd.DataFrame(
        {
            "bin": np.repeat([1, 2, 4], 3),
            "parameter": ["idle", "z", "angle"] * 3,
            "crb": [None, 0.2, 3, None, 0.1, 4, None, None, 5],
        }
    )
    idle, z, angle = main_results(table, "bound", ["bin"], "K, um, rad")
    assert idle[1].startswith("None")
    assert z[0].endswith("in z")
    assert z[1] == "0.100 µm at best, with bin 2. At worst 0.200 µm, with bin 1."
    assert angle[1].startswith("3.00 rad at best, with bin 1.")
    assert not any("rad" in text for _, text in main_results(table, "bound", ["bin"], "um, rad"))


def test_conditions_are_ranked_at_the_most_frames_and_fewer_only_widen_the_interval():
    table = pd.DataFrame({"bin": np.repeat([1, 2], 3), "frames_used": [20, 100, 1000] * 2})
    values = np.array([np.nan, 1.1, 1.0, 0.5, 2.5, 2.0])
    width = np.array([0.5, 0.2, 0.06] * 2) * values
    table = table.assign(crb=values, crb_low=values - width, crb_high=values + width, rms=values)
    ranking, needed = main_results(table, "bound", ["bin", "frames_used"], "um")
    assert ranking[1] == (
        "1.00 µm at best, with bin 1. At worst 2.00 µm, with bin 2. Judged on 1,000 frames."
    )
    assert needed[1] == (
        "none from 20 frames, ±20% from 100 frames and ±6.0% from 1,000 frames, with bin 1."
    )
    ranking, needed = main_results(table[3:], "locate", ["bin", "frames_used"], "um")
    assert ranking[1].startswith("2.00 µm.")
    assert needed[1].endswith("2.50 µm from 100 frames and 2.00 µm from 1,000 frames.")


def test_reconstructions_are_judged_by_the_median_on_what_training_has_not_seen():
    table = pd.DataFrame(
        {
            "arch": np.repeat(["a", "b"], 4),
            "medium": ["seen", "unseen", "unseen", "unseen"] * 2,
            "pcc": [0.99, 0.5, 0.6, 0.9, 0.8, 0.7, 0.7, 0.1],
        }
    )
    ((label, text),) = main_results(table, "reconstruct", ["arch"], None)
    assert label.endswith("for unseen media (median)")
    assert text == "0.700 at best, with arch b. At worst 0.600, with arch a."


def test_the_winner_of_each_search_is_named():
    table = pd.DataFrame({"b": [1.5, 1.5, 5], "depth": [2, 3, 4], "score": [2, 1, 7]})
    text = best_settings(table.assign(best=[False, True, True]), ["b"], ["depth"])
    assert (
        text == "For b 1.5: depth 3, with a score of 1.00. For b 5: depth 4, with a score of 7.00."
    )


def test_estimates_that_snap_to_their_classes_are_found_below_the_bound(tmp_path):
    true = np.repeat([(x, y) for x in (-10.0, 0, 10) for y in (-10, 0, 10)], 200, axis=0)
    at_the_bound = true + np.random.default_rng(0).normal(size=true.shape)
    limit = dict.fromkeys(WITH_MOTION, 1.0) | {"findings": []}
    (tmp_path / RECORD).write_text(json.dumps({"rows": [limit]}))

    def codes(estimates):
        np.save(tmp_path / "positions.npy", [estimates, true])
        (row,) = accuracy(tmp_path, 1, "all", tmp_path, tmp_path)
        return [finding.code for finding in row["findings"]]

    assert codes(at_the_bound) == []
    assert codes(0.9 * at_the_bound.round(-1) + 0.1 * at_the_bound) == ["below_bound"]


def test_only_the_condition_whose_frames_are_unusual_is_marked(tmp_path):
    unusual = np.r_[np.arange(40) < 2, np.arange(40) < 30]
    table = pd.DataFrame({"defocus": np.repeat([0, 5], 40), "unusual": unusual, "outside": False})
    table.assign(pcc=0.6, jaccard=0.4, baseline_pcc=0.5).to_csv(tmp_path / "scores.csv")
    rows = scores(tmp_path, ["defocus"], tmp_path)
    assert [[f.code for f in row["findings"]] for row in rows] == [[], ["unusual_frames"]]
