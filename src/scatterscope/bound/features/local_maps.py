"""Maps of a pixel's neighbourhood, for information that lies between pixels.

None is padded, because an edge would act as a target.
"""

import itertools

import torch
from torch import nn
from torch.nn import functional

from scatterscope.learn.precision import full_precision

#: The rim, in pixels, that the maps of the network and the products lack.
MARGIN = 3


class LocalMaps(nn.Module):
    """Maps whose response to motion is found numerically."""

    margin: int

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        """The (sample, channel, row, column) maps, without their margin."""
        raise NotImplementedError

    def respond(self, u: torch.Tensor, motion: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The maps without their margin, and the mean rate at which `motion` changes them."""
        # Some of the samples are nudged, each along one parameter, forwards or backwards. That is
        # as free of bias as central differences, at a fraction of their cost.
        ways = 2 * len(motion)
        size = 0.02 / max(1.0, float(motion.abs().max()))
        share = max(1, min(len(u), max(len(u) // 2, 32)) // ways)
        chosen = torch.arange(ways * share, device=u.device) % len(u)
        samples = u[chosen].unflatten(0, (ways, share))
        signed = size * torch.cat([motion, -motion])[:, :, None]
        nudged = (samples + signed[:, 0] + signed[:, 1] * samples).flatten(0, 1)
        with full_precision(u.device):
            maps, after = self(u), self(nudged)
        before = maps[: len(chosen)] if len(chosen) <= len(u) else maps[chosen]
        change = sum_samples((after - before).unflatten(0, (ways, share)))
        forwards, backwards = change.chunk(2)
        return maps, (forwards - backwards) / (2 * size * share)


def sum_samples(maps: torch.Tensor) -> torch.Tensor:
    """The sum of (..., sample, channel, row, column) maps over samples, without copying them."""
    if maps.stride(-3) == 1:
        return maps.movedim(-3, -1).sum(-4).movedim(-1, -3)
    return maps.sum(-4)


class Products(LocalMaps):
    """Products of u under four round filters. They come close to the score of a Gaussian field."""

    CHANNELS = 10

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride, self.margin = stride, MARGIN * stride
        squares = torch.arange(-3.0, 4) ** 2
        widths = torch.tensor([0.1, 0.7, 1.3, 2.5])
        blurs = torch.exp(-(squares[:, None] + squares).reshape(-1, 1) / (2 * widths**2))
        self.filters = torch.linalg.qr(blurs).Q.T.reshape(-1, 1, 7, 7)

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        bands = functional.conv2d(u[:, None], self.filters.to(u.device), dilation=self.stride)
        pairs = itertools.combinations_with_replacement(bands.unbind(1), 2)
        return torch.stack([first * second for first, second in pairs]).transpose(0, 1)


class Probe(LocalMaps):
    """u, u², and u times its neighbours. Their slope maps show where to look for information."""

    def __init__(self, margin: int) -> None:
        """`margin` is the distance to the neighbours, or 0 for vectors, which have none."""
        super().__init__()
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
        super().__init__()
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
