"""How far the slope of the target's maps can be trusted."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scatterscope.scene.baseline import Baseline
from scatterscope.scene.derivative import gradient
from scatterscope.scene.targets import Target

#: Above this `sharp`, the stencil errs by more than a few percent. A spot with σ = 0.9 px has it.
SHARPEST = 0.012
#: Above this `static`, too little of the slope is the target's for a correction.
MOST_STATIC = 0.3
#: Above this `fine_static`, a template would match the static pattern as well as the target.
FAINT_STATIC = 0.01


@dataclass(frozen=True, eq=False)
class SlopeShares:
    """Shares of the target's squared slope.

    `sharp` is that on which a short and a long stencil disagree. `static` and `fine_static` are
    those of the pattern around the target, smoothed and as it is. `baseline` is that of the smooth
    baseline, `at_rim` that in the frame's outermost pixels, and `pattern` the background's own.
    `overlap` is the square of what the function of that name gives.
    """

    sharp: float = 0.0
    static: float = 0.0
    fine_static: float = 0.0
    baseline: float = 0.0
    at_rim: float = 0.0
    pattern: float = 0.0
    overlap: float = 0.0
    #: The stencils' squared disagreement on ∂μ/σ and ∂σ/σ, as (direction, 2, row, column).
    disagreement: np.ndarray | None = None

    @property
    def learnable(self) -> bool:
        """A network would learn to recognise a static pattern, and its maps are sharper than the
        target's, so they go wrong sooner: at about σ = 1.2 px."""
        return self.sharp <= 0.003 and self.fine_static <= FAINT_STATIC and self.pattern <= 0.05


def spot_width(light: np.ndarray, target: Target) -> float:
    """The least σ, along x or y, that the target's peak in `light` can have, given its noise."""
    image = light - np.median(light[target.clear] if target.clear.any() else light)
    row, column = np.unravel_index(
        (np.abs(image) * target.support)[1:-1, 1:-1].argmax(), np.subtract(image.shape, 2)
    )
    noise = 2 * image[target.clear].std() if target.clear.any() else 0.0
    patch = image[row : row + 3, column : column + 3]
    patch = patch / patch[1, 1] + noise / abs(patch[1, 1]) * 2
    beside = min(patch[1, 0] * patch[1, 2], patch[0, 1] * patch[2, 1])
    # Beside a Gaussian's peak, wherever that lies in its pixel, the product is exp(−1/σ²).
    return float((-np.log(np.clip(beside, 1e-9, 0.999))) ** -0.5)


def overlap(image: np.ndarray, target: Target) -> float:
    """The light at the target's border with another, over that at its peak."""
    if not target.clear.any():
        return 0.0
    light = np.abs(image - np.median(image[target.clear])) * target.support
    border = ~ndimage.binary_erosion(target.cell, border_value=1)
    return float(light[border].max(initial=0) / (light.max() + 1e-300))


def _halves(maps: np.ndarray) -> np.ndarray:
    return np.stack([maps[::2].mean(axis=0), maps[1::2].mean(axis=0)])


def _energy(slopes: np.ndarray) -> np.ndarray:
    """The square of (direction, half, channel, row, column) slopes, free of their noise."""
    return (slopes[:, 0] * slopes[:, 1]).sum(axis=(0, 1))


def slope_shares(
    maps: np.ndarray,
    background: np.ndarray | None,
    deviation: np.ndarray,
    target: Target,
    live: np.ndarray,
    stride: int,
) -> SlopeShares:
    """`maps` are a survey's, less `background`, which holds the background's own."""
    support, clear = target.support & live, target.clear & live
    unit = np.stack([deviation, *np.ones((2, *deviation.shape))])
    # Under the target, the pattern that surrounds it would lie in the target's own noise.
    steep = support * (1 if target.steepness is None else target.steepness + 1e-300)
    typical = np.average(deviation**-2.0, weights=steep + 1e-300) ** -0.5
    unit[0] = np.where(clear, np.maximum(deviation, typical), deviation)
    raw = _halves(maps)
    halves = raw - Baseline(target.clear, target.degree)(raw) if target.degree else raw

    def split(energy: np.ndarray) -> tuple[float, float, float]:
        """The sum over the support, what the surroundings would put there, and its error."""
        around = energy[clear] if clear.any() else np.zeros(1)
        error = around.std() * support.sum() * np.sqrt(4 / len(around) + 4 / max(1, support.sum()))
        return energy[support].sum(), max(0.0, around.mean() * support.sum()), error

    def static_share(energy: np.ndarray) -> float:
        inside, static, error = split(energy)
        return float(max(0, static - 2 * error) / max(inside, 1e-300))

    def disagreement(pair: np.ndarray) -> np.ndarray:
        return _energy((gradient(pair) - gradient(pair, 2)) / unit)

    energy = _energy(gradient(halves) / unit)
    total = max(energy[support].sum(), 1e-300)
    doubt, static_doubt, error = split(disagreement(halves))
    pattern = 0.0
    if background is not None:
        pattern = _energy(gradient(_halves(background)) / unit)[support].sum() / total
        static_doubt += max(0, disagreement(_halves(background))[support].sum()) / 2
    smooth = ndimage.gaussian_filter(halves, stride, axes=(2, 3))
    inner = ndimage.binary_erosion(np.ones_like(live))
    gaps = (gradient(halves) - gradient(halves, 2))[:, :, :2] / unit[:2]
    local = ndimage.gaussian_filter(gaps[:, 0] * gaps[:, 1], stride, axes=(2, 3))
    return SlopeShares(
        overlap=overlap(halves[:, 0].mean(axis=0), target) ** 2,
        disagreement=local.clip(min=0) * live,
        # A gain pattern grows with the light, so it may be stronger under the target.
        sharp=float((doubt - 2 * static_doubt - 2 * error) / total),
        static=static_share(_energy(gradient(smooth) / unit)),
        fine_static=static_share(energy),
        baseline=float(abs(_energy(gradient(raw) / unit)[support].sum() / total - 1)),
        pattern=float(pattern),
        at_rim=float(energy[support & ~inner].sum() / total),
    )
