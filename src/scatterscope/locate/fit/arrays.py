"""The fit's arithmetic is written once, in the terms that NumPy and PyTorch share.

On the CPU it runs on NumPy, whose small operations cost a fraction of PyTorch's. On any other
device it runs on tensors, which stay there from a chunk's first step to its last.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from scatterscope.scene.surface import Surface

#: An array or a tensor.
Array = Any


def tensor_device(device: torch.device) -> torch.device | None:
    """The device on which to use tensors, or None for NumPy."""
    return None if device.type == "cpu" else device


def library(array: Array) -> Any:
    return torch if isinstance(array, torch.Tensor) else np


def put(array: Array, device: torch.device | None) -> Array:
    if device is None or array is None or isinstance(array, torch.Tensor):
        return array
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)


def fetched(array: Array) -> np.ndarray:
    return array.cpu().numpy() if isinstance(array, torch.Tensor) else array


def cast(array: Array, dtype: str) -> Array:
    """A copy of that type."""
    if isinstance(array, torch.Tensor):
        return array.to(getattr(torch, dtype), copy=True)
    return array.astype(dtype)


def zeros(like: Array, *shape: int, dtype: str = "float64") -> Array:
    xp = library(like)
    return xp.zeros(shape, dtype=getattr(xp, dtype), device=like.device)


def numbered(rows: Array) -> Array:
    return library(rows).arange(len(rows), device=rows.device)


def marked(mask: Array) -> Array:
    """The numbers of the rows that a `mask` marks."""
    return library(mask).where(mask)[0]


def conjugate(array: Array) -> Array:
    return array.conj_physical() if isinstance(array, torch.Tensor) else array.conj()


def inverse(matrices: Array) -> Array:
    if isinstance(matrices, torch.Tensor):
        # The plain inverse waits for the device, to learn whether it failed.
        return torch.linalg.inv_ex(matrices).inverse
    return np.linalg.inv(matrices)


def windows_of(maps: Array, shape: tuple[int, ...]) -> Array:
    """A (frame, y, x, row, column) view of every window of (frame, row, column) `maps`."""
    if isinstance(maps, torch.Tensor):
        return maps.unfold(1, int(shape[0]), 1).unfold(2, int(shape[1]), 1)
    return np.lib.stride_tricks.sliding_window_view(maps, shape, (1, 2), writeable=True)


@dataclass(frozen=True, eq=False)
class TensorSurface(Surface):
    """A `Surface` of tensors, by the recursion of Cox and de Boor."""

    knots: tuple[torch.Tensor, ...] = ()

    @classmethod
    def of(cls, surface: Surface, device: torch.device) -> "TensorSurface":
        knots = tuple(put(spline.knots.astype(float), device) for spline in surface.splines)
        placed = cls(surface.splines, knots)
        vars(placed).update(limits=put(surface.limits, device), steps=put(surface.steps, device))
        return placed

    def _along(self, axis: int, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """One label's (frame, spline) values and slopes."""
        knots, spline, at = self.knots[axis], self.splines[axis], labels[:, axis, None]
        piece = torch.searchsorted(knots, at.contiguous(), right=True) - 1
        values = (piece.clip(spline.degree, spline.size - 1) == numbered(knots[1:])).double()
        slopes = 0 * values
        for degree in range(1, spline.degree + 1):
            widths = knots[degree:] - knots[:-degree]
            parts = values * torch.where(widths > 0, 1 / widths, 0)
            rising, falling = parts[:, :-1], parts[:, 1:]
            values = rising * (at - knots[: -degree - 1]) + falling * (knots[degree + 1 :] - at)
            slopes = degree * (rising - falling)
        return values, slopes

    def basis(self, labels: Array) -> Array:
        return self.basis_and_slopes(labels)[:, 0]

    def basis_and_slopes(self, labels: Array) -> Array:
        count = len(self.splines)
        products = labels.new_ones(len(labels), 1 + count, 1)
        for axis in range(count):
            pair = self._along(axis, labels)
            factors = torch.stack([pair[axis == along] for along in range(-1, count)], 1)
            products = (products[..., None] * factors[:, :, None]).flatten(2)
        return products
