"""How far the slope of the target's maps can be trusted."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from scatterscope.scene.derivative import gradient
from scatterscope.scene.targets import Baseline, Target

#: Above this `sharp`, the stencil errs by more than a few percent. A spot with σ = 0.9 px has it.
SHARPEST = 0.012
#: Above this `static`, too little of the slope is the target's for a correction.
MOST_STATIC = 0.3
#: Above this `fine_static`, a template would match the static pattern as well as the target.
FAINT_STATIC = 0.01
#: Up to this `slope_doubt`, targets that really moved gave slopes within 3% of the computed ones.
MOST_DOUBT = 0.022


@dataclass(frozen=True, eq=False)
class SlopeShares:
    """Shares of the target's squared slope.

    `sharp` is that on which a short and a long stencil disagree. `static` and `fine_static` are
    those of the pattern around the target, smoothed and as it is. `baseline` is that of the smooth
    baseline, `at_rim` that in the frame's outermost pixels, and `pattern` the background's own.
    """

    sharp: float = 0.0
    static: float = 0.0
    fine_static: float = 0.0
    baseline: float = 0.0
    at_rim: float = 0.0
    pattern: float = 0.0
    #: The stencils' squared disagreement on ∂μ/σ and ∂σ/σ, as (direction, 2, row, column).
    disagreement: np.ndarray | None = None

    @property
    def learnable(self) -> bool:
        """A network would learn to recognise a static pattern, and its maps are sharper than the
        target's, so they go wrong sooner: at about σ = 1.2 px."""
        return self.sharp <= 0.003 and self.fine_static <= FAINT_STATIC and self.pattern <= 0.05


def _halves(maps: np.ndarray) -> np.ndarray:
    return np.stack([maps[::2].mean(axis=0), maps[1::2].mean(axis=0)])


def _energy(slopes: np.ndarray) -> np.ndarray:
    """The square of (direction, half, channel, row, column) slopes, free of their noise."""
    return (slopes[:, 0] * slopes[:, 1]).sum(axis=(0, 1))


def assess(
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
        disagreement=local.clip(min=0) * live,
        # A gain pattern grows with the light, so it may be stronger under the target.
        sharp=float((doubt - 2 * static_doubt - 2 * error) / total),
        static=static_share(_energy(gradient(smooth) / unit)),
        fine_static=static_share(energy),
        baseline=float(abs(_energy(gradient(raw) / unit)[support].sum() / total - 1)),
        pattern=float(pattern),
        at_rim=float(energy[support & ~inner].sum() / total),
    )


def slope_doubt(
    score: torch.Tensor, u: torch.Tensor, disagreement: np.ndarray, information: np.ndarray
) -> float:
    """The share of its slope that a (sample, [x, y]) `score` of `u` may owe to stencil errors.

    Smooth speckle has hardly any noise at the pixel scale, so a score can weight that scale heavily
    and turn a small error into much false information. A score that amplifies nothing cannot.
    """
    shares = [0.0]
    for axis in np.flatnonzero(information > 0):
        (response,) = torch.autograd.grad(score[:, axis].sum(), u, retain_graph=True)
        # Products of two halves of the samples leave out the noise of the mean response.
        first, second = (
            torch.stack([r.mean(0), (r * v).mean(0)])
            for r, v in zip(response.chunk(2), u.chunk(2), strict=True)
        )
        weights = (first * second).detach().cpu().numpy()
        if weights[0].sum() > 2 * information[axis]:
            shares.append(np.sqrt(max(0, (weights * disagreement[axis]).sum())) / information[axis])
    return float(max(shares))
