import numpy as np
import pytest
from scipy import signal

from scatterscope.study.comparison import block_squares, compare, holm


def errors_row(name, errors):
    rms = np.sqrt(np.mean(errors**2))
    return {"name": name, "rms": rms, "_compared": "rms", "_block_squares": block_squares(errors)}


@pytest.mark.parametrize(("repeats", "memory"), [(1, 0), (1, 0.9), (4, 0.5)])
def test_equal_conditions_seem_to_differ_one_time_in_twenty(repeats, memory):
    rng, false = np.random.default_rng(0), 0
    for _ in range(200):
        rows = []
        for name in "ab":
            # Initialisations share their test frames, and differ by 10% in how well they do.
            shared = signal.lfilter([1], [1, -memory], rng.normal(size=(2000, 1)), axis=0)
            spread = 0.1 * (repeats > 1)
            rows += [errors_row(name, shared * rng.lognormal(0, spread)) for _ in range(repeats)]
        false += compare(rows, ["name"])["differ"].item() == "yes"
    assert 3 <= false <= 18


def test_the_same_test_frames_show_a_difference_that_separate_ones_would_hide():
    shared, own, other = np.random.default_rng(1).normal(size=(3, 1000, 1))
    rows = [errors_row("a", shared), errors_row("b", 1.02 * shared + 0.05 * own)]
    found = compare([*rows, errors_row("c", 1.02 * other)], ["name"])
    assert found["differ"].tolist() == ["yes", "not shown", "not shown"]
    assert found["ratio_low"][0] < np.hypot(1.02, 0.05) < found["ratio_high"][0]


def bound_row(crb, **labels):
    ends = {"crb_low": crb / np.exp(0.196), "crb_high": crb * np.exp(0.196)}
    return {"crb": crb, "_compared": "crb", **ends, **labels}


def test_bounds_are_compared_along_one_axis_at_a_time():
    step = np.exp(0.2 * np.sqrt(2))
    rows = [bound_row(step**a * 5**b, a=a, b=b) for a in (0, 1) for b in (0, 1)]
    found = compare(rows, ["a", "b"])
    assert found["given"].tolist() == ["b 0", "b 1", "a 0", "a 1"]
    assert found["ratio"].tolist() == pytest.approx([step, step, 5, 5])
    # Two standard errors pass alone, but not as one of several tests.
    assert found["p_value"][0] == pytest.approx(0.0455, abs=1e-4)
    assert found["differ"].tolist() == ["not shown", "not shown", "yes", "yes"]


def test_the_range_of_the_ica_method_is_not_taken_for_an_interval():
    found = compare([bound_row(1, a=0), bound_row(9, a=1, _method="ica")], ["a"])
    assert found[["ratio", "differ"]].iloc[0].tolist() == [pytest.approx(9), "no test"]


def test_holms_adjustment():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03]))
    np.testing.assert_allclose(adjusted, [0.06, np.nan, 0.03, 0.06])
