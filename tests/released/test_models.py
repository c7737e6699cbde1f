"""Models that releases stored give what they gave. The `make` scripts say how they were made."""

import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scatterscope as ss

V1, V2 = (Path(__file__).parent / name for name in ("v1", "v2"))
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


@pytest.mark.parametrize("name", ["spectrum", "unet", "unet-paper", "ridge", "blend"])
def test_a_released_reconstructor_gives_the_same_objects(name, tmp_path):
    folder = V2 if name == "blend" else V1
    stored, path = folder / "reconstructors", tmp_path / "model.safetensors"
    path.write_bytes(lzma.decompress((stored / f"{name}.safetensors.xz").read_bytes()))
    objects, released = np.load(stored / f"{name}.npy"), pd.read_csv(stored / f"{name}.csv")
    result = ss.reconstruct_objects(path, folder / "speckle.npy")
    np.testing.assert_allclose(result.objects, objects, **CLOSE)
    table = result.table[released.columns]
    pd.testing.assert_frame_equal(table, released, check_dtype=False, **CLOSE)
    live = ss.load_model(path).assess(np.load(folder / "speckle.npy"))
    np.testing.assert_allclose(live.objects, objects, **CLOSE)
