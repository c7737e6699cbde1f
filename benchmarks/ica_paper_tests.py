"""The ICA method on the 50-dimensional tests of Starshynov et al., with its automatic step.

python benchmarks/ica_paper_tests.py [--repeats 20]

Each repeat draws 125,000 new samples at θ = 0 and at ±0.01, ±0.02, ... ±0.2. The true J is 50.
"""

import argparse

import numpy as np
import pandas as pd
import torch
from common import print_table

from scatterscope import load_frames
from scatterscope.bound.ica.estimate import IcaSettings, Pair, ica_stepped
from scatterscope.bound.ica.step import threshold_step
from scatterscope.simulate.exact import mixed_gaussians

STEPS = np.arange(1, 21) / 100


def repeat(cubed, number):
    seeds = iter(range(100 * (2 * number + cubed), 10**9))

    def draw(theta):
        samples = mixed_gaussians(125_000, theta, cubed=cubed, seed=next(seeds))
        return load_frames(samples[:, None])

    pairs = [Pair("theta", step, draw(-step), draw(step)) for step in STEPS]
    result = ica_stepped(pairs, draw(0), "1", "", IcaSettings(), torch.device("cpu"))
    table = result.tables["by_step"]
    curve = table[table["frames"] == result.frames]["fisher"].to_numpy()
    return {
        "ratio": result.fisher[0, 0] / 50,
        "by threshold": curve[threshold_step(STEPS, curve)] / 50,
        "step": result.diagnostics["step"][0],
        "basis": result.diagnostics["basis"],
        "regime": result.diagnostics["regime"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    repeats, rows = parser.parse_args().repeats, []
    for name, cubed in (("Gaussian", False), ("cubed", True)):
        runs = pd.DataFrame([repeat(cubed, number) for number in range(repeats)])
        rows.append(
            {
                "test": name,
                "J / 50": runs["ratio"].mean(),
                "spread": runs["ratio"].std(),
                "median step": runs["step"].median(),
                "threshold rule alone": runs["by threshold"].mean(),
                "its spread": runs["by threshold"].std(),
                "basis": runs["basis"].value_counts().to_dict(),
                "regime": runs["regime"].value_counts().to_dict(),
            }
        )
    print_table(rows)
