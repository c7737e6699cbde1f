"""Equal-frequency histograms of the components, and the Fisher information in them (S3.3)."""

from collections.abc import Sequence

import numpy as np
import torch

from scatterscope.core.devices import chunk_pixels
from scatterscope.stats.jackknife import pseudo_values


class Bins:
    """Bins that (component, sample) values fill about equally.

    Searching each value's bin would be most of the method's cost. So values are counted in fine,
    even cells, and each bin is a run of cells. Equal values share a cell, so a tie is never split:
    its bin is fuller, and others are left empty.
    """

    def __init__(self, components: torch.Tensor, bins: int) -> None:
        count, samples = components.shape
        self.cells = int(np.clip(samples // 16, 16 * bins, 2048))
        some = components[:, :: max(1, samples // 4096)]
        tail = some.shape[1] // (2 * bins) + 1
        self.low = some.topk(tail, largest=False).values[:, -1:] - 0.01
        self.density = self.cells / (some.topk(tail).values[:, -1:] + 0.01 - self.low)
        self.edges = torch.arange(self.cells + 1, device=components.device).expand(count, -1)
        below = self.count(components)[0].cumsum(1).float().div(samples)
        below = torch.nn.functional.pad(below, (1, 0))
        wanted = torch.linspace(0, 1, bins + 1, device=below.device).expand(count, -1).contiguous()
        upper = torch.searchsorted(below, wanted).clamp(1, self.cells)
        nearer_below = wanted - below.gather(1, upper - 1) < below.gather(1, upper) - wanted
        level = below.gather(1, upper - nearer_below.long())
        # An edge lies in the middle of a gap between values, where rounding cannot cross it.
        first, last = (torch.searchsorted(below, level, right=side) for side in (False, True))
        self.edges = (first + last - 1) // 2
        self.edges[:, 0], self.edges[:, -1] = 0, self.cells

    def count(
        self, start: torch.Tensor, end: torch.Tensor | None = None, shares: Sequence[float] = (0,)
    ) -> torch.Tensor:
        """(share, component, bin) counts of the values each share of the way to `end`."""
        cells, (count, samples), device = self.cells, start.shape, start.device
        size = int(np.clip(chunk_pixels(device) // 2 // max(samples, cells), 1, count))
        origins = offsets(size, cells, device)
        totals = torch.zeros(len(shares), size, cells + 1, dtype=torch.int64, device=device)
        out = []
        for low in range(0, count, size):
            rows = slice(low, low + size)
            place = (start[rows] - self.low[rows]).mul_(self.density[rows])
            way = place if end is None else (end[rows] - start[rows]).mul_(self.density[rows])
            moved, below = torch.empty_like(place), totals[:, : len(place)]
            index, origin = torch.empty_like(place, dtype=origins.dtype), origins[: len(place)]
            for share, running in zip(shares, below[:, :, 1:], strict=True):
                index.copy_(torch.add(place, way, alpha=share, out=moved).clamp_(0, cells - 1))
                fine = index.add_(origin).view(-1).bincount(minlength=len(place) * cells)
                torch.cumsum(fine.view(-1, cells), 1, out=running)
            out.append(below.gather(2, self.edges[rows].expand(len(shares), -1, -1)).diff().int())
        return torch.cat(out, dim=1)


def offsets(rows: int, cells: int, device: torch.device) -> torch.Tensor:
    """The first cell of each of `rows` histograms that are counted as one, in the fastest type."""
    dtype = torch.int16 if rows * cells <= 2**15 else torch.int32
    return torch.arange(0, rows * cells, cells, device=device).to(dtype)[:, None]


def fisher_information(counts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Equations S8 and S10, summed over the components k:

        J_ij = Σ_k Σ_l (√h⁺_ikl − √h⁻_ikl) (√h⁺_jkl − √h⁻_jkl) / (H Δθ_i Δθ_j)

    `counts` is (step, parameter, [minus, plus], component, bin), and `steps` (step, parameter).
    Each histogram is divided by its own total H, so the samples may differ in size.
    """
    roots = np.sqrt(counts / counts[..., :1, :].sum(axis=-1, keepdims=True))
    slopes = (roots[:, :, 1] - roots[:, :, 0]).reshape(*steps.shape, -1) / steps[..., None]
    return slopes @ slopes.swapaxes(1, 2)


def jackknife(counts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Pseudo-values of J, from leaving out each group on the first axis of `counts` in turn.

    Noise in the fillings adds a floor to J that falls as 1/H. Their mean is free of it, and their
    spread gives the sampling error.
    """
    total = counts.sum(axis=0)
    without = np.stack([fisher_information(total - group, steps) for group in counts])
    return pseudo_values(fisher_information(total, steps), without)
