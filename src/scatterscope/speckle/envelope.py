"""The smooth envelope under speckle, and the part of the frame that is lit."""

import functools
from dataclasses import dataclass

import torch

Pair = tuple[float, float]

#: The envelope's smoothing, in grains. It averages about 200 of them, which keeps its own noise
#: from lowering the contrast by more than about 1%.
ENVELOPE_GRAINS = 6.0
MASK_GRAINS = 1.5

#: Pixels count as lit above this share of the envelope's peak. Camera noise rules the rest.
LIT_SHARE = 0.15


@functools.lru_cache(maxsize=8)
def _blur_factors(length: int, sigma: float) -> tuple[torch.Tensor, torch.Tensor]:
    """(spread, gather) whose product blurs by `sigma`. They are thin where the blur is wide."""
    width = max(sigma, 0.5) / 2**0.5
    knots = torch.linspace(0, length - 1, min(length, int(length / width / 1.4) + 2))
    distance = (torch.arange(length)[:, None] - knots) / width
    factor = torch.exp(-(distance.clamp(-6, 6) ** 2) / 2) * (distance.abs() < 6)
    return factor / (factor @ factor.sum(0))[:, None], factor


def local_mean(frames: torch.Tensor, sigma: Pair) -> torch.Tensor:
    """The mean under a Gaussian window of (x, y) widths."""
    to_columns, columns = (m.to(frames) for m in _blur_factors(frames.shape[-1], sigma[0]))
    to_rows, rows = (m.to(frames) for m in _blur_factors(frames.shape[-2], sigma[1]))
    return to_rows @ (rows.T @ (frames @ columns)) @ to_columns.T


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
        seen = local_mean(light * lit, wide).clamp_(min=1e-6 * self.peak)
        envelope = seen / local_mean(lit, wide).clamp_(min=1e-6)
        # One blur flattens peaks and slopes at the edges. Each repeat restores most of that.
        for _ in range(2 if self.averaging < 2 else 4):
            envelope *= seen / local_mean(envelope * lit, wide).clamp_(min=1e-6 * self.peak)
        return envelope.clamp_(min=LIT_SHARE * self.peak / 4).add_(self.floor), lit
