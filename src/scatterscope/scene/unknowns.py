"""What is unknown in each frame: the parameters themselves, the brightness and the floor.

They are fitted to the residuals by weighted least squares. What they vary by beyond the noise is
then taken out, and no more, so that the residuals keep the statistics of pure noise.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from scatterscope.scene.spline import principal_series

#: Frames with a shorter side than this are vectors: their pixels have no neighbours.
SMALLEST_IMAGE = 7
#: So many patterns can be set apart as common modes, such as focus. A medium has more.
MOST_MODES = 4


@dataclass(frozen=True, eq=False)
class Fitted:
    """A recording less its fitted mean. Maps are (frame, row, column).

    `mean`, and the (frame, direction, row, column) that `slopes(index)` gives, have one frame only
    if all share it. The slopes are those of the parameters, and then of any other shifts.
    `times` are the frames' places in the recording, `block` their blocks of time, and `order` sorts
    them so that neighbours are alike. `misfits` is (frame, term): functions of time whose
    patterns are errors of the mean, and not noise.
    """

    residuals: np.ndarray
    mean: np.ndarray
    slopes: Callable[[np.ndarray], np.ndarray]
    live: np.ndarray
    times: np.ndarray
    block: np.ndarray
    order: np.ndarray
    misfits: np.ndarray | None = None

    @property
    def is_image(self) -> bool:
        return min(self.live.shape) >= SMALLEST_IMAGE


@dataclass(frozen=True, eq=False)
class Unknowns:
    """(frame, unknown) `values` of the slopes' parameters, then of brightness and floor, and their
    (frame, unknown, unknown) `errors` for independent pixels. Brightness pivots at `level`."""

    values: np.ndarray
    errors: np.ndarray
    level: float

    def flicker(self, frames: float) -> np.ndarray:
        """The covariance of brightness and floor, as far as so many independent frames show it."""
        root = np.linalg.cholesky(self.errors[:, -2:, -2:].mean(axis=0))
        sizes, axes = np.linalg.eigh(np.cov(np.linalg.solve(root, self.values[:, -2:].T)))
        beyond = np.where(sizes > (1 + 3 / np.sqrt(frames)) ** 2, sizes - 1, 0)
        return (root @ axes) * beyond @ (root @ axes).T


def directions(
    slopes: np.ndarray, mean: np.ndarray, level: float, weights: np.ndarray
) -> np.ndarray:
    """(frame, unknown, pixel): the slopes, then those of brightness and floor, in units of σ."""
    count = max(len(slopes), len(mean), len(weights))
    maps = np.empty((count, slopes.shape[1] + 2, *mean.shape[1:]), np.float32)
    maps[:, :-2], maps[:, -2], maps[:, -1] = slopes, mean - level, 1
    maps *= weights[:, None]
    return maps.reshape(*maps.shape[:2], -1)


def inverse_factor(design: np.ndarray) -> np.ndarray:
    """L⁻¹ for LLᵀ = DDᵀ of each frame's `design`. Directions may be empty, or repeat others."""
    gram = (design @ design.mT).astype(float)
    diagonal = np.einsum("nii->ni", gram)
    diagonal += 1e-5 * diagonal + 1e-30
    return np.linalg.inv(np.linalg.cholesky(gram))


def _own(maps: np.ndarray, index: np.ndarray) -> np.ndarray:
    return maps if len(maps) == 1 else maps[index]


