import json

import numpy as np
import pandas as pd
import pytest

from scatterscope import InputError, load_model, plots, predict_positions, train_localiser
from scatterscope.learn import loop
from scatterscope.simulate.exact import Photons

SPOT = Photons(shape=(56, 60), width=4, floor=2, peak=10)
EMPTY = Photons(shape=(56, 60), floor=2, peak=0)
GRID = np.repeat(np.indices((3, 3)).reshape(2, -1).T * 4.5 - 4.5, 40, axis=0)
FLAT = np.random.default_rng(0).uniform(0.8, 1.2, SPOT.shape)
STRAY = np.random.default_rng(1).uniform(0, 30, SPOT.shape)


def camera(frames, stray=STRAY):
    return ((frames + stray) * FLAT).astype(np.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("données 1")
    np.save(folder / "static.npy", camera(SPOT.sample(1000)))
    np.save(folder / "background.npy", camera(EMPTY.sample(500, seed=1)))
    np.save(folder / "moving.npy", camera(SPOT.sample(len(GRID), GRID, seed=2)))
    pd.DataFrame(GRID, columns=["x", "y"]).to_csv(folder / "labels.csv", index=False)
    options = {"background": folder / "background.npy", "flat": FLAT, "region": (4, 2, 52, 52)}
    train_localiser(folder / "static.npy", folder / "model", bin=2, epochs=1, **options)
    return folder


def test_train_predict_and_evaluate_reach_the_bound(cli, folder, tmp_path):
    frames = [folder / "static.npy", "--background", folder / "background.npy", "--bin", 2]
    model, table, scale = tmp_path / "model", tmp_path / "found.csv", ["--pixel-size", 3]
    trained = cli("locate", "train", *frames, *scale, "--out", model, "--epochs", 1, "--json").json
    assert (trained["arch"], trained["unit"]) == ("equivariant", "um")
    assert cli("locate", "predict", model, folder / "moving.npy", "--out", table).code == 0
    assert table.read_text().startswith("frame,x,y,sigma_x,sigma_y,confident\n0,")
    bound = {"kind": "bound", "format_version": 1, "parameters": ["x", "y"], "unit": "px"}
    bound |= {"crb": SPOT.crb().tolist(), "crb_interval": [None] * 2, "settings": {}}
    (tmp_path / "b.json").write_text(json.dumps(bound | {"preparation": trained["preparation"]}))
    against = ["--labels", folder / "labels.csv", "--bound", tmp_path / "b.json"]
    graded = cli("locate", "evaluate", table, *against, "--out", tmp_path / "report", "--json").json
    assert graded["crb"] == pytest.approx(3 * SPOT.crb())
    assert graded["spread_over_crb"] == pytest.approx([1.1, 1.1], abs=0.15)
    assert [finding["code"] for finding in graded["findings"]] == ["labels_in_pixels"]
    figures = {path.stem for path in (tmp_path / "report" / "figures").glob("*.pdf")}
    assert figures == {"positions", "bias", "precision", "errors"}


def test_a_live_frame_a_stack_and_a_file_give_the_same_positions(folder):
    model, frames = load_model(folder / "model"), np.load(folder / "moving.npy")
    result = predict_positions(folder / "model", folder / "moving.npy")
    assert np.abs(result.table[["x", "y"]] - GRID).to_numpy().mean() < SPOT.crb()[0]
    assert np.allclose(model.predict(frames).x, result.table["x"], atol=1e-3)
    assert model.predict(frames[7]).y == pytest.approx(result.table["y"][7], abs=1e-3)
    assert plots(result)["track"].draw().lines


def test_a_changed_background_is_taken_from_an_interleaved_recording(folder):
    streams = [EMPTY.sample(len(GRID), seed=3), SPOT.sample(len(GRID), GRID, seed=4)]
    recording = camera(np.stack(streams, axis=1).reshape(-1, *SPOT.shape), STRAY[::-1])
    table = predict_positions(folder / "model", recording, sequence="background,moving").table
    assert table["frame"].tolist() == list(range(1, 2 * len(GRID), 2))
    assert np.abs(table[["x", "y"]] - GRID).to_numpy().mean() < SPOT.crb()[0]


def test_frames_of_another_size_or_preparation_are_refused(cli, folder, tmp_path):
    np.save(tmp_path / "small.npy", np.ones((5, 28, 30)))
    predict, out = ["locate", "predict", folder / "model"], ["--out", tmp_path / "found.csv"]
    for arguments, cause in [
        ([tmp_path / "small.npy"], "small.npy: the frames are 28×30 pixels, but the model"),
        ([folder / "moving.npy", "--bin", 4], "Drop --bin"),
    ]:
        outcome = cli(*predict, *arguments, *out)
        assert (outcome.code, cause in outcome.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["small.npy"]
    with pytest.raises(InputError, match="56×60"):
        load_model(folder / "model").predict(np.ones((60, 56)))


def test_a_damaged_model_and_an_existing_output_are_refused(cli, folder, tmp_path):
    (tmp_path / "cut").write_bytes((folder / "model").read_bytes()[:-9])
    (tmp_path / "kept.csv").write_text("mine")
    for model, out, cause in [
        (tmp_path / "cut", "new.csv", "damaged"),
        (folder / "model", "kept.csv", "--overwrite"),
    ]:
        outcome = cli("locate", "predict", model, folder / "moving.npy", "--out", tmp_path / out)
        assert (outcome.code, cause in outcome.err) == (2, True)
    assert (tmp_path / "kept.csv").read_text() == "mine"


def test_an_interrupted_training_resumes(tmp_path, monkeypatch):
    frames, validate = Photons().sample(500), loop._Run.validate

    def dying(self, model, device, state, loss):
        if len(state.records) == 5:
            raise KeyboardInterrupt
        return validate(self, model, device, state, loss)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop._Run, "validate", dying)
        train_localiser(frames, tmp_path / "model", arch="network")
    training = train_localiser(
        frames, tmp_path / "model", arch="network", report=tmp_path / "curves"
    )
    assert training.history.resumed_at_step == training.history.steps // 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["curves", "model"]


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((19, 32, 32), "too few"), ((200, 4, 5), "too small"), ((200, 32, 32), "same")],
)
def test_frames_that_cannot_teach_are_refused(shape, cause):
    with pytest.raises(InputError, match=cause):
        train_localiser(np.ones(shape))


