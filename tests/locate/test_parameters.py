"""Any labelled parameter, against bounds that are known exactly."""

import json

import numpy as np
import optics
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from optics import counts, true_bound

from scatterscope import InputError, load_model, predict_positions, train_localiser

RNG = np.random.default_rng(0)
PLANES = np.repeat(np.linspace(-780, 780, 40), 15)
POINTS = RNG.uniform(-1, 1, (1200, 3)) * [700, 2, 2]
BEAD = optics.astigmatic()


def assert_at_bound(model, rate, points, names, most=1.1):
    table = model.predict(counts(rate(*points.T), 1))
    errors = table[names].to_numpy() - points[:, : len(names)]
    bounds = np.array([true_bound(rate, point) for point in points[:150]])[:, : len(names)]
    assert np.sqrt((errors**2).mean(0) / (bounds**2).mean(0)) == pytest.approx(1, abs=most - 1)
    inside = np.abs(errors) < 1.96 * table[[f"sigma_{name}" for name in names]].to_numpy()
    assert 0.93 < inside.mean() < 0.97
    assert table["confident"].mean() > 0.99


@pytest.fixture(scope="module")
def depth():
    return train_localiser(counts(BEAD(PLANES)), labels=PLANES, parameter="z", unit="nm").model


@pytest.mark.parametrize("light", [0.5, 1, 2])
def test_depth_and_position_reach_the_bound_in_any_light(depth, light):
    assert_at_bound(depth, lambda *point: light * BEAD(*point), POINTS, ["z", "x", "y"])


@pytest.mark.parametrize("turn", [50, 85])
def test_a_double_helix_is_one_target(turn):
    rate = optics.helix(turn=turn)
    model = train_localiser(counts(rate(PLANES)), labels=PLANES, parameter="z").model
    assert_at_bound(model, rate, POINTS, ["z", "x", "y"])


@pytest.mark.parametrize(("rate", "reach"), [(optics.wavemeter(), 30), (optics.wide_scan(), 32)])
def test_speckle_is_read_from_one_frame_for_each_value(rate, reach):
    values = np.linspace(-reach, reach, 800)
    model = train_localiser(counts(rate(values)), labels=values, parameter="v").model
    assert_at_bound(model, rate, POINTS[:, :1] * reach / 740, ["v"])
    outside = model.predict(counts(rate(reach * np.r_[-1.9:-1.05:40j, 1.05:1.9:40j]), 2))
    assert (list(outside), outside["confident"].any()) == (
        ["frame", "v", "sigma_v", "confident"],
        False,
    )


def test_depths_outside_the_calibration_are_not_confident(depth):
    assert not depth.predict(counts(BEAD(np.r_[-1500:-900:50j, 900:1500:50j])))["confident"].any()


def test_jitter_flicker_bad_frames_and_stray_labels_cost_nothing():
    jitter, flicker = (
        RNG.normal(0, 0.7, (2, len(PLANES))),
        RNG.uniform(0.8, 1.2, (len(PLANES), 1, 1)),
    )
    frames, labels = (
        counts(flicker * BEAD(PLANES, *jitter - jitter.mean(1, keepdims=True))),
        PLANES.copy(),
    )
    frames[100], frames[301, 12, 11:13], labels[50], labels[400] = 0, 60_000, 1e6, -700
    training = train_localiser(frames, labels=labels, parameter="z")
    assert training.range[0].tolist() == [-780, 780]
    assert_at_bound(training.model, BEAD, POINTS, ["z", "x", "y"])


