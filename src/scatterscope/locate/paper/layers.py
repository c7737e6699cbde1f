"""The bodies of the paper's networks (its figure S6): from a frame to a vector of features."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn

from scatterscope.core.errors import InputError

Shape = tuple[int, int]


def _he(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    """PyTorch's own initialisation shrinks the signal, which stalls ten plain layers."""
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layer


def dense(shape: Shape, depth: int, first_nodes: int, nodes: int) -> nn.Module:
    """Fully connected layers, of which the first two have a width of their own."""
    widths = [shape[0] * shape[1], *(first_nodes if n < 2 else nodes for n in range(depth))]
    layers = (nn.Sequential(_he(nn.Linear(a, b)), nn.ReLU()) for a, b in pairwise(widths))
    return nn.Sequential(nn.Flatten(), *layers)


class _Coordinates(nn.Module):
    """Appends two maps that run from −1 to 1, along x and along y."""

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        y, x = (
            torch.linspace(-1, 1, length, device=maps.device).to(maps) for length in maps.shape[2:]
        )
        grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).expand(len(maps), -1, -1, -1)
        return torch.cat([maps.permute(0, 2, 3, 1), grid], -1).permute(0, 3, 1, 2)


def _convolutions(shape: Shape, depth: int, kernel: int, filters: int, extra: int) -> nn.Module:
    layers: list[nn.Module] = []
    side, channels = min(shape), 1
    for _ in range(depth):
        # Unpadded and unpooled, as the paper's parameter counts imply, while the maps allow it.
        padding = 0 if side - kernel >= 3 else kernel // 2
        side += 2 * padding - kernel + 1
        layers += [_he(nn.Conv2d(channels, filters, kernel, padding=padding)), nn.ReLU()]
        layers += [_Coordinates()] if extra else []
        channels = filters + extra
    return nn.Sequential(*layers, nn.Flatten())


def cnn(shape: Shape, depth: int, kernel: int, filters: int) -> nn.Module:
    """Plain convolutions."""
    return _convolutions(shape, depth, kernel, filters, 0)


def coordconv(shape: Shape, depth: int, kernel: int, filters: int) -> nn.Module:
    """Convolutions, each followed by two coordinate maps."""
    return _convolutions(shape, depth, kernel, filters, 2)


def _unit(inputs: int, outputs: int, kernel: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class _DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.unit = _unit(inputs, growth, 3)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return torch.cat([maps, self.unit(maps)], 1)


def denseblock(shape: Shape, depth: int, block_depth: int, growth: int, bypass: int) -> nn.Module:
    """`depth` times a dense block, a convolution down to `bypass` maps, and pooling."""
    layers = [_unit(1, bypass, 3)]
    for level in range(depth):
        layers += [_DenseLayer(bypass + n * growth, growth) for n in range(block_depth)]
        layers.append(_unit(bypass + block_depth * growth, bypass, 1))
        if min(shape) >> level >= 4:
            layers.append(nn.AvgPool2d(2))
    return nn.Sequential(*layers, nn.Flatten())


class _Tokens(nn.Module):
    def __init__(self, shape: Shape, width: int, patch: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(1, width, patch, stride=patch)
        count = (shape[0] // patch) * (shape[1] // patch)
        self.places = nn.Parameter(0.2 * torch.randn(count, width))

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.embed(frames).flatten(2).mT + self.places


def vit(shape: Shape, depth: int, heads: int, width: int, hidden: int, patch: int) -> nn.Module:
    """A vision transformer on square patches."""
    if width % heads or patch > min(shape):
        raise InputError(
            f"The transformer needs a width ({width}) that its heads ({heads}) divide, and "
            f"patches ({patch}) no larger than the frames ({min(shape)})."
        )
    layers = (
        nn.TransformerEncoderLayer(
            width, heads, hidden, 0.0, "gelu", batch_first=True, norm_first=True
        )
        for _ in range(depth)
    )
    return nn.Sequential(_Tokens(shape, width, patch), *layers, nn.LayerNorm(width), nn.Flatten())


BODIES: dict[str, Callable[..., nn.Module]] = {
    body.__name__: body for body in (dense, cnn, coordconv, denseblock, vit)
}
