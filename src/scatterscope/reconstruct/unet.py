"""The dense-block U-net of Li et al. (doi:10.48550/arXiv.2005.07318), and its variants."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import nn

from scatterscope.learn.precision import fast_precision
from scatterscope.learn.schedule import Step
from scatterscope.reconstruct.examples import Examples
from scatterscope.reconstruct.features import Features, Sensor, take
from scatterscope.reconstruct.member import Member
from scatterscope.reconstruct.objects import CANVAS, Shape, resize
from scatterscope.reconstruct.scores import pcc

BATCH = 16
#: The side of the latent map.
LATENT = 4


@dataclass(frozen=True)
class Design:
    """A U-net's widths and wiring.

    The first convolution has `width` channels and `stride`; each dense layer adds `growth`.
    `hidden` is the width of the fully connected module, which `bottleneck=False` leaves out. The
    decoder stops at the objects' resolution, unless `full_decoder`.
    """

    width: int
    growth: int
    kernel: int
    dilation: int
    stride: int
    hidden: int
    full_decoder: bool
    bottleneck: bool = True
    skips: bool = True


DESIGNS = {
    "unet": Design(16, 8, 3, 1, 2, 256, False),
    "unet-paper": Design(32, 16, 5, 2, 1, 1024, True),
}


class DenseBlock(nn.Module):
    """Two layers of normalisation, ReLU and convolution, each appended to its input."""

    def __init__(self, channels: int, design: Design) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.BatchNorm2d(width),
                nn.ReLU(),
                nn.Conv2d(width, design.growth, design.kernel, 1, "same", design.dilation),
            )
            for width in (channels, channels + design.growth)
        )

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            maps = torch.cat([maps, layer(maps)], 1)
        return maps


class Up(nn.Module):
    """Upsample and convolve, merge the skip connection, then a dense block."""

    def __init__(self, incoming: int, skipped: int, width: int, design: Design) -> None:
        super().__init__()
        self.convolve = nn.Conv2d(incoming, width, 3, padding=1)
        self.merge = nn.Conv2d(width + skipped * design.skips, width, 1)
        self.block = DenseBlock(width, design)

    def forward(self, maps: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        maps = self.convolve(F.interpolate(maps, skip.shape[2:])).relu()
        if self.merge.in_channels > maps.shape[1]:
            maps = torch.cat([maps, skip], 1)
        return self.block(self.merge(maps))


class UNet(Member):
    """From the small frame, `size` pixels a side, to an object of `shape`."""

    def __init__(self, size: int, shape: Shape, design: Design) -> None:
        super().__init__(shape)
        self.design["design"] = asdict(design)
        self.paths = ("skips", "latent") if design.skips else ("latent",)
        stride = design.stride if size > 32 else 1
        self.first = nn.Conv2d(1, design.width, 2 * stride + 1, stride, stride)
        # The paper's four poolings take 128 pixels to 8, so its 4×4 code needs one more halving.
        levels = min(4, int(math.log2(size // stride // LATENT)))
        widths = [design.width + 2 * design.growth * level for level in range(levels + 1)]
        self.down = nn.ModuleList(DenseBlock(width, design) for width in widths[:-1])
        flat = widths[-1] * LATENT**2
        self.transform = nn.Sequential()
        if design.bottleneck:
            self.transform.extend(
                [
                    nn.Linear(flat, design.hidden),
                    nn.ReLU(),
                    nn.Linear(design.hidden, flat),
                    nn.ReLU(),
                ]
            )
        self.up, channels = nn.ModuleList(), widths[-1]
        for level in reversed(range(levels)):
            self.up.append(Up(channels, widths[level + 1], widths[level], design))
            channels = widths[level + 1]
            if not design.full_decoder and size // stride >> level >= max(shape):
                break
        self.last = nn.Conv2d(channels, 1, 3, padding=1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def restore(cls, design: dict[str, Any], sensor: Sensor, binary: bool) -> Self:
        return cls(sensor.size, design["shape"], Design(**design["design"]))

    def encode(self, small: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The flat 4×4 map, and the skip connections from fine to coarse."""
        maps, skips = self.first(small[:, None]).contiguous(memory_format=torch.channels_last), []
        for block in self.down:
            skips.append(block(maps))
            maps = F.max_pool2d(skips[-1], 2)
        return F.max_pool2d(maps, maps.shape[-1] // LATENT).flatten(1), skips

    def logits(self, small: torch.Tensor, blocked: str | None = None) -> torch.Tensor:
        """Zeroing a path equals zeroing the weights that read it, which is how the paper blocks."""
        code, skips = self.encode(small)
        maps = self.transform(code).unflatten(1, (-1, LATENT, LATENT)) * (blocked != "latent")
        for up, skip in zip(self.up, reversed(skips), strict=False):
            maps = up(maps, torch.zeros_like(skip) if blocked == "skips" else skip)
        return resize(self.last(maps)[:, 0].float(), self.shape)

    def forward(self, features: Features, blocked: str | None = None) -> torch.Tensor:
        return self.logits(features["small"], blocked).sigmoid()

    def latent(self, features: Features) -> torch.Tensor:
        """What the decoder receives."""
        return self.transform(self.encode(features["small"])[0])

    def adopt(self, trained: "UNet") -> None:
        """Take the weights of `trained`. Without skips, those that read them are left behind."""
        weights = trained.state_dict()
        for name, own in self.state_dict().items():
            if name.endswith("merge.weight"):
                weights[name] = weights[name][:, : own.shape[1]]
        self.load_state_dict(weights)


def training_gigabytes(design: Design) -> float:
    """The memory that training takes on the largest frames and objects, from the shapes alone."""
    outputs: list[int] = []
    with torch.device("meta"):
        network = UNet(CANVAS, (CANVAS, CANVAS), design).eval()
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                layer.register_forward_hook(lambda _, __, maps: outputs.append(maps.numel()))
        network({"small": torch.zeros(BATCH, CANVAS, CANVAS)})
    # A weight comes with a gradient, two moments and its best value; an output with a gradient.
    return 4 * (5 * sum(p.numel() for p in network.parameters()) + 2 * sum(outputs)) / 1e9


class UNetTask:
    """Binary cross-entropy on pairs, validated by the held-out PCC."""

    def __init__(self, examples: Examples, held_out: Examples) -> None:
        self.examples, self.held_out = examples, held_out

    def loss(self, model: UNet, step: Step) -> torch.Tensor:
        rows = step.indices(len(self.examples), BATCH)
        small = self.examples.features["small"][rows].to(step.device).float()
        with fast_precision(step.device):
            logits = model.logits(small)
        return F.binary_cross_entropy_with_logits(logits, self.examples.truth(rows).to(logits))

    def validate(self, model: UNet, device: torch.device) -> dict[str, float]:
        scores = [
            pcc(model(take(self.held_out.features, rows, device)).cpu(), self.held_out.truth(rows))
            for rows in torch.arange(len(self.held_out)).split(BATCH)
        ]
        score = float(torch.cat(scores).mean())
        return {"validation_loss": 1 - score, "pcc": score}
