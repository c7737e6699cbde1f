"""UMAP (McInnes, Healy and Melville, arXiv:1802.03426), with umap-learn's default cost function.

Neighbours are found exactly among the leading principal components, and all edges of an epoch move
at once. That is much quicker than umap-learn on whole frames, has no compilation to wait for, and
can place new points on a finished map.
"""

import math

import torch

from scatterscope.explain.neighbours import nearest

NEIGHBOURS = 15
COMPONENTS = 512
EPOCHS = 750
NEGATIVES = 5
#: Similarity on the map is 1 / (1 + A d^2B), which suits a smallest distance of 0.1.
A, B = 1.577, 0.895


def _principal_axes(points: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Of centred points, by a randomised range finder with one power iteration."""
    count = min(COMPONENTS, *points.shape)
    axes = points.T @ torch.randn(len(points), count, generator=generator)
    axes = torch.linalg.qr(points.T @ torch.linalg.qr(points @ axes).Q).Q
    return axes @ torch.linalg.svd(points @ axes, full_matrices=False).Vh.T


def _memberships(distances: torch.Tensor) -> torch.Tensor:
    """exp(−(d − ρ)/σ), with ρ the nearest distance and σ such that each row sums to log₂ k."""
    excess = distances - distances[:, :1]
    excess = excess / excess.mean(1, keepdim=True).clamp(1e-20)
    log_sigma = torch.zeros(len(excess), 1)
    for halving in range(16):
        total = (-excess / log_sigma.exp()).exp().sum(1, keepdim=True)
        log_sigma += 4 / 2**halving * (math.log2(excess.shape[1] + 1) - total).sign()
    return (-excess / log_sigma.exp()).exp()


def _settle(
    moving: torch.Tensor,
    anchors: torch.Tensor,
    edges: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    epochs: int,
    rate: float,
    generator: torch.Generator,
) -> None:
    """Descend the fuzzy cross-entropy in place. Positions are complex numbers x + iy."""
    heads, tails, weights = edges
    # On its own map, an edge is listed from both ends and pulls both, which doubles its force.
    pull = 2 if moving is anchors else 1
    for epoch in range(epochs):
        due = (torch.rand(len(weights), generator=generator) < weights).nonzero()[:, 0]
        head = heads[due]
        others = torch.randint(len(anchors), (NEGATIVES, len(due)), generator=generator)
        gaps = moving[head] - anchors[torch.cat([tails[due][None], others])]
        x, y = gaps.real.contiguous(), gaps.imag.contiguous()
        squares = x * x + y * y
        power = A * (B * (squares + 1e-12).log()).exp()
        force = 2 * B / ((1e-3 + squares) * (1 + power))
        force[0] *= -power[0]
        if moving is anchors:
            # Weak repulsion at first lets points pass through other clusters to reach their own.
            force[1:] *= min(1, 0.05 + (4 * epoch / epochs) ** 2)
        steps = [(force * gap).clamp_(-4, 4) for gap in (x, y)]
        total = torch.complex(*(step.sum(0) + (pull - 1) * step[0] for step in steps))
        moving.index_add_(0, head, total, alpha=rate * (1 - epoch / epochs))


class Manifold:
    """A two-dimensional map of (point, feature) `points`, which must be centred."""

    def __init__(self, points: torch.Tensor, seed: int = 0) -> None:
        self._seed, generator = seed, torch.Generator().manual_seed(seed)
        self._axes = _principal_axes(points, generator)
        self._points, own = points @ self._axes, torch.arange(len(points))
        count = min(NEIGHBOURS, len(points)) - 1
        distances, numbers = nearest(self._points, self._points, count, (own, own))
        # The fuzzy union of the two directions of an edge is 1 − (1 − w)(1 − w′).
        heads, tails = own.repeat_interleave(count), numbers.flatten()
        keys = torch.cat([heads * len(own) + tails, tails * len(own) + heads])
        absent = (1 - _memberships(distances).flatten()).clamp(1e-9).log()
        keys, places = keys.unique(return_inverse=True)
        weights = 1 - torch.zeros(len(keys)).index_add(0, places, absent.repeat(2)).exp()
        start = self._points[:, :2] / self._points[:, :2].abs().max().clamp(1e-20)
        start = 10 * start + 1e-3 * torch.randn(len(own), 2, generator=generator)
        self._map = torch.view_as_complex(start.contiguous())
        edges = keys // len(own), keys % len(own), weights
        _settle(self._map, self._map, edges, EPOCHS, 0.5, generator)

    @property
    def coordinates(self) -> torch.Tensor:
        """(point, 2) positions of the points that made the map."""
        return torch.view_as_real(self._map)

    def project(self, points: torch.Tensor) -> torch.Tensor:
        """Place new points among their neighbours, however far those are. The map stays put."""
        distances, numbers = nearest(points @ self._axes, self._points, NEIGHBOURS - 1)
        weights, placed = _memberships(distances), self._map[numbers[:, 0]]
        heads = torch.arange(len(points)).repeat_interleave(numbers.shape[1])
        edges = heads, numbers.flatten(), weights.flatten()
        generator = torch.Generator().manual_seed(self._seed)
        _settle(placed, self._map, edges, 100, 0.25, generator)
        return torch.view_as_real(placed)
