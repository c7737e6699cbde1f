"""Train reconstructors, or reuse those in FOLDER, and score them on the test rows.

    python benchmarks/reconstruct_accuracy.py FOLDER measured|kinds|paper|reduced|fibre MODEL...

A MODEL is an architecture, perhaps with steps, as in unet:500. "spectrum" gets extra objects, and
"own" is the same model without them. Times are CPU seconds, reading included.
"""

import argparse
import json
import time
from pathlib import Path

import pandas as pd
from common import print_table
from reconstruct_data import dataset

import scatterscope as ss


def trained(folder, data, name):
    """The path of the model, and the record of its training."""
    path = folder / f"{data}-{name.replace(':', '-')}.model"
    record = path.with_suffix(".json")
    if not record.exists():
        pairs, extra = dataset(data, folder)
        arch, _, steps = name.partition(":")
        options = {"extra_objects": extra} if arch == "spectrum" else {}
        options |= {"arch": arch.replace("own", "spectrum"), "steps": int(steps) if steps else None}
        train = ss.train_reconstructor
        start = time.process_time()
        result = train(**pairs, out=path, overwrite=True, **options)
        record.write_text(json.dumps(result.to_dict() | {"cpu": time.process_time() - start}))
    return path, json.loads(record.read_text())


def scored(folder, data, name):
    """Rows for the table of groups, and the scores of each frame."""
    path, training = trained(folder, data, name)
    report = path.with_suffix("")
    if not report.exists():
        ss.evaluate_reconstructor(path, **dataset(data, folder)[0], out=report)
    frames = pd.read_csv(report / "scores.csv")
    rows = []
    for group in json.loads((report / "result.json").read_text())["groups"]:
        own = frames[frames["group"] == group["group"]]
        rows.append(
            {"model": name, "members": "+".join(training["members"]), "cpu": training["cpu"]}
            | {key: group[key] for key in ("group", "frames", "pcc", "pcc_std", "baseline_pcc")}
            | {key: group[key] for key in ("jaccard", "calibration_error", "confidence")}
            | {"confidence_r": own["confidence"].corr(own["pcc"]), "outside": own["outside"].sum()}
        )
    return rows, frames.assign(model=name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data")
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    results = [scored(arguments.folder, arguments.data, name) for name in arguments.models]
    print_table([row for rows, _ in results for row in rows])
    frames = pd.concat(frames for _, frames in results)
    if "defocus" in frames and frames["defocus"].nunique() > 1:
        unseen = frames[frames["group"].str.startswith("unseen diffuser")]
        curves = unseen.pivot_table("pcc", ["displacement", "defocus"], "model")
        print_table(curves.reset_index().to_dict("records"))


if __name__ == "__main__":
    main()
