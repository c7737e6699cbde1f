"""The ICA method on the 50-dimensional tests of Starshynov et al., with its automatic step.

python benchmarks/ica_paper_tests.py [--repeats 20]
python benchmarks/ica_paper_tests.py --variants [--repeats 20]

Each repeat draws 125,000 new samples at θ = 0 and at ±0.01, ±0.02, ... ±0.2. The true J is 50.
--variants fixes the step at the paper's 0.03, and varies what the paper leaves open.
"""

import argparse
import itertools

import numpy as np
import pandas as pd
import torch
from common import print_table

from scatterscope import load_frames
from scatterscope.bound.ica.estimate import ica_stepped
from scatterscope.bound.ica.settings import IcaSettings
from scatterscope.bound.ica.step import threshold_step
from scatterscope.scene.samples import Pair
from scatterscope.simulate.exact import mixed_gaussians

CPU = torch.device("cpu")
STEPS = np.arange(1, 21) / 100


def repeat(cubed, number):
    seeds = iter(range(100 * (2 * number + cubed), 10**9))

    def draw(theta):
        samples = mixed_gaussians(125_000, theta, cubed=cubed, seed=next(seeds))
        return load_frames(samples[:, None])

    pairs = [Pair("theta", step, draw(-step), draw(step)) for step in STEPS]
    result = ica_stepped(pairs, draw(0), ["1"], "", IcaSettings(), CPU)
    table = result.tables["by_step"]
    curve = table[table["frames"] == result.frames]["fisher"].to_numpy()
    return {
        "ratio": result.fisher[0, 0] / 50,
        "by threshold": curve[threshold_step(STEPS, curve)] / 50,
        "step": result.diagnostics["step"][0],
        "basis": result.diagnostics["basis"],
        "regime": result.diagnostics["regime"],
    }


def cubed_first(theta, seed):
    """The other reading of the test: the Gaussians are cubed, and then mixed."""
    sources = np.random.default_rng(seed).standard_normal((125_000, 50), np.float32) + theta
    return (sources * sources * sources) @ sum(np.eye(50, k=k, dtype="f4") for k in (-1, 0, 1))


def variants(repeats):
    laws = {
        "Gaussian": lambda theta, seed: mixed_gaussians(125_000, theta, seed=seed),
        "mixed, then cubed": lambda theta, seed: mixed_gaussians(
            125_000, theta, cubed=True, seed=seed
        ),
        "cubed, then mixed": cubed_first,
    }
    rows = []
    for (name, law), number in itertools.product(laws.items(), range(repeats)):
        minus, centre, plus = (
            load_frames(law(0.03 * (side - 1), 3 * number + side)[:, None]) for side in range(3)
        )
        for bins in (10, 20, 40, 100):
            pairs, settings = [Pair("theta", 0.03, minus, plus)], IcaSettings(bins=bins)
            record = ica_stepped(pairs, centre, ["1"], "", settings, CPU).diagnostics
            ratio, floor = record["published_fisher"].item() / 50, record["noise_floor"].item() / 50
            rows.append({"test": name, "bins": bins, "J / 50": ratio, "less floor": ratio - floor})
    print_table(pd.DataFrame(rows).groupby(["test", "bins"], as_index=False, sort=False).mean())


def automatic(repeats):
    rows = []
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--variants", action="store_true")
    arguments = parser.parse_args()
    (variants if arguments.variants else automatic)(arguments.repeats)
