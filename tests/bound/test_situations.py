"""Ordinary recordings: scans, moving targets, few frames. Each true bound is Σ (∂μ)²/μ."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, special

from scatterscope import InputError, estimate_bound
from scatterscope.bound import tiles
from scatterscope.simulate.exact import LogNormal, Photons
from scatterscope.simulate.situations import SITUATIONS, draw, gaussian_spot, true_bound


def codes(result):
    return {finding.code for finding in result.findings}


def counts(rate, frames=None, seed=0):
    return np.random.default_rng(seed).poisson(rate, frames and (frames, *rate.shape))


def spot(side=20, photons=2000, sigma=1.3, floor=10):
    return lambda x, y: floor + photons * gaussian_spot(side, x + 0.3, y - 0.2, sigma)


def astigmatic(z, side=20, x=0.0, photons=20_000):
    width, height = (1.2 * np.hypot(1, (z + focus) / 400) for focus in (-300, 300))
    return photons * gaussian_spot(side, x + 0 * z, 0 * z, width, height)


Z = np.repeat(np.linspace(-780, 780, 60), 3)


@pytest.mark.parametrize("kind", SITUATIONS)
def test_each_kind_of_recording_has_its_true_bound(kind):
    situation = draw(kind, seed=2)
    result = estimate_bound(**situation.arguments)
    low, high = np.transpose(result.crb_interval)
    errors = np.abs(result.crb - situation.crb)
    assert (errors <= np.maximum(0.06 * situation.crb, (high - low) / 2)).all()
    assert (high - low < 0.5 * situation.crb).all()
    if situation.motion is not None:
        assert result.motion == pytest.approx(situation.motion, rel=0.1)


@pytest.mark.parametrize(
    "rate",
    [
        spot(7, 1e5, 1.5),
        spot(9, 3e5, 0.9, floor=1),
        spot(floor=0),
        lambda x, y: 1000 - 5000 * gaussian_spot(12, x, y, 1.3),
    ],
    ids=["7×7", "bright and sharp", "no floor", "dark"],
)
def test_small_sharp_and_dark_targets_have_their_bound(rate):
    assert estimate_bound(counts(rate(0, 0), 300)).crb == pytest.approx(
        true_bound(rate, [0, 0]), rel=0.05
    )


def test_rings_that_fill_the_frame_need_no_background():
    y, x = np.mgrid[:36, :36] - 17.3

    def rate(right, down):
        r = np.hypot(x - right, y - down) + 1e-9
        return 2000 * (1 + 0.5 * special.j0(r))

    result = estimate_bound(counts(rate(0, 0), 100))
    assert result.crb == pytest.approx(true_bound(rate, [0, 0]), rel=0.04)


@pytest.mark.parametrize(("motion", "side"), [(0.1, 16), (4, 48)])
def test_motion_is_measured_from_a_tenth_of_a_pixel_to_many_widths(motion, side):
    rate, path = spot(side), np.random.default_rng(1).normal(0, motion, (2, 500))
    result = estimate_bound(counts(rate(*path)))
    assert result.motion == pytest.approx(path.std(axis=1), rel=0.1)
    assert result.crb == pytest.approx(true_bound(rate, [0, 0]), rel=0.05)


def test_a_bead_that_wanders_across_the_frame_is_one_target():
    rate, turn = spot(64), np.linspace(0, 5, 600)
    path = 14 * np.stack([np.cos(turn), np.sin(2 * turn)])
    result = estimate_bound(counts(rate(*path)))
    assert len(result.targets) == 1
    assert result.motion == pytest.approx(path.std(axis=1), rel=0.03)
    assert result.crb == pytest.approx(true_bound(rate, [0, 0]), rel=0.05)


def test_focus_and_brightness_that_change_are_neither_noise_nor_motion():
    width, light = np.random.default_rng(0).normal([[1.3], [1]], [[0.08], [0.1]], (2, 800))
    frames = counts(
        10 + 2000 * light[:, None, None] * gaussian_spot(20, 0 * width, 0 * width, width)
    )
    result = estimate_bound(frames)
    assert result.crb == pytest.approx(true_bound(spot(), [0, 0]), rel=0.05)
    assert result.motion == (0, 0)


def test_few_frames_of_correlated_speckle_do_not_look_independent():
    model = LogNormal()
    results = [estimate_bound(model.sample(80, seed=seed)) for seed in range(6)]
    # Independent pixels would give 0.4 of the truth.
    assert np.nanmedian(np.array([r.crb for r in results], float) / model.crb()) > 0.95
    assert all(result.motion is None for result in results)


def test_frames_behind_a_rotating_diffuser_count_once():
    turn = LogNormal(white=0.05, shape=(24, 24)).sample(150)
    camera = np.random.default_rng(0).lognormal(0, 0.3, (900, 24, 24))
    result = estimate_bound(np.tile(turn, (6, 1, 1)) * camera, learn=False)
    assert "repeated_frames" in codes(result)
    assert result.frames == pytest.approx(150, abs=2)


@pytest.mark.parametrize("grain", [0, 1.5])
def test_a_pattern_that_multiplies_the_target_is_divided_out(grain):
    pattern = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(28, 28)), grain)
    pattern = np.exp(0.15 * pattern / pattern.std())

    def rate(x, y):
        return pattern * spot(28, 2e4, 2.5, 100)(x, y)

    result = estimate_bound(counts(rate(0, 0), 500), background=counts(100 * pattern, 500, 1))
    assert result.crb == pytest.approx(true_bound(rate, [0, 0]), rel=0.03)


def test_one_frame_more_of_background_changes_little():
    arguments = draw("brighter_background", 1).arguments
    fewer, more = (
        estimate_bound(arguments["frames"], background=arguments["background"][:n]).crb
        for n in (99, 100)
    )
    assert fewer == pytest.approx(more, rel=0.02)


def test_swapped_and_doubled_recordings_are_refused():
    lit, plain = counts(spot()(0, 0), 200), counts(np.full((20, 20), 10), 200, 1)
    with pytest.raises(InputError, match="Swap the two"):
        estimate_bound(plain, background=lit)
    with pytest.raises(InputError, match="start --sequence"):
        estimate_bound(np.stack([lit, plain], 1).reshape(-1, 20, 20), sequence="background,static")
    with pytest.raises(InputError, match="same frames"):
        estimate_bound(lit, background=lit.copy())
    with pytest.raises(InputError, match="same frames"):
        estimate_bound(minus=lit, plus=lit.copy(), step=1)


def test_a_small_target_is_found_on_a_large_sensor():
    frames = counts(np.full((400, 500), 10.0), 24)
    frames[:, 300:340, 100:140] = counts(spot(40)(0, 0), 24, 1)
    frames[:, 50, 60] += 900
    result = estimate_bound(frames)
    assert (result.targets[0].x, result.targets[0].y) == pytest.approx((119.8, 319.3), abs=0.2)
    assert result.crb == pytest.approx(true_bound(spot(40), [0, 0]), rel=0.1)
    assert result.pictures["mean_frame"].values.size < 100**2


def test_the_curve_follows_the_truth_in_any_order_and_past_stray_labels(cli, tmp_path):
    order = np.random.default_rng(0).permutation(len(Z))
    np.save(tmp_path / "scan.npy", counts(10 + astigmatic(Z))[order])
    typed = Z[order]
    typed[[5, 9]] = -typed[5] + 900 * np.sign(-typed[5]) * (abs(typed[5]) < 200), 1e6
    pd.DataFrame({"z": typed}).to_csv(tmp_path / "z.csv", index=False)
    options = ["--labels", tmp_path / "z.csv", "--parameter", "z", "--unit", "nm"]
    assert cli("bound", tmp_path / "scan.npy", *options, "--out", tmp_path / "out").code == 0
    record = json.loads((tmp_path / "out/result.json").read_text())
    at, crb = (np.array(record["curve"][key][3:-3]) for key in ("at", "crb"))
    truth = [true_bound(lambda z: 10 + astigmatic(z), z)[0] for z in at]
    assert crb == pytest.approx(truth, rel=0.15)
    assert record["frames"] == len(Z) - 2
    assert {f["code"] for f in record["findings"]} <= {"stray_labels", "few_frames"}
    assert (tmp_path / "out/figures/curve.pdf").exists()


@pytest.mark.parametrize("tiled", [False, True])
def test_each_bead_of_a_scan_has_its_own_curve_and_the_frame_their_sum(tiled, monkeypatch):
    if tiled:
        monkeypatch.setattr(tiles, "MOST_VALUES", 3e5)
    beads = [(-15, 20_000), (14, 6000)]
    frames = counts(10 + sum(astigmatic(Z, 64, x, photons) for x, photons in beads))
    result = estimate_bound(frames, labels=pd.DataFrame({"z": Z}), parameter="z", at=100)
    truths = np.ravel(
        [true_bound(lambda z, n=n: 10 + astigmatic(z, 30, 0, n), 100) for _, n in beads]
    )
    assert [target.x - 31.5 for target in result.targets] == pytest.approx([-15, 14], abs=0.3)
    assert [target.crb[0] for target in result.targets] == pytest.approx(truths, rel=0.1)
    assert all(len(target.curve.at) > 20 for target in result.targets)
    assert result.crb[0] == pytest.approx((truths**-2).sum() ** -0.5, rel=0.08)


def test_a_stage_that_misses_its_labels_adds_no_noise():
    rate, x = spot(24, 2e4), np.repeat(np.linspace(-3, 3, 31), 20)
    missed = x + np.random.default_rng(0).normal(0, 0.05, len(x))
    result = estimate_bound(
        counts(rate(missed, 0 * x)), labels=pd.DataFrame({"x": x}), parameter="x"
    )
    truth = true_bound(lambda x: rate(x, 0), 0)
    assert result.crb == pytest.approx(truth, rel=0.08)
    assert result.crb_interval[0][0] < truth < result.crb_interval[0][1]
    assert result.crb_with_motion == pytest.approx(np.hypot(truth, 0.05), rel=0.15)
    assert "correlated_frames" not in codes(result)


def test_a_bead_that_jitters_during_a_scan_keeps_its_bound_on_depth():
    x = np.random.default_rng(0).normal(0, 0.3, len(Z))
    frames = counts(10 + astigmatic(Z, x=x))
    result = estimate_bound(frames, labels=pd.DataFrame({"z": Z}), parameter="z", at=200)
    *along, truth = (
        true_bound(lambda z: 10 + astigmatic(z), z)[0] for z in (*result.curve.at, 200)
    )
    assert np.nanmedian(np.array(result.curve.crb, float) / along) == pytest.approx(1, abs=0.05)
    assert result.crb_interval[0][0] < truth < result.crb_interval[0][1]
    assert "correlated_frames" not in codes(result)


def test_a_line_that_moves_along_a_long_spectrum_has_its_bound():
    def rate(place):
        return 50 + 2000 / (1 + (np.arange(2048) - 1000.3 - np.asarray(place)[..., None]) ** 2 / 9)

    labels = pd.DataFrame({"l": np.linspace(-10, 10, 600)})
    result = estimate_bound(counts(rate(labels["l"])), labels=labels, parameter="l", learn=False)
    assert result.crb == pytest.approx(true_bound(rate, 0), rel=0.15)


@pytest.mark.parametrize("fault", ["dead pixel", "printed number"])
def test_what_is_not_light_does_not_tell_two_sets_apart(fault):
    sets = counts(spot()(0, 0), 400).reshape(2, 200, 20, 20)
    if fault == "dead pixel":
        sets[..., 0, 0] = 0
    else:
        font = np.random.default_rng(0).random((10, 5, 3)) > 0.45
        for place, power in enumerate((100, 10, 1)):
            digits = np.arange(400).reshape(2, 200) // power % 10
            sets[..., 1:6, 1 + 4 * place : 4 + 4 * place] = 4000 * font[digits]
    assert estimate_bound(minus=sets[0], plus=sets[1], step=1, learn=False).crb == (None,)


def test_a_textured_background_may_be_lit_with_a_gradient_but_not_swapped():
    grains = ndimage.gaussian_filter(np.random.default_rng(3).normal(size=(32, 32)), 1)
    texture = 100 * np.exp(0.3 * grains / grains.std())

    def rate(x, y):
        return texture + 8000 * gaussian_spot(32, x, y, 1.8)

    lit, plain = counts(rate(0, 0), 400), counts(texture * np.linspace(0.85, 1.15, 32), 400, 1)
    result = estimate_bound(lit, background=plain)
    assert result.crb == pytest.approx(true_bound(rate, [0, 0]), rel=0.04)
    with pytest.raises(InputError, match="Swap the two"):
        estimate_bound(plain, background=lit)


def test_brightness_counts_for_a_parameter_that_is_no_shift_and_its_share_is_named():
    def rate(change):
        return 10 + 2000 * (1 + change) * gaussian_spot(16, 0, 0, 1.5 + change)

    minus, plus = (counts(rate(sign * 0.05), 1000, sign + 1) for sign in (-1, 1))
    result = estimate_bound(minus=minus, plus=plus, step=0.05, unit="K")
    assert result.crb == pytest.approx(true_bound(rate, 0), rel=0.04)
    assert "brightness_counts" in codes(result)
    with pytest.raises(InputError, match="--unit"):
        estimate_bound(minus=minus, plus=plus, step=0.05, pixel_size=6.5)


def test_each_parameter_has_its_own_unit():
    rng = np.random.default_rng(0)
    labels = pd.DataFrame(rng.uniform(-1, 1, (600, 2)), columns=["z", "t"])
    samples = rng.normal(labels * [2, 4], 1)
    options = {"labels": labels, "parameter": ["z", "t"], "learn": False}
    result = estimate_bound(samples, unit=["nm", "K"], **options)
    assert result.units == ("nm", "K")
    assert result.crb == pytest.approx([1 / 2, 1 / 4], rel=0.15)
    assert dict(result.summary())["Bound on t"].split()[1] == "K"
    with pytest.raises(InputError, match="2 parameters and 3 of --unit"):
        estimate_bound(samples, unit=["a", "b", "c"], **options)


def test_the_attained_precision_is_that_of_an_estimator_with_a_noisy_template():
    """A template from N frames is off by noise, which costs more the fainter the target is."""
    model = Photons(shape=(20, 20), width=2, peak=4)
    results = [estimate_bound(model.sample(60, seed=seed)) for seed in range(12)]
    found = np.array([[r.crb, r.crb_attained] for r in results], float) / model.crb()
    crb, attained = np.nanmedian(found, axis=(0, 2))
    assert crb == pytest.approx(1, abs=0.08)
    assert 1.05 * crb < attained < 1.5


def test_a_faint_target_on_a_dip_of_the_pattern_is_not_taken_for_a_swap():
    situation = draw("short_background", 4006)
    assert estimate_bound(**situation.arguments).crb == pytest.approx(situation.crb, rel=0.06)


@pytest.mark.parametrize("pattern", ["alternate", "rare", "bleaching"])
def test_frames_without_the_target_do_not_count(pattern):
    light = {
        "alternate": np.arange(400) % 2,
        "rare": np.random.default_rng(1).random(400) < 0.2,
        "bleaching": np.exp(-np.arange(400) / 200),
    }[pattern]
    result = estimate_bound(counts(10 + light[:, None, None] * (spot()(0, 0) - 10)))
    fades = pattern == "bleaching"
    truth = true_bound(spot(photons=2000 * (light.mean() if fades else 1)), [0, 0])
    assert result.crb == pytest.approx(truth, rel=0.08)
    assert ("brightness_varies" if fades else "target_absent") in codes(result)
    assert ("--sequence" in repr(result)) == (pattern == "alternate")


def test_a_bright_bead_that_moves_over_uneven_pixels_has_its_photon_bound():
    rng, rate = np.random.default_rng(0), spot(24, 2e5, 1.6, 20)
    gain = rng.normal(1, 0.03, (24, 24))
    result = estimate_bound(counts(gain * rate(*rng.normal(0, 1, (2, 400)))))
    assert result.crb == pytest.approx(true_bound(rate, [0, 0]), rel=0.05)


def test_targets_that_crowd_the_field_are_each_bounded():
    places = [(x, y) for x in (-15.2, 0.3, 15.1) for y in (-14.8, 0.1, 15.4)]
    result = estimate_bound(counts(10 + sum(6000 * gaussian_spot(48, *p, 2) for p in places), 200))
    truth = true_bound(spot(48, 6000, 2), [0, 0])
    assert [t.crb for t in result.targets] == [pytest.approx(truth, rel=0.05)] * 9
    scan = counts(10 + sum(astigmatic(Z, 48, x)[:, 14:34] for x in (-16, 0, 16)))
    assert len(estimate_bound(scan, labels=pd.DataFrame({"z": Z}), parameter="z").targets) == 3


@pytest.mark.parametrize(("beam", "width"), [(1000, 600), (1000, 1800), (100, 300)])
def test_a_spot_on_a_laser_beam_is_bounded_without_a_background(beam, width):
    y, x = np.indices((48, 48))
    rate = spot(48, 4000, 2, beam * np.exp(-((x - 22) ** 2 + (y - 25) ** 2) / width))
    result = estimate_bound(counts(rate(0, 0), 200))
    assert result.crb == pytest.approx(true_bound(rate, [0, 0]), rel=0.05)


@pytest.mark.parametrize("distance", [3.7, 4.5])
def test_the_interval_of_a_target_beside_another_holds_the_truth(distance):
    def rate(x, y, u, v):
        return spot(32, 5100, 1.5)(x - 4, y) + spot(32, 5000, 1.5, 0)(u - 4 + 1.5 * distance, v)

    result = estimate_bound(counts(rate(0, 0, 0, 0), 400))
    low, high = np.transpose(result.crb_interval)
    truth = true_bound(rate, [0] * 4)[:2]
    assert len(result.targets) == 2 and (low < truth).all() and (truth < high).all()


def test_the_grains_of_a_speckle_sensor_are_no_targets():
    rng, k = np.random.default_rng(3), np.fft.fftfreq(48)
    pupil = (np.hypot(k, k[:, None]) < 0.12) * np.exp(2j * np.pi * rng.random((48, 48)))
    shift, (y, x) = np.linspace(0, 20, 200), np.indices((48, 48)) - 24
    light = abs(
        np.fft.ifft2(pupil * np.exp(1j * rng.normal(0, 0.5, (48, 48)) * shift[:, None, None]))
    )
    rate = 5 + 1000 * np.exp(-(x**2 + y**2) / 300) * light**2 / (light**2).mean()
    result = estimate_bound(counts(rate), labels=pd.DataFrame({"w": shift}), parameter="w")
    assert result.crb[0] and len(result.targets) <= 1


def test_a_spot_in_the_middle_of_a_narrow_beam_has_its_bound_given_the_background():
    beam = spot(40, 22_000, 6)(0, 0)
    rate = spot(40, 1300, 1.6, beam)
    result = estimate_bound(counts(rate(0, 0), 1000), background=counts(beam, 1000, 1))
    assert result.crb == pytest.approx(true_bound(rate, [0, 0]), rel=0.05)
