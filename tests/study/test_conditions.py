"""Sweeps over the user's conditions, on frames whose true bound is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from scatterscope import InputError, estimate_bound, plots
from scatterscope.study.calibration import held_out

Y, X = np.mgrid[:16, :16] - 7.5
DEPTHS = np.repeat(np.linspace(0, 10, 41), 30)


def spot(z, photons):
    width = 1.5 + 0.1 * np.asarray(z)[..., None, None]
    return 20 + photons * np.exp(-(X**2 + Y**2) / (2 * width**2)) / (2 * np.pi * width**2)


def true_bound(z, photons, k=1):
    def binned(z):
        return spot(z, photons).reshape(16 // k, k, 16 // k, k).sum((1, 3))

    return np.sum(((binned(z + 1e-4) - binned(z - 1e-4)) / 2e-4) ** 2 / binned(z)) ** -0.5


def least_variance(z, photons):
    """That of z if the brightness and the floor are unknown too, as they are to the fit."""
    mean = spot(z, photons).ravel()
    slopes = np.stack([(spot(z + 1e-4, photons).ravel() - mean) / 1e-4, mean, np.ones(256)])
    return np.linalg.inv(slopes / mean @ slopes.T)[0, 0]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("scans"), np.random.default_rng(0)
    photons = {"short": 5000, "again": 5000, "long": 20_000}
    for name, count in photons.items():
        np.save(folder / f"{name}.npy", rng.poisson(spot(DEPTHS, count)).astype(np.uint16))
    pd.DataFrame({"z": DEPTHS}).to_csv(folder / "z.csv", index=False)
    data = {"frames": str(folder / "long.npy"), "labels": str(folder / "z.csv")}
    exposures = [{"name": name, "data.frames": str(folder / f"{name}.npy")} for name in photons]
    return data | {"parameter": "z", "unit": "um"}, exposures


def test_the_exposure_with_the_lower_bound_is_told_from_a_repeat(study, scans, device, tmp_path):
    data, exposures = scans
    spec = {"task": "bound", "data": data, "bound.learn": False, "sweep.exposure": exposures}
    result = study(spec, tmp_path / "out", device=device)
    truth = [true_bound(5, photons) for photons in (5000, 5000, 20_000)]
    assert result.table["crb"].tolist() == pytest.approx(truth, rel=0.1)
    assert "µm at best, with exposure long." in result.summary()[0][1]
    compared = pd.read_csv(tmp_path / "out" / "comparisons.csv")
    assert compared["differ"].tolist() == ["not shown", "yes", "yes"]
    assert compared["ratio_low"][1] < truth[2] / truth[0] < compared["ratio_high"][1]
    assert plots(result)["1-crb"].data["interval_low"].tolist() == result.table["crb_low"].tolist()


def test_fewer_frames_widen_the_interval_and_too_few_are_refused(study, scans):
    spec = {"task": "bound", "data": scans[0], "bound": {"learn": False, "at": 4}}
    sweep = {"data.bin": [1, 4], "data.frames_used": [200, 1230]}
    result = study(spec | {"sweep": sweep})
    table = result.table.set_index(["frames_used", "bin"])
    assert set(result.comparisons["axis"]) == {"bin"}
    axes = plots(result)["1-crb"].draw()
    axes.figure.draw_without_rendering()
    assert not axes.get_legend().get_window_extent().overlaps(axes.bbox)
    truth = [true_bound(4, 20_000, k) for k in (1, 4)]
    assert table["crb"][1230].tolist() == pytest.approx(truth, rel=0.1)
    width = table["crb_high"] / table["crb_low"]
    assert (width[200] > width[1230]).all()
    with pytest.raises(InputError, match="frames_used is 19, too few"):
        study(spec | {"sweep.data.frames_used": [19, 200]})


def test_a_run_that_the_method_turns_down_leaves_an_empty_row(study, scans):
    spec = {"task": "bound", "data": scans[0], "bound.learn": False}
    table = study(spec | {"sweep.data.slice": ["::250", "::6"]}).table
    assert table["crb"].isna().tolist() == [True, False] and table["findings"][0] == "refused"
    with pytest.raises(InputError, match="too few"):
        study(spec | {"data.slice": "::250"})


def test_a_calibration_reaches_the_bound_of_each_exposure(study, scans):
    data, exposures = scans
    spec = {"task": "locate", "data": data, "model.arch": "fit", "sweep.exposure": exposures}
    result = study(spec | {"test.bound": True, "bound.learn": False})
    tested = np.unique(DEPTHS)[2:-1:5]
    truth = [np.sqrt(np.mean([least_variance(z, n) for z in tested])) for n in (5e3, 5e3, 2e4)]
    assert result.table["rms"].tolist() == pytest.approx(truth, rel=0.12)
    assert result.table["frames"].tolist() == [30 * len(tested)] * 3
    assert result.table["crb"][2] == pytest.approx(true_bound(5, 2e4), rel=0.1)
    assert result.comparisons["differ"].tolist() == ["not shown", "yes", "yes"]


@given(st.integers(10, 400), st.integers(1, 5))
def test_whole_planes_inside_the_scan_are_kept_from_training(planes, frames):
    labels = np.repeat(np.arange(planes), frames)
    kept = held_out(labels[:, None])
    assert not set(labels[kept]) & {0, planes - 1, *labels[~kept]}
    assert 0.14 < kept.mean() < 0.26


def test_the_bound_along_a_scan(study, scans):
    spec = {"task": "bound", "data": scans[0], "bound": {"learn": False, "curve": True}}
    table = study(spec).table[1:-1]
    assert len(table) > 5
    assert table["crb"].tolist() == pytest.approx([true_bound(z, 2e4) for z in table["at"]], 0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bound.method": "ica"}, "takes no labels"),
        ({"data.frames_used": 5000}, "there are 1,230 frames"),
        ({"data.pixel_size": 6.5}, "data.unit"),
        ({"data.parameter": "depth"}, "depth"),
        ({"sweep.data.unit": ["um", "nm"]}, "differ in their units"),
    ],
)
def test_a_mistake_about_a_scan_is_named(study, scans, change, message):
    with pytest.raises(InputError, match=message):
        study({"task": "bound", "data": scans[0]} | change)


def test_a_study_gives_the_bound_of_the_method_that_it_names(study, tmp_path):
    frames = np.random.default_rng(0).poisson(spot(np.full(4000, 3), 3000)).astype(np.uint16)
    np.save(tmp_path / "rest.npy", frames)
    spec = {"task": "bound", "data.frames": str(tmp_path / "rest.npy"), "bound.learn": False}
    table = study(spec | {"sweep.bound.method": ["ica", "score"]}).table
    direct = [estimate_bound(frames, method=m, learn=False).crb[0] for m in table["method"]]
    assert table["crb_x"].tolist() == pytest.approx(direct, rel=0.01)
    assert direct[0] != pytest.approx(direct[1], rel=0.01)


def test_the_map_of_deviation_over_mean_tells_speckle_from_steady_light(study, tmp_path):
    light = np.random.default_rng(0).exponential(50, (2000, 4, 6))
    light[:, :, 4:] += 150
    np.save(tmp_path / "a.npy", light + 100)
    table = study({"task": "contrast", "data.frames": str(tmp_path / "a.npy"), "test.offset": 100})
    found = table.table.groupby("x")["deviation_over_mean"].mean()
    assert found.tolist() == pytest.approx([1, 1, 1, 1, 0.25, 0.25], rel=0.05)


def test_the_autocorrelation_of_a_stack_is_that_of_its_field_squared(study, tmp_path):
    noise = np.random.default_rng(0).normal(size=(2, 100, 64, 64))
    field = ndimage.gaussian_filter(noise, (0, 4, 1, 1.5), mode="wrap")
    np.save(tmp_path / "a.npy", (field**2).sum(0) * 1e4)
    data = {"frames": str(tmp_path / "a.npy"), "pixel_size": 5, "frame_axis": 0}
    table = study({"task": "autocorrelation", "data": data, "test.z_step": 20}).table
    exact = np.exp(-((table["axial_lag"] / 80) ** 2 + (table["lateral_lag"] / 7.5) ** 2) / 2)
    np.testing.assert_allclose(table["correlation"], exact, atol=0.04)
