"""The linear map Y = A X to components that are as independent as possible (S3.1)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import linalg, special

from scatterscope.core.progress import track
from scatterscope.learn.precision import fast_precision

MOST_ITERATIONS = 200
#: FastICA has converged when 1 − |cos| of every component's turn is below this.
TOLERANCE = 1e-4
#: J is checked after these iterations. It can creep for long, so it has settled only when it is
#: within `SETTLED` of its values at the last three checks, back to about a third of the iterations.
CHECKS, SETTLED = (5, 10, 15, 22, 32, 45, 65, 95, 140), 0.01
#: E tanh′(y) for a unit Gaussian y.
GAUSSIAN_SLOPE = 0.6057
CHUNK = 4096


@dataclass(frozen=True, eq=False)
class Basis:
    """Components are `matrix` @ ((sample − `mean`) / `deviation`).

    `rough` says that no direction is so faint that half precision would drown it.
    """

    mean: torch.Tensor
    deviation: torch.Tensor
    matrix: torch.Tensor
    rough: bool

    def __call__(self, samples: torch.Tensor) -> torch.Tensor:
        """(sample, ...) to (component, sample)."""
        shape = samples.shape[1:]
        scaled = (samples - self.mean.view(shape)).div_(self.deviation.view(shape)).flatten(1)
        with fast_precision(samples.device, self.rough):
            return (self.matrix @ scaled.T).float()

    def rotated(self, rotation: torch.Tensor) -> "Basis":
        return Basis(self.mean, self.deviation, rotation @ self.matrix, self.rough)


def whiten(samples: torch.Tensor) -> tuple[Basis, torch.Tensor]:
    """The principal components of (sample, feature) data, and the turn back towards its features.

    The features are standardised first and summed in double precision, so that neither their
    units nor rounding decide the rank. Directions that hold only rounding error are dropped.
    """
    mean = sum(chunk.double().sum(0) for chunk in samples.split(CHUNK)) / len(samples)
    scatter = 0.0
    for chunk in samples.split(CHUNK):
        centred = (chunk.double() - mean).cpu().numpy()
        scatter = centred.T @ centred + scatter
    variance, level = np.diag(scatter) / len(samples), torch.as_tensor(mean).cpu().numpy()
    rounding = np.finfo(np.float32).eps ** 2 * (level**2 + variance)
    deviation = np.where(variance > 10 * rounding, np.sqrt(variance), np.inf)
    values, vectors = linalg.eigh(
        scatter / len(samples) / np.outer(deviation, deviation), driver="evd"
    )
    floor = np.maximum(1e-10 * values[-1], 10 * (rounding / deviation**2) @ vectors**2)
    kept = np.flatnonzero(values > floor)[::-1]
    values, vectors = values[kept], vectors[:, kept]
    # With fewer components than features, those features are taken that span the rest best.
    features = np.arange(len(vectors))
    if 0 < len(kept) < len(features):
        features = np.sort(linalg.qr(vectors.T, mode="r", pivoting=True)[1][: len(kept)])
    back = vectors if len(kept) in (0, len(vectors)) else _orthogonal(vectors[features])
    tensor = samples.new_tensor
    rough = len(kept) > 200 and bool(values[-1] > 1e-3)
    basis = Basis(tensor(level), tensor(deviation), tensor((vectors / np.sqrt(values)).T), rough)
    return basis, tensor(back)


def gaussianity(components: torch.Tensor, correlation_time: float) -> float:
    """The p-value of the Jarque–Bera statistics of white (component, sample) data, summed."""
    total = 0.0
    for rows in components.split(16):
        centred = rows - rows.mean(1, keepdim=True)
        squares = centred * centred
        variance = squares.mean(1)
        skewness = (squares * centred).mean(1) / variance**1.5
        excess_kurtosis = (squares * squares).mean(1) / variance**2 - 3
        total += float((skewness**2 / 6 + excess_kurtosis**2 / 24).sum())
    count, samples = components.shape
    return float(special.chdtrc(2 * count, total * samples / correlation_time))


def _orthogonal(matrix: np.ndarray) -> np.ndarray:
    """The symmetric orthogonalisation (M Mᵀ)^(−1/2) M."""
    values, vectors = linalg.eigh(matrix @ matrix.T, driver="evd", check_finite=False)
    return (vectors / np.sqrt(values.clip(1e-14 * values[-1]))) @ (vectors.T @ matrix)


@dataclass(frozen=True)
class Convergence:
    """`stopped` is "converged", "settled" or "limit". `turn` is the last 1 − |cos| at most."""

    iterations: int
    stopped: str
    turn: float


def fast_ica(
    white: torch.Tensor, information: Callable[[torch.Tensor], ArrayLike]
) -> tuple[torch.Tensor, Convergence]:
    """The rotation of white (component, sample) data by symmetric FastICA with log cosh.

    Each row takes the step w ← E[z tanh(wᵀz)] − E[tanh′(wᵀz)] w. The two terms nearly cancel, so
    the Gaussian part of tanh is taken out sample by sample, which makes half precision enough.
    `information` gives J under a rotation, which often settles long before the rotation does.
    """
    count, samples = white.shape
    rotation, device = torch.eye(count, device=white.device), white.device
    with fast_precision(device, count > 200):
        dtype = (rotation[:1] @ rotation[:, :1]).dtype
    chunks = [chunk.to(dtype).contiguous() for chunk in white.split(CHUNK, dim=1)]
    history: list[Any] = []
    for iteration in track(range(1, MOST_ITERATIONS + 1), "Independent components"):
        rows = rotation.to(dtype)
        update, squares = torch.zeros_like(rotation), torch.zeros_like(rotation[0])
        for chunk in chunks:
            components = rows @ chunk
            bent = components.tanh()
            squares += (bent * bent).sum(1, dtype=torch.float32)
            update += bent.sub_(components, alpha=GAUSSIAN_SLOPE) @ chunk.T
        slope = 1 - squares / samples
        update = update / samples - (slope - GAUSSIAN_SLOPE)[:, None] * rotation
        previous = rotation
        rotation = rotation.new_tensor(_orthogonal(update.double().cpu().numpy()))
        turn = float((1 - (rotation * previous).sum(1).abs()).max())
        if turn < TOLERANCE:
            return rotation, Convergence(iteration, "converged", turn)
        if iteration in CHECKS:
            history.append(information(rotation))
            if len(history) > 2 and np.allclose(history[-4:], history[-1], SETTLED, 0):
                return rotation, Convergence(iteration, "settled", turn)
    return rotation, Convergence(MOST_ITERATIONS, "limit", turn)
