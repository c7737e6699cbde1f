"""What a parameter does to the frames: does it shift them, and does it change their brightness?

A laser's power changes between two positions of a stage, and that tells nothing about the position.
So where the effect is a shift, a change of brightness that the shift does not explain is left out.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scatterscope.scene.background import decoys
from scatterscope.scene.shift import shift_slopes
from scatterscope.stats.jackknife import others, standard_error

#: An effect is a shift if one explains this much of it, brightness aside, and plainly none below
#: the second share.
MOSTLY, HARDLY = 0.7, 0.2


@dataclass(frozen=True, eq=False)
class Effects:
    """For each parameter: the share of its effect that a shift explains, whether that shift is
    about one pixel for each unit, and whether the total light changes with it.

    `brightness` is (block, parameter, row, column): the part of the slopes that is brightness and
    floor, beside the shift if there is one. `bare` is the share of the squared slopes without it.
    """

    shift_share: np.ndarray
    pixels_per_unit: np.ndarray
    #: The size of the fitted shift, in pixels for each unit, whether or not it stands out.
    rate: np.ndarray
    light_changes: np.ndarray
    brightness: np.ndarray
    bare: np.ndarray

    @property
    def is_shift(self) -> np.ndarray:
        return self.shift_share > MOSTLY


def _energy(maps: np.ndarray) -> np.ndarray:
    """(block, parameter) terms whose mean is the squared (block, parameter, pixel) maps."""
    return (maps * others(maps)).sum(axis=-1, dtype=float)


def find_effects(
    slopes: np.ndarray,
    mean: np.ndarray,
    static: np.ndarray | None,
    weights: np.ndarray,
    image: bool,
) -> Effects:
    """From (block, parameter, row, column) `slopes` of `mean`, which lies on `static`."""
    lights = [np.ones_like(mean), mean - mean.min()] + (
        [] if static is None else [static - static.min()]
    )
    shifts = list(shift_slopes(mean - (0 if static is None else static))) if image else []
    patterns = np.stack([*shifts, *lights])

    def seen(maps: np.ndarray) -> np.ndarray:
        # Smoothing keeps the noise of the mean's slopes from hiding a shift.
        maps = ndimage.gaussian_filter(maps, 0.8 * image, axes=(-2, -1)) * weights
        return maps.reshape(*maps.shape[:-2], -1).astype(float)

    design, values = seen(patterns), seen(slopes)
    scale = np.linalg.norm(design, axis=1, keepdims=True) + 1e-300

    def fitted(first: int) -> np.ndarray:
        return values @ np.linalg.pinv(design[first:] / scale[first:], 1e-5) / scale[first:, 0]

    joint, moved = fitted(0), len(shifts)
    rest = _energy(values - joint[..., moved:] @ design[moved:])
    left = _energy(values - joint @ design).mean(axis=0)
    # A parameter that only changes the brightness leaves nothing for a shift to explain.
    real = (rest.mean(axis=0) > 6 * standard_error(rest)) & (
        rest.mean(axis=0) > 0.003 * _energy(values).mean(axis=0)
    )
    share = np.where(real, 1 - left / (np.abs(rest.mean(axis=0)) + 1e-300), 0) * image

    # Static structure hides a shift from that share, but not from the slopes' overlap with it.
    pace, average = np.zeros(len(share)), values.mean(axis=0)
    if image:
        overlap = np.linalg.norm(average @ design[:2].T, axis=1)
        chance = np.sqrt(
            np.mean([(average @ seen(d).T) ** 2 for d in decoys(patterns[:2])], axis=(0, 2))
        )
        pace = np.where(
            overlap > 4 * chance, np.abs(_energy(values).mean(axis=0)) / (overlap + 1e-300), 0
        )

    amounts = np.where((share > MOSTLY)[:, None], joint[..., moved:], fitted(moved))
    bare = _energy(values - amounts @ design[moved:]).mean(axis=0) / (
        np.abs(_energy(values).mean(axis=0)) + 1e-300
    )
    totals = (slopes * (weights > 0)).sum(axis=(2, 3), dtype=float)
    changes = np.abs(totals.mean(axis=0)) > 5 * standard_error(totals)
    brightness = np.tensordot(amounts, patterns[moved:], 1).astype(np.float32)
    rate = np.linalg.norm(joint[..., :moved].mean(axis=0), axis=1)
    return Effects(share, pace, rate, changes, brightness, bare.clip(0, 1))
