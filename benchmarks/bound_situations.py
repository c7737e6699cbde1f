"""The bound on ordinary recordings, against their exact truth. All data are simulated.

python benchmarks/bound_situations.py [KIND ...] [--draws 20] [--first 7000] [--misses]
"""

import argparse

import numpy as np
import pandas as pd
from common import print_table, timed

import scatterscope
from scatterscope.simulate.situations import SITUATIONS, draw


def judge(kind, seed):
    """One draw. Of x and y, the worse counts. A refusal is a miss."""
    situation = draw(kind, seed)
    try:
        result, seconds = timed(lambda: scatterscope.estimate_bound(**situation.arguments))
    except scatterscope.InputError as error:
        return {"within": False, "covers": 0.0, "remarks": str(error)[:90], **situation.drawn}
    ratios = np.array(result.crb, float) / situation.crb
    ends = np.array([pair or (np.nan, np.nan) for pair in result.crb_interval]).T / situation.crb
    widths = (ends[1] - ends[0]) / ratios
    row = {
        "ratio": ratios[np.abs(np.log(ratios)).argmax()],
        "within": bool((np.abs(ratios - 1) <= np.maximum(0.06, widths / 2)).all()),
        "covers": ((ends[0] <= 1) & (ends[1] >= 1)).mean(),
        "width": widths.max(),
        "seconds": seconds,
        "remarks": " ".join(finding.code for finding in result.findings),
    }
    if situation.motion is not None:
        row["motion error"] = np.abs(np.divide(result.motion or 0, situation.motion) - 1).max()
    return row | situation.drawn


def main(options):
    rows = []
    for kind in options.kinds or SITUATIONS:
        seeds = range(options.first, options.first + options.draws)
        draws = pd.DataFrame([judge(kind, seed) for seed in seeds], index=seeds)
        draws = draws.reindex(columns=dict.fromkeys([*draws, "motion error"]))
        if options.misses:
            missed = ~draws["within"] | (draws["covers"] < 1) | (draws["motion error"] > 0.1)
            if (missed := missed | (draws["seconds"] > 4)).any():
                print(kind, draws[missed].round(2).to_string(), sep="\n", flush=True)
        rows.append(
            {
                "kind": kind,
                "within": draws["within"].mean(),
                "covers": draws["covers"].mean(),
                "median width": draws["width"].median(),
                "lowest": draws["ratio"].min(),
                "highest": draws["ratio"].max(),
                "worst motion error": draws["motion error"].max(),
                "slowest s": draws["seconds"].max(),
            }
        )
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--first", type=int, default=7000, help="the first seed")
    parser.add_argument("--misses", action="store_true", help="also list the draws that miss")
    main(parser.parse_args())
