"""Time and peak memory of the whole `bound` command, beside scikit-learn's FastICA fit.

python benchmarks/bound_speed.py FOLDER make      # writes about 13 GB of simulated frames
python benchmarks/bound_speed.py FOLDER time | memory | scaling
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from common import print_table, run_command, timed

from scatterscope.frames.writers import write_stack
from scatterscope.simulate.exact import EXACT_MODELS, Photons

FRAMES = 125_000


def make(folder):
    folder.mkdir(exist_ok=True)
    for name in ("speckle-both", "grain"):
        np.save(folder / f"{name}.npy", EXACT_MODELS[name].sample(FRAMES, seed=1))
    speckle = (EXACT_MODELS["speckle-both"].sample(5000, seed=n) for n in range(FRAMES // 500))
    write_stack(
        folder / "long-speckle.npy", speckle, (10 * FRAMES, 32, 32), np.float32, overwrite=True
    )
    for name, shape, count in [("large", (128, 128), FRAMES), ("long", (32, 32), 10 * FRAMES)]:
        model = Photons(shape=shape, width=shape[0] / 12)
        blocks = (model.sample(5000, seed=n).astype(np.uint16) for n in range(count // 5000))
        write_stack(folder / f"{name}.npy", blocks, (count, *shape), np.uint16, overwrite=True)


def fast_ica_seconds(frames):
    """A whole fit of 200 iterations on 50,000 × 1,024."""
    from sklearn.decomposition import FastICA

    data = frames[:50_000].reshape(50_000, -1).astype(np.float64)
    with warnings.catch_warnings(action="ignore"):
        return timed(lambda: FastICA(max_iter=200, tol=0, random_state=0).fit(data))[1]


def bound(folder, name, *options):
    _, seconds, memory = run_command(
        "bound", folder / f"{name}.npy", "--out", folder / "report", "--overwrite", *options
    )
    return {"input": " ".join([name, *map(str, options)]), "seconds": seconds, "peak GB": memory}


def time(folder):
    # The commands come first: a child's peak memory starts from its parent's.
    rows = [bound(folder, name) for name in ("speckle-both", "grain")]
    reference = fast_ica_seconds(np.load(folder / "speckle-both.npy", mmap_mode="r"))
    print_table(
        [row | {"FastICA s": reference, "times faster": reference / row["seconds"]} for row in rows]
    )


def memory(folder):
    print_table([bound(folder, "large", "--bin", 4)])


def scaling(folder):
    rows = [
        bound(folder, name, "--slice", f"0:{count}")
        for name in ("long", "long-speckle")
        for count in (5000, FRAMES, 10 * FRAMES)
    ]
    rows.append(bound(folder, "grain", "--slice", "0:5000"))
    print_table([*rows, bound(folder, "large", "--slice", "0:20000")])


if __name__ == "__main__":
    steps = {step.__name__: step for step in (make, time, memory, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("step", choices=steps)
    arguments = parser.parse_args()
    steps[arguments.step](arguments.folder)
