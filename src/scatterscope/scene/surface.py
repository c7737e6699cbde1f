"""The response to several labels at once: products of one spline for each label."""

import functools
import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.interpolate import BSpline

from scatterscope.scene.spline import MOST_COEFFICIENTS, Spline, choose_spline, level_means


def _products(factors: list[np.ndarray], count: int) -> np.ndarray:
    def outer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first[:, :, None] * second[:, None, :]).reshape(count, -1)

    return functools.reduce(outer, factors, np.ones((count, 1)))


@dataclass(frozen=True, eq=False)
class Surface:
    """Smooth functions of as many labels as there are `splines`. With none, a constant."""

    splines: tuple[Spline, ...] = ()

    @property
    def size(self) -> int:
        return int(np.prod([spline.size for spline in self.splines]))

    @cached_property
    def limits(self) -> np.ndarray:
        """Each label's [low, high]."""
        return np.array([spline.knots[[0, -1]] for spline in self.splines]).reshape(-1, 2)

    @cached_property
    def steps(self) -> np.ndarray:
        """The change of each label over which the functions are nearly straight."""
        return np.ptp(self.limits, axis=1) / [spline.size for spline in self.splines]

    @cached_property
    def _functions(self) -> list[BSpline]:
        return [BSpline(s.knots, np.eye(s.size), s.degree) for s in self.splines]

    def basis(self, labels: np.ndarray) -> np.ndarray:
        """(frame, function) values at (frame, label) `labels`."""
        factors = [f(column) for f, column in zip(self._functions, labels.T, strict=True)]
        return _products(factors, len(labels))

    def basis_and_slopes(self, labels: np.ndarray) -> np.ndarray:
        """(frame, 1 + label, function): the basis, and its derivative along each label."""
        pairs = [(f(v), f(v, 1)) for f, v in zip(self._functions, labels.T, strict=True)]
        parts = [
            _products([pair[axis == along] for axis, pair in enumerate(pairs)], len(labels))
            for along in range(-1, len(pairs))
        ]
        return np.stack(parts, axis=1)

    def grid(self, counts: tuple[int, ...]) -> np.ndarray:
        """(point, label): so many values of each label, as dense as its knots, in C order."""
        axes = [
            np.quantile(np.unique(spline.knots), np.linspace(0, 1, count))
            for spline, count in zip(self.splines, counts, strict=True)
        ]
        return np.array(list(itertools.product(*axes)))


def inverse_root(basis: np.ndarray) -> np.ndarray:
    """W such that `basis` @ W has orthonormal columns. Unmet functions are left out."""
    sizes, axes = linalg.eigh(basis.T @ basis)
    met = sizes > 1e-7 * sizes[-1]
    return axes[:, met] / np.sqrt(sizes[met])


def choose_surface(labels: np.ndarray, series: np.ndarray) -> Surface:
    """The surface for (frame, component) `series`, by generalised cross-validation.

    The label whose spline gains most from being loosened is loosened, until none gains.
    """
    if labels.shape[1] < 2:
        return Surface(tuple(choose_spline(column, series) for column in labels.T))
    levels, _, means = level_means(labels, series)
    values = [np.unique(column) for column in labels.T]
    step = max(1, len(levels) // 4000)
    levels, means = levels[::step], means[::step]

    def surface(sizes: tuple[int, ...]) -> Surface:
        return Surface(tuple(map(Spline.over, values, sizes)))

    @functools.cache
    def score(sizes: tuple[int, ...]) -> float:
        too_many = np.prod(sizes) > min(MOST_COEFFICIENTS, 0.8 * len(levels))
        if too_many or any(size > len(v) for size, v in zip(sizes, values, strict=True)):
            return np.inf
        basis = surface(sizes).basis(levels)
        unit = basis @ inverse_root(basis)
        misfit = means - unit @ (unit.T @ means)
        return float((misfit**2).sum() / (1 - unit.shape[1] / len(levels)) ** 2)

    best = (2,) * len(values)
    while True:
        # An even or odd response gains only from every second function.
        trials = [
            tuple(
                size + (max(2, size // 3) if far else 1) * (along in (axis, -1))
                for axis, size in enumerate(best)
            )
            for along in range(-1, len(best))
            for far in (False, True)
        ]
        if score(looser := min(trials, key=score)) >= score(best):
            return surface(best)
        best = looser
