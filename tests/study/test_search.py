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


def test_pruning_finds_the_best_point_for_a_fifth_of_the_training():
    table = drive(Search(space=SPACE), bowl)
    assert table.groupby("budget").size().to_dict() == {0.2: 12, 1: 4}
    assert table["budget"].sum() < 50 / 5
    assert table.loc[table["best"], "score"].item() <= bowl({"a": 3, "b": 3}, 1)


def test_full_trainings_overrule_short_ones_that_favour_a_small_network():
    def score(values, share):
        size, rate = values["size"], values["rate"]
        return 1 + 0.1 * (rate - 4) ** 2 + (2 + 0.1 * size if share < 1 else 0.02 * (size - 8) ** 2)

    table = drive(Search(space={"size": list(range(12)), "rate": list(range(9))}), score)
    short = table[table["budget"] < 1]
    assert short.loc[short["score"].idxmin(), "size"] <= 4
    assert table.loc[table["best"], "size"].item() in (7, 8, 9)


@pytest.mark.parametrize("score", [1.0, 0.0, None])
def test_equal_or_missing_scores_end_the_search_without_repeating_a_trial(score):
    table = drive(Search(space=SPACE), lambda *_: score)
    assert len(table.drop_duplicates(["a", "b", "budget"])) == len(table) == 16
    assert table["best"].sum() == 1


def test_the_order_in_which_values_are_listed_makes_no_difference():
    shuffled = Search(space={"a": [4, 1, 5, 3, 2], "b": SPACE["b"][::-1]})
    pd.testing.assert_frame_equal(drive(shuffled, bowl), drive(Search(space=SPACE), bowl))


def test_a_trial_without_a_score_is_never_the_best():
    table = drive(Search(space=SPACE), lambda v, share: None if v["a"] == 3 else bowl(v, share))
    assert table.loc[table["best"], "a"].item() in (2, 4)


def test_a_large_space_is_sampled_and_repeats_from_its_seed():
    search = Search(trials=24, space={"a": list(range(20)), "b": list(range(20)), "c": ["x", "y"]})
    table = drive(search, bowl)
    pd.testing.assert_frame_equal(table, drive(search, bowl))
    assert not table.equals(drive(search, bowl, seed=1))
    assert (table["budget"] < 1).sum() == 24
    assert table.loc[table["best"], "score"].item() == pytest.approx(1, abs=6)
