import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image

import scatterscope as ss
from scatterscope.reconstruct.objects import fingerprints
from scatterscope.reconstruct.prediction import outside_finding
from scatterscope.reconstruct.scores import pcc
from scatterscope.simulate.objects import digits
from scatterscope.simulate.protocol import PRESETS, Protocol, frames


def codes(result):
    return {finding.code for finding in result.findings}


def no_better(result):
    (message,) = (f.message for f in result.findings if f.code == "no_better_than_mean")
    return message


@pytest.fixture(scope="module")
def fibre():
    """A function from a fibre's number to pairs, and the default model of the first fibre."""
    objects = digits(330)[0]
    shots = Protocol(330, 30, 0, 1, 0).shots()

    def through(number):
        speckle = frames(PRESETS["fibre"][0], objects, shots.assign(diffuser=number))
        return {"manifest": speckle, "objects": objects, "table": shots[["split"]], "bin": 4}

    return through, ss.train_reconstructor(**through(1), steps=40)


def test_the_default_sees_through_an_unseen_diffuser(spectrum, manifest, cli, tmp_path):
    result = cli(
        "reconstruct", "evaluate", spectrum[1], manifest, "--out", tmp_path / "r", "--json"
    ).json
    assert result["headline"] == "unseen diffuser, unseen object" and result["ssim"] is None
    assert result["pcc"] > result["baseline_pcc"] + 0.05 and result["calibration_error"] < 0.06
    assert "no_better_than_mean" not in {finding["code"] for finding in result["findings"]}
    assert {g["group"]: g["frames"] for g in result["groups"]} == {
        "unseen diffuser, unseen object": 15,
        "seen diffuser, unseen object": 30,
        "unseen diffuser, seen object": 5,
    }
    assert [row["frames"] for row in result["conditions"]["diffuser"]] == [15, 15, 20]
    assert len(pd.read_csv(tmp_path / "r" / "scores.csv")) == 50
    assert (tmp_path / "r" / "figures" / "gallery.pdf").exists()


def test_copies_of_test_objects_never_reach_the_synthesis(spectrum, bench):
    assert spectrum[0].extra_objects_dropped >= 15
    learnt = spectrum[0].model.fingerprints.numpy()
    assert not np.isin(fingerprints(torch.tensor(bench["objects"][-15:])), learnt).any()


def test_test_rows_change_nothing_and_a_seed_repeats(bench):
    spoilt = bench["manifest"].copy()
    spoilt[bench["table"]["split"] == "test"] //= 7
    models = [
        ss.train_reconstructor(**bench | {"manifest": speckle}, arch="unet", steps=4).model
        for speckle in (bench["manifest"], spoilt)
    ]
    for ours, theirs in zip(*(model.state_dict().values() for model in models), strict=True):
        assert torch.equal(ours, theirs)


def test_a_file_a_live_frame_and_the_scores_agree(spectrum, bench, cli, device, tmp_path):
    speckle, objects = bench["manifest"][-3:], bench["objects"][-3:]
    np.save(tmp_path / "frames.npy", speckle)
    arguments = spectrum[1], tmp_path / "frames.npy", "--out", tmp_path / "o.tif"
    result = cli(
        "reconstruct", "predict", *arguments, "--confidence", tmp_path / "c.csv", "--json"
    ).json
    written = tifffile.imread(tmp_path / "o.tif")
    assert written.shape == objects.shape and result["outside_frames"] == []
    assert np.allclose(
        ss.load_model(spectrum[1], device).predict(speckle[1]), written[1], atol=0.01
    )
    assert pd.read_csv(tmp_path / "c.csv")["confidence"].between(0.5, 1).all()
    expected = [
        np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(written, objects, strict=True)
    ]
    scores = ss.evaluate_reconstructor(spectrum[0].model, speckle, objects=objects)
    assert scores.table["pcc"].tolist() == pytest.approx(expected, abs=0.002)
    assert cli("reconstruct", "predict", *arguments).code == 2


def test_frames_unlike_the_training_are_flagged(spectrum, bench):
    good, noise = bench["manifest"][-1], np.random.default_rng(0).poisson(100, (96, 96))
    blurred = np.kron(good[:24, :24], np.ones((4, 4)))
    result = ss.reconstruct_objects(spectrum[1], np.stack([good, noise, blurred, 0 * good]))
    assert result.outside_frames.tolist() == [1, 2, 3] and "outside_training" in codes(result)
    assert np.isnan(result.confidence).tolist() == [False, True, True, True]
    with pytest.warns(UserWarning, match="outside"):
        spectrum[0].model.predict(noise)
    with pytest.raises(ss.InputError, match="needs 96×96"):
        ss.reconstruct_objects(spectrum[1], good[:64])


def test_a_run_of_unusual_frames_is_reported_and_a_new_diffuser_is_not(spectrum, optics):
    blobs, far_field = optics
    same, zoomed = (
        ss.reconstruct_objects(spectrum[1], far_field(blobs(40, 7), [8] * 40, scale=scale))
        for scale in (4, 5)
    )
    assert not same.findings
    assert "unusual_frames" in codes(zoomed) and zoomed.table["outside"].mean() < 0.5


