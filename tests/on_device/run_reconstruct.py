"""A stored blend, and the parts of blind reconstruction that draw nothing."""

import lzma
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from scatterscope import reconstruct_objects
from scatterscope.reconstruct.blind.deconvolution import Deconvolution
from scatterscope.reconstruct.blind.speckle import Speckle

TESTS = Path(__file__).parents[1]
sys.path.append(str(TESTS.parent / "benchmarks"))
import blind_data as data  # noqa: E402


def run(device):
    with tempfile.TemporaryDirectory() as folder:
        stored = TESTS / "released/v2/reconstructors/blend.safetensors.xz"
        (path := Path(folder) / "model").write_bytes(lzma.decompress(stored.read_bytes()))
        trained = reconstruct_objects(path, TESTS / "released/v2/speckle.npy", device=device)
    lamp = data.memory(data.text("F"), np.random.default_rng(0), 10, 256, reach=3)
    speckle = Speckle(torch.tensor(lamp).to(device))
    frame = Deconvolution(speckle, (32, 32))
    phase, skewness = frame.iterate(torch.ones_like(frame.modulus) + 0j, 6, 0.65, positive=True)
    return [*trained.confidence, speckle.grains, skewness, float(frame.finished(phase, 0.9).sum())]
