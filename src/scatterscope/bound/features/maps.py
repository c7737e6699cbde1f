"""Features of a standardised sample u: local maps φ(u), projected on spatial patterns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import torch

ArrayT = TypeVar("ArrayT", np.ndarray, torch.Tensor)


class Maps(Protocol):
    """Local functions of u, which commute with shifts. They lack a rim of `margin` pixels."""

    margin: int

    def __call__(self, u: torch.Tensor) -> torch.Tensor:
        """(sample, row, column) to (sample, channel, row, column)."""

    def respond(self, u: torch.Tensor, motion: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The maps, and the mean rate at which they change as u changes by a + b u.

        `motion` is (parameter, [a, b], row, column), and the rate (parameter, channel, ...).
        """


class Pointwise:
    """u and u², which span the usual scores, and u b and b = 1/(1 + u²/2), for heavy tails."""

    margin = 0
    #: Each channel's share of the spatial modes.
    shares = (1.0, 0.6, 0.25, 0.25)
    #: Channels can be collinear, as in binary frames. A ridge keeps errors in their slopes small.
    ridges = (1e-6, 1e-3, 1e-2, 1e-2)

    @staticmethod
    def mask(varied: torch.Tensor) -> torch.Tensor | None:
        """Keeps u alone at pixels that are not `varied`, where the other maps only repeat it."""
        return None if varied.all() else torch.stack([torch.ones_like(varied), *[varied] * 3])

    def __call__(self, u: torch.Tensor) -> torch.Tensor:
        square = u * u
        bounded = (0.5 * square).add_(1).reciprocal_()
        return torch.stack([u, square, u * bounded, bounded]).transpose(0, 1)

    def respond(self, u: torch.Tensor, motion: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps = self(u)
        linear, square, odd, even = (maps[:, channel].mean(0) for channel in range(4))
        odd_even, even_even = ((maps[:, channel] * maps[:, 3]).mean(0) for channel in (2, 3))
        by_shift = [torch.ones_like(linear), 2 * linear, 2 * even_even - even, -odd_even]
        by_scale = [linear, 2 * square, 2 * odd_even - odd, 2 * (even_even - even)]
        return maps, motion[:, :1] * torch.stack(by_shift) + motion[:, 1:] * torch.stack(by_scale)


class Patterns(Protocol):
    """Linear functionals of (sample, channel, row, column) maps, the most useful first."""

    @property
    def ridge(self) -> np.ndarray:
        """The share by which each feature's variance is raised."""

    def __call__(self, maps: torch.Tensor) -> torch.Tensor:
        """(sample, feature)."""


def trim(maps: ArrayT, margin: int) -> ArrayT:
    """(..., row, column) maps without a rim of `margin` pixels."""
    return maps[..., margin : maps.shape[-2] - margin, margin : maps.shape[-1] - margin]


def project(maps: torch.Tensor, templates: torch.Tensor) -> torch.Tensor:
    """⟨template, maps⟩ as (sample, template). Both are (..., channel, row, column)."""
    # Flattening in the order in which the maps lie in memory spares a copy of them.
    order = (0, 2, 3, 1) if maps.stride(1) == 1 else (0, 1, 2, 3)
    return maps.permute(order).flatten(1) @ templates.permute(order).flatten(1).T


@dataclass(frozen=True, eq=False)
class Templates:
    """Features ⟨template, φ⟩ for given (feature, channel, row, column) templates."""

    templates: torch.Tensor

    @property
    def ridge(self) -> np.ndarray:
        return np.full(len(self.templates), 1e-4)

    def __call__(self, maps: torch.Tensor) -> torch.Tensor:
        return project(maps[:, : self.templates.shape[1]], self.templates)


@dataclass(frozen=True, eq=False)
class Features:
    """`maps` under each of `patterns`, side by side. Only the pixels in `mask` count."""

    maps: Maps
    patterns: Sequence[Patterns]
    mask: torch.Tensor | None = None

    @property
    def ridge(self) -> np.ndarray:
        return np.concatenate([pattern.ridge for pattern in self.patterns])

    def project(self, maps: torch.Tensor) -> torch.Tensor:
        maps = maps if self.mask is None else maps * self.mask
        return torch.cat([pattern(maps) for pattern in self.patterns], dim=1)
