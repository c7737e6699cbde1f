"""Run the reduced studies behind docs/results/papers.md, on one cache. Run it again to resume.

python benchmarks/study_reduced.py FOLDER [NAME ...]
"""

import sys
from pathlib import Path

import pandas as pd
from dask.system import CPU_COUNT

import scatterscope
from scatterscope.study.cluster import local_cluster

SPECS = Path(__file__).parents[1] / "studies" / "reduced"

if __name__ == "__main__":
    folder, names = Path(sys.argv[1]), sys.argv[2:] or sorted(p.stem for p in SPECS.glob("*.toml"))
    timings = []
    with local_cluster(CPU_COUNT) as cluster:
        for name in names:
            result = scatterscope.run_study(
                SPECS / f"{name}.toml",
                folder / name,
                scheduler=cluster.scheduler_address,
                cache=folder / "cache",
                overwrite=True,
            )
            timings.append(result.timings)
            print(f"{name}: {result.timings['cpu_seconds'].sum():.0f} s of CPU", flush=True)
    total = pd.concat(timings).drop_duplicates("task")["cpu_seconds"].sum()
    print(f"All, with shared tasks counted once: {total / 60:.1f} min of CPU")
