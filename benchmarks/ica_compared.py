"""The score method and the ICA method on every exact model, as estimate / truth of J.

python benchmarks/ica_compared.py [--frames 50000] [MODEL ...]
"""

import argparse

import numpy as np
from common import print_table

from scatterscope import estimate_bound
from scatterscope.simulate.exact import EXACT_MODELS


def compare(name, frames):
    model = EXACT_MODELS[name]
    score = estimate_bound(model.sample(frames), method="both")
    ica, truth = score.comparison, np.trace(model.fisher()) / 2

    def ratio(result):
        return np.trace(result.fisher) / 2 / truth if all(result.crb) else "no bound"

    row = {"model": name, "true J": truth, "score": ratio(score), "ICA": ratio(ica)}
    if "by_step" in ica.tables:
        curve = ica.tables["by_step"].query(f"frames == {frames}").groupby("step")["fisher"].mean()
        row |= {key: ica.diagnostics[key] for key in ("basis", "regime")}
        row["step"] = ica.diagnostics["step"][0]
        row |= {f"ICA at {step} px": curve[step] / truth for step in (0.5, 1)}
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(EXACT_MODELS))
    parser.add_argument("--frames", type=int, default=50_000)
    arguments = parser.parse_args()
    print_table([compare(name, arguments.frames) for name in arguments.models])
