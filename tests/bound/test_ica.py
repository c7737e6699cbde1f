"""The published method as a whole, on models whose information is known."""

import json

import numpy as np
import pytest
from scipy import ndimage

from scatterscope import InputError, estimate_bound
from scatterscope.bound.ica import rotation
from scatterscope.report.ica import plots
from scatterscope.simulate.exact import Photons, SpecklePixels, mixed_gaussians

MODEL = SpecklePixels(scale=5, shape=(20, 24), width=2.0)


def codes(result):
    return {finding.code for finding in result.findings}


def at_rest(frames, **options):
    return estimate_bound(frames, method="ica", **options)


def stepped(draw, steps, names=("theta",), **options):
    """`draw(θ, seed)` gives (sample, feature) values, or frames."""
    moves = [step * axis for axis in np.eye(len(names)) for step in steps]
    return estimate_bound(
        minus=[draw(-move, 2 * number) for number, move in enumerate(moves)],
        plus=[draw(move, 2 * number + 1) for number, move in enumerate(moves)],
        step=[move.max() for move in moves],
        parameter=[name for name in names for _ in steps],
        method="ica",
        **options,
    )


def paper_test(samples, cubed=False):
    return lambda theta, seed: mixed_gaussians(samples, theta[0], cubed=cubed, seed=seed)


@pytest.fixture(scope="module")
def frames():
    return MODEL.sample(16_000)


@pytest.fixture(scope="module")
def result(frames):
    return at_rest(frames)


def test_frames_at_rest_give_the_information_at_the_first_minimum(result):
    record = json.loads(result.to_json())["diagnostics"]
    assert (record["basis"], record["regime"], record["step"]) == ("ica", "oscillation", [1, 1])
    assert record["convergence"]["stopped"] == "converged"
    np.testing.assert_allclose(result.fisher, MODEL.fisher(), atol=0.12 * MODEL.fisher()[0, 0])
    assert all(a < crb < b for (a, b), crb in zip(result.crb_interval, MODEL.crb(), strict=True))
    assert [row["frames"] for row in record["by_frames"]] == [4000, 8000, 16_000]
    assert record["largest_dependence"] == pytest.approx(record["chance_dependence"], rel=0.6)


def test_the_report_has_the_three_figures(result):
    figures = plots(result)
    assert [plot.name for plot in figures] == ["ica_step", "ica_sample_size", "ica_dependence"]
    assert all(plot._repr_png_().startswith(b"\x89PNG") for plot in figures)
    assert figures[0].data.query("chosen")["fisher"].tolist() == np.diag(result.fisher).tolist()


def test_frames_are_binned_before_they_are_shifted_and_lengths_are_physical(frames, result):
    fine = frames.repeat(2, axis=1).repeat(2, axis=2)
    binned = at_rest(fine, pixel_size=6.5, magnification=2, bin=2)
    np.testing.assert_allclose(binned.crb, np.multiply(result.crb, 6.5), rtol=0.03)
    assert binned.diagnostics["step"][0] == pytest.approx(6.5)


def test_x_runs_along_columns_and_a_given_step_is_used(device):
    y, x = np.mgrid[-9.5:10, -11.5:12]
    rate = 10 + 10 * np.exp(-(x**2) / 18 - (x + y) ** 2 / 8)
    slopes = np.reshape(np.gradient(rate)[::-1], (2, -1))
    counts = np.random.default_rng(0).poisson(rate, (12_000, *rate.shape))
    given = at_rest(counts, ica_step=1, device=device)
    np.testing.assert_allclose(given.fisher, slopes / rate.ravel() @ slopes.T, rtol=0.15)
    assert given.diagnostics["regime"] == "given"


def test_no_target_gives_no_bound():
    vignetting = 1 - 0.3 * np.add.outer(*[np.linspace(-1, 1, 20) ** 2] * 2) / 2
    nothing = at_rest(SpecklePixels(shape=(20, 20)).sample(4000) * vignetting)
    assert nothing.crb == (None, None) and codes(nothing) & {"no_target", "static_background"}
    assert plots(nothing) == []


def test_the_edge_of_the_frame_is_no_target():
    noise = np.random.default_rng(0).exponential(size=(8000, 18, 18))
    grains = ndimage.uniform_filter(noise, (1, 2, 2))[:, 2:-2, 2:-2] + 100
    assert at_rest(grains, whole_scene=True).crb == (None, None)


def test_a_hot_pixel_is_not_shifted(frames, result):
    hot = frames.copy()
    hot[:, 6, 7] += 50
    assert at_rest(hot).crb == pytest.approx(result.crb, rel=0.1)


