"""The order in which Starshynov et al. took their frames."""

import numpy as np

from scatterscope.core.errors import require_range
from scatterscope.simulate.target import MIRROR

#: The distance between the paper's test positions, in µm.
GRID_STEP = 2 * MIRROR

#: The paper's repeating order of frames.
SEQUENCE = ("background", "static", "background", "moving")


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
