"""The default localiser against the paper's estimators, on the simulated bench.

    python benchmarks/locate_comparison.py FOLDER 4.2 coordconv   # one run, kept in FOLDER
    python benchmarks/locate_comparison.py FOLDER                 # the table of all runs

Budgets are in CPU time, so set OMP_NUM_THREADS=1. The paper's networks are scored with and without
their bias correction, and the table shows the better.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from common import print_table
from locate_data import BIN, SCALE, moved_frames, training_frames

from scatterscope.core.results import plain
from scatterscope.locate.estimator import Recipe
from scatterscope.locate.training import train

RANGE = 40 / BIN


def rms(model, frames, positions):
    found = model.predict(frames)
    return float(np.sqrt(np.mean((np.column_stack([found.x, found.y]) - positions) ** 2)))


def run(folder, thickness, arch, minutes, count, at_rest):
    frames, positions = training_frames(thickness, count, not at_rest)
    start = time.process_time()
    recipe = Recipe(arch=arch, range=RANGE, minutes=minutes, clock="cpu")
    training = train(frames, recipe, positions=positions, scale=SCALE, device="cpu")
    seconds = time.process_time() - start
    name = f"b{thickness:g}-{arch}-{minutes or 'default'}" + "-at-rest" * at_rest
    training.model.save(folder / f"{name}.model", overwrite=True)
    row = {"b": thickness, "estimator": arch + " (at rest)" * at_rest, "frames": count}
    row["cpu_seconds"] = seconds
    for layout in ("grid", "anywhere"):
        test = moved_frames(thickness, 5000, layout)
        models = {training.model, training.model.uncorrected()}
        row[f"rms_{layout}_um"] = min(rms(model, *test) for model in models)
    record = {"row": row, "history": plain(training.history)}
    (folder / f"{name}.json").write_text(json.dumps(record))
    print_table([row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("thickness", type=float, nargs="?")
    parser.add_argument("arch", nargs="?", default="equivariant")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--frames", type=int, default=125_000)
    parser.add_argument("--at-rest", action="store_true", help="train on frames already binned")
    given = parser.parse_args()
    if given.thickness is None:
        paths = sorted(given.folder.glob("*.json"))
        print_table([json.loads(path.read_text())["row"] for path in paths])
    else:
        run(given.folder, given.thickness, given.arch, given.minutes, given.frames, given.at_rest)
