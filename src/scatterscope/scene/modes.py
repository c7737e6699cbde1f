"""Orthonormal patterns of a frame, the smoothest first."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import fft


@dataclass(frozen=True, eq=False)
class Modes:
    """Features ⟨mode, φ_channel⟩. A mode is a column of `rows` times a column of `columns`.

    `index` is (feature, [channel, row mode, column mode]).
    """

    rows: np.ndarray
    columns: np.ndarray
    index: np.ndarray
    ridge: np.ndarray
    _plans: dict[tuple[torch.device, torch.dtype], "_Plan"] = field(default_factory=dict)

    def _plan(self, like: torch.Tensor) -> "_Plan":
        key = like.device, like.dtype
        if key not in self._plans:
            self._plans[key] = _Plan(self, like)
        return self._plans[key]

    def __call__(self, maps: torch.Tensor) -> torch.Tensor:
        plan = self._plan(maps)
        if maps.stride(1) == 1:
            maps = maps.transpose(0, 1).contiguous().transpose(0, 1)
        # Two plain matrix products are twice as fast as a batch of small ones.
        tables = []
        for channel, (rows, columns) in enumerate(plan.factors):
            across = columns @ maps[:, channel].flatten(0, 1).T
            table = across.view(-1, maps.shape[2]) @ rows
            tables.append(table.view(len(across), len(maps), -1).permute(1, 2, 0).flatten(1))
        return torch.cat(tables, 1).index_select(1, plan.places)

    def first(self, size: int) -> "Modes":
        return Modes(self.rows, self.columns, self.index[:size], self.ridge[:size])

    def expand(self, weights: torch.Tensor, channels: int) -> torch.Tensor:
        """(feature, parameter) weights as (parameter, channel, row, column) maps."""
        table = weights.new_zeros(
            (weights.shape[1], channels, self.rows.shape[1], self.columns.shape[1])
        )
        plan = self._plan(weights)
        channel, row, column = plan.index
        table[:, channel, row, column] = weights.T
        return plan.rows @ table @ plan.columns.T


class _Plan:
    """The modes as tensors `like` another, made once.

    `factors` are the modes that each channel uses, and `places` each feature's place among all
    their products.
    """

    def __init__(self, modes: Modes, like: torch.Tensor) -> None:
        self.rows, self.columns = like.new_tensor(modes.rows), like.new_tensor(modes.columns)
        self.factors, places, start = [], np.empty(len(modes.index), int), 0
        for channel in range(modes.index[:, 0].max() + 1):
            chosen = modes.index[:, 0] == channel
            _, row, column = modes.index[chosen].T
            height, width = row.max() + 1, column.max() + 1
            self.factors.append(
                (self.rows[:, :height].contiguous(), self.columns[:, :width].T.contiguous())
            )
            places[chosen], start = start + row * width + column, start + height * width
        self.places = torch.as_tensor(places, device=like.device)
        self.index = torch.as_tensor(modes.index.T, device=like.device).unbind()


def _interleave(
    rows: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
    most: int,
    shares: Sequence[float],
    ridges: Sequence[float],
) -> Modes:
    """Deal the (row mode, column mode) pairs in `order` to the channels, by their shares."""
    rank = np.arange(1, len(order) + 1) / np.array(shares)[:, None]
    channel, place = np.unravel_index(np.argsort(rank, axis=None, kind="stable")[:most], rank.shape)
    index = np.column_stack([channel, order[place]])
    rows, columns = rows[:, : index[:, 1].max() + 1], columns[:, : index[:, 2].max() + 1]
    return Modes(rows, columns, index, np.array(ridges)[channel])


def _axis_modes(
    profile: np.ndarray | None, size: int, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Squared wavenumbers and modes of −d²/dx² + (x − x₀)²/s⁴, with x₀ and s those of `profile`."""
    count = min(size, 1024)
    cosines = fft.idct(np.eye(size, count), axis=0, norm="ortho")
    energies = (np.pi * np.arange(count) / size) ** 2
    if profile is None or not profile.any():
        return energies, cosines
    offset = np.arange(size) - np.average(np.arange(size), weights=profile)
    variance = max(2.0, width**2 * np.average(offset**2, weights=profile))
    well = cosines.T * (offset / variance) ** 2 @ cosines
    energies, mixtures = np.linalg.eigh(np.diag(energies) + well)
    return energies, cosines @ mixtures


def smooth_modes(
    shape: tuple[int, ...],
    most: int,
    shares: Sequence[float],
    ridges: Sequence[float],
    focus: np.ndarray | None = None,
    narrow: bool = False,
    highest: float = np.inf,
) -> Modes:
    """The `most` smoothest modes, up to the wavenumber `highest` in radians per pixel.

    They are cosines or, about the weights in the map `focus`, Hermite–Gauss functions, of which a
    few span the slope of a spot. The more there are, the narrower they start, so that they resolve
    a target's edges and still reach its foot. `narrow` is for weights sharper than the target.
    """
    width = 0.55 if narrow else float(np.clip(0.9 * (100 / most) ** 0.25, 0.5, 0.9))
    (along_rows, rows), (along_columns, columns) = (
        _axis_modes(None if focus is None else focus.sum(axis=1 - axis), size, width)
        for axis, size in enumerate(shape)
    )
    energy = along_rows[:most, None] + along_columns[:most]
    count = np.clip((energy <= highest**2).sum(), 1, most)
    order = np.unravel_index(np.argsort(energy, axis=None, kind="stable")[:count], energy.shape)
    return _interleave(rows, columns, np.column_stack(order), most, shares, ridges)


def principal_axes(
    u: np.ndarray, most: int, shares: Sequence[float], ridges: Sequence[float]
) -> Modes:
    """Modes for (sample, component) data without image structure: its principal axes."""
    axes = np.linalg.svd(u - u.mean(axis=0), full_matrices=False)[2][:most].T
    pairs = np.column_stack([np.zeros(axes.shape[1], int), np.arange(axes.shape[1])])
    return _interleave(np.ones((1, 1)), axes, pairs, most, shares, ridges)
