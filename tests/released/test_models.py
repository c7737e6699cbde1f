"""Models that the first release stored give what it gave. `make.py` says how they were made."""

import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scatterscope as ss

V1 = Path(__file__).parent / "v1"
LOCALISERS = ["equivariant", "equivariant-learned", "equivariant-prepared", "maximum", "gaussian"]
LOCALISERS += ["dense", "cnn", "denseblock", "vit"]
LOCALISERS += ["coordconv", "coordconv-2.5", "coordconv-regression"]
# Rounding in single precision differs between processors.
CLOSE = {"rtol": 1e-3, "atol": 1e-3}


@pytest.mark.parametrize("name", LOCALISERS)
def test_a_released_localiser_gives_the_same_positions(name):
    path = V1 / f"localisers/{name}.safetensors"
    frames = V1 / ("faint-target.npy" if name == "equivariant-learned" else "target.npy")
    released = pd.read_csv(V1 / f"localisers/{name}.csv")
    table = ss.predict_positions(path, frames, slice="0:8").table
    pd.testing.assert_frame_equal(table[released.columns], released, check_dtype=False, **CLOSE)
    live = ss.load_model(path).predict(np.load(frames)[:8])
    for column in ("x", "y", "sigma_x", "sigma_y"):
        np.testing.assert_allclose(getattr(live, column), released[column], **CLOSE)


@pytest.mark.parametrize("name", ["spectrum", "unet", "unet-paper", "ridge"])
def test_a_released_reconstructor_gives_the_same_objects(name, tmp_path):
    stored, path = V1 / "reconstructors", tmp_path / "model.safetensors"
    path.write_bytes(lzma.decompress((stored / f"{name}.safetensors.xz").read_bytes()))
    objects, released = np.load(stored / f"{name}.npy"), pd.read_csv(stored / f"{name}.csv")
    result = ss.reconstruct_objects(path, V1 / "speckle.npy")
    np.testing.assert_allclose(result.objects, objects, **CLOSE)
    table = result.table[released.columns]
    pd.testing.assert_frame_equal(table, released, check_dtype=False, **CLOSE)
    live = ss.load_model(path).assess(np.load(V1 / "speckle.npy"))
    np.testing.assert_allclose(live.objects, objects, **CLOSE)
