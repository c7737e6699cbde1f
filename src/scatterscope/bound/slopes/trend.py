"""How each pixel's mean and deviation change with known parameters, and where they do."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage

from scatterscope.core.errors import InputError
from scatterscope.core.progress import track
from scatterscope.scene.design import Design
from scatterscope.scene.samples import Samples
from scatterscope.scene.transforms import Transform, floored
from scatterscope.scene.view import Window
from scatterscope.stats.blocks import thinned


@dataclass(frozen=True, eq=False)
class Trend:
    """Polynomials in the parameters, as (term, row, column) coefficients of a design.

    The transformed samples have the mean `mean`, and the deviation `deviation` × `scale`, whose
    constant term is 1. `evidence` holds the z-scores of the slopes of both.
    """

    transform: Transform
    mean: np.ndarray
    deviation: np.ndarray
    scale: np.ndarray
    evidence: np.ndarray
    device: torch.device

    def crop(self, window: Window) -> "Trend":
        maps = (self.mean, self.deviation, self.scale, self.evidence)
        mean, deviation, scale, evidence = (values[..., *window] for values in maps)
        return Trend(self.transform, mean, deviation, scale, evidence, self.device)

    def with_fixed_deviation(self) -> "Trend":
        scale = np.zeros_like(self.scale)
        scale[0] = 1
        return dataclasses.replace(self, scale=scale)

    @cached_property
    def _on_device(self) -> list[torch.Tensor]:
        maps = self.mean, self.scale, self.deviation
        return [torch.as_tensor(m, dtype=torch.float32, device=self.device) for m in maps]

    def standardise(self, frames: torch.Tensor, terms: torch.Tensor) -> torch.Tensor:
        """u = (T − μ(θ))/σ(θ), for samples whose design rows are `terms`."""
        *polynomials, deviation = self._on_device
        mean, scale = (torch.tensordot(terms.float(), maps, 1) for maps in polynomials)
        return self.transform(frames).sub_(mean).div_(scale.clamp_(min=0.1).mul_(deviation))

    def motion(self, terms: list[int]) -> np.ndarray:
        """(term, [a, b], row, column): a unit of each term changes u by a + b u."""
        return np.stack([self.mean[terms] / self.deviation, self.scale[terms]], axis=1)

    def focus(self) -> np.ndarray | None:
        """Where the slopes are well above their noise, or None if that is nowhere."""
        scores = []
        for scale in (0, 1, 2):
            smooth = ndimage.gaussian_filter(self.evidence, scale, axes=(1, 2), mode="constant")
            # A low quantile tells the noise even if the signal covers half of the frame.
            level = np.quantile(np.abs(smooth), 0.25, axis=(1, 2), keepdims=True) / 0.32
            scores.append(np.abs(smooth) / (level + 1e-12))
        z = np.concatenate(scores)
        if z.max() < 7:
            return None
        # The other lobe of a slope may just miss the threshold, so less is asked near what met it.
        around = ndimage.distance_transform_edt(z.max(axis=0) < 7) < 14
        return (z**2 * (z > 3.5)).sum(axis=0) * around


def fit_trend(
    samples: Samples, design: Design, transform: Transform, device: torch.device
) -> Trend:
    """Regress the transformed samples on the design, and then the size of what is left."""
    pixels = samples.shape[0] * samples.shape[1]
    index = thinned(design.members, int(np.clip(1e8 / pixels, 1000, 40_000)))
    matrix = design.matrix(index)
    inverse = np.linalg.pinv(matrix.T @ matrix)

    def summed(description: str, about: torch.Tensor | None = None) -> np.ndarray:
        """Each term's sum of the samples, or of their distances from the polynomial `about`."""
        total = torch.zeros((len(inverse), pixels), dtype=torch.float64, device=device)
        for piece, frames in track(samples.chunks(index, device), description):
            terms = total.new_tensor(design.matrix(piece))
            values = transform(torch.as_tensor(frames, device=device)).flatten(1).double()
            total.addmm_(terms.T, values if about is None else (values - terms @ about).abs_())
        return total.cpu().numpy()

    mean = inverse @ summed("Surveying the means")
    # A Gaussian's deviation is 1.25 times its mean absolute deviation.
    sums = 1.25 * summed("Surveying noise", torch.as_tensor(mean, device=device))
    spread, overall = inverse @ sums, sums[0] / len(index)
    live = overall > 1e-9 * np.abs(mean[0])
    if not live.any():
        raise InputError(
            f"{samples.name}: the samples are constant, so they show no noise to take a bound "
            "from. Give the single frames of a recording, not copies of one."
        )
    deviation = np.where(live, np.maximum(spread[0], overall / 4), 0).reshape(samples.shape)
    deviation = floored(deviation) if samples.image else np.where(deviation > 0, deviation, 1)
    scale = spread / deviation.ravel()
    scale[0] = 1
    errors = np.sqrt(np.diag(inverse)[design.linear, None])
    slopes = [mean[design.linear] / deviation.ravel(), scale[design.linear] / 0.75]
    evidence = (np.stack(slopes) / errors).reshape(-1, *samples.shape)
    shape = (-1, *samples.shape)
    return Trend(transform, mean.reshape(shape), deviation, scale.reshape(shape), evidence, device)
