"""What dependence is left between pairs of components (S3.2)."""

import numpy as np
import torch

from scatterscope.bound.ica.histograms import offsets
from scatterscope.core.devices import chunk_pixels

BINS = 10


def _joined(codes: torch.Tensor, together: int) -> tuple[torch.Tensor, torch.Tensor]:
    """One code for each `together` rows, and the matrix that sums its counts to theirs."""
    places = BINS ** torch.arange(together, device=codes.device)
    joined = (codes.unflatten(0, (-1, together)) * places[:, None].short()).sum(
        1, dtype=codes.dtype
    )
    digits = torch.arange(BINS**together, device=codes.device)[:, None] // places % BINS
    return joined, torch.nn.functional.one_hot(digits, BINS).flatten(1).float()


def _joint_entropies(codes: torch.Tensor) -> torch.Tensor:
    """Of each two rows of bin numbers, of which there are an even number.

    Rows are counted two against one, or two against two where the samples outnumber the cells of
    that table. One pass over the samples then gives two or four joint histograms.
    """
    (count, samples), device = codes.shape, codes.device
    together = 2 if samples > 2 * BINS**4 else 1
    (pairs, of_pair), (firsts, of_first) = _joined(codes, 2), _joined(codes, together)
    cells = BINS ** (2 + together)
    size = int(np.clip(chunk_pixels(device) // max(samples, cells), 1, len(pairs)))
    origins = offsets(size, cells, device)
    blocks = [block + origins[: len(block)] for block in pairs.split(size)]
    sums = torch.zeros(count, count, device=device)
    for number, first in enumerate(firsts * BINS**2):
        row = number * together
        skipped, first = row // (2 * size), first.to(origins.dtype)
        tables = (
            (block + first).view(-1).bincount(minlength=len(block) * cells).float()
            for block in blocks[skipped:]
        )
        counts = torch.cat([table.view(-1, BINS**2) @ of_pair for table in tables])
        counts = counts.view(-1, BINS**together, 2 * BINS)
        counts = of_first.T @ counts if together > 1 else counts
        terms = counts.clamp(min=1).div_(samples).log_().mul_(counts)
        terms = terms.view(-1, together, BINS, 2 * BINS).sum(2).unflatten(2, (2, BINS)).sum(3)
        sums[row : row + together, 2 * size * skipped :] = terms.transpose(0, 1).flatten(1)
    return -(sums.triu() + sums.triu(1).T) / samples


def dependence(components: torch.Tensor) -> np.ndarray:
    """g_ij = I(Y_i, Y_j) / I(Y_i, Y_i) of (component, sample) values, in ten equally wide bins."""
    count, samples = components.shape
    codes = components.new_zeros((count + count % 2, samples), dtype=torch.int16)
    size = max(1, chunk_pixels(components.device) // samples)
    for code, values in zip(codes[:count].split(size), components.split(size), strict=True):
        low, high = values.amin(1, keepdim=True), values.amax(1, keepdim=True)
        code.copy_(((values - low) * (BINS / (high - low + 1e-30))).clamp_(max=BINS - 1))
    joint_entropy = _joint_entropies(codes)[:count, :count].double().cpu().numpy()
    entropy = np.diag(joint_entropy)
    information = (entropy[:, None] + entropy - joint_entropy).clip(min=0)
    return information / np.maximum(entropy, 1e-12)[:, None]


def chance_dependence(components: torch.Tensor) -> float:
    """The mean g_ij, i ≠ j, that finite samples give when the components are made independent."""
    some = components[:: -(-len(components) // 32)]
    count, samples = some.shape
    apart = torch.stack([row.roll(n * samples // count) for n, row in enumerate(some)])
    return float(dependence(apart)[~np.eye(count, dtype=bool)].sum() / max(1, count**2 - count))
