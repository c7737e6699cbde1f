"""The rotation of white components that makes them as independent as possible (S3.1)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from scatterscope.bound.ica.components import product_length, product_type
from scatterscope.core.progress import track

#: The host reads from the device only after these iterations, to decide whether to go on.
CHECKS = (6, 10, 14, 20, 28, 40, 56, 80, 112, 160, 200)
#: The rotation has converged when a step turns no component by more than this in 1 − |cos|.
TOLERANCE = 1e-4
#: J has settled when so many of its last values agree so closely. 2% is 1% of the bound, which the
#: choice of the step leaves far more uncertain. While most components tumble, J can rest by chance.
SETTLED, SETTLED_IF_TUMBLING = (3, 0.02), (4, 0.01)
#: Singular values are multiplied by these before each step. All from 0.002 to 1 then end near 1.
GAINS = (1.6, 1.6, 1.6, 1.6, 1.6, 1.59, 1.41, 1.16, 1.02)
#: Two components that creep towards each other keep this share of their last turn, which gets
#: them there in a third of the iterations. Those whose step has a cosine below `STEADY` keep none.
MOMENTUM, STEADY = 0.8, 0.99
#: E tanh′(y) for a unit Gaussian y.
GAUSSIAN_SLOPE = 0.6057


@dataclass(frozen=True)
class Convergence:
    """`stopped` is "converged", "settled" or "limit". `turn` is the last 1 − |cos| at most."""

    iterations: int
    stopped: str
    turn: float


def _update(rotation: torch.Tensor, chunks: Sequence[torch.Tensor]) -> torch.Tensor:
    """FastICA's update G = E[tanh(y) yᵀ] − diag E[tanh′(y)], in terms of the components y.

    The two terms nearly cancel, so the Gaussian part of tanh is taken out sample by sample, which
    makes half precision enough.
    """
    rows, samples = rotation.to(chunks[0].dtype), sum(chunk.shape[1] for chunk in chunks)
    update, squares = torch.zeros_like(rotation), torch.zeros_like(rotation[0])
    for chunk in chunks:
        components = rows @ chunk
        # This is tanh(y) / 2, in a third of tanh's time.
        bent = (2 * components).sigmoid_().sub_(0.5)
        squares += torch.linalg.vector_norm(bent, dim=1).float() ** 2
        update += bent.sub_(components, alpha=GAUSSIAN_SLOPE / 2) @ components.T
    update *= 2 / samples
    update.diagonal().sub_(1 - 4 * squares / samples - GAUSSIAN_SLOPE)
    return update


def _nearest_rotation(update: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """About (G Gᵀ)^(−1/2) G, by Newton–Schulz steps, which take every singular value towards 1.

    They are only products, so a GPU does not wait for the host as an eigendecomposition makes it.
    Half precision is enough because the update is nearly diagonal wherever it is near the answer.
    """
    update = update.to(dtype)
    update = update / (update @ update.T).abs().sum(1).max().sqrt()
    for gain in GAINS:
        update = torch.addmm(
            update, update @ update.T, update, beta=1.5 * gain, alpha=-(gain**3) / 2
        )
    return update.float()


def _signs(matrix: torch.Tensor) -> torch.Tensor:
    return torch.where(matrix.diagonal() < 0, -1.0, 1.0)


def _carried(step: torch.Tensor, velocity: torch.Tensor) -> torch.Tensor:
    """What each pair of components keeps of its last turn: none once the step opposes it."""
    steady = step.diagonal() > STEADY
    return MOMENTUM * velocity * ((velocity * (step - step.T) > 0) & steady & steady[:, None])


def fast_ica(
    white: torch.Tensor,
    information: Callable[[torch.Tensor], ArrayLike],
    checks: Sequence[int] = CHECKS,
) -> tuple[torch.Tensor, Convergence]:
    """The rotation of white (component, sample) data by symmetric FastICA with log cosh.

    `information` gives J under a rotation, which often settles long before the rotation does.
    """
    count, device = len(white), white.device
    rotation = torch.eye(count, device=device)
    dtype, length = product_type(count, device), product_length(count, device)
    chunks = [chunk.to(dtype).contiguous() for chunk in white.split(length, dim=1)]
    velocity = torch.zeros_like(rotation)
    history: list[Any] = []
    for iteration in track(range(1, checks[-1] + 1), "Independent components"):
        update = _update(rotation, chunks)
        # A component's sign is free, and this one keeps it from flipping at every step.
        step = _nearest_rotation(update * _signs(update)[:, None], dtype)
        hastened = step + _carried(step, velocity)
        velocity = (hastened - hastened.T) / 2
        # This takes out any overlap that is left between the rows.
        columns, triangle = torch.linalg.qr((hastened @ rotation).T)
        rotation = (columns * _signs(triangle)).T
        if iteration in checks:
            turn = float((1 - step.diagonal().abs() / step.norm(dim=1)).max())
            if turn < TOLERANCE:
                return rotation, Convergence(iteration, "converged", turn)
            history.append(information(rotation))
            last, within = SETTLED if step.diagonal().median() > STEADY else SETTLED_IF_TUMBLING
            if len(history) >= last and np.allclose(history[-last:], history[-1], within, 0):
                return rotation, Convergence(iteration, "settled", turn)
    return rotation, Convergence(checks[-1], "limit", turn)
