import pandas as pd
import pytest

from scatterscope.study.search import run_search
from scatterscope.study.spec import Search


def drive(search, score, seed=0):
    """Run a search whose trials are scored at once by `score(values, share)`."""
    plan = run_search(search, lambda values, share: (values, share), seed)
    trials = next(plan)
    while True:
        try:
            trials = plan.send([[{"score": score(*trial)}] for trial in trials])
        except StopIteration as done:
            return pd.DataFrame(done.value)


def bowl(values, share):
    return (values["a"] - 3) ** 2 + (values["b"] - 1.9) ** 2 + 1 / share


SPACE = {"a": [1, 2, 3, 4, 5], "b": list(range(10))}


def test_the_grid_trains_every_point_in_full():
    table = drive(Search(method="grid", space=SPACE), bowl)
    assert len(table.drop_duplicates(["a", "b"])) == len(table) == 50
    assert (table["budget"] == 1).all()
    assert table.loc[table["best"], ["a", "b"]].to_numpy().tolist() == [[3, 2]]


def test_pruning_keeps_the_best_fifth_at_each_budget():
    table = drive(Search(space=SPACE), bowl)
    assert table.groupby("budget").size().to_dict() == {0.04: 50, 0.2: 10, 1: 2}
    assert table.loc[table["best"], ["a", "b"]].to_numpy().tolist() == [[3, 2]]
    first, second = (table[table["budget"] == budget] for budget in (0.04, 0.2))
    assert set(second["trial"]) == set(first.nsmallest(10, "score")["trial"])


def test_equal_scores_do_not_defeat_the_pruning():
    assert (drive(Search(space=SPACE), lambda *_: 1.0)["budget"] == 1).sum() == 2


def test_a_trial_without_a_score_is_never_the_best():
    table = drive(Search(space=SPACE), lambda v, share: None if v["a"] == 3 else bowl(v, share))
    assert table.loc[table["best"], "a"].item() in (2, 4)


def test_a_large_space_is_sampled_and_repeats_from_its_seed():
    search = Search(trials=75, space={"a": list(range(20)), "b": list(range(20)), "c": ["x", "y"]})
    table = drive(search, bowl)
    pd.testing.assert_frame_equal(table, drive(search, bowl))
    assert not table.equals(drive(search, bowl, seed=1))
    assert table["trial"].nunique() == 75
    assert table.loc[table["best"], "score"].item() == pytest.approx(1, abs=6)
