"""Speckle made here from first principles, so that the forward model meets another's physics."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import scatterscope as ss

SIDE = 10


def blobs(count, seed):
    """Random shapes that look the same upside down, since a far field tells no more."""
    noise = np.random.default_rng(seed).normal(size=(count, SIDE, SIDE))
    noise = gaussian_filter(noise + noise[:, ::-1, ::-1], (0, 1.3, 1.3))
    return np.uint8(255) * (noise > np.quantile(noise, 0.6, (1, 2), keepdims=True))


def far_field(objects, diffusers, pixels=96, scale=4):
    """Each object lights a random screen. A scale above pixels / 20 undersamples the speckle."""
    lit = np.kron(objects / 255, np.ones((scale, scale)))
    screens = [np.random.default_rng(int(d)).random(lit.shape[1:]) for d in diffusers]
    field = np.fft.fft2(lit * np.exp(2j * np.pi * np.array(screens)), (pixels, pixels))
    return (100 + np.abs(field) ** 2).astype(np.uint16)


@pytest.fixture(scope="session")
def optics():
    return blobs, far_field


@pytest.fixture(scope="session")
def bench():
    """Frames, objects and table: diffuser 3 and objects from the 40th on are only in test rows."""
    rows = [(d, n) for d in (1, 2, 3) for n in range(55) if d < 3 or n >= 35]
    diffuser, number = np.array(rows).T
    split = np.where((diffuser == 3) | (number >= 40), "test", "train")
    objects = blobs(55, 0)[number]
    table = pd.DataFrame({"split": split, "diffuser": diffuser, "label": number % 2})
    return {"manifest": far_field(objects, diffuser), "objects": objects, "table": table}


@pytest.fixture(scope="session")
def manifest(bench, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs é")
    table = bench["table"].copy()
    for column, images in (("speckle", bench["manifest"]), ("object", bench["objects"])):
        (folder / column).mkdir()
        table[column] = [f"{column}/{n}.png" for n in range(len(images))]
        for name, image in zip(table[column], images, strict=True):
            Image.fromarray(image).save(folder / name)
    table.to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


@pytest.fixture(scope="session")
def spectrum(bench, tmp_path_factory):
    """The default model's training, and its file. The extra objects include the test objects."""
    path = tmp_path_factory.mktemp("model") / "spectrum.model"
    extra = np.concatenate([blobs(400, 1), blobs(55, 0)[40:]])
    return ss.train_reconstructor(**bench, out=path, extra_objects=extra, steps=120), path