def test_a_refresh_learns_a_moved_diffuser(spectrum, optics):
    blobs, far_field = optics
    objects, table = blobs(40, 5), pd.DataFrame({"split": ["train"] * 25 + ["test"] * 15})
    moved = {"manifest": far_field(objects, [9] * 40, scale=3), "objects": objects, "table": table}
    before = ss.evaluate_reconstructor(spectrum[0].model, **moved)
    refreshed = ss.train_reconstructor(**moved, start=spectrum[0].model, steps=50).model
    assert ss.evaluate_reconstructor(refreshed, **moved).pcc > before.pcc + 0.05
    assert ss.evaluate_reconstructor(spectrum[0].model, **moved).pcc == before.pcc


def test_on_a_fibre_validation_notices_and_the_default_matches_the_baselines(fibre):
    through, default = fibre
    pairs = through(1)
    assert "forward_model_rejected" in codes(default)
    ours = ss.evaluate_reconstructor(default.model, **pairs)
    assert ours.pcc > ours.baseline_pcc + 0.1 and "outside_training" not in codes(ours)
    for arch in ("ridge", "unet"):
        other = ss.train_reconstructor(**pairs, arch=arch, steps=40).model
        assert ours.pcc > ss.evaluate_reconstructor(other, **pairs).pcc - 0.01


def test_another_fibre_is_flagged(fibre):
    through, default = fibre
    assert ss.evaluate_reconstructor(default.model, **through(2)).table["outside"].all()


def test_confidence_follows_objects_that_leave_their_place_in_a_fibre(fibre):
    objects = digits(430)[0][330:]
    shots = Protocol(100, 0, 0, 1, 0).shots()
    withheld = []
    for shift in (0, 2, 4, 7):
        shown = np.roll(objects, shift, 2)
        answer = fibre[1].model.assess(frames(PRESETS["fibre"][0], shown, shots))
        scores = pcc(torch.tensor(answer.objects), torch.tensor(shown > 127).float()).numpy()
        withheld.append(answer.outside.mean())
        if (kept := ~answer.outside).sum() >= 5:
            assert answer.confidence[kept].mean() == pytest.approx(scores[kept].mean(), abs=0.1)
    assert withheld[0] < 0.05 and withheld[-1] > 0.9


def test_frames_that_hold_a_single_window_train(optics):
    blobs, far_field = optics
    objects = blobs(30, 0)
    speckle = far_field(objects, range(30), pixels=64, scale=3)
    trained = ss.train_reconstructor(speckle, objects=objects, steps=4)
    assert trained.model.sensor.tiles == (1, 1) and trained.forward_model_fit > 0.3


def test_shuffled_pairs_are_noticed(bench):
    rng = np.random.default_rng(0)
    shuffled = bench | {"objects": rng.permutation(bench["objects"])}
    assert "paired with its own" in no_better(ss.train_reconstructor(**shuffled, arch="ridge"))


def test_a_model_that_fails_only_through_a_new_medium_is_told_where():
    rng = np.random.default_rng(0)
    objects = digits(100)[0]
    # Each medium mixes the pixels in its own way, so nothing carries over from one to the next.
    mixed = objects.reshape(100, -1) @ rng.normal(size=(3, 28 * 28, 32 * 32))
    speckle = (mixed - mixed.min()).reshape(300, 32, 32).astype(np.float32)
    medium, number = np.divmod(np.arange(300), 100)
    split = np.where((medium == 2) | (number >= 80), "test", "train")
    table = pd.DataFrame({"split": split, "diffuser": medium})
    pairs = {"manifest": speckle, "objects": objects[number], "table": table}
    trained = ss.train_reconstructor(**pairs, arch="ridge")
    assert '"unseen medium"' in no_better(trained) and '"seen medium"' not in no_better(trained)
    scores = ss.evaluate_reconstructor(trained.model, **pairs)
    named = [
        group["group"] for group in scores.groups if f'"{group["group"]}"' in no_better(scores)
    ]
    assert named == ["unseen diffuser, unseen object", "unseen diffuser, seen object"]
    assert f"{scores.pcc:.2f} against {scores.baseline_pcc:.2f}" in no_better(scores)
    assert "paired" not in no_better(scores)
    assert scores.groups[0]["confidence"] == pytest.approx(scores.pcc, abs=0.07)


