"""A new estimator takes one file, here `toy_estimators.py`, and one registration."""

from pathlib import Path

import numpy as np
import optics
import pandas as pd
import pytest

from scatterscope import InputError, load_model, predict_positions, train_localiser
from scatterscope.locate.presets import PRESETS, REGRESSORS, Preset

CENTROID = Preset(
    "centroid", {"threshold": 0.2}, "toy_estimators:Centroid", "toy_estimators:train_centroid"
)
LINEAR = Preset("linear", {}, "toy_estimators:Linear", "toy_estimators:train_linear")


def test_a_registered_localiser_trains_saves_loads_and_spares_older_models(monkeypatch, tmp_path):
    rate, moves = optics.spot(15, 20_000), np.random.default_rng(0).uniform(-2, 2, (50, 2))
    still, moved = optics.counts(rate(*np.zeros((2, 120)))), optics.counts(rate(*moves.T))
    before = train_localiser(still, tmp_path / "older", arch="gaussian").model.predict(moved)
    with monkeypatch.context() as patch:
        patch.setitem(PRESETS, "centroid", CENTROID)
        changes = {"threshold": "0.05"}
        train_localiser(still, tmp_path / "new", arch="centroid", hyperparameters=changes)
        table = predict_positions(tmp_path / "new", moved).table
        assert load_model(tmp_path / "new").estimator.settings["threshold"] == 0.05
        assert table[["x", "y"]].to_numpy() == pytest.approx(moves, abs=0.06)
        assert np.array_equal(load_model(tmp_path / "older").predict(moved), before)
    with pytest.raises(InputError, match="holds the estimator 'centroid'"):
        load_model(tmp_path / "new")


def test_a_registered_estimator_of_parameters_trains_saves_and_loads(monkeypatch, tmp_path):
    monkeypatch.setitem(REGRESSORS, "linear", LINEAR)
    share = np.random.default_rng(0).uniform(0.2, 0.8, 300)
    samples = optics.counts(1e4 * np.column_stack([share, 1 - share, 1 + 0 * share]))
    train_localiser(
        samples[:200], tmp_path / "model", labels=share[:200], parameter="share", arch="linear"
    )
    model = load_model(tmp_path / "model")
    assert model.arch == "linear"
    assert model.predict(samples[200:])["share"].to_numpy() == pytest.approx(share[200:], abs=0.02)


def test_a_calibration_of_the_first_format_gives_what_it_gave():
    stored, z = Path(__file__).parent / "stored", np.linspace(-600, 600, 6)
    frames = np.round(optics.astigmatic(shape=(20, 22))(z, -1, -1.2))
    table = load_model(stored / "depth.safetensors").predict(frames)
    pd.testing.assert_frame_equal(table, pd.read_csv(stored / "depth.csv"), rtol=1e-3, atol=1e-3)
