"""The order in which Starshynov et al. took their frames."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from scatterscope.core.errors import InputError, require_choice, require_range
from scatterscope.simulate.target import checked_positions

#: The distance between the paper's test positions, in µm: two of its micromirrors.
GRID_STEP = 27.4

#: The paper's repeating order of frames.
SEQUENCE = ("background", "static", "background", "moving")

ACQUISITIONS = ("separate", "paper", "background", "static", "moving")
DEFAULT_FRAMES = 4000


def grid_positions(frames: int, step: float, points: int = 5) -> np.ndarray:
    """The (x, y) of a target that snakes once over a centred square grid, dwelling equally."""
    require_range("grid points", points, 1, 1000)
    require_range("grid step", step, 0, exclusive=True)
    require_range(f"frames (for a {points}×{points} grid)", frames, points**2)
    row, column = np.divmod(np.arange(frames) * points**2 // frames, points)
    column = np.where(row % 2, points - 1 - column, column)
    return (np.column_stack([column, row]) - (points - 1) / 2) * step


def interleave(moving: np.ndarray) -> np.ndarray:
    """Positions in the order of `SEQUENCE`, one round for each `moving` position. NaN is none."""
    positions = np.full((len(moving), len(SEQUENCE), 2), np.nan)
    positions[:, SEQUENCE.index("static")] = 0
    positions[:, SEQUENCE.index("moving")] = moving
    return positions.reshape(-1, 2)


def stacks(
    acquisition: str, frames: int | None, positions: ArrayLike | None, step: float
) -> dict[str, np.ndarray]:
    """The target's position in each of the `frames` frames of each stack of an acquisition.

    The moving target dwells equally on each of `positions`, or on the 5×5 grid of `step` pixels.
    """
    require_choice("acquisition", acquisition, ACQUISITIONS)
    cycle = len(SEQUENCE) if acquisition == "paper" else 1
    stops = None if positions is None else checked_positions(positions)
    if frames is None:
        frames = DEFAULT_FRAMES if stops is None else cycle * len(stops)
    plan = {"background": np.full((frames, 2), np.nan), "static": np.zeros((frames, 2))}
    if acquisition in plan:
        if stops is not None:
            raise InputError(f"A {acquisition} acquisition takes no positions. Use moving.")
        return {acquisition: plan[acquisition]}
    stops = grid_positions(25, step) if stops is None else stops
    require_range(f"frames (for {len(stops)} positions)", frames, cycle * len(stops))
    moves = frames // cycle
    moving = stops[np.arange(moves) * len(stops) // moves]
    if acquisition == "paper":
        return {"frames": interleave(np.vstack([moving, moving[-1]]))[:frames]}
    return {**plan, "moving": moving} if acquisition == "separate" else {"moving": moving}


def label_table(plan: dict[str, np.ndarray], bin: int) -> pd.DataFrame:
    """The columns frame, x and y for the last stack's frames with a target, in pixels of `bin`."""
    *_, positions = plan.values()
    table = pd.DataFrame(positions / bin, columns=["x", "y"])
    return table.dropna().reset_index(names="frame")
