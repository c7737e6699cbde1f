"""Steps across the low end of each pixel's values.

Speckle is often nearly dark. Light that is added to it lifts that sharp lower edge of its law,
which tells far more than the mean does, and which smooth functions of a pixel miss.
"""

import torch

from scatterscope.bound.features.local_maps import LocalMaps
from scatterscope.bound.features.maps import trim

#: In standard deviations from the mean. The root of developed speckle ends at −1.9.
PLACES, WIDTH = (-1.8, -1.5, -1.2, -0.9), 0.12


class Tails(LocalMaps):
    CHANNELS = len(PLACES)

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        scaled = trim(u, self.margin) / WIDTH
        return torch.stack([place / WIDTH - scaled for place in PLACES]).sigmoid_().transpose(0, 1)
