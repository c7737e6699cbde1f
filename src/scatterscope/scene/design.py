"""Slopes by local polynomial regression on the parameters, and the cost of coarse steps.

A difference over a step H sees a response of wavenumber k as sin(kH)/H, not k. The features' mean
is modelled as a curve with a Gaussian spectrum, which is exact for a Gaussian spot. Its measured
curvature gives the width of that spectrum, and the width gives the share of J that a design keeps.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

#: A design that keeps less of J than this is too coarse to correct.
LEAST_KEPT = 0.75
#: A design that keeps this much is fine enough, and the one with least noise is taken.
ENOUGH_KEPT = 0.95


def _monomials(offsets: np.ndarray, powers: np.ndarray) -> np.ndarray:
    return np.stack([(offsets**power).prod(axis=1) for power in powers], axis=1)


@dataclass(frozen=True, eq=False)
class Stencil:
    """The (parameter, point) weights that give the coefficients of θᵢ, and of θᵢ², at zero."""

    points: np.ndarray
    slopes: np.ndarray
    bends: np.ndarray

    def _gains(self, sharpness: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean squares of both coefficients, and of each parameter's true slope."""
        strata = np.tile((np.arange(256)[:, None] + 0.5) / 256, len(sharpness))
        uniform = np.random.default_rng(0).permuted(strata, axis=0)
        waves = special.ndtri(uniform) * np.sqrt(sharpness + 1e-8)
        response = np.exp(1j * self.points @ waves.T)
        slopes, bends = (
            (np.abs(w @ response) ** 2).mean(axis=1) for w in (self.slopes, self.bends)
        )
        return slopes, bends, (waves**2).mean(axis=0)

    def kept(self, sharpness: np.ndarray) -> np.ndarray:
        """The share of each Jᵢᵢ that is kept of a curve with these mean squared wavenumbers."""
        slopes, _, true = self._gains(sharpness)
        return np.where(sharpness > 0, slopes / true, 1)

    def sharpness(self, bend: np.ndarray) -> np.ndarray:
        """The mean squared wavenumbers at which (θᵢ² coefficient / θᵢ coefficient)² is `bend`."""
        sharpness = bend * 4 / 3
        for _ in range(12 * bool(bend.any())):
            slopes, bends, _ = self._gains(sharpness)
            sharpness = (sharpness * (bend * slopes / (bends + 1e-300)).clip(0.5, 2)).clip(max=1e4)
        return sharpness


@dataclass(frozen=True, eq=False)
class Design:
    """A polynomial with the terms `powers`, fitted to the samples `members`.

    `offsets` is (sample, parameter) for all samples, scaled to a unit spread. The constant is the
    first term, and the linear terms follow.
    """

    offsets: np.ndarray
    members: np.ndarray
    powers: np.ndarray

    def matrix(self, index: np.ndarray) -> np.ndarray:
        return _monomials(self.offsets[index], self.powers)

    def basis(self, points: np.ndarray, order: int = 0) -> np.ndarray:
        """The (point, term) values, or their (point, parameter, term) derivatives of that order."""
        if not order:
            return _monomials(points, self.powers)
        derivatives = []
        for lower in order * np.eye(points.shape[1], dtype=int):
            factors = special.perm(self.powers @ lower // order, order)
            derivatives.append(factors * _monomials(points, (self.powers - lower).clip(min=0)))
        return np.stack(derivatives, axis=1)

    @property
    def linear(self) -> slice:
        return slice(1, 1 + self.offsets.shape[1])

    @property
    def squares(self) -> list[int]:
        """The places of the terms θᵢ², or none if the samples cannot tell them all."""
        places = np.flatnonzero((self.powers.max(axis=1) == 2) & (self.powers.sum(axis=1) == 2))
        return places.tolist() if len(places) == self.offsets.shape[1] else []

    @cached_property
    def stencil(self) -> Stencil:
        """It stands on the members' distinct points, or on a thousand of them."""
        points, counts = np.unique(self.offsets[self.members], axis=0, return_counts=True)
        if len(points) > 1000:
            points = np.random.default_rng(0).choice(
                self.offsets[self.members], 1000, replace=False
            )
            counts = np.ones(1000, int)
        root = np.sqrt(counts)
        weights = np.linalg.pinv(_monomials(points, self.powers) * root[:, None]) * root
        return Stencil(points, weights[self.linear], weights[self.squares])

    @cached_property
    def slope_noise(self) -> float:
        """The variance of the slopes, for samples of unit variance."""
        matrix = self.matrix(self.members)
        return float(np.diag(np.linalg.pinv(matrix.T @ matrix))[self.linear].sum())

    def near(self, sharpness: np.ndarray) -> np.ndarray:
        """Which samples are close enough to have the covariance at the point of interest."""
        distance = np.linalg.norm(self.offsets, axis=1)
        ordered = np.sort(distance[self.members])
        quarter = ordered[min(len(distance) // 4, len(ordered) - 1)]
        reach = min(quarter, 0.15 / np.sqrt(sharpness.max() + 1e-12))
        return distance <= max(reach, ordered[min(2000, len(ordered)) - 1]) * (1 + 1e-6)


def _independent_powers(offsets: np.ndarray, degree: int) -> np.ndarray:
    """The terms up to `degree` that these offsets can tell apart, the lowest first."""
    count = offsets.shape[1]
    points = np.unique(offsets, axis=0)
    points = points[:: max(1, len(points) // 2000)]
    basis, kept = np.empty((len(points), 0)), []
    for order in range(degree + 1):
        for factors in itertools.combinations_with_replacement(range(count), order):
            power = np.bincount(np.array(factors, int), minlength=count)
            column = (points**power).prod(axis=1)
            rest = column - basis @ (basis.T @ column)
            # Stage positions that scatter a little about three levels still are three levels.
            if np.linalg.norm(rest) > 0.02 * np.linalg.norm(column):
                basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
                kept.append(power)
    return np.array(kept)


def candidates(offsets: np.ndarray, fewest: int = 1000) -> list[Design]:
    """Designs over ever nearer samples. The first is the quadratic through all, if there is any."""
    count = offsets.shape[1]
    distance = np.abs(offsets / np.abs(offsets).max(axis=0)).max(axis=1)
    fewest = min(len(offsets), fewest)
    sizes = [size for halving in range(9) if (size := len(offsets) >> halving) >= fewest]
    designs: list[Design] = []
    for radius in np.unique(np.sort(distance)[np.array(sizes) - 1])[::-1]:
        members = np.flatnonzero(distance <= radius * (1 + 1e-6))
        inside = offsets[members]
        # Nearer samples serve only while they lie on both sides of the point.
        if designs and (inside.min(axis=0) * inside.max(axis=0) >= 0).any():
            break
        for degree in (2, 4) if count <= 3 else (2,):
            powers = _independent_powers(inside, degree)
            fresh = degree == 2 or powers.sum(axis=1).max() > 2
            if fresh and (powers.sum(axis=1) == 1).sum() == count:
                designs.append(Design(offsets, members, powers))
    return designs


def best_design(designs: list[Design], sharpness: np.ndarray) -> Design:
    """The least noisy design that is fine enough, or else the finest."""
    losses = [float(np.abs(1 - design.stencil.kept(sharpness)).max()) for design in designs]
    allowed = max(1 - ENOUGH_KEPT, min(losses) * 1.2)
    fine = [design for design, loss in zip(designs, losses, strict=True) if loss <= allowed]
    return min(fine, key=lambda design: design.slope_noise)
