"""Products of a frame's slopes, which tell how the noise's grain is stretched and turned."""

import torch
from torch.nn import functional

from scatterscope.bound.features.local_maps import MARGIN, LocalMaps


class Stretches(LocalMaps):
    """With the slopes at two scales as complex numbers, the three products of those."""

    CHANNELS = 6
    filters: torch.Tensor

    def __init__(self, stride: int) -> None:
        super().__init__(stride)
        offsets = torch.arange(-MARGIN, MARGIN + 1.0)
        squares = (offsets[:, None] ** 2 + offsets**2)[..., None]
        slopes = offsets[:, None] * torch.exp(-squares / (2 * torch.tensor([0.7, 1.5]) ** 2))
        across = torch.linalg.qr(slopes.flatten(0, 1)).Q.T.reshape(2, *squares.shape[:2])
        self.register_buffer("filters", torch.cat([across, across.mT])[:, None])

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        slopes = functional.conv2d(u[:, None], self.filters, dilation=self.stride)
        x, y = slopes.transpose(0, 1).contiguous().chunk(2)
        products = [
            part
            for a, b in ((0, 0), (0, 1), (1, 1))
            for part in (
                (x[a] * x[b]).addcmul_(y[a], y[b], value=-1),
                (x[a] * y[b]).addcmul_(y[a], x[b]),
            )
        ]
        return torch.stack(products).transpose(0, 1)
