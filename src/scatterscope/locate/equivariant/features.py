"""The maps that the template is correlated with: fixed ones, and those of a few convolutions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.functional import pad

#: The pixels that the unpadded convolutions lose at each edge.
MARGIN = 2
LEARNED_MAPS = 4


class Fixed(nn.Module):
    """Maps of the frame about its lowest level, so that its offset and gain change nothing.

    `names` are from "root", "log" and "texture". Root and logarithm together span the scores of
    photon noise and of speckle. Texture shows a target that changes only the noise.
    """

    origin: torch.Tensor
    knee: torch.Tensor
    roughness: torch.Tensor
    level: torch.Tensor
    scale: torch.Tensor

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names = tuple(names)
        for name in ("origin", "knee", "roughness"):
            self.register_buffer(name, torch.ones(()))
        self.register_buffer("level", torch.zeros(len(names), 1, 1))
        self.register_buffer("scale", torch.ones(len(names), 1, 1))

    def adapt(self, sample: torch.Tensor, clear: np.ndarray) -> "Fixed":
        """Set the levels from (frame, 1, row, column) frames, whose `clear` pixels are ground."""
        deviation = sample.std(0)
        self.origin.copy_(sample.amin(0).flatten().quantile(0.002))
        self.knee.copy_(0.25 * torch.maximum(deviation.median(), 0.1 * deviation.mean()))
        self.roughness.copy_(_curvature(_root((sample - self.origin) / self.knee)).std())
        maps = self(sample)
        self.level.copy_(maps.mean(0)[:, clear].median(1).values[:, None, None])
        self.scale.copy_((maps - self.level).square().mean((0, 2, 3)).sqrt()[:, None, None])
        return self

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        excess = (frames - self.origin) / self.knee
        maps = {"root": _root(excess)}
        if "log" in self.names:
            size = excess.abs()
            # asinh, from operations that are vectorised on a CPU.
            maps["log"] = (size + (size * size + 1).sqrt_()).log_().copysign_(excess)
        if "texture" in self.names:
            maps["texture"] = (_curvature(maps["root"]) / self.roughness).square().add(1).sqrt()
        return (torch.cat([maps[name] for name in self.names], 1) - self.level) / self.scale


def _root(excess: torch.Tensor) -> torch.Tensor:
    """√x, continued smoothly through zero as an odd function."""
    return excess * (1 + excess * excess).rsqrt_().sqrt_()


def _curvature(maps: torch.Tensor) -> torch.Tensor:
    around = maps[..., 2:, 1:-1] + maps[..., :-2, 1:-1] + maps[..., 1:-1, 2:] + maps[..., 1:-1, :-2]
    return pad(around - 4 * maps[..., 1:-1, 1:-1], (1, 1, 1, 1), "replicate")


class Learned(nn.Sequential):
    """Convolutions of the root and the logarithm.

    Any padding, even the texture map's, would mark the frame's edge, which then serves as a target.
    """

    def __init__(self, channels: int) -> None:
        layers = [nn.Conv2d(2, channels, 3), nn.Conv2d(channels, channels, 3)]
        layers.append(nn.Conv2d(channels, LEARNED_MAPS, 1))
        for layer in layers:
            nn.init.kaiming_normal_(layer.weight)
        super().__init__(layers[0], nn.SiLU(), layers[1], nn.SiLU(), layers[2])
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, fixed: torch.Tensor) -> torch.Tensor:
        return super().forward(fixed[:, :2].contiguous(memory_format=torch.channels_last))


def inner(maps: torch.Tensor) -> torch.Tensor:
    """Maps without the margin."""
    return maps[..., MARGIN:-MARGIN, MARGIN:-MARGIN]
