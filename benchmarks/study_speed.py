"""How a study scales with workers, and what the pruned search saves.

python benchmarks/study_speed.py workers | search [CACHE]
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import print_table, run_command

import scatterscope

SWEEP = """
task = "locate"
repeats = 4
bench = { frames = 2000 }
model = { arch = "coordconv", epochs = 15 }
sweep.bench.thickness = [2.5, 4.2]
"""

SEARCH = {
    "task": "locate",
    "bench": {"thickness": 4.2, "frames": 4000},
    "model": {"arch": "dense", "epochs": 30},
    "search.space": {"depth": [2, 4, 6, 8, 10], "out_size": [13, 23, 33, 43, 53]},
}


def workers():
    """The whole command, from its start to its report. Overhead is all that is not a task."""
    rows, results = [], set()
    with tempfile.TemporaryDirectory() as scratch:
        spec = Path(scratch, "sweep.toml")
        spec.write_text(SWEEP)
        for count in (1, 2):
            out = Path(scratch, str(count))
            _, seconds, _ = run_command("study", spec, "--out", out, "--workers", count)
            tasks = pd.read_csv(out / "timings.csv")["seconds"].sum()
            results.add((out / "results.csv").read_bytes())
            rows.append(
                {
                    "workers": count,
                    "seconds": seconds,
                    "in tasks": tasks,
                    "beside the tasks": seconds - tasks / count,
                }
            )
            print_table(rows[-1:])
    print(
        f"speed-up {rows[0]['seconds'] / rows[1]['seconds']:.2f}; same results: {len(results) == 1}"
    )


def search(cache=None):
    """The searches share a cache, as a full-budget trial is the same task in both."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for method in ("grid", "pruned"):
            result = scatterscope.run_study(
                SEARCH | {"search.method": method}, cache=cache or scratch, workers=1
            )
            best = result.table[result.table["best"]].iloc[0]
            trials = result.timings[result.timings["task"].str.contains("trial")]
            scores = result.table.query("budget == 1")["score"]
            rows.append(
                {
                    "method": method,
                    **best[["depth", "out_size", "score"]],
                    "median score": scores.median(),
                    "CPU seconds": trials["cpu_seconds"].sum(),
                }
            )
    print_table(rows)


if __name__ == "__main__":
    {"workers": workers, "search": search}[sys.argv[1]](*sys.argv[2:])
