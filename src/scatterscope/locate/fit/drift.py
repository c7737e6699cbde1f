"""Sideways travel of a target along a scan: a tilt of the optical axis, or drift in time.

A tilt belongs to the response, and drift does not. A scan that returns tells them apart. In one
that runs a single way only the repeats within each plane can, and σ covers the doubt that is left.
"""

import numpy as np
from scipy import special

from scatterscope.locate.fit.response import Response
from scatterscope.scene.shift import shift_slopes
from scatterscope.scene.spline import level_means

#: With a higher rank correlation than this, a label cannot be told from time.
_ONE_WAY = 0.9
_FEWEST_REPEATS = 10


def runs_one_way(labels: np.ndarray) -> bool:
    """Whether the one label of (frame, label) `labels` rises or falls all through."""
    if labels.shape[1] != 1:
        return False
    rank = np.unique(labels[:, 0], return_inverse=True)[1]
    return bool(abs(np.corrcoef(rank, np.arange(len(rank)))[0, 1]) > _ONE_WAY)


def own_path(response: Response, labels: np.ndarray, target: int = 0) -> np.ndarray:
    """How far the response itself has moved at each value of one label, as (frame, [x, y])."""
    grid = response.surface.grid((4 * response.surface.size,))
    images = response.images(np.full(len(grid), target), response.surface.basis(grid))
    between = ((images[1:] + images[:-1]) / 2).reshape(-1, *response.window)
    slopes = shift_slopes(between).reshape(len(between), 2, -1)
    gram = slopes @ slopes.mT
    gram += 1e-6 * np.trace(gram, axis1=1, axis2=2).mean() * np.eye(2) + 1e-30
    steps = np.linalg.solve(gram, slopes @ np.diff(images, axis=0)[..., None])[..., 0]
    path = np.cumsum(np.vstack([np.zeros(2), steps]), axis=0)
    return np.column_stack([np.interp(labels[:, 0], grid[:, 0], axis) for axis in path.T])


def _within_planes(labels: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The drift over the whole scan that frames of one label show, and its variance."""
    series = np.column_stack([np.linspace(0, 1, len(labels)), shifts])
    levels, _, means = level_means(labels, series)
    series -= means[np.searchsorted(levels[:, 0], labels[:, 0])]
    time, moves, freedom = series[:, 0], series[:, 1:], len(labels) - len(levels) - 1
    if freedom < _FEWEST_REPEATS:
        return np.zeros(2), np.full(2, np.inf)
    drift = time @ moves / (time @ time)
    return drift, np.square(moves - time[:, None] * drift).sum(axis=0) / freedom / (time @ time)


def possible_drift(response: Response, labels: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The rms (x, y) per unit of the label by which drift may have moved the response.

    The travel that all targets share is as likely to be drift as tilt, until the frames' own
    (frame, [x, y]) `shifts` show more.
    """
    if not response.moves or not runs_one_way(labels):
        return np.zeros(2)
    count, centred = len(response.maps), labels[:, 0] - labels.mean()
    paths = [own_path(response, labels, target) for target in range(0, count, 1 + count // 10)]
    travel = np.median(centred @ np.array(paths), axis=0) / (centred @ centred) * np.ptp(labels)
    drift, variance = _within_planes(labels, shifts)
    chance = special.expit((drift**2 - (drift - travel) ** 2) / (2 * variance + 1e-30))
    return np.sqrt(chance) * np.abs(travel) / np.ptp(labels)
