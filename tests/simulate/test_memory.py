"""The incoherent bench against theory."""

import numpy as np
import pytest
import torch

import scatterscope as ss
from scatterscope.simulate.memory import MemoryBench
from scatterscope.simulate.protocol import Protocol


def points(*columns, **bench):
    """The noiseless frames of single points in one row of a 40-pixel object."""
    bench = MemoryBench(40, object_pixels=40, pixels=256, vignetting=0, **bench)
    objects = torch.zeros(len(columns), 40, 40)
    objects[range(len(columns)), 20, columns] = 1
    shots = Protocol(len(columns), 0, 0, 1, 0).shots()
    return torch.cat([light for _, light in bench.light(objects, shots)]).numpy()


def test_a_point_casts_a_fully_developed_speckle_of_the_stated_grain():
    (frame,) = points(20, grain=4, memory_range=1e6)
    assert frame.mean() == pytest.approx(30_000 / 40**2, rel=0.03)
    assert frame.std() / frame.mean() == pytest.approx(1, abs=0.04)
    # (2 J₁(x) / x)² at x = π/2, half a grain away.
    assert np.corrcoef(frame[:, 2:].ravel(), frame[:, :-2].ravel())[0, 1] == pytest.approx(
        0.52, abs=0.03
    )


@pytest.mark.parametrize("apart", [5, 15, 30])
def test_speckle_moves_with_its_point_and_fades_over_the_memory_range(apart):
    one, other = points(5, 5 + apart, memory_range=20)
    shared = np.corrcoef(one[:, :-apart].ravel(), other[:, apart:].ravel())[0, 1]
    assert shared == pytest.approx(np.exp(-((apart / 20) ** 2)), abs=0.06)


def test_the_preset_writes_frames_and_refuses_a_defocus(cli, tmp_path):
    options = ["--preset", "memory", "--objects", 2, "--pixels", 128, "--object-size", 20]
    assert (
        cli("simulate", "diffuser", "--out", tmp_path / "a", *options, "--json").json["frames"] == 2
    )
    assert ss.load_frames(tmp_path / "a" / "frames").shape == (2, 128, 128)
    refused = cli("simulate", "diffuser", "--out", tmp_path / "b", *options, "--defocus", 5)
    assert refused.code == 2 and "no defocus" in refused.err
