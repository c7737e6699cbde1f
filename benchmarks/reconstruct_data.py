"""The data of the reconstruction benchmarks. Simulated frames are made once, and kept."""

from pathlib import Path

import numpy as np
import pandas as pd

from scatterscope.simulate.objects import digits
from scatterscope.simulate.protocol import PRESETS, record

MEASURED = Path(__file__).resolve().parents[2] / "shared" / "data" / "diffusers"


def shots(preset):
    """All training rows, and the test rows that the benchmarks score."""
    table = PRESETS[preset][1].shots()
    if preset == "fibre":
        return table
    training = table[table["split"] == "train"]
    position = ["displacement", "defocus"]
    trained = pd.MultiIndex.from_frame(table[position]).isin(
        pd.MultiIndex.from_frame(training[position])
    )
    farthest = (table["displacement"] == 10_000) | (table["defocus"].abs() == 5000)
    wanted = (table["diffuser"] == 5) | ((table["diffuser"] == 1) & (trained | farthest))
    unseen = table["object"] > training["object"].max()
    return table[(table["split"] == "train") | (wanted & unseen)].reset_index(drop=True)


def simulated(preset, folder):
    """Return the frames' file, their objects, their table, and digits that are in no row."""
    bench, protocol = PRESETS[preset]
    objects, labels = digits()
    table = shots(preset)
    path = folder / f"{preset}.npy"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        shape = (len(table), bench.pixels, bench.pixels)
        frames = np.lib.format.open_memmap(partial, "w+", np.uint16, shape)
        for rows, block in record(bench, objects[: protocol.objects], table):
            frames[rows] = block
        frames.flush()
        partial.rename(path)
    shown = table.pop("object").to_numpy()
    return path, objects[shown], table.assign(label=labels[shown]), objects[protocol.objects :]


def other_kinds():
    """The measured pairs of 1, 4 and 7, to test on rounder digits through the unseen diffuser."""
    table = pd.read_csv(MEASURED / "manifest.csv")
    number = table["object"].str.extract(r"(\d+)")[0].astype(int)
    trained = (table["split"] == "train") & table["label"].isin([1, 4, 7])
    tested = (table["diffuser"] == 3) & (number > 250) & table["label"].isin([0, 2, 3, 5, 6, 8])
    paths = {name: [str(MEASURED / path) for path in table[name]] for name in ("speckle", "object")}
    return table.assign(**paths)[trained | tested]


def dataset(name, folder):
    """The arguments that give the pairs, and the extra objects."""
    if name == "measured":
        return {"manifest": MEASURED / "manifest.csv"}, MEASURED / "extra-objects.npz"
    if name == "kinds":
        return {"manifest": other_kinds()}, None
    frames, objects, table, extra = simulated(name, folder)
    return {"manifest": frames, "objects": objects, "table": table}, extra
