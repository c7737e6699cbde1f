"""A first look at frames at rest: maps of their mean, deviation and local correlation."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch

from scatterscope.core.progress import track
from scatterscope.scene.transforms import Transform, floored
from scatterscope.scene.view import View
from scatterscope.stats.blocks import BLOCKS

GROUPS = 4


@dataclass(frozen=True, eq=False)
class Survey:
    """Maps of the transformed frames. Their differences between `GROUPS` tell their noise.

    `means` is (block, row, column). `variances`, and `correlations` between neighbouring pixels,
    are (group, row, column) and taken within blocks, so that drift stays out of them.
    `brightness` is the mean frame before the transform.
    """

    means: np.ndarray
    variances: np.ndarray
    correlations: np.ndarray
    brightness: np.ndarray

    @cached_property
    def mean(self) -> np.ndarray:
        return self.means.mean(axis=0, dtype=float)

    @cached_property
    def deviation(self) -> np.ndarray:
        return floored(np.sqrt(self.variances.mean(axis=0)))

    @property
    def live(self) -> np.ndarray:
        """The pixels that vary at all."""
        return self.variances.mean(axis=0) > 1e-4 * self.deviation**2

    @property
    def roughness(self) -> float:
        """The typical variance of the sampling error in ln σ. It is large where counts are rare."""
        return float(np.median(self.maps()[:, 1].var(axis=0, ddof=1)[self.live]) / GROUPS)

    def maps(self) -> np.ndarray:
        """(group, [mean, log deviation, correlation], row, column)."""
        means = self.means.reshape(-1, GROUPS, *self.mean.shape).mean(axis=0)
        excess = (self.variances - self.variances.mean(axis=0)) / self.deviation**2
        return np.stack([means, np.log(self.deviation) + excess / 2, self.correlations], axis=1)


def survey(view: View, transform: Transform, description: str) -> Survey:
    """Survey the start of each block: enough frames to find any target that has a useful bound."""
    pixels, lag = view.shape[0] * view.shape[1], view.stride
    blocks = BLOCKS if len(view) >= 4 * BLOCKS else GROUPS
    most = int(np.clip(2e8 / pixels, 400, 20_000)) // blocks
    zeros = partial(torch.zeros, device=view.device)
    means, brightness = zeros((blocks, *view.shape)), zeros(view.shape, dtype=torch.float64)
    # The products of each pixel with itself, and with its neighbours across and down.
    products, counts = zeros((GROUPS, 3, *view.shape)), np.zeros(GROUPS)

    def multiply(values: torch.Tensor) -> torch.Tensor:
        others = (values, values.roll(-lag, -1), values.roll(-lag, -2))
        return torch.stack([(values * other).sum(0) for other in others])

    for index in track(range(blocks), description):
        frames = range(index * len(view) // blocks, (index + 1) * len(view) // blocks)[:most]
        group, origin, total = index % GROUPS, zeros(()), zeros(())
        for number, chunk in enumerate(view.chunks(frames)):
            light = torch.as_tensor(chunk, device=view.device)
            brightness += light.sum(0) / (len(frames) * blocks)
            values = transform(light)
            origin = origin if number else values[:1].clone()
            total = values.sub_(origin).sum(0, keepdim=True) + total
            products[group] += multiply(values)
        mean = total / len(frames)
        products[group] -= len(frames) * multiply(mean)
        means[index] = (mean + origin)[0]
        counts[group] += len(frames) - 1
    variances, across, down = products.cpu().numpy().swapaxes(0, 1) / counts[:, None, None]
    variances = variances.clip(min=0)
    deviation = floored(np.sqrt(variances.mean(axis=0)))
    correlation = sum(
        product / (deviation * np.roll(deviation, -lag, axis))
        for product, axis in ((across, -1), (down, -2))
    )
    rim = ((0, 0), (0, lag), (0, lag))
    correlation = np.pad(np.asarray(correlation)[:, :-lag, :-lag] / 2, rim, mode="edge")
    return Survey(means.cpu().numpy(), variances, correlation, brightness.cpu().numpy())