@pytest.mark.parametrize("rate", [BEAD, optics.helix()])
def test_a_bead_that_sways_during_the_scan_is_calibrated_as_if_still(rate):
    z, time = PLANES[::2], np.linspace(0, 2 * np.pi, len(PLANES) // 2)
    frames = counts(rate(z, np.sin(7 * time), 0.7 * np.cos(5 * time)))
    model = train_localiser(frames, labels=z, parameter="z").model
    assert_at_bound(model, rate, POINTS, ["z", "x", "y"], most=1.15)


def test_a_helix_scanned_past_its_half_turn_is_confident_where_it_is_unique():
    def rate(z):
        x, y = 3.5 * np.cos(z / 440), 3.5 * np.sin(z / 440)
        lobes = (optics.gaussian((24, 26), 12.3 + s * x, 11.6 + s * y, 1.4) for s in (-1, 1))
        return 10 + 2500 * sum(lobes)

    model = train_localiser(counts(rate(PLANES[::3])), labels=PLANES[::3], parameter="z").model
    table = model.predict(counts(rate(z := np.linspace(-770, 770, 400)), 1))
    assert table["confident"][np.abs(z) < 550].mean() > 0.98
    assert np.abs(table["z"] - z)[table["confident"]].max() < 40


def test_a_stage_in_three_axes_is_read_in_its_own_units():
    def rate(z, u, v):
        return BEAD(z, (0.8 * u + 0.6 * v) / 100, (0.6 * u - 0.8 * v) / 100)

    labels = RNG.uniform(-1, 1, (800, 3)) * [780, 300, 300]
    model = train_localiser(counts(rate(*labels.T)), labels=labels, parameter="z,u,v").model
    assert_at_bound(model, rate, POINTS * [1, 100, 100], ["z", "u", "v"])


def test_two_parameters_of_the_shape_are_measured_together():
    def rate(wide, tall):
        return 10 + 5000 * optics.gaussian((21, 21), 10.2 + 0 * wide, 9.7 + 0 * wide, wide, tall)

    labels, points = RNG.uniform(1.1, 2.2, (1000, 2)), RNG.uniform(1.2, 2.1, (1000, 2))
    model = train_localiser(counts(rate(*labels.T)), labels=labels, parameter=["a", "b"]).model
    assert_at_bound(model, rate, points, ["a", "b"])


def defocus(astigmatism=0):
    def rate(z, x=0, y=0):
        wide, tall = (1.2 * np.hypot(1, (z + way * astigmatism) / 400) for way in (-1, 1))
        return 10 + 5000 * optics.gaussian((24, 26), 12.3 + x + 0 * z, 11.6 + y + 0 * z, wide, tall)

    return rate


@pytest.mark.parametrize(("astigmatism", "lowest"), [(0, -380), (0, -180), (20, -780)])
def test_mirror_depths_are_a_close_call(astigmatism, lowest):
    rate, z = defocus(astigmatism), PLANES[lowest <= PLANES][::3]
    training = train_localiser(counts(rate(z)), labels=z, parameter="z")
    points = POINTS[POINTS[:, 0] > lowest]
    table = training.model.predict(counts(rate(*points.T), 1))
    pulls = np.abs(table[["z", "x"]] - points[:, :2]) / table[["sigma_z", "sigma_x"]].to_numpy()
    assert (pulls[table["confident"]] > 4.5).any(axis=1).sum() <= 2
    assert (pulls[table["confident"]] < 1.96).mean(axis=None) > 0.92
    assert table["confident"].mean() > 0.2
    assert "values_look_alike" in [finding.code for finding in training.findings]


def test_a_scan_through_a_symmetric_focus_is_refused_for_that():
    z = PLANES[::3]
    with pytest.raises(InputError, match=r"values of z look alike, such as (-\d+ and |\d+ and -)"):
        train_localiser(counts(defocus()(z)), labels=z, parameter="z")


def test_a_network_reads_a_direction_from_a_few_detectors(tmp_path):
    states = RNG.normal(size=(3500, 3))
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    rate = 3000 * (1 + states @ RNG.uniform(-0.5, 0.5, (3, 7))) * RNG.uniform(0.9, 1.1, (3500, 1))
    samples = rate * (1 + 0.02 * RNG.normal(size=(3500, 2)) @ RNG.normal(size=(2, 7)))
    np.save(tmp_path / "test.npy", counts(samples[3000:] * 2))
    names = ["s1", "s2", "s3"]
    train_localiser(
        counts(samples[:3000]), tmp_path / "model", labels=states[:3000], parameter=names
    )
    table = predict_positions(tmp_path / "model", tmp_path / "test.npy").table
    errors = table[names].to_numpy() - states[3000:]
    shares = np.column_stack([samples / samples.sum(1, keepdims=True)])
    linear = (
        shares[3000:]
        @ np.linalg.lstsq(
            counts(samples[:3000]) / samples[:3000].sum(1, keepdims=True), states[:3000]
        )[0]
    )
    assert errors.std() < (linear - states[3000:]).std()
    assert (np.abs(errors) < 1.96 * table[[f"sigma_{n}" for n in names]].to_numpy()).mean() > 0.92
    live = load_model(tmp_path / "model").predict(np.load(tmp_path / "test.npy")[4])
    assert live["s2"].item() == pytest.approx(table["s2"][4], abs=1e-4)


def test_a_parameter_that_is_only_brightness_is_measured_with_a_warning():
    power = RNG.uniform(0.5, 1.5, 400)
    training = train_localiser(
        counts(power[:, None, None] * optics.spot()(0, 0)), labels=power, parameter="power"
    )
    assert "brightness_is_signal" in [finding.code for finding in training.findings]
    assert training.held_out_rms[0] < 0.04


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda z: 0 * z, "other is 0 in every frame"),
        (lambda z: 2 * z + 1, "z and other change together"),
        (lambda z: RNG.normal(size=len(z)), "do not depend on other"),
    ],
)
def test_labels_that_cannot_be_measured_are_refused_by_name(other, cause):
    z = PLANES[::3]
    with pytest.raises(InputError, match=cause):
        train_localiser(counts(BEAD(z)), labels=np.column_stack([z, other(z)]), parameter="z,other")


def test_labels_with_one_effect_are_refused_by_name():
    labels = RNG.uniform(-380, 380, (400, 2))
    with pytest.raises(InputError, match="lens and stage change the frames in the same way"):
        train_localiser(counts(BEAD(labels.sum(1))), labels=labels, parameter="lens,stage")


