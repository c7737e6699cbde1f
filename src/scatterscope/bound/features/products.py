"""Products of filtered frames, which come close to the score of a Gaussian field."""

import torch
from torch.nn import functional

from scatterscope.bound.features.local_maps import MARGIN, LocalMaps

ROUND = 4


def _filters() -> torch.Tensor:
    """Four orthogonal round filters, and the slopes of a small blur along x and y."""
    offsets = torch.arange(-MARGIN, MARGIN + 1.0)
    squares = (offsets[:, None] ** 2 + offsets**2)[..., None]
    blurs = torch.exp(-squares / (2 * torch.tensor([0.1, 0.7, 1.3, 2.5]) ** 2))
    rings = torch.linalg.qr(blurs.flatten(0, 1)).Q.T.reshape(ROUND, *squares.shape[:2])
    slope = offsets * blurs[..., 1]
    slope /= slope.norm()
    return torch.cat([rings, slope[None], slope.T[None]])[:, None]


class Products(LocalMaps):
    """Those of round filters tell the size of the noise's grain, and those of slopes its shape."""

    CHANNELS = ROUND * (ROUND + 1) // 2 + 2
    filters: torch.Tensor

    def __init__(self, stride: int) -> None:
        super().__init__(stride)
        self.register_buffer("filters", _filters())

    def bands(self, u: torch.Tensor) -> torch.Tensor:
        return functional.conv2d(u[:, None], self.filters, dilation=self.stride)

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        bands = self.bands(u).transpose(0, 1).contiguous()
        rings, (across, down) = bands[:ROUND], bands[ROUND:]
        stretches = ((across + down) * (across - down))[None], (across * down)[None]
        return torch.cat([*(rings[k] * rings[k:] for k in range(ROUND)), *stretches]).transpose(
            0, 1
        )
