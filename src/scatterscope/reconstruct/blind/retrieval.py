"""Incoherent light: a first picture of an object, from the modulus of its spectrum alone.

Deconvolution finds a large, thick object only from a start that is nearly right. Such an object
has few edges, so the modulus and a penalty on total variation give that start, from coarse to fine.
"""

import math

import torch

from scatterscope.reconstruct.blind import images
from scatterscope.reconstruct.blind.deconvolution import Deconvolution
from scatterscope.reconstruct.blind.descent import Descent, blotches, start_count
from scatterscope.reconstruct.blind.speckle import Speckle, nearby
from scatterscope.reconstruct.objects import power_of

#: Cells along the object on the coarser grids, and the starts that go on from each.
STAGES = ((24, 8), (44, 4))
STEPS = 300
#: The weight of the total variation, against the mean misfit of a bin.
SMOOTHNESS = 0.01
#: A bin weighs as this power of its level. With equal weights the many faint bins of the edges
#: would trap every start before it had the object's bulk.
EMPHASIS = 0.6


def _descend(
    frame: Deconvolution, objects: torch.Tensor, heat: float, generator: torch.Generator
) -> torch.Tensor:
    """Fit the logarithm of the power spectrum. Return the `objects`, the best fit first."""
    _, rows, columns = objects.shape
    power = frame.modulus.square() / frame.modulus.square().mean().clamp(1e-30)
    # Power under the typical one, or beside a far brighter bin, is not to be trusted.
    cushion = 3 * power.median().clamp(1e-6) + 0.05 * nearby(power, 3)
    # The lowest frequencies count, rough as they are: they keep a haze from filling the box.
    target, weights = (power + cushion).log(), frame.clear * (power + cushion) ** EMPHASIS
    weights /= weights.mean().clamp(1e-30)
    total = (power.sqrt() * frame.trust).sum().clamp(1e-30)
    descent = Descent(objects, SMOOTHNESS, STEPS, heat, generator)
    for step in range(STEPS):
        modes = torch.fft.rfft2(objects, frame.grid)
        signal = power_of(modes)
        light = (signal.sqrt() * frame.trust).sum((1, 2), keepdim=True)
        gain = (total / light.clamp(1e-9)).square()
        modelled = signal.mul_(gain) + cushion
        residual = modelled.log().sub_(target)
        pull = residual * weights / modelled
        # The gain undoes any change of the total.
        along = (pull * signal).sum((1, 2), keepdim=True) / total
        pull -= along * frame.trust / signal.sqrt_().add_(1e-6)
        slope = torch.fft.irfft2(modes.mul_(pull), frame.grid)[:, :rows, :columns]
        penalty = descent.advance(step, slope, gain)
    cost = (residual.square() * weights).sum((1, 2)) / math.prod(frame.grid) + penalty
    return objects[cost.nan_to_num(math.inf).argsort()]


def _box(frame: Deconvolution) -> tuple[int, int]:
    rows, columns = (
        min(math.ceil(size / cell) + 1, cells)
        for size, cell, cells in zip(frame.extent, frame.cell, frame.grid, strict=True)
    )
    return rows, columns


def retrieve(speckle: Speckle, frame: Deconvolution, generator: torch.Generator) -> torch.Tensor:
    """A few objects in the cells of `frame`, each of which may be upside down."""
    grids = [*(Deconvolution(speckle, frame.extent, cells) for cells, _ in STAGES), frame]
    starts = blotches(start_count(grids[0].grid, frame.device), _box(grids[0]), generator)
    objects = _descend(grids[0], starts, 1, generator)
    for (_, kept), coarse, fine in zip(STAGES, grids, grids[1:], strict=False):
        carried = [images.framed(o, coarse.cell, fine.cell, _box(fine)) for o in objects[:kept]]
        objects = _descend(fine, torch.stack(carried), 0.6, generator)
    return objects