def test_overlapping_beads_at_their_own_depths_are_told_apart():
    places, light = (
        np.array([[22.3, 25.6], [33.8, 29.1], [62.4, 24.2], [50.7, 52.5]]),
        [4e4, 3e4, 3.5e4, 5e4],
    )

    def frames(depths, shift, seed):
        return counts(
            [20 + optics.defocused_beads((76, 88), places + shift, z, light) for z in depths], seed
        )

    z = np.arange(54.0, 96)
    model = train_localiser(frames(z[:, None].repeat(4, 1), 0, 0), labels=z, parameter="z").model
    depths = np.linspace([60, 88, 70, 85], [88, 62, 90, 60], 20)
    table = model.predict(frames(depths, [3.4, -2.2], 1))
    bead = np.linalg.norm(table[["x0", "y0"]].to_numpy()[:, None] - places, axis=2).argmin(1)
    assert (len(table), table["confident"].all()) == (80, True)
    assert np.abs(table["z"] - depths[table["frame"], bead]).max() < 0.6
    assert table[["x", "y"]].to_numpy() == pytest.approx(np.tile([3.4, -2.2], (80, 1)), abs=0.25)


@settings(max_examples=8)
@given(
    st.floats(-700, 700),
    st.integers(-4, 4),
    st.integers(-4, 4),
    st.floats(0.5, 4),
    st.floats(0, 50),
)
def test_a_frame_without_noise_gives_its_own_values(depth, z, x, y, light, floor):
    row = depth.predict(light * BEAD(z, x / 1.7, y / 1.7) + floor).iloc[0]
    assert [row["z"] / 200, row["x"], row["y"]] == pytest.approx(
        [z / 200, x / 1.7, y / 1.7], abs=0.04
    )


def test_a_hyperstack_needs_no_table_and_the_model_names_no_file(cli, tmp_path):
    stack, model = tmp_path / "secret-scan.tif", tmp_path / "model"
    frames = counts(BEAD(np.tile(PLANES[::15], (4, 1)))).astype("u2")
    tifffile.imwrite(
        stack, frames, imagej=True, metadata={"axes": "TZYX", "spacing": 0.04, "unit": "um"}
    )
    np.save(tmp_path / "secret-dark.npy", counts(np.full((50, 24, 26), 10)))
    dark = ["--background", tmp_path / "secret-dark.npy"]
    trained = cli(
        "locate", "train", stack, "--parameter", "z", *dark, "--out", model, "--json"
    ).json
    assert (trained["units"], trained["range"][0]) == (["um", "px", "px"], pytest.approx([0, 1.56]))
    assert b"secret" not in model.read_bytes()
    assert cli("locate", "predict", model, stack, "--out", tmp_path / "z.csv").code == 0
    table = pd.read_csv(tmp_path / "z.csv")
    assert list(table) == ["frame", "z", "x", "y", "sigma_z", "sigma_x", "sigma_y", "confident"]
    assert (table["z"] - np.tile(np.arange(40) * 0.04, 4)).std() < 0.02
    assert json.loads((tmp_path / "z.csv.json").read_text())["parameters"] == ["z", "x", "y"]


def test_measured_beads_are_read_between_the_planes_of_their_calibration(measured):
    frames = tifffile.imread(measured / "bead-scan" / "calibration.tif")[:, :128, :128]
    z = pd.read_csv(measured / "bead-scan" / "calibration.csv")["z"].to_numpy()
    held = (z % 10 == 5) & (z < 100)
    table = train_localiser(frames[~held], labels=z[~held], parameter="z").model.predict(
        frames[held]
    )
    assert table["target"].nunique() >= 7
    assert (table["z"] - z[held][table["frame"]]).abs().quantile(0.9) < 0.5


@pytest.mark.parametrize("values", [[-40, 40], [-80, -40, 0, 40, 80]])
def test_a_few_small_steps_calibrate_between_them(values):
    z = np.repeat(values, 200)
    training = train_localiser(counts(BEAD(z)), labels=z, parameter="z")
    assert [finding.code for finding in training.findings] == ["few_values"]
    found = training.model.predict(counts(BEAD(np.full(400, 15.0)), 1))["z"]
    assert [found.mean(), found.std()] == pytest.approx([15, true_bound(BEAD, [15])[0]], abs=2)


def test_the_expected_error_of_two_parameters_is_that_of_new_frames():
    """Folds of so few frames extrapolate at the corners, as the whole calibration need not."""
    rng = np.random.default_rng(5)
    modes = rng.normal(size=(6, 6)) + 1j * rng.normal(size=(6, 6))
    delays = rng.normal(0, [[[8.0]], [[0.6]]], (2, 6, 6))

    def record(points):
        fields = np.fft.fft2(modes * np.exp(1j * np.tensordot(points, delays, 1)), (24, 24))
        return counts(5 + 20 * abs(fields) ** 2, len(points))

    sweep = np.column_stack([np.linspace(0, 1, 300), rng.random(300)])
    training = train_localiser(record(sweep), labels=sweep, parameter="a,b", arch="fit")
    new = rng.uniform(0.05, 0.95, (300, 2))
    errors = training.model.predict(record(new))[["a", "b"]].to_numpy() - new
    assert training.held_out_rms[:2] == pytest.approx(errors.std(axis=0), rel=0.6)
