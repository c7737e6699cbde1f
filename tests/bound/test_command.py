"""`scatterscope bound` and `demo`, as a user runs them."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from matplotlib.figure import Figure
from scipy import ndimage, optimize, signal

import scatterscope
from scatterscope.simulate.exact import Photons

MODEL = Photons(shape=(20, 20), width=2)


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    path = tmp_path_factory.mktemp("données brutes") / "frames.npy"
    np.save(path, MODEL.sample(900).astype(np.uint16))
    return path


def codes(record):
    return {finding["code"] for finding in record["findings"]}


def test_the_command_writes_its_contract_and_a_report_and_repeats_exactly(cli, frames, tmp_path):
    before = frames.read_bytes()
    record = cli("bound", frames, "--json", "--out", tmp_path / "out").json
    assert record["parameters"] == ["x", "y"]
    assert (record["unit"], record["method"], record["seed"]) == ("px", "score", 0)
    assert record["crb"] == pytest.approx(MODEL.crb(), rel=0.1)
    assert np.shape(record["fisher"]) == np.shape(record["crb_interval"]) == (2, 2)
    assert record["preparation"]["frames"] == 900
    assert record == json.loads((tmp_path / "out/result.json").read_text())
    assert record == cli("bound", frames, "--json").json
    page = (tmp_path / "out/report.html").read_text("utf-8")
    for name in ("mean_frame", "information", "error_ellipse", "by_features", "by_frames"):
        assert f"figures/{name}.pdf" in page
        assert (tmp_path / f"out/figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert len((tmp_path / f"out/figures/{name}.csv").read_text().splitlines()) > 2
    assert frames.read_bytes() == before


def test_a_figure_draws_on_the_users_axes(frames):
    axes = Figure().add_subplot()
    scatterscope.plots(scatterscope.estimate_bound(frames))["error_ellipse"].draw(axes)
    assert axes.get_xlabel() == "error in x (px)"


def test_stepped_arrays_repeat_for_several_parameters(cli, tmp_path):
    rng, arguments = np.random.default_rng(0), []
    for column, name in enumerate(["<b>", "$a^"]):
        for option, sign in (("--minus", -1), ("--plus", 1)):
            path = tmp_path / f"{column}{option}.npy"
            np.save(path, rng.normal(sign * 0.5 * np.eye(3)[column], 1, (4000, 3)))
            arguments += [option, path]
        arguments += ["--parameter", name, "--step", 0.5 * (column + 1)]
    record = cli(
        "bound", *arguments, "--unit", "nm", "--no-learn", "--json", "--out", tmp_path / "o"
    ).json
    assert record["crb"] == pytest.approx([1, 2], rel=0.06)
    assert record["unit"] == "nm"
    page = (tmp_path / "o/report.html").read_text("utf-8")
    assert "in &lt;b&gt;" in page and "in <b>" not in page


@pytest.mark.parametrize(
    ("stack", "cause"),
    [
        (np.ones((200, 16, 16)), "constant"),
        (np.tile(MODEL.sample(1), (200, 1, 1)), "constant"),
        (MODEL.sample(19), "too few"),
        (MODEL.sample(200)[:, :5], "too small"),
    ],
)
def test_bad_frames_exit_with_2_and_their_cause(cli, tmp_path, stack, cause):
    np.save(tmp_path / "bad.npy", stack)
    outcome = cli("bound", tmp_path / "bad.npy", "--out", tmp_path / "out")
    assert outcome.code == 2
    assert cause in outcome.err
    assert "bad.npy" in outcome.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--minus FRAMES --step 1", "in pairs"),
        ("--minus FRAMES --plus FRAMES --step 0", "above 0"),
        ("--labels LABELS", "needs --parameter"),
        ("--labels LABELS --parameter x", "900"),
        ("--at 1", "needs --labels"),
        ("--method scores", "Did you mean 'score'"),
    ],
)
def test_bad_options_exit_with_2_and_their_cause(cli, frames, tmp_path, options, cause):
    (tmp_path / "labels.csv").write_text("x\n1\n2\n3\n")
    paths = {"FRAMES": frames, "LABELS": tmp_path / "labels.csv"}
    outcome = cli("bound", frames, *(paths.get(word, word) for word in options.split()))
    assert outcome.code == 2
    assert cause in outcome.err


def test_the_demo_says_that_it_is_simulated_and_its_command_repeats_it(cli, tmp_path, monkeypatch):
    record = cli("demo", "--out", tmp_path, "--frames", 800, "--json").json
    assert record["findings"][0]["code"] == "simulated"
    monkeypatch.chdir(tmp_path)
    command = record["findings"][0]["message"].split("scatterscope ")[1].split()
    assert cli(*command, "--json").json["crb"] == pytest.approx(record["crb"])


def test_the_trapped_beads_motion_is_that_of_its_ring_and_not_its_bound(cli, measured):
    path = measured / "trapped-bead/frames.tif"
    record, angles = cli("bound", path, "--json").json, np.linspace(0, 2 * np.pi, 60)

    def darkness(circle, frame):
        x, y, radius = circle
        rim = [y + radius * np.sin(angles), x + radius * np.cos(angles)]
        return -ndimage.map_coordinates(frame, rim, order=1).mean()

    smooth = ndimage.gaussian_filter(tifffile.imread(path)[::5].astype(float), 1.5, axes=(1, 2))
    rings = [optimize.minimize(darkness, [95, 92, 32], (f,), "Nelder-Mead").x for f in smooth]
    assert max(record["crb"]) < 0.15
    assert record["motion"] == pytest.approx(np.std(rings, axis=0)[:2], rel=0.15)
    assert {"few_frames", "correlated_frames"} <= codes(record)


def test_the_kepler_star_has_a_bound_on_x_alone_and_only_from_its_labels(cli, measured):
    star = [measured / "kepler-star/frames.npy"]
    assert "too small" in cli("bound", *star).err
    star += ["--labels", measured / "kepler-star/labels.csv", "--parameter", "x"]
    assert "x and y vary together" in cli("bound", *star, "--parameter", "y").err
    record = cli("bound", *star, "--json").json
    assert 3e-5 < record["crb"][0] < 3e-4
    assert record["effective_frames"] < 200


def test_the_drying_glue_has_no_target(cli, measured):
    assert cli("bound", measured / "drying-glue", "--json").json["crb"] == [None, None]


@pytest.mark.parametrize("exposure", ["1ms", "50ms"])
def test_the_polarimeter_has_the_bound_of_a_local_fit(measured, exposure):
    folder = measured / "fibre-polarimeter"
    counts = np.load(folder / f"counts-{exposure}.npy").astype(float)
    angles = pd.read_csv(folder / "states.csv")[["theta", "phi"]]
    result = scatterscope.estimate_bound(
        counts, labels=angles, parameter=["theta", "phi"], unit="rad", learn=False
    )
    offsets = (angles - angles.median()).to_numpy()
    near = np.abs(offsets).max(axis=1) < 0.35
    terms = np.polynomial.polynomial.polyvander2d(*offsets[near].T, (3, 3))
    fit = np.linalg.lstsq(terms, counts[near])[0]
    slopes, covariance = fit[[4, 1]], np.cov((counts[near] - terms @ fit).T)
    expected = np.sqrt(np.diag(np.linalg.inv(slopes @ np.linalg.solve(covariance, slopes.T))))
    assert result.crb == pytest.approx(expected, rel=0.2)


def test_a_measured_beads_curve_is_its_slope_over_the_cameras_noise(measured):
    folder = measured / "bead-scan"
    frames = tifffile.imread(folder / "calibration.tif")[:, 124:156, 30:62].astype(float)
    labels = folder / "calibration.csv"
    curve = scatterscope.estimate_bound(frames, labels=labels, parameter="z").curve
    planes = frames.reshape(106, 3, -1)
    a, b, c = signal.savgol_filter(planes, 9, 3, deriv=1, axis=0).swapaxes(0, 1)
    variance = 14.7 + 0.0985 * (planes.mean(axis=1) - 100)
    expected = ((a * b + b * c + a * c) / 3 / variance).sum(axis=1)[4:-4] ** -0.5
    ratios = np.array(curve.crb, float) / np.interp(curve.at, np.arange(4, 102), expected)
    assert np.nanquantile(ratios, [0.1, 0.9]) == pytest.approx(1, abs=0.25)
