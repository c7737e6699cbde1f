"""A model file is made to be shared, so it holds nothing of the user's data."""

import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import scatterscope as ss
from scatterscope.learn.files import read_model
from scatterscope.reconstruct import familiarity, synthesis
from scatterscope.reconstruct.objects import standardised
from scatterscope.reconstruct.pairs import read_pairs
from scatterscope.reconstruct.settings import Settings
from scatterscope.reconstruct.training import train

V1 = Path(__file__).parents[1] / "released" / "v1"


def best_match(path, secrets):
    """The highest correlation of any of `secrets` with any row of its length in the file."""
    length = secrets[0].numel()
    tensors = (
        t for t in read_model(path).tensors.values() if t.ndim > 1 and t[0].numel() == length
    )
    rows = [standardised(t) for t in tensors] + [torch.zeros(1, length)]
    return float((standardised(secrets) @ torch.cat(rows).T).abs().max())


def test_the_file_holds_no_object_and_no_frame(spectrum, bench):
    trained, path = spectrum
    small = trained.model.features(torch.tensor(bench["manifest"][:40]).float())["small"]
    assert best_match(path, familiarity.pattern(small)) < 0.9
    assert best_match(path, torch.tensor(bench["objects"][:40])) < 0.9


def test_the_file_holds_no_path_and_no_condition_but_still_knows_them(manifest, tmp_path):
    table = pd.read_csv(manifest)
    for column in ("speckle", "object"):
        table[column] = [str(manifest.parent / name) for name in table[column]]
    table["diffuser"] = "Patient-" + table["diffuser"].astype(str)
    table["depth"] = np.where(table["label"] == 1, 1234.5, 6789.5)
    ss.train_reconstructor(table, tmp_path / "m", arch="ridge")
    stored = (tmp_path / "m").read_bytes().lower()
    for secret in ("patient", "1234.5", ".png", manifest.parent.name[:5]):
        assert secret.encode() not in stored
    result = ss.evaluate_reconstructor(
        tmp_path / "m", table.assign(diffuser=table["diffuser"].str.upper())
    )
    assert {group["group"]: group["frames"] for group in result.groups} == {
        "unseen diffuser, seen position, unseen object": 15,
        "seen diffuser, seen position, unseen object": 30,
        "unseen diffuser, seen position, seen object": 5,
    }
    assert sorted(result.training_positions["depth"]) == [1234.5, 6789.5]


def test_a_refresh_imagines_objects_of_the_kind_that_it_no_longer_holds(spectrum):
    objects = synthesis.imagined(spectrum[0].model.members["spectrum"], 64, seed=0)
    # The training's objects all look the same upside down, and differ from each other.
    flat = standardised(objects)
    assert (flat * standardised(objects.flip(1, 2))).sum(1).mean() > 0.6
    assert (flat @ flat.T).mean() < 0.5


@pytest.mark.parametrize("name", ["spectrum", "unet"])
def test_a_released_model_sheds_its_data_when_saved_or_refreshed(name, tmp_path):
    old = tmp_path / "old"
    old.write_bytes(lzma.decompress((V1 / f"reconstructors/{name}.safetensors.xz").read_bytes()))
    remembered = read_model(old).tensors["model.familiarity.patterns"]
    model = ss.load_model(old)
    model.save(tmp_path / "saved")
    objects = np.random.default_rng(0).random((12, *model.experience.object_shape))
    speckle = np.random.default_rng(0).exponential(500, (12, 64, 64))
    ss.train_reconstructor(speckle, tmp_path / "refreshed", objects=objects, start=old, steps=4)
    assert best_match(old, remembered) > 0.999
    for path in (tmp_path / "saved", tmp_path / "refreshed"):
        stored = read_model(path)
        assert stored.format_version > 1 and not any("pool" in key for key in stored.tensors)
        assert best_match(path, remembered) < 0.97
    again = ss.load_model(tmp_path / "saved").assess(np.load(V1 / "speckle.npy"))
    assert np.abs(again.objects - np.load(V1 / f"reconstructors/{name}.npy")).mean() < 0.05


def test_training_resumes_only_on_the_same_frames(bench, tmp_path):
    def first_step(speckle):
        steps = []

        def interrupt(record):
            steps.append(record["step"])
            if len(steps) == 2:
                raise KeyboardInterrupt

        pairs = read_pairs(speckle, bench["objects"], bench["table"], bin=3)
        settings = Settings(arch="unet", steps=200, refit=False, width=1, growth=1)
        with pytest.raises(KeyboardInterrupt):
            train(pairs, settings, out=tmp_path / "m", on_validation=interrupt)
        return steps[0]

    changed = bench["manifest"].copy()
    changed[13, :9, :9] = 100
    assert [first_step(s) for s in (bench["manifest"], bench["manifest"], changed)] == [20, 40, 20]


def test_a_network_too_large_to_train_is_refused_before_it_is_built():
    with pytest.raises(ss.InputError, match="GB to train"):
        Settings(arch="unet-paper", width=512, growth=256).check_for("unet-paper")