def test_large_grey_objects_and_the_stored_preparation(tmp_path):
    rng = np.random.default_rng(0)
    weights, y, x = rng.random((60, 3)), *np.mgrid[:1:150j, :1:200j]
    objects = np.tensordot(weights, [x, y, np.sin(5 * x * y)], 1)
    flat, dark = 1 + rng.random((2, 40, 60))
    speckle = flat * np.tensordot(weights, rng.random((3, 40, 60)), 1) + 5 * dark
    table = pd.DataFrame({"split": ["train", "train", "test"] * 20, "z$<b>": np.arange(60) % 4})
    options = {"flat": flat, "background": 5 * dark, "region": "4,0,50,36", "bin": 2}
    pairs = {"manifest": speckle, "objects": objects, "table": table}
    ss.train_reconstructor(**pairs, out=tmp_path / "m", arch="ridge", **options)
    result = ss.evaluate_reconstructor(tmp_path / "m", **pairs, out=tmp_path / "report")
    assert (
        result.ssim > 0.9
        and result.pcc > 0.97
        and result.training_positions == {"z$<b>": [0, 1, 2, 3]}
    )
    assert "z$<b>" not in (tmp_path / "report" / "report.html").read_text()
    live = ss.load_model(tmp_path / "m").assess(speckle[:2]).objects
    assert np.allclose(live, ss.reconstruct_objects(tmp_path / "m", speckle[:2]).objects, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arch": "unit"}, "Did you mean 'unet'"),
        ({"holdout": "glass"}, "--holdout"),
        ({"skips": False}, "U-nets"),
        ({"arch": "unet", "extra_objects": np.ones((3, 10, 10))}, "pairs alone"),
        ({"extra_objects": np.ones((3, 10, 20))}, "field of view"),
        ({"slice": ":6"}, "different objects"),
        ({"bin": 8}, "Bin less"),
    ],
)
def test_what_cannot_be_trained_is_refused(bench, options, cause):
    with pytest.raises(ss.InputError, match=cause):
        ss.train_reconstructor(**bench, **options)


def test_the_measured_diffusers_are_seen_through(measured):
    table = pd.read_csv(measured / "diffusers" / "manifest.csv")
    number = table["object"].str.extract(r"(\d+)")[0].astype(int)
    table = table[(number <= 30) | ((number > 320) & (table["diffuser"] == 3))].copy()
    for column in ("speckle", "object"):
        table[column] = [str(measured / "diffusers" / name) for name in table[column]]
    result = ss.evaluate_reconstructor(ss.train_reconstructor(table, steps=40).model, table)
    assert result.pcc > result.baseline_pcc + 0.1


def test_a_stray_cell_in_a_position_is_named(bench):
    table = bench["table"].assign(defocus=["0"] * 129 + ["n/a"])
    model = ss.train_reconstructor(**bench, arch="ridge").model
    findings = ss.evaluate_reconstructor(model, **bench | {"table": table}).findings
    messages = {finding.code: finding.message for finding in findings}
    assert "row 130: defocus is 'n/a'" in messages["condition_not_numeric"]


def test_scores_on_the_training_s_own_objects_are_called_recall(bench):
    frames, objects = bench["manifest"][:40], bench["objects"][:40]
    model = ss.train_reconstructor(frames[:30], objects=objects[:30], arch="ridge").model
    for rows, recalled in ((slice(30), True), (slice(40), False)):
        scores = ss.evaluate_reconstructor(model, frames[rows], objects=objects[rows])
        assert ("only_seen_objects" in codes(scores)) == recalled
        assert f"{scores.pcc:.2f}" in scores.summary()[0][1]


def test_a_few_frames_outside_are_no_reason_to_train_again():
    (few,), (many,) = (outside_finding(np.arange(100) < count) for count in (2, 40))
    assert (few.rank, many.rank) == ("note", "warning")
    assert "--from" in many.message and "--from" not in few.message


def test_confidence_falls_for_objects_that_leave_their_place_behind_a_new_diffuser():
    def through(objects, diffuser):
        shots = Protocol(len(objects), 0, 0, 1, 0).shots().assign(diffuser=diffuser)
        return frames(PRESETS["half"][0], objects, shots)

    objects = digits(70)[0]
    model = ss.train_reconstructor(through(objects[:60], 1), objects=objects[:60], steps=60).model
    usual, shifted = (
        model.assess(through(shown, 5), refine=False).confidence
        for shown in (objects[60:], np.roll(objects[60:], 6, 2))
    )
    # A digit hardly overlaps its copy six pixels away.
    assert np.nanmean(usual) > 0.55 and np.nanmean(shifted) < 0.35


def test_measured_objects_in_their_place_are_not_taken_for_shifted_ones(measured, tmp_path):
    folder = measured / "diffusers"
    pairs = pd.read_csv(folder / "manifest.csv").query("split == 'train'")
    for column in ("speckle", "object"):
        pairs[column] = [str(folder / name) for name in pairs[column]]
    pairs[::4].to_csv(tmp_path / "pairs.csv", index=False)
    model = ss.train_reconstructor(tmp_path / "pairs.csv", steps=30).model
    others = np.stack([Image.open(name) for name in pairs["speckle"][2::4]])
    features = model.features(torch.from_numpy(others).float())
    # As through a new diffuser, where the envelope's clue counts.
    with torch.no_grad():
        assert model.lead.in_place(features, torch.zeros(len(others), dtype=torch.bool)).min() > 0.8
