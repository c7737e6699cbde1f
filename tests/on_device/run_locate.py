"""The response fit of depth, with a static pattern and clipped peaks."""

import sys
from pathlib import Path

import numpy as np

from scatterscope import train_localiser

sys.path.append(str(Path(__file__).parents[1] / "locate"))
from optics import astigmatic, counts


def run(device):
    z, ground, rate = np.linspace(-780, 780, 60), 20 * np.indices((24, 26))[1] % 7, astigmatic(6000)
    options = {"parameter": "z", "arch": "fit", "background": counts(10 + ground + 0 * rate(z), 2)}
    frames = counts(ground + rate(z)).clip(max=255)
    model = train_localiser(frames, labels=z, device=device, **options).model
    table = model.predict(counts(ground + rate(np.array([-500, 400]), 1.3, -2.1), 1).clip(max=255))
    return table[["z", "x", "sigma_z"]].to_numpy().ravel().tolist()
