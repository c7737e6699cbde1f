"""Parameters of measured recordings, from the folder of data that is given.

python benchmarks/locate_measured.py beads DATA/bead-scan
python benchmarks/locate_measured.py polarimeter DATA/fibre-polarimeter
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, run_command, timed

import scatterscope

LOST, TRAINING = 5, 24_000


def about_plane(beads):
    """Each bead's depth less the plane through all of its frame."""
    design = np.column_stack([beads.x0 + beads.x, beads.y0 + beads.y, np.ones(len(beads))])
    return beads.z - design @ np.linalg.lstsq(design, beads.z)[0]


def depth_scores(name, table, rows):
    kept = table[(table.z - table.stage).abs() <= LOST]
    errors = pd.concat([about_plane(beads) for _, beads in kept.groupby("frame")])
    return {
        "rows": name,
        "kept": len(kept) / rows,
        "rms about a plane (µm)": np.sqrt((errors**2).mean()),
        "slope": np.polyfit(kept.stage, kept.z, 1)[0],
        "within 1.96 σ": (errors.abs() < 1.96 * kept.sigma_z[errors.index]).mean(),
    }


def cpu_seconds(command):
    before = sum(os.times()[2:4])
    run_command("locate", *command)
    return sum(os.times()[2:4]) - before


def beads(folder):
    with tempfile.TemporaryDirectory() as scratch:
        model, out = Path(scratch, "model"), Path(scratch, "depths.csv")
        labels = ["--labels", folder / "calibration.csv", "--parameter", "z", "--unit", "um"]
        train = ["train", folder / "calibration.tif", *labels, "--out", model]
        predict = ["predict", model, folder / "test.tif", "--out", out]
        seconds = [cpu_seconds(command) for command in (train, predict)]
        table = pd.read_csv(out)
    table["stage"] = pd.read_csv(folder / "test.csv").z.to_numpy()[table.frame]
    print(
        f"{table.target.nunique()} beads; CPU: train {seconds[0]:.1f} s, predict {seconds[1]:.1f} s"
    )
    parts = {"all": table, "confident": table[table.confident]}
    print_table([depth_scores(name, part, len(table)) for name, part in parts.items()])
    return table


def angle(found, true):
    """The rms angle between Stokes vectors, over √2."""
    cosines = (found * true).sum(axis=1) / np.linalg.norm(found, axis=1)
    return np.sqrt((np.arccos(cosines.clip(-1, 1)) ** 2).mean() / 2)


def polarimeter(folder):
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    names, rows = ["s1", "s2", "s3"], []
    states = pd.read_csv(folder / "states.csv")[names].to_numpy()
    for exposure in ("1ms", "50ms"):
        counts = np.load(folder / f"counts-{exposure}.npy")
        training, seconds = timed(
            lambda counts=counts: scatterscope.train_localiser(
                counts[:TRAINING], labels=states[:TRAINING], parameter=names
            )
        )
        table = training.model.predict(counts[TRAINING:])
        found, true = table[names].to_numpy(), states[TRAINING:]
        sigma = table[[f"sigma_{name}" for name in names]].to_numpy()
        shares = counts / counts.sum(axis=1, keepdims=True)
        # With its default tolerance it stops early, and errs a tenth more.
        settings = {"learning_rate_init": 5e-4, "alpha": 0.01, "tol": 0, "max_iter": 100}
        peer = make_pipeline(
            StandardScaler(),
            MLPRegressor(hidden_layer_sizes=(128, 128), random_state=0, **settings),
        )
        peer.fit(shares[:TRAINING], states[:TRAINING])
        rows.append(
            {
                "exposure": exposure,
                "estimator": training.arch,
                "error (rad)": angle(found, true),
                "MLPRegressor": angle(peer.predict(shares[TRAINING:]), true),
                "within 1.96 σ": (np.abs(found - true) < 1.96 * sigma).mean(),
                "confident": table.confident.mean(),
                "training (s)": seconds,
            }
        )
    print_table(rows)


if __name__ == "__main__":
    {"beads": beads, "polarimeter": polarimeter}[sys.argv[1]](Path(sys.argv[2]))
