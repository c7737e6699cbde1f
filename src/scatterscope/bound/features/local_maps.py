"""Maps of a pixel's neighbourhood, for information that lies between pixels.

They lack a rim, because a padded edge would act as a target when the maps are shifted.
"""

from typing import ClassVar

import torch
from torch import nn
from torch.nn import functional

from scatterscope.learn.precision import full_precision

#: The rim, in pixels, that the maps of the network and the products lack.
MARGIN = 3


class LocalMaps(nn.Module):
    """Maps of the pixels within `MARGIN`, whose response to motion is found numerically.

    Neighbouring pixels of the prepared frame lie `stride` apart.
    """

    CHANNELS: ClassVar[int]

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride, self.margin = stride, MARGIN * stride

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        """The (sample, channel, row, column) maps, without their margin."""
        raise NotImplementedError

    def respond(self, u: torch.Tensor, motion: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The maps without their margin, and the mean rate at which `motion` changes them."""
        # Some of the samples are nudged, each along one parameter, forwards or backwards. That is
        # as free of bias as central differences, at a fraction of their cost.
        ways = 2 * len(motion)
        size = 0.02 / motion.abs().max().clamp(min=1)
        share = max(1, min(len(u), max(len(u) // 2, 32)) // ways)
        count = ways * share
        chosen = slice(count) if count <= len(u) else torch.arange(count, device=u.device) % len(u)
        samples = u[chosen].unflatten(0, (ways, share))
        signed = size * torch.cat([motion, -motion])[:, :, None]
        nudged = (samples + signed[:, 0] + signed[:, 1] * samples).flatten(0, 1)
        with full_precision(u.device):
            maps, after = self(u), self(nudged)
        after, before = (sum_samples(m.unflatten(0, (ways, share))) for m in (after, maps[chosen]))
        forwards, backwards = (after - before).chunk(2)
        return maps, (forwards - backwards) / (2 * size * share)


class Padded(LocalMaps):
    """Other `maps` that reach the frame's edge. Only where nothing is shifted is that harmless."""

    def __init__(self, maps: LocalMaps) -> None:
        super().__init__(0)
        self.maps = maps

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        return self.maps(functional.pad(u, [self.maps.margin] * 4))


def sum_samples(maps: torch.Tensor) -> torch.Tensor:
    """The sum of (..., sample, channel, row, column) maps over samples, without copying them."""
    if maps.stride(-3) == 1:
        return maps.movedim(-3, -1).sum(-4).movedim(-1, -3)
    return maps.sum(-4)


class Probe(LocalMaps):
    """u, u², and u times its neighbours. Their slope maps show where to look for information."""

    def __init__(self, margin: int) -> None:
        """`margin` is the distance to the neighbours, or 0 for vectors, which have none."""
        super().__init__(margin)
        self.margin = margin

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        if not (k := self.margin):
            return torch.stack([u, u * u], dim=1)
        centre = u[:, k:-k, k:-k]
        around = (
            u[:, 2 * k :, k:-k] + u[:, : -2 * k, k:-k] + u[:, k:-k, 2 * k :] + u[:, k:-k, : -2 * k]
        )
        return torch.stack([centre, centre * centre, centre * around], dim=1)


class Network(LocalMaps):
    """Three 3×3 layers. Samples of one row are vectors, and get dense layers and one-pixel maps."""

    CHANNELS = 8

    def __init__(self, shape: tuple[int, ...], stride: int) -> None:
        super().__init__(stride)
        dense = shape[0] == 1
        self.margin, width, size = (0, 64, 1) if dense else (MARGIN * stride, 16, 3)
        self.layers = nn.ModuleList(
            [
                nn.Conv2d(1, width, (1, shape[1]) if dense else size, dilation=stride),
                nn.Conv2d(width, width, size, dilation=stride),
                nn.Conv2d(width, self.CHANNELS, size, dilation=stride),
            ]
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        first, second, third = self.layers
        values = first(u[..., None].permute(0, 3, 1, 2))
        return third(functional.silu(second(functional.silu(values))))
