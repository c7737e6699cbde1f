"""Time and peak memory of every command and of its Python function, at two sizes of input.

    python benchmarks/commands.py [--size 1] [--function]

Size 1 has 3,000 unbinned target frames of 96×112, a scan of 600 frames, and 48 digits through 3
diffusers in frames of 256×256. Size 10 has ten times as many. Each step reads what earlier ones
wrote. A command's time includes starting Python. Functions share one process, so only the
first pays for the imports.
"""

import argparse
import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, run_command, timed

import scatterscope
from scatterscope.simulate.situations import gaussian_spot

STATIC, MOVING, MANIFEST = "run/static.npy", "run/moving.npy", "set/manifest.csv"
CLEANED = {"background": "run/background.npy"}
SCAN, DEPTH = "scan.npy", {"labels": "scan.csv", "parameter": "z"}
QUICK_STUDY = Path(__file__).parents[1] / "studies/quick.toml"


def write_scan(size):
    """An astigmatic bead in 32×32, with 10 × `size` frames at each of 60 depths."""
    z = np.repeat(np.linspace(-750, 750, 60), 10 * size)
    width, height = (1.3 * np.hypot(1, (z + focus) / 450) for focus in (-300, 300))
    light = 12 + 8000 * gaussian_spot(32, 0.3 + 0 * z, 0 * z, width, height)
    np.save(SCAN, np.random.default_rng(0).poisson(light).astype(np.uint16))
    pd.DataFrame({"z": z}).to_csv(DEPTH["labels"], index=False)


def steps(size):
    """Each command with its function, its arguments and its options."""
    target = {"thickness": 3, "frames": 3000 * size, "shape": (96, 112)}
    diffuser = {"preset": "half", "objects": 48 * size, "diffusers": 3, "defoci": [0]}
    few = {"slice": f"0:{4 * size}"}
    return [
        ("simulate target", "simulate_target", [], target | {"out": "run"}),
        ("info", "info", [STATIC], {}),
        ("prepare", "prepare", [STATIC], CLEANED | {"bin": 3, "out": "small.npy"}),
        ("speckle", "measure_speckle", ["run/background.npy"], {"out": "speckle"}),
        ("bound", "estimate_bound", [STATIC], CLEANED | {"out": "unbinned"}),
        ("bound", "estimate_bound", [STATIC], CLEANED | {"bin": 3, "out": "bound"}),
        ("bound", "estimate_bound", [STATIC], CLEANED | {"bin": 4, "method": "ica", "out": "ica"}),
        ("locate train", "train_localiser", [STATIC], CLEANED | {"bin": 3, "out": "a.model"}),
        ("locate predict", "predict_positions", ["a.model", MOVING], {"out": "found.csv"}),
        (
            "locate evaluate",
            "evaluate_positions",
            ["found.csv"],
            {"labels": "run/labels.csv", "bound": "bound/result.json", "out": "graded"},
        ),
        ("bound", "estimate_bound", [SCAN], DEPTH | {"out": "curve"}),
        ("locate train", "train_localiser", [SCAN], DEPTH | {"out": "z.model"}),
        ("locate predict", "predict_positions", ["z.model", SCAN], {"out": "z.csv"}),
        ("simulate diffuser", "simulate_diffuser", [], diffuser | {"out": "set"}),
        ("reconstruct train", "train_reconstructor", [MANIFEST], {"steps": 300, "out": "b.model"}),
        ("reconstruct predict", "reconstruct_objects", ["b.model", "set/frames"], {"out": "o.npy"}),
        ("reconstruct evaluate", "evaluate_reconstructor", ["b.model", MANIFEST], {"out": "pcc"}),
        ("explain", "explain_model", ["b.model", MANIFEST], {"out": "why"}),
        ("reconstruct blind", "reconstruct_blind", ["set/frames"], few | {"out": "blind.npy"}),
        ("study", "run_study", [QUICK_STUDY], {"out": "study"}),
        ("demo", "demo", [], {"frames": 2000 * size, "out": "demo"}),
    ]


def flags(options):
    for name, value in options.items():
        yield "--" + name.replace("defoci", "defocus")
        yield from value if isinstance(value, tuple | list) else [value]


def measure(command, function, arguments, options, as_function):
    row = {"command": command, "out": options.get("out", "")}
    if as_function:
        _, seconds = timed(lambda: getattr(scatterscope, function)(*arguments, **options))
        return row | {"seconds": seconds}
    output, seconds, peak = run_command(*command.split(), *arguments, *flags(options), "--json")
    findings = " ".join(finding["code"] for finding in json.loads(output)["findings"])
    return row | {"seconds": seconds, "peak GB": peak, "findings": findings}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1)
    parser.add_argument("--function", action="store_true", help="time the Python functions")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_scan(given.size)
        print_table([measure(*step, given.function) for step in steps(given.size)])
