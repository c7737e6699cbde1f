"""How a study scales with workers, and what the pruned search saves.

python benchmarks/study_speed.py workers | search [CACHE]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, run_command

import scatterscope
from scatterscope.study.search import SHORT, run_search
from scatterscope.study.spec import Search

SWEEP = """
task = "locate"
repeats = 4
bench = { frames = 2000 }
model = { arch = "coordconv", epochs = 30 }
sweep.bench.thickness = [2.5, 4.2]
"""

SPACE = {
    "depth": [2, 4, 6, 8, 10],
    "out_size": [13, 23, 33, 43],
    "first_nodes": [120, 420],
    "nodes": [120, 220, 420],
}
SEARCH = {"task": "locate", "bench": {"thickness": 4.2, "frames": 4000}, "model.arch": "dense"}
EPOCHS = 30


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


def scored(method, share, cache):
    """The table of one search, and its trials' CPU seconds, which follow the order of its rows."""
    spec = SEARCH | {"model.epochs": EPOCHS * share, "search": {"method": method, "space": SPACE}}
    result = scatterscope.run_study(spec, cache=cache, workers=1)
    trials = result.timings[result.timings["task"].str.contains("trial")]
    return result.table.assign(seconds=trials["cpu_seconds"].to_numpy())


def replayed(space, seed, trials):
    """The best score and the seconds of a pruned search, on trials that have all been trained."""
    plan = run_search(Search(space=space), lambda values, share: (*values.values(), share), seed)
    wanted, seconds = next(plan), 0
    while True:
        seconds += trials["seconds"][wanted].sum()
        try:
            wanted = plan.send([[{"score": score}] for score in trials["score"][wanted]])
        except StopIteration as done:
            return next(row["score"] for row in done.value if row["best"]), seconds


def search(cache=None):
    """A trial is the same task in every search, so further seeds of the sampler cost nothing."""
    with tempfile.TemporaryDirectory() as scratch:
        grid, short, pruned = (
            scored(method, share, cache or scratch)
            for method, share in (("grid", 1), ("grid", SHORT), ("pruned", 1))
        )
    print_table(
        [
            {"method": method, **table[table["best"]].iloc[0][[*SPACE, "score"]]}
            | {"trials": len(table), "CPU seconds": table["seconds"].sum()}
            for method, table in (("grid", grid), ("pruned", pruned))
        ]
    )
    trials = pd.concat([grid, short.assign(budget=SHORT)]).set_index([*SPACE, "budget"])
    for space in (SPACE, SPACE | {"first_nodes": [420], "nodes": [420]}):
        whole = grid[grid[list(space)].isin(space).all(axis=1)]
        best, seconds = np.array([replayed(space, seed, trials) for seed in range(20)]).T
        excess, share = best / whole["score"].min() - 1, seconds / whole["seconds"].sum()
        row = {"points": len(whole), "within 2%, of 20": (excess <= 0.02).sum()}
        row |= {"median excess": np.median(excess), "worst": excess.max()}
        print_table([row | {"median share of time": np.median(share), "most": share.max()}])


if __name__ == "__main__":
    {"workers": workers, "search": search}[sys.argv[1]](*sys.argv[2:])
