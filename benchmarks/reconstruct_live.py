"""Latency for one frame, and the gain from a refresh, on the measured frames.

    python benchmarks/reconstruct_live.py FOLDER MODEL...

The models are those of reconstruct_accuracy.py. The default's refresh takes the 25 frames of
training objects through the third diffuser, and is scored on that diffuser's unseen objects.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table
from reconstruct_accuracy import trained
from reconstruct_data import MEASURED

import scatterscope as ss

folder = Path(sys.argv[1])
table = pd.read_csv(MEASURED / "manifest.csv")
known = table["object"].isin(table["object"][table["split"] == "train"])
table = table.assign(split=np.where(known, "train", "test"))[table["diffuser"] == 3]
for column in ("speckle", "object"):
    table[column] = [str(MEASURED / name) for name in table[column]]
frames = ss.load_frames(table["speckle"].tolist()[:40]).to_array().astype(np.uint8)

rows = []
for name in sys.argv[2:]:
    model = ss.load_model(trained(folder, "measured", name)[0])
    row = {"model": name}
    for label, refine in (("latency_ms", True), ("unrefined_ms", False)):
        times = []
        for frame in frames:
            start = time.process_time()
            model.assess(frame, refine)
            times.append(time.process_time() - start)
        row[label] = 1000 * np.median(times)
    rows.append(row)
    if model.experience.arch != "spectrum":
        continue
    start = time.process_time()
    refreshed = ss.train_reconstructor(table, start=model).model
    row["refresh_s"] = time.process_time() - start
    for label, version in (("pcc_before", model), ("pcc_after", refreshed)):
        row[label] = ss.evaluate_reconstructor(version, table).pcc
print_table(rows)
