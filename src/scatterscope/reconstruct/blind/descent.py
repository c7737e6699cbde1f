"""Many candidate objects descend a misfit at once, under a penalty on their total variation.

Both geometries use this to find an object from its autocorrelation. Gradients are written out,
which takes half the time of autograd, and no step reads a value back from the device.
"""

import math

import torch
import torch.nn.functional as F

from scatterscope.reconstruct.blind.speckle import taper
from scatterscope.reconstruct.objects import Shape

#: Steps of length `RATE`, shaken by `SHAKE`, on an object whose brightest cells are 1.
RATE, SHAKE = 0.15, 0.08
#: Differences under this count as a smooth slope, and not as an edge.
SLOPE = 0.1
#: The fewest starts, and the most of them and of their grids' cells together: on a CPU what its
#: cache holds, and on a GPU enough to fill it.
FEWEST_STARTS, CPU_BATCH, GPU_BATCH = 10, (24, 24 * 56**2), (256, 2**22)


def start_count(grid: Shape, device: torch.device) -> int:
    """How many random starts descend together."""
    most, cells = CPU_BATCH if device.type == "cpu" else GPU_BATCH
    return max(FEWEST_STARTS, min(most, cells // math.prod(grid)))


def blotches(count: int, box: Shape, generator: torch.Generator) -> torch.Tensor:
    """Random starts. Fine noise would average away, and leave every start the same."""
    device = generator.device
    rows, columns = (taper(torch.linspace(-0.9, 0.9, n, device=device), 0.5) for n in box)
    noise = torch.rand(count, 1, 6, 6, generator=generator, device=device)
    return F.interpolate(noise**3, box, mode="bilinear")[:, 0] * rows[:, None] * columns


def _variation(objects: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each object's total variation plus its unevenness, over its light; and the gradient."""
    padded = F.pad(objects, (1, 1, 1, 1))
    corner = padded[:, :-1, :-1]
    down, right = padded[:, 1:, :-1] - corner, padded[:, :-1, 1:] - corner
    length = down.square().addcmul_(right, right).add_(SLOPE**2).sqrt_()
    down, right = down.div_(length), right.div_(length)
    gradient = down[:, :-1, 1:] + right[:, 1:, :-1] - down[:, 1:, 1:] - right[:, 1:, 1:]
    light = objects.sum((1, 2), keepdim=True).clamp(1e-6)
    # The second term, Σ O(1 − O) / 2, keeps the fit from spending light on single bright cells.
    total = length.sub_(SLOPE).sum((1, 2), keepdim=True)
    total += (light - objects.square().sum((1, 2), keepdim=True)) / 2
    value = total / light
    return value.flatten(), gradient.sub_(objects).add_(0.5 - value).div_(light)


class Descent:
    """Momentum descent of `objects`, in place, that cools from `heat` to rest in `steps`."""

    def __init__(
        self,
        objects: torch.Tensor,
        smoothness: float,
        steps: int,
        heat: float,
        generator: torch.Generator,
    ) -> None:
        self.objects, self.smoothness, self.generator = objects, smoothness, generator
        self.steps, self.heat = steps, heat
        self.velocity, self.scale = torch.zeros_like(objects), objects.new_zeros(len(objects), 1, 1)

    def pace(self, step: int) -> float:
        return self.heat * (1 - 0.9 * step / self.steps)

    def advance(self, step: int, slope: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        """Step against the misfit's gradient, 2 · `gain` · `slope`. Return the penalty."""
        variation, gradient = _variation(self.objects)
        gradient.mul_(self.smoothness).addcmul_(slope, gain, value=2)
        self.velocity.lerp_(gradient, 0.07)
        self.scale.lerp_(gradient.square().mean((1, 2), keepdim=True), max(0.02, 1 / (step + 1)))
        self.objects.addcdiv_(
            self.velocity, self.scale.sqrt() + 1e-12, value=-RATE * self.pace(step)
        )
        if (left := 1 - step / self.steps) > 0.2:
            width = math.sqrt(3) * SHAKE * self.heat * (left - 0.2) / 0.8
            self.objects += gradient.uniform_(-width, width, generator=self.generator)
        self.objects.clamp_(0, 1)
        return self.smoothness * variation
