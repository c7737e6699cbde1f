"""The smooth envelope under speckle, and the part of the frame that is lit."""

from dataclasses import dataclass

import torch

Pair = tuple[float, float]

#: The envelope's smoothing, in grains. It averages about 200 of them, which keeps its own noise
#: from lowering the contrast by more than about 1%.
ENVELOPE_GRAINS = 6.0
MASK_GRAINS = 1.5

#: Pixels count as lit above this share of the envelope's peak. Camera noise rules the rest.
LIT_SHARE = 0.15


def _blur_factor(length: int, sigma: float, like: torch.Tensor) -> torch.Tensor:
    """U such that U Uᵀ blurs by `sigma`. It has few columns where the blur is wide."""
    width = max(sigma, 0.5) / 2**0.5
    knots = torch.linspace(0, length - 1, min(length, int(length / width) + 2)).to(like)
    distance = (torch.arange(length).to(like)[:, None] - knots) / width
    factor = torch.exp(-(distance.clamp(-6, 6) ** 2) / 2) * (distance.abs() < 6)
    return factor / (factor @ factor.sum(0)).sqrt()[:, None]


def blur(frames: torch.Tensor, sigma: Pair) -> torch.Tensor:
    """A Gaussian blur of (x, y) widths, up to a factor near the edges: use it in ratios."""
    columns = _blur_factor(frames.shape[-1], sigma[0], frames)
    rows = _blur_factor(frames.shape[-2], sigma[1], frames)
    return rows @ (rows.T @ (frames @ columns)) @ columns.T


def local_mean(frames: torch.Tensor, sigma: Pair) -> torch.Tensor:
    return blur(frames, sigma) / blur(frames.new_ones(frames.shape[-2:]), sigma)


def scaled(grain: Pair, factor: float) -> Pair:
    return grain[0] * factor, grain[1] * factor


@dataclass(frozen=True)
class Smoother:
    """Finds envelopes in light above `floor`, whose envelope peaks at `peak` above it.

    `averaging` is the number of independent speckle patterns in an image. More of them allow a
    finer envelope.
    """

    grain: Pair
    floor: float
    peak: float
    averaging: float = 1.0

    def __call__(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The envelope in counts, and a weight of 1 where it is lit and 0 elsewhere."""
        light = images - self.floor
        finer = max(self.averaging**-0.3, 0.25)
        near, wide = (scaled(self.grain, size * finer) for size in (MASK_GRAINS, ENVELOPE_GRAINS))
        around = local_mean(light, wide)
        # The narrow blur only finds sharp edges: chosen by it, speckle would lose its dark patches.
        lit = (local_mean(light, near) > 0.3 * around).to(light)
        if not lit.all():
            lit = (local_mean(lit, near) > 0.97).to(light)
        lit *= around > LIT_SHARE * self.peak
        seen = blur(light * lit, wide).clamp_(min=1e-6 * self.peak)
        envelope = seen / blur(lit, wide).clamp_(min=1e-6)
        # One blur flattens peaks and slopes at the edges. Each repeat restores most of that.
        for _ in range(2):
            envelope *= seen / blur(envelope * lit, wide).clamp_(min=1e-6 * self.peak)
        return envelope.clamp_(min=LIT_SHARE * self.peak / 4).add_(self.floor), lit
