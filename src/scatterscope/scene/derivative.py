"""Spatial derivatives of mean maps, by central differences of high order.

The stencils are local, so the noise of a bright spot does not reach the dim pixels around it, and
they shrink towards the edges, so an edge never acts as a target. A constant gives exactly zero.
"""

from functools import lru_cache
from math import comb

import numpy as np
from scipy import sparse

RADIUS = 6


@lru_cache(maxsize=32)
def difference_matrix(size: int, radius: int = RADIUS) -> sparse.csr_array:
    """d/dx on `size` samples, of order 2 × `radius` away from the ends."""
    matrix = sparse.lil_array((size, size))
    for centre in range(1, size - 1):
        reach = min(radius, centre, size - 1 - centre)
        for k in range(1, reach + 1):
            weight = (-1) ** (k + 1) * comb(2 * reach, reach + k) / (k * comb(2 * reach, reach))
            matrix[centre, centre + k], matrix[centre, centre - k] = weight, -weight
    matrix[0, :3], matrix[-1, -3:] = (-1.5, 2, -0.5), (0.5, -2, 1.5)
    return matrix.tocsr()


def gradient(maps: np.ndarray, radius: int = RADIUS) -> np.ndarray:
    """(∂/∂x, ∂/∂y) of (..., row, column) maps, on a new first axis."""
    slopes = []
    for axis in (-1, -2):
        lines = np.moveaxis(maps, axis, 0)
        flat = (lines - lines[:1]).reshape(len(lines), -1)
        slope = difference_matrix(len(lines), radius) @ flat
        slopes.append(np.moveaxis(slope.reshape(lines.shape), 0, axis))
    return np.stack(slopes)
