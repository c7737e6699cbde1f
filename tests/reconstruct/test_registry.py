"""A new reconstructor takes one class and one registration."""

import lzma
from pathlib import Path

import numpy as np
import pytest
import torch

import scatterscope as ss
from scatterscope.reconstruct.member import Member
from scatterscope.reconstruct.objects import standardised
from scatterscope.reconstruct.registry import MEMBERS

RELEASED = Path(__file__).parents[1] / "released"


class Nearest(Member):
    """The object of the most similar training frame."""

    def __init__(self, shape):
        super().__init__(shape)
        self.register_buffer("frames", torch.empty(0))
        self.register_buffer("objects", torch.empty(0))

    def fit(self, examples, held_out, trainer, earlier):
        self.frames = standardised(examples.features["small"]).to(trainer.device)
        self.objects = examples.truth().to(trainer.device)

    def forward(self, features, blocked=None):
        return self.objects[(standardised(features["small"]) @ self.frames.T).argmax(1)]


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setitem(MEMBERS, "nearest", Nearest)


def test_a_new_reconstructor_trains_is_stored_and_serves_every_command(
    registered, bench, device, tmp_path
):
    path, frames, objects = tmp_path / "m", bench["manifest"][:40], bench["objects"][:40]
    trained = ss.train_reconstructor(frames, path, objects=objects, arch="nearest", device=device)
    assert trained.members == ["nearest"]
    found = ss.reconstruct_objects(path, frames, device=device).objects
    assert np.array_equal(found, trained.model.assess(frames).objects)
    assert ss.evaluate_reconstructor(path, frames, objects=objects, device=device).pcc > 0.9
    assert ss.explain_model(path, frames[:12], objects=objects[:12], device=device).blocking
    ss.train_reconstructor(frames[:20], objects=objects[:20], start=path, device=device)
    del MEMBERS["nearest"]
    with pytest.raises(ss.InputError, match="needs the reconstructor 'nearest'"):
        ss.load_model(path)


@pytest.mark.parametrize(("release", "name"), [("v1", "ridge"), ("v2", "blend")])
def test_stored_models_still_open_whole(registered, release, name, tmp_path):
    stored = RELEASED / release / "reconstructors" / name
    (tmp_path / "old").write_bytes(lzma.decompress(Path(f"{stored}.safetensors.xz").read_bytes()))
    models = [ss.load_model(tmp_path / "old")]
    if release == "v2":
        assert models[0].unseen.members == pytest.approx({"spectrum": 0.7, "ridge": 0.3})
        models[0].save(tmp_path / "new")
        models.append(ss.load_model(tmp_path / "new"))
    for model in models:
        found = model.assess(np.load(RELEASED / release / "speckle.npy")).objects
        assert np.allclose(found, np.load(f"{stored}.npy"), atol=1e-3)
