"""The linear map Y = A X to white components, and the test of whether they are Gaussian (S3.1)."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg, special

from scatterscope.core.devices import chunk_pixels
from scatterscope.learn.precision import fast_precision

#: With fewer components, products in half precision save no time.
MANY_COMPONENTS = 200
#: Half precision adds noise of 4×10⁻⁶ of a feature's variance. A component that amplifies that by
#: more than this would gain over 0.4% in variance, and is computed in single precision.
MOST_GAIN = 1e3


@dataclass(frozen=True, eq=False)
class Basis:
    """Components are `matrix` @ ((sample − `mean`) / `deviation`)."""

    mean: torch.Tensor
    deviation: torch.Tensor
    matrix: torch.Tensor

    @functools.cached_property
    def _delicate(self) -> torch.Tensor:
        """The components that half precision would drown."""
        return (self.matrix.square().sum(1) > MOST_GAIN).nonzero()[:, 0]

    def __call__(self, samples: torch.Tensor) -> torch.Tensor:
        """(sample, ...) to (component, sample)."""
        mean, deviation = (part.view(samples.shape[1:]) for part in (self.mean, self.deviation))
        (count, features), delicate = self.matrix.shape, self._delicate
        length = product_length(features, samples.device)
        dtype = product_type(count - len(delicate), samples.device)
        matrix, components = self.matrix.to(dtype), samples.new_empty(count, len(samples))
        for chunk, out in zip(samples.split(length), components.split(length, 1), strict=True):
            scaled = (chunk - mean).div_(deviation).flatten(1).T
            out.copy_(matrix @ scaled.to(dtype))
            if dtype != out.dtype and len(delicate):
                out[delicate] = self.matrix[delicate] @ scaled
        return components

    def rotated(self, rotation: torch.Tensor) -> "Basis":
        return Basis(self.mean, self.deviation, rotation @ self.matrix)


def product_type(components: int, device: torch.device) -> torch.dtype:
    """Half precision, where it makes a product that gives so many components faster."""
    one = torch.ones(1, 1, device=device)
    with fast_precision(device, components > MANY_COMPONENTS):
        return (one @ one).dtype


def product_length(features: int, device: torch.device) -> int:
    """The samples in one matrix product, which needs larger chunks than work on single values."""
    return max(1, 8 * chunk_pixels(device) // features)


def whiten(samples: torch.Tensor) -> tuple[Basis, torch.Tensor]:
    """The principal components of (sample, feature) data, and the turn back towards its features.

    The features are standardised first and summed in double precision, so that neither their
    units nor rounding decide the rank. Directions that hold only rounding error are dropped.
    """
    features = samples.shape[1]
    chunks = samples.split(product_length(features, samples.device))
    mean = torch.stack([chunk.double().sum(0) for chunk in chunks]).sum(0) / len(samples)
    covariance = mean.new_zeros(features, features)
    for chunk in chunks:
        centred = chunk.double() - mean
        covariance.addmm_(centred.T, centred, alpha=1 / len(samples))
    variance = covariance.diagonal()
    rounding = torch.finfo(torch.float32).eps ** 2 * (mean**2 + variance)
    deviation = variance.sqrt().where(variance > 10 * rounding, torch.inf)
    values, vectors = torch.linalg.eigh(covariance / deviation.outer(deviation))
    floor = torch.maximum(1e-10 * values[-1], 10 * (rounding / deviation**2) @ vectors**2)
    kept = (values > floor).nonzero()[:, 0].flip(0)
    values, vectors = values[kept], vectors[:, kept]
    back = vectors if len(kept) in (0, features) else _towards_spanning_features(vectors)
    basis = Basis(mean.float(), deviation.float(), (vectors / values.sqrt()).T.float())
    return basis, back.float()


def _towards_spanning_features(vectors: torch.Tensor) -> torch.Tensor:
    """With fewer components than features, the turn towards those that span the rest best."""
    # PyTorch has no pivoted QR.
    order = linalg.qr(vectors.T.cpu().numpy(), mode="r", pivoting=True)[1]
    left, _, right = torch.linalg.svd(vectors[np.sort(order[: vectors.shape[1]]).tolist()])
    return left @ right


def gaussianity(components: torch.Tensor, correlation_time: float) -> float:
    """The p-value of the Jarque–Bera statistics of white (component, sample) data, summed."""
    (count, samples), total = components.shape, components.new_zeros(())
    for rows in components.split(max(1, chunk_pixels(components.device) // samples)):
        centred = rows - rows.mean(1, keepdim=True)
        squares = centred * centred
        variance = squares.mean(1)
        skewness = (squares * centred).mean(1) / variance**1.5
        excess_kurtosis = (squares * squares).mean(1) / variance**2 - 3
        total += (skewness**2 / 6 + excess_kurtosis**2 / 24).sum()
    return float(special.chdtrc(2 * count, float(total) * samples / correlation_time))
