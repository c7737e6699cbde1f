"""Frames of the simulated bench for the localisation benchmarks, binned 4×4 as in the paper."""

import numpy as np

from scatterscope.core.units import Scale
from scatterscope.frames.loading import load_frames
from scatterscope.simulate.acquisition import GRID_STEP, grid_positions
from scatterscope.simulate.target import TargetBench

BIN = 4
SCALE = Scale(6.5 * BIN, 2.9)


def bench(thickness):
    """The paper's bench, with a static speckle that stays, so that one mean background serves."""
    return TargetBench(thickness, static_frames=1e12)


def record(thickness, positions, seed):
    """Every fourth frame of an acquisition, with the target at `positions` in binned pixels."""
    times = 4 * np.arange(len(positions))
    return bench(thickness).frames(positions * BIN, bin=BIN, times=times, seed=seed)


def training_frames(thickness, count, phases):
    """Prepared frames and their positions.

    With `phases` the target sits at the 16 positions that binning from other first pixels gives,
    so the frames stand for an unbinned recording. Without, it is at rest.
    """
    positions = np.random.default_rng(0).integers(-2, 2, (count, 2)) / BIN * phases
    background = record(thickness, np.full((count // 5, 2), np.nan), 1)
    frames = load_frames(record(thickness, positions, 0), background=background)
    return frames, positions if phases else None


def moved_frames(thickness, count, layout):
    """Raw frames of a target that really moved, and its positions in µm.

    "grid" is the paper's 5×5 positions. They lie near whole binned pixels, which would flatter an
    estimator that locks to those, so "anywhere" draws positions evenly from the same square.
    """
    if layout == "grid":
        positions = grid_positions(count, GRID_STEP)
    else:
        positions = np.random.default_rng(2).uniform(-2 * GRID_STEP, 2 * GRID_STEP, (count, 2))
    return record(thickness, positions / SCALE.per_pixel, 2 + (layout == "grid")), positions
