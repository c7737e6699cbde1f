"""Frames per second beside trackpy, and the latency on single frames. Set OMP_NUM_THREADS=1.

trackpy gets frames less their background, and the best of several diameters on a few test frames.
Larger diameters than these lose the target in the margins of some frames.
"""

import time

import numpy as np
import trackpy
from common import print_table
from locate_data import bench

import scatterscope
from scatterscope.frames.binning import bin_frames

trackpy.quiet()


def cpu(work):
    start = time.process_time()
    return work(), time.process_time() - start


def tracked(frames, diameter):
    """The brightest feature of each frame."""
    table = trackpy.batch(frames, diameter, topn=1, characterize=False, processes=1)
    return table.set_index("frame").reindex(range(len(frames)))[["x", "y"]].to_numpy()


def spread(found, positions):
    return np.nanstd(found - positions, axis=0).mean()


def compare(thickness, stored_bin, diameters):
    """`stored_bin` is the binning of the camera itself. The localiser always works at 4×4."""
    setup, count = bench(thickness), 2000
    positions = np.random.default_rng(0).uniform(-24, 24, (count, 2))
    moved = setup.frames(positions, bin=stored_bin, seed=2)
    background = setup.frames(np.full((1000, 2), np.nan), bin=stored_bin, seed=1)
    still = setup.frames(3000, bin=stored_bin)
    options = {"background": background, "bin": 4 // stored_bin, "device": "cpu"}
    model = scatterscope.train_localiser(still, epochs=2, **options).model
    found, ours = cpu(lambda: model.predict(moved))
    latencies = [cpu(lambda frame=frame: model.predict(frame))[1] for frame in moved[:300]]
    clean = (bin_frames(moved[:400], 1) - background.mean(0)).clip(min=0)
    best = min(diameters, key=lambda d: spread(tracked(clean[:60], d) * stored_bin, positions[:60]))
    peer_found, peer = cpu(lambda: tracked(clean, best))
    to_um = setup.pitch
    return {
        "b": thickness,
        "frames": "{}×{}".format(*moved.shape[1:]),
        "ours (frames/s)": count / ours,
        "trackpy": len(clean) / peer,
        "speed-up": count / ours * peer / len(clean),
        "our error (µm)": spread(np.column_stack([found.x, found.y]) * stored_bin, positions)
        * to_um,
        "trackpy's": spread(peer_found * stored_bin, positions[:400]) * to_um,
        "diameter": best,
        "one frame (ms)": 1e3 * np.median(latencies),
    }


if __name__ == "__main__":
    print_table([compare(2.5, 4, (9, 11, 13, 15)), compare(2.5, 1, (35, 45, 55))])
