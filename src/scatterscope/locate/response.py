"""How estimates follow the labels: the affine map, and the slope at each position."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

#: Labels vary along a direction if they spread this much, relative to the widest direction.
_VARIES = 0.02


def directions(labels: np.ndarray) -> np.ndarray:
    """Unit rows along which the labels vary: two, one for a line, or none at rest."""
    _, sizes, rows = np.linalg.svd(labels - labels[0] - (labels - labels[0]).mean(0), False)
    return rows[sizes > _VARIES * sizes[0]]


@dataclass(frozen=True, eq=False)
class Affine:
    """estimate ≈ `matrix` · label + `offset`, by least squares.

    `matrix` = stretch · `turn`, where `turn` is a rotation or a reflection. Along a direction in
    which the labels never vary, the stretch is taken as 1. `error` is that of its entries.
    """

    matrix: np.ndarray
    offset: np.ndarray
    turn: np.ndarray
    error: float

    @classmethod
    def fit(cls, estimates: np.ndarray, labels: np.ndarray) -> "Affine":
        varied = directions(labels)
        along = (labels - labels.mean(0)) @ varied.T
        centred = estimates - estimates.mean(0)
        slopes = np.linalg.lstsq(along, centred)[0].T
        matrix = slopes @ varied if len(varied) else np.eye(2)
        if len(varied) == 1:
            quarter = np.array([[0, -1], [1, 0]])
            across = quarter @ slopes / max(np.linalg.norm(slopes), 1e-300)
            matrix = matrix + across @ varied @ quarter.T
        left, _, right = np.linalg.svd(matrix)
        noise = (centred - along @ slopes.T).std()
        error = noise / np.linalg.norm(along, axis=0).min() if len(varied) else 0.0
        return cls(matrix, estimates.mean(0) - matrix @ labels.mean(0), left @ right, float(error))

    def __str__(self) -> str:
        mirrored = "mirrored in y, " * self.mirrored
        gains = " to ".join(dict.fromkeys(f"{gain:#.4g}" for gain in self.gains[::-1]))
        return f"{mirrored}turned by {round(self.degrees, 2) + 0:g}° and scaled by {gains}"

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.turn) < 0)

    @property
    def degrees(self) -> float:
        """The angle from the camera's x axis to that of the labels, towards the camera's y."""
        return math.degrees(math.atan2(self.turn[1, 0], self.turn[0, 0]))

    @property
    def gains(self) -> np.ndarray:
        """The largest and the smallest stretch."""
        return np.linalg.svd(self.matrix, compute_uv=False)

    @property
    def follows(self) -> bool:
        """Whether the estimates depend on the labels, beyond doubt, in every direction."""
        return bool(self.gains[1] > 4 * self.error)

    @property
    def turned(self) -> bool:
        """Whether the labels' axes differ from the camera's, beyond doubt."""
        least = max(0.2, math.degrees(4 * self.error / max(self.gains[1], 1e-300)))
        return self.follows and (self.mirrored or abs(self.degrees) > least)


def _cubic_terms(positions: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The powers xⁱyʲ up to degree 3, or their derivatives along `axis`."""
    powers = [polynomial.polyvander(values, 3) for values in positions.T]
    if axis is not None:
        powers[axis] = np.roll(powers[axis], 1, axis=1) * np.arange(4)
    pairs = [(i, j) for i in range(4) for j in range(4 - i)]
    return np.column_stack([powers[0][:, i] * powers[1][:, j] for i, j in pairs])


def bends(estimates: np.ndarray, true: np.ndarray) -> bool:
    """Whether the positions can fix a cubic, and it fits clearly better than the affine map."""
    if len(directions(true)) < 2:
        return False
    terms = _cubic_terms((true - true.mean(0)) / true.std(0))
    if np.linalg.cond(terms) > 100:
        return False
    linear, cubic = ((estimates - mean_response(estimates, true, c)[0]) for c in (False, True))
    gain = (linear**2).sum() - (cubic**2).sum()
    return bool(gain > 100 * (cubic**2).mean())


def mean_response(
    estimates: np.ndarray, true: np.ndarray, cubic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The smooth mean estimate for each frame, and its (frame or 1, estimate, true) slope."""
    if not cubic:
        affine = Affine.fit(estimates, true)
        return true @ affine.matrix.T + affine.offset, affine.matrix[None]
    scaled = (true - true.mean(0)) / true.std(0)
    terms = _cubic_terms(scaled)
    weights = np.linalg.solve(terms.T @ terms, terms.T @ estimates)
    slopes = np.stack([_cubic_terms(scaled, axis) @ weights for axis in (0, 1)], axis=2)
    return terms @ weights, slopes / true.std(0)