def test_a_measured_bead_is_followed_when_its_frames_are_cut_elsewhere(measured):
    from scatterscope import load_frames

    frames = load_frames(measured / "trapped-bead").to_array()
    model = train_localiser(frames[:300, 10:-10, 10:-10], whole_scene=True).model
    still, moved = (
        model.predict(frames[300:, 10:-10, 10:-10]),
        model.predict(frames[300:, 5:-15, 17:-3]),
    )
    assert np.median(moved.x - still.x) == pytest.approx(-7, abs=0.3)
    assert np.median(moved.y - still.y) == pytest.approx(5, abs=0.3)


def test_training_does_not_resume_on_changed_data(tmp_path, monkeypatch):
    """The paper's networks start from weights that the frames do not change."""
    frames, validate = Photons().sample(300), loop._Run.validate
    options = {"arch": "dense", "epochs": 10, "hyperparameters": {"depth": 2}}

    def dying(self, model, device, state, loss):
        if len(state.records) == 2:
            raise KeyboardInterrupt
        return validate(self, model, device, state, loss)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop._Run, "validate", dying)
        train_localiser(frames, tmp_path / "model", **options)
    frames[150, 16, 16] += 1
    assert train_localiser(frames, tmp_path / "model", **options).history.resumed_at_step == 0


def test_a_model_file_names_no_file_of_the_user(folder):
    stored = (folder / "model").read_bytes()
    assert not any(name in stored for name in (b"static.npy", b"background.npy", b"donn"))