def test_too_few_frames_for_the_pixels_are_refused(frames):
    with pytest.raises(InputError, match="too few for the ICA method"):
        at_rest(frames[:600])


def test_the_papers_gaussian_test_takes_pca_and_a_step_on_the_plateau(device):
    found = stepped(paper_test(40_000), np.arange(1, 9) / 40, device=device)
    assert (found.diagnostics["basis"], found.diagnostics["components"]) == ("pca", 49)
    assert found.fisher.item() == pytest.approx(50, rel=0.1)


def test_the_basis_follows_the_test_unless_it_is_named():
    draw = paper_test(10_000, cubed=True)
    assert stepped(draw, [0.1]).diagnostics["basis"] == "ica"
    assert stepped(draw, [0.1], ica_basis="pca").diagnostics["convergence"] is None


def test_a_small_step_loses_its_noise_floor_and_a_huge_one_gives_no_bound():
    small = stepped(paper_test(20_000), [0.02])
    assert small.diagnostics["published_fisher"].item() > 90
    assert small.fisher.item() == pytest.approx(50, abs=3 * 4.5)  # Three standard errors.
    assert "noise_floor_removed" in codes(small)
    huge = stepped(paper_test(5000), [1.0])
    assert huge.crb == (None,) and "step_too_large" in codes(huge)
    for small_step, helps in ((0.1, True), (0.9, False)):
        chosen = stepped(paper_test(2000), [small_step, 1.0], ica_step=1)
        assert any("Use a smaller step" in f.message for f in chosen.findings) == helps


def test_stepped_photon_counts_with_ties_give_the_matrix(device):
    model = Photons(floor=0.5, peak=3, shape=(8, 10), width=1.5)
    found = stepped(
        lambda at, seed: model.sample(20_000, at, seed=seed), [0.25], "xy", device=device
    )
    np.testing.assert_allclose(found.fisher, model.fisher(), atol=0.12 * model.fisher()[0, 0])


def test_a_parameter_without_information_has_no_bound(device):
    def draw(theta, seed):
        return np.random.default_rng(seed).laplace(theta[0], size=(8000, 10))

    found = stepped(draw, [0.2], ("real", "idle"), device=device)
    assert found.crb[0] == pytest.approx(10**-0.5, rel=0.1) and found.crb[1] is None


def test_few_frames_and_a_step_between_pixels_are_named_without_idle_advice(frames, result):
    few = at_rest(frames[:1500], ica_step=0.5, ica_basis="pca")
    expected = {"few_frames_for_basis", "interpolated_step", "correlations_unseen"}
    assert expected <= codes(few) and not expected & codes(result)
    assert not any("--ica-step" in finding.message for finding in few.findings)


def test_components_that_share_their_scale_are_called_dependent(result):
    def draw(theta, seed):
        rng = np.random.default_rng(seed)
        return theta + rng.normal(size=(4000, 40)) * rng.choice([0.1, 1], (4000, 1))

    assert "dependent_components" in codes(stepped(draw, [0.02])) - codes(result)


def test_information_that_changes_during_the_recording_has_not_settled(result):
    def draw(theta, seed):
        noise = np.random.default_rng(seed).normal(size=(8000, 5))
        return noise + theta * np.linspace(2, 0, 8000)[:, None]

    assert "depends_on_sample_size" in codes(stepped(draw, [0.3])) - codes(result)


def test_a_fit_that_runs_out_of_iterations_says_so(monkeypatch, result):
    monkeypatch.setattr(rotation.fast_ica, "__defaults__", ((2,),))
    cut_short = stepped(paper_test(2000), [0.1], ica_basis="ica")
    assert "ica_not_converged" in codes(cut_short) - codes(result)


def test_samples_of_other_sizes_are_refused():
    minus, plus = MODEL.sample(500)[:, :4, :5], MODEL.sample(500)[:, :5, :4]
    with pytest.raises(InputError, match="5×4"):
        estimate_bound(minus=minus, plus=plus, step=0.1, method="ica")


def test_one_option_shows_both_methods_side_by_side(cli, frames, result, tmp_path):
    np.save(tmp_path / "frames.npy", frames)
    options = ["--method", "both", "--no-learn", "--out", tmp_path / "report", "--json"]
    both = cli("bound", tmp_path / "frames.npy", *options).json
    assert (both["method"], both["comparison"]["method"]) == ("score", "ica")
    assert both["comparison"]["crb"] == pytest.approx(result.crb)
    assert both["crb"] == pytest.approx(result.crb, rel=0.1)
    assert (tmp_path / "report" / "figures" / "ica_step.pdf").exists()
