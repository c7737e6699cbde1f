import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scatterscope import InputError, ShiftedFrames, load_model, train_localiser
from scatterscope.locate.paper.bias import BiasSpline
from scatterscope.locate.paper.classical import brightest, gaussian_centre
from scatterscope.locate.paper.estimators import Network
from scatterscope.locate.presets import PRESETS
from scatterscope.simulate.exact import Photons

SMALL = Photons(shape=(16, 16), width=1.8, floor=1, peak=60)
MOVES = np.random.default_rng(0).uniform(-3, 3, (300, 2))
SLIM = {
    "dense": {"depth": 3, "first_nodes": 64, "nodes": 32, "batch_size": 32},
    "cnn": {"depth": 2, "kernel": 3, "filters": 4, "out_size": 21, "learning_rate": 5e-3},
    "coordconv": {"kernel": 3, "filters": 4, "out_size": 21, "batch_size": 16},
    "denseblock": {"depth": 2, "block_depth": 1, "growth": 4, "bypass": 8, "learning_rate": 0.01},
    "vit": {"depth": 1, "width": 16, "hidden": 16, "out_size": 21, "learning_rate": 0.01},
}


def rms(model):
    found = model.predict(SMALL.sample(len(MOVES), MOVES, seed=1))
    return np.sqrt(np.mean((np.column_stack([found.x, found.y]) - MOVES) ** 2))


@pytest.mark.parametrize(
    ("arch", "changes"), [*SLIM.items(), ("dense", SLIM["dense"] | {"head": "regression"})]
)
def test_each_network_learns_from_shifted_frames_and_survives_its_file(arch, changes, tmp_path):
    options = {"arch": arch, "hyperparameters": changes, "epochs": 20, "range": 4}
    training = train_localiser(SMALL.sample(200), tmp_path / "model", **options)
    # Guessing the centre would score 1.7.
    assert rms(training.model) < 0.5
    assert rms(load_model(tmp_path / "model")) == pytest.approx(rms(training.model), rel=1e-3)


@pytest.mark.parametrize(("arch", "most"), [("maximum", 0.8), ("gaussian", 1.4 * SMALL.crb()[0])])
def test_classical_estimates_are_offsets_from_the_training_position(arch, most):
    assert rms(train_localiser(SMALL.sample(500), arch=arch).model) < most


@given(st.floats(-5, 5), st.floats(-3, 3), st.floats(1, 3), st.floats(-100, 100))
def test_classical_methods_find_a_noiseless_spot(x, y, width, floor):
    frame = torch.tensor(floor + 50 * Photons(shape=(15, 21), width=width).spot((x, y))).float()
    assert np.allclose(gaussian_centre(frame)[0], (x + 10, y + 7), atol=5e-3)
    assert np.allclose(brightest(frame)[0], (x + 10, y + 7), atol=0.51)


@pytest.mark.parametrize(("arch", "tabulated"), [("coordconv-0", 5.0e5), ("coordconv-2.5", 3.1e5)])
def test_parameter_counts_match_table_s4_where_its_widths_allow(arch, tabulated):
    layers = {
        k: v for k, v in PRESETS[arch].values.items() if k not in ("batch_size", "learning_rate")
    }
    network = Network("coordconv", (32, 32), 1, 10.0, layers)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(tabulated, rel=0.02)


def test_the_spline_undoes_a_known_bias():
    true = torch.rand(3000, 2, generator=torch.Generator().manual_seed(0)) * 20 - 10
    estimated = true - 0.001 * true**3 + 0.03 * true.flip(1) + torch.tensor([0.2, -0.1])
    spline = BiasSpline(10.0)
    spline.fit(true, estimated)
    assert (spline(estimated) - true).abs().max() < 0.03


@pytest.mark.parametrize("bin", [1, 4])
def test_the_dataset_puts_the_target_where_its_label_says(bin):
    frames = Photons(shape=(64, 80), width=5).spot()[0] + np.zeros((40, 1, 1))
    dataset = ShiftedFrames(frames, range=10, bin=bin)
    maps, positions = next(iter(torch.utils.data.DataLoader(dataset, 32)))
    centres = (gaussian_centre(maps[:, 0]) + 0.5) * bin - 0.5 - torch.tensor([39.5, 31.5])
    assert torch.allclose(centres, positions, atol=0.02)
    assert positions.std() > 4
    assert (maps.amax((1, 2, 3)) == 1).all()
    dataset.epoch = 1
    assert not torch.equal(dataset[0][1], positions[0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arch": "coordcnv"}, "Did you mean 'coordconv'"),
        ({"arch": "cnn", "hyperparameters": {"filter": 3}}, "Did you mean 'filters'"),
        ({"arch": "cnn", "hyperparameters": {"depth": "2.5"}}, "whole number"),
        ({"arch": "cnn", "range": 9}, "--range must be"),
        ({"epochs": 0}, "--epochs"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        train_localiser(SMALL.sample(100), **options)
