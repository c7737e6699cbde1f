"""A target that moves sideways during a scan: frame = response(θ), shifted, + noise.

Only the fitted mean is shifted. What its shift changes is taken off each frame, which leaves the
frame's noise as it was. Shifts are fitted to the residuals, so they average to nothing about each
label, and never take the place of one.
"""

import numpy as np
from scipy import ndimage

from scatterscope.scene.noise_law import Link, NoiseLaw
from scatterscope.scene.shift import PAD, shift_matrices, shift_slopes
from scatterscope.scene.unknowns import directions, inverse_factor

#: Below this rms, in pixels, a shift changes the frames linearly, and is one of their unknowns.
LINEAR = 0.04


def shifted_means(means: np.ndarray, shifts: np.ndarray, law: NoiseLaw) -> np.ndarray:
    """Each of the (frame, row, column) `means` at its own (x, y) shift."""
    link = Link(law.base - (knee := law.knee(10 * np.ptp(means) + 1e-30)), knee / 2, 0.5)
    roots = np.pad(link(means), ((0, 0), (PAD, PAD), (PAD, PAD)), mode="edge")
    down, across = (
        shift_matrices(side, values)[:, PAD:-PAD][which]
        for side, (values, which) in zip(
            roots.shape[1:],
            (np.unique(s, return_inverse=True) for s in shifts.T[::-1]),
            strict=True,
        )
    )
    return means + link.undone(down @ roots @ across.mT) - link.undone(link(means))


def lateral_steps(
    residuals: np.ndarray, means: np.ndarray, live: np.ndarray, law: NoiseLaw
) -> tuple[np.ndarray, np.ndarray]:
    """The (frame, [x, y]) shifts that the `residuals` from `means` hold, and their variances."""
    weights = (live / np.sqrt(law(means))).astype(np.float32)
    design = directions(shift_slopes(means), means, law.base, weights)
    inverse = inverse_factor(design)
    pixels = (residuals * weights).reshape(len(means), -1, 1)
    steps = (inverse.mT @ (inverse @ (design @ pixels)))[:, :2, 0]
    return steps, (inverse[..., :2] ** 2).sum(axis=1)


def jitters(steps: np.ndarray, errors: np.ndarray) -> bool:
    """Whether `lateral_steps` are beyond their errors, and too large to be linear."""
    return bool(
        (np.median(steps**2, axis=0) / 0.455 > 2.5 * np.median(errors, axis=0) + LINEAR**2).any()
    )


def is_white(residuals: np.ndarray, means: np.ndarray, live: np.ndarray, law: NoiseLaw) -> bool:
    """Whether the `residuals` of neighbouring pixels are independent where the `means` slope.

    Speckle, unlike motion, is still correlated once it has been aligned.
    """
    weights = live / np.sqrt(law(means))
    steepness = (shift_slopes(means) ** 2).sum(axis=1) * weights**2
    z = residuals * weights * np.sqrt(ndimage.uniform_filter(steepness, 3, axes=(1, 2)).clip(min=0))
    neighbours = (z[:, 1:] * z[:, :-1]).sum() + (z[..., 1:] * z[..., :-1]).sum()
    return bool(neighbours / 2 < 0.25 * (z * z).sum())


def next_shifts(shifts: np.ndarray, steps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The shifts to apply next. As in `alignment`, the share that is noise stays out."""
    total = shifts + steps.clip(-0.7, 0.7)
    motion = np.maximum((total**2).mean(axis=0) - np.median(errors, axis=0), 0)
    share = 1 - np.sqrt(errors / (errors + motion))
    return np.round((share * total).clip(-PAD + 0.5, PAD - 0.5) * 64) / 64
