"""What an estimator of parameters gives for some frames, and what its calibration covers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
from scipy.spatial import KDTree

if TYPE_CHECKING:
    import torch

_MOST_POINTS = 2000


class Readings(NamedTuple):
    """One row for each target in each frame. `frame` counts from the first of those given.

    `values` and `sigma` hold the parameters and then, of a localised target, x and y in prepared
    pixels. They are NaN for a target that was not found.
    """

    frame: np.ndarray
    target: np.ndarray
    values: np.ndarray
    sigma: np.ndarray
    confident: np.ndarray

    @classmethod
    def joined(cls, parts: "list[Readings]") -> "Readings":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


#: Reads successive (frame, row, column) frames, which are prepared but have their background in.
Reader = Callable[[np.ndarray], Readings]


class Regression(Protocol):
    """An estimator of parameters that reads every pixel where it is.

    Its trainer takes `(samples, live, labels, held, values, recipe, fit, seed, relative)`, as
    `regression.train_regressor` does, and gives it with its training's history, or None.
    """

    def reader(self) -> Reader: ...

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The settings, which must suit JSON, and the arrays that `restore` takes."""

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self: ...

    def to(self, device: "torch.device") -> Self:
        """The estimator that computes there."""

    @property
    def size(self) -> int:
        """How many numbers were fitted."""


@dataclass(frozen=True, eq=False)
class Coverage:
    """Labels from `low` to `high` are calibrated. Several must also be near the `points`."""

    low: np.ndarray = field(default_factory=lambda: np.zeros(0))
    high: np.ndarray = field(default_factory=lambda: np.zeros(0))
    points: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, labels: np.ndarray) -> "Coverage":
        points = np.unique(labels, axis=0) if labels.shape[1] > 1 else labels[:0]
        points = np.random.default_rng(0).permutation(points)[:_MOST_POINTS]
        return cls(labels.min(axis=0), labels.max(axis=0), points)

    @cached_property
    def _neighbours(self) -> tuple[KDTree, np.ndarray, float]:
        """A tree of the points in units of their spacing, those units, and how near is near."""
        count, size = self.points.shape
        levels = np.array([len(np.unique(column)) for column in self.points.T])
        spacing = (self.high - self.low) / np.minimum(levels - 1, count ** (1 / size))
        tree = KDTree(self.points / spacing)
        gaps = tree.query(tree.data, 2)[0][:, 1]
        return tree, spacing, max(np.sqrt(size), 1.5 * float(np.quantile(gaps, 0.99)))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        inside = np.asarray(((values >= self.low) & (values <= self.high)).all(axis=1))
        if len(self.points) > 1:
            tree, spacing, near = self._neighbours
            inside[inside] = tree.query(values[inside] / spacing)[0] <= near
        return inside
