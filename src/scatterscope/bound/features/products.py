"""Products of filtered frames, which come close to the score of a Gaussian field of round grain."""

import torch
from torch.nn import functional

from scatterscope.bound.features.local_maps import MARGIN, LocalMaps

ROUND = 4


def _filters() -> torch.Tensor:
    """Orthogonal round filters."""
    offsets = torch.arange(-MARGIN, MARGIN + 1.0)
    squares = (offsets[:, None] ** 2 + offsets**2)[..., None]
    blurs = torch.exp(-squares / (2 * torch.tensor([0.1, 0.7, 1.3, 2.5]) ** 2))
    return torch.linalg.qr(blurs.flatten(0, 1)).Q.T.reshape(ROUND, 1, *squares.shape[:2])


class Products(LocalMaps):
    """They tell the size of the noise's grain."""

    CHANNELS = ROUND * (ROUND + 1) // 2
    filters: torch.Tensor

    def __init__(self, stride: int) -> None:
        super().__init__(stride)
        self.register_buffer("filters", _filters())

    def bands(self, u: torch.Tensor) -> torch.Tensor:
        return functional.conv2d(u[:, None], self.filters, dilation=self.stride)

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        bands = self.bands(u).transpose(0, 1).contiguous()
        return torch.cat([bands[k] * bands[k:] for k in range(ROUND)]).transpose(0, 1)
