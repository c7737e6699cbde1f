"""Tensors on a device give what NumPy gives on the CPU."""

import numpy as np
import optics
import pytest
import torch
from optics import counts

from scatterscope import load_model, train_localiser
from scatterscope.locate.fit import fitter, recordings
from scatterscope.locate.fit.arrays import TensorSurface
from scatterscope.scene.spline import Spline
from scatterscope.scene.surface import Surface
from scatterscope.simulate.exact import EXACT_MODELS

RNG = np.random.default_rng(0)
POINTS = RNG.uniform(-1, 1, (100, 3)) * [700, 2, 2]


def use_tensors(patch):
    """On the CPU too, so that their code runs without a GPU."""
    for module in (fitter, recordings):
        patch.setattr(module, "tensor_device", lambda device: device)


def test_splines_of_tensors_are_scipys(device):
    values = np.sort(RNG.uniform(-3, 5, 40))
    surface = Surface((Spline.over(values, 11), Spline.over(values, 3)))
    labels = np.column_stack([values, values[::-1]]) * 1.01
    found = TensorSurface.of(surface, device).basis_and_slopes(torch.tensor(labels, device=device))
    assert found.cpu().numpy() == pytest.approx(surface.basis_and_slopes(labels), abs=1e-10)


def depth():
    z, rate = np.linspace(-780, 780, 100), optics.astigmatic(6000)
    ground = 20 * np.indices((24, 26))[1] % 7
    options = {"labels": z, "parameter": "z", "background": counts(10 + ground + 0 * rate(z), 2)}
    scan = counts(ground + rate(z, *RNG.normal(0, 0.3, (2, 100)))).clip(max=255)
    return scan, options, counts(ground + rate(*POINTS.T), 1).clip(max=255)


def position():
    rate = optics.spot(15)
    return counts(rate(*np.zeros((2, 60)))), {"range": 4}, counts(rate(*POINTS.T[1:]), 1)


def wavelength():
    values, rate = np.linspace(-8, 8, 100), optics.wavemeter(16)
    return (
        counts(rate(values)),
        {"labels": values, "parameter": "v"},
        counts(rate(POINTS[:, 0] / 99)),
    )


@pytest.mark.parametrize("recording", [depth, position, wavelength])
def test_the_response_fit_trains_and_measures_alike_on_tensors(recording, device, monkeypatch):
    frames, options, new = recording()
    tables = []
    for place in ("cpu", device):
        model = train_localiser(frames, arch="fit", device=place, **options).model
        found = model.predict(new)
        tables.append(found._asdict() if isinstance(found, tuple) else found)
        use_tensors(monkeypatch)
    assert isinstance(model.estimator.response.placed.maps, torch.Tensor)
    plain, tensors = tables
    assert np.mean(plain["confident"] == tensors["confident"]) > 0.98
    for name in model.columns:
        sigma = np.asarray(plain[f"sigma_{name}"])
        assert np.abs((tensors[name] - plain[name]) / sigma).max() < 0.2
        assert np.asarray(tensors[f"sigma_{name}"]) == pytest.approx(sigma, rel=0.03)


def test_the_network_reaches_the_bound_and_reads_alike_on_any_device(device, tmp_path):
    speckle, moves = EXACT_MODELS["speckle-both"], 2 * POINTS[:, 1:].repeat(3, axis=0)
    path, frames = tmp_path / "model", speckle.sample(300, moves, seed=1)
    training = train_localiser(speckle.sample(600), path, arch="network", epochs=1, device=device)
    found, stored = training.model.predict(frames), load_model(path, "cpu").predict(frames)
    assert (np.column_stack(found[:2]) - moves).std() < 1.2 * speckle.crb().mean()
    assert np.array(found[:4]) == pytest.approx(np.array(stored[:4]), abs=2e-3)
