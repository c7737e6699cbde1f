"""The score method on stepped and labelled samples."""

import numpy as np
import pandas as pd
import pytest

from scatterscope import InputError, estimate_bound
from scatterscope.simulate.exact import Photons, SpecklePixels, mixed_gaussians

PHOTONS = Photons(shape=(18, 20), width=2.2)


def codes(result):
    return {finding.code for finding in result.findings}


def stepped(model, step, centre=True, count=2500):
    middle, minus, plus = (model.sample(count, (x * step, 0), seed=x + 5) for x in (0, -1, 1))
    return estimate_bound(
        middle if centre else None, minus=minus, plus=plus, step=step, learn=False
    )


def labelled(model, positions, **options):
    labels = pd.DataFrame(positions, columns=["x", "y"])
    frames = model.sample(len(positions), positions)
    return estimate_bound(
        frames, labels=labels, **{"parameter": ["x", "y"], "learn": False} | options
    )


@pytest.mark.parametrize("cubed", [False, True])
def test_the_papers_rank_deficient_test_has_information_50(cubed):
    minus, plus = (mixed_gaussians(20_000, x / 10, cubed=cubed, seed=x + 1) for x in (-1, 1))
    result = estimate_bound(minus=minus, plus=plus, step=0.1, learn=False)
    assert result.fisher[0, 0] == pytest.approx(50, rel=0.06)
    assert result.parameters == ("theta",)


def test_a_gaussians_mean_and_deviation_have_their_textbook_information():
    rng = np.random.default_rng(0)
    minus, plus = (
        [rng.normal(1e9 + s / 5, 2, (20_000, 3)), rng.normal(1e9, 2 + s / 5, (20_000, 3))]
        for s in (-1, 1)
    )
    result = estimate_bound(minus=minus, plus=plus, step=0.2, parameter=["mean", "sd"], learn=False)
    assert result.fisher == pytest.approx(np.diag([3 / 4, 6 / 4]), abs=0.12)


def test_learned_features_find_a_parameter_that_changes_only_a_correlation():
    rng = np.random.default_rng(0)
    minus, plus = (rng.multivariate_normal([0, 0], [[1, r], [r, 1]], 20_000) for r in (-0.1, 0.1))
    assert estimate_bound(minus=minus, plus=plus, step=0.1).fisher[0, 0] == pytest.approx(
        1, rel=0.25
    )


def test_parameters_with_one_effect_are_named_and_get_no_bound():
    rng = np.random.default_rng(0)
    minus, plus = ([rng.normal(s * gain, 1, (3000, 4)) for gain in (0.1, 0.2)] for s in (-1, 1))
    result = estimate_bound(minus=minus, plus=plus, step=0.1, parameter=["a", "b"], learn=False)
    assert result.crb == (None, None)
    assert any(finding.message.startswith("a and b") for finding in result.findings)


def test_a_parameter_without_effect_gets_no_bound():
    minus, plus = np.random.default_rng(0).normal(size=(2, 3000, 10))
    result = estimate_bound(minus=minus, plus=plus, step=0.1, learn=False)
    assert result.crb == (None,)
    assert "no_information" in codes(result)


@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize(
    "model",
    [PHOTONS, SpecklePixels(scale=100, shape=(24, 24), width=2.4)],
    ids=["photons", "bright"],
)
def test_steps_are_corrected_for_what_they_lose(model, centre):
    result = stepped(model, 1.0, centre)
    assert result.diagnostics["kept_by_steps"][0] < 0.975
    assert "coarse_step" in codes(result) or model is not PHOTONS
    assert result.fisher[0, 0] == pytest.approx(model.fisher()[0, 0], rel=0.08)


@pytest.mark.parametrize("centre", [True, False])
def test_steps_as_wide_as_the_target_are_refused(centre):
    with pytest.raises(InputError, match="too coarse"):
        stepped(PHOTONS, 2.6, centre, 500)


def test_labels_give_the_information_at_the_point_asked_for():
    rng = np.random.default_rng(0)
    rate = rng.uniform(20, 100, 30_000)
    samples = rng.poisson(rate[:, None], (len(rate), 6))
    labels = pd.DataFrame({"rate": rate})
    for at in (35, 80):
        result = estimate_bound(samples, labels=labels, parameter="rate", at=at, learn=False)
        assert result.fisher[0, 0] == pytest.approx(6 / at, rel=0.1)


def test_labels_on_a_grid_visited_in_order_give_both_bounds():
    grid = np.repeat(np.mgrid[-2:3, -2:3].reshape(2, -1).T * 0.7, 200, axis=0)
    assert labelled(PHOTONS, grid).crb == pytest.approx(PHOTONS.crb(), rel=0.05)


def test_the_papers_coarse_grid_is_refused():
    grid = np.repeat(np.mgrid[-2:3, -2:3].reshape(2, -1).T * 2.9, 120, axis=0)
    with pytest.raises(InputError, match="too coarse"):
        labelled(PHOTONS, grid)


def test_labels_that_cannot_give_a_slope_are_refused_by_name():
    line = np.linspace(-1, 1, 200)[:, None]
    with pytest.raises(InputError, match="x and y vary together"):
        labelled(PHOTONS, line * [1, 2])
    with pytest.raises(InputError, match="y is 0 in every frame"):
        labelled(PHOTONS, line * [1, 0] + 0.0)
    with pytest.raises(InputError, match="outside its labels"):
        labelled(PHOTONS, line * [1, 0], parameter="x", at=3)


def test_a_parameter_that_turns_the_grain_has_its_information():
    y, x = (values.ravel() for values in np.indices((14, 14)))
    apart = np.subtract.outer(x + 1j * y, x + 1j * y)

    def covariance(angle):
        turned = apart * np.exp(-1j * angle)
        return np.exp(-(turned.real**2 + (turned.imag / 1.8) ** 2) / 2) + 0.09 * np.eye(len(x))

    rng = np.random.default_rng(0)
    minus, plus = (
        rng.multivariate_normal(0 * x + 10, covariance(angle), 3000).reshape(-1, 14, 14)
        for angle in (0.44, 0.56)
    )
    change = np.linalg.solve(covariance(0.5), (covariance(0.501) - covariance(0.499)) / 0.002)
    truth = (np.trace(change @ change) / 2) ** -0.5
    assert 0.95 < estimate_bound(minus=minus, plus=plus, step=0.06).crb[0] / truth < 1.3
