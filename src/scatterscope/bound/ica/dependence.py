"""What dependence is left between pairs of components (S3.2)."""

import numpy as np
import torch

BINS = 10


def _entropy(counts: torch.Tensor) -> torch.Tensor:
    shares = counts / counts.sum(-1, keepdim=True)
    return -torch.xlogy(shares, shares).sum(-1)


def dependence(components: torch.Tensor) -> np.ndarray:
    """g_ij = I(Y_i, Y_j) / I(Y_i, Y_i) for (component, sample) values, in ten bins of equal width.

    Two components share a byte, so one count over a pair of bytes gives four joint histograms.
    """
    count, samples = components.shape
    codes = components.new_zeros((count + count % 2, samples), dtype=torch.int16)
    for code, values in zip(codes, components, strict=False):
        low, high = values.aminmax()
        code[:] = ((values - low) * (BINS / (high - low + 1e-30))).clamp_(max=BINS - 1)
    pairs = codes[0::2] * BINS + codes[1::2]
    joint = components.new_zeros((len(pairs), 2, len(pairs), 2))
    keep_one = torch.eye(BINS, device=codes.device)
    # Sums the 100 values of a byte over its second component, and then over its first.
    margins = torch.cat([keep_one.repeat_interleave(BINS, 1), keep_one.repeat(1, BINS)])
    tables = components.new_empty((len(pairs), BINS**4))
    for first in range(len(pairs)):
        high = pairs[first] * BINS**2
        for table, other in zip(tables, pairs[first:], strict=False):
            table.copy_(torch.bincount(high + other, minlength=BINS**4))
        counts = margins @ tables[: len(pairs) - first].view(-1, BINS**2, BINS**2) @ margins.T
        entropies = _entropy(counts.view(-1, 2, BINS, 2, BINS).permute(1, 0, 3, 2, 4).flatten(3))
        joint[first, :, first:] = entropies
        joint[first:, :, first] = entropies.permute(1, 2, 0)
    joint_entropy = joint.view(len(codes), -1)[:count, :count].double().cpu().numpy()
    entropy = np.diag(joint_entropy)
    information = (entropy[:, None] + entropy - joint_entropy).clip(min=0)
    return information / np.maximum(entropy, 1e-12)[:, None]


def chance_dependence(components: torch.Tensor) -> float:
    """The mean g_ij, i ≠ j, that finite samples give when the components are made independent."""
    some = components[:: -(-len(components) // 32)]
    count, samples = some.shape
    apart = torch.stack([row.roll(n * samples // count) for n, row in enumerate(some)])
    return float(dependence(apart)[~np.eye(count, dtype=bool)].sum() / max(1, count**2 - count))