def fit_unknowns(
    fitted: Fitted, z: np.ndarray, weights: np.ndarray, spectrum: np.ndarray | None = None
) -> tuple[Unknowns, np.ndarray, np.ndarray]:
    """The unknowns in `z`, the residuals times `weights`; `z` without them; and their part of `z`,
    brought down to the size of noise, whose cosines have the variances `spectrum`."""
    level = float(fitted.mean[0][fitted.live].min())
    bare, kept = np.empty((2, len(z), z[0].size), np.float32)
    size = int(np.clip(2**19 // z[0].size, 40, 400))
    values, errors = [], []
    for index in np.array_split(fitted.order, max(1, len(z) // size)):
        design = directions(
            fitted.slopes(index), _own(fitted.mean, index), level, _own(weights, index)
        )
        inverse, pixels = inverse_factor(design), z[index].reshape(len(index), -1)
        shared = len(design) == 1
        products = pixels @ design[0].T if shared else (design @ pixels[..., None])[..., 0]
        scores = (inverse @ products[..., None])[..., 0]
        excess = np.sqrt((scores**2).mean(axis=0)).clip(min=1)
        if spectrum is not None:
            axes = (inverse[len(design) // 2] @ design[len(design) // 2]).reshape(
                -1, *spectrum.shape
            )
            usual = (fft.dctn(axes, axes=(1, 2), norm="ortho") ** 2 * spectrum).sum(axis=(1, 2))
            excess = np.sqrt((scores**2).mean(axis=0) / (usual + 1e-9)).clip(min=0.1)
        small = scores / excess
        steps = (np.stack([scores, small], axis=1) @ inverse).astype(np.float32)
        parts = (steps.swapaxes(0, 1) @ design[0]) if shared else (steps @ design).swapaxes(0, 1)
        bare[index], kept[index] = pixels - parts[0], parts[1]
        values.append((scores[:, None] @ inverse)[:, 0])
        errors.append(np.broadcast_to(inverse.mT @ inverse, (len(index), *inverse.shape[1:])))
    back = np.argsort(fitted.order)
    unknowns = Unknowns(np.concatenate(values)[back], np.concatenate(errors)[back], level)
    return unknowns, bare.reshape(z.shape), kept.reshape(z.shape)


def move_modes(fitted: Fitted, bare: np.ndarray, kept: np.ndarray) -> None:
    """Take the mean's misfits out of `bare`. If all but a few common modes are then white, move
    those to `kept`, at the size of noise."""
    values, count = bare.reshape(len(bare), -1), len(bare)
    if fitted.misfits is not None:
        basis = np.linalg.qr(fitted.misfits)[0].astype(np.float32)
        values -= basis @ (basis.T @ values)
        values *= np.sqrt(count / (count - basis.shape[1]))
    few = values[:: max(1, min(values.size // 2_000_000, count // 300))]
    scores, patterns = principal_series(few, MOST_MODES + 1)
    variances = (scores**2).mean(axis=0)
    # The largest variance that white noise shows by chance (Marchenko and Pastur).
    edge = (1 + np.sqrt(fitted.live.sum() / len(few))) ** 2
    strong = variances > 1.5 * max(edge, variances[-1])
    if variances[-1] < 1.5 * edge and strong.any():
        scores, patterns = values @ patterns[:, strong], patterns[:, strong].T
        values -= scores @ patterns
        kept += (scores / np.sqrt(variances[strong]) @ patterns).reshape(kept.shape)


def misfitting_frames(fitted: Fitted, weights: np.ndarray, parameters: int) -> np.ndarray:
    """The frames that fit far worse than their neighbours: the worst, which may spoil the others.

    So do those whose first so many `parameters` lie far from their labels.
    """
    unknowns, z, _ = fit_unknowns(fitted, fitted.residuals * weights, weights)
    pixels = z.reshape(len(z), -1)[fitted.order]
    scores = unknowns.values / np.sqrt(np.einsum("nii->ni", unknowns.errors))
    sizes = np.column_stack(
        [
            np.linalg.norm(pixels, axis=1),
            np.abs(pixels).max(axis=1),
            np.abs(scores[fitted.order][:, [*range(parameters), -2]]),
        ]
    )
    # Few values can all be fitted away, so no size counts as usual that is below one deviation.
    usual = ndimage.median_filter(sizes, (41, 1), mode="mirror")
    sizes /= np.maximum(
        usual, np.maximum([1, 1.5, *[0.5] * (parameters + 1)], np.median(sizes, axis=0) / 2)
    )
    # The limit grows with the weight of the tail. For a Gaussian score it is eight deviations.
    limit = np.quantile(sizes, 0.9, axis=0).clip(min=1) ** [5.5, 5.5, *[2.8] * parameters, 4]
    worst = (
        sizes
        / np.maximum(
            limit,
            [
                1.3 + 8 / np.sqrt(max(1, fitted.live.sum() - len(scores.T))),
                4,
                *[12] * (parameters + 1),
            ],
        )
    ).max(axis=1)
    found = np.zeros(len(z), bool)
    found[fitted.order] = worst > max(1, worst.max() / 2, 1.5 * worst[worst <= 1].max(initial=0))
    return found
