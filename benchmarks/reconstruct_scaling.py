"""Time and peak memory of `reconstruct predict` as the recording grows.

python benchmarks/reconstruct_scaling.py FOLDER MODEL
"""

import resource
import sys
from pathlib import Path

import numpy as np
from common import print_table, run_command
from reconstruct_accuracy import trained

folder = Path(sys.argv[1])
model, out, rows = trained(folder, "paper", sys.argv[2])[0], folder / "objects.npy", []
for count, refine in ((1, "--refine"), (60, "--refine"), (600, "--refine"), (600, "--no-refine")):
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    options = "--slice", f":{count}", refine, "--out", out, "--overwrite"
    _, _, memory = run_command("reconstruct", "predict", model, folder / "paper.npy", *options)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    rows.append({"frames": len(np.load(out)), "option": refine, "cpu": seconds, "peak_gb": memory})
print_table(rows)
