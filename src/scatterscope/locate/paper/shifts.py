"""The paper's augmentation: frames of a target at rest, moved as a whole."""

import math

import torch

from scatterscope.locate.examples import Examples
from scatterscope.locate.maps import interpolated, rolled


def pooling(shape: tuple[int, ...]) -> int:
    """The further binning that brings prepared frames near the paper's 32×32."""
    return max(1, min(round(math.sqrt(shape[-2] * shape[-1]) / 32), min(shape[-2:]) // 8))


def default_range(shape: tuple[int, ...]) -> float:
    """The paper's ±40 pixels of 128, for frames of this shape."""
    return min(shape[-2:]) * 40 / 128


def normalised(maps: torch.Tensor) -> torch.Tensor:
    """Each frame over its own maximum."""
    return maps / maps.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)


def shifted(
    examples: Examples, wanted: torch.Tensor, interpolate: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Maps with their targets moved to the `wanted` (x, y), and the positions that they reach.

    What leaves at one edge enters at the other, as a blank margin would give the shift away.
    Without `interpolate` the shifts are whole pixels, which leave the noise as it is.
    """
    shift = wanted - examples.positions
    if interpolate:
        return interpolated(examples.maps, shift), wanted
    return rolled(examples.maps, shift.round().long()), examples.positions + shift.round()
