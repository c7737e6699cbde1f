"""Clipping that sets in abruptly. It puts a kink into the mean maps, where they have no slope."""

import numpy as np
from scipy import ndimage, special

#: Standard deviations by which the light may pass the limit from one pixel to the next.
STEEPEST = 2.9


def abruptly_clipped(frames: np.ndarray, bad: np.ndarray) -> np.ndarray:
    """The pixels at the rim of a plateau, at which frames sit at their highest or lowest value.

    Speckle reaches its limit gradually, in ever more of the frames, and has no such rim.
    """
    spread = ndimage.maximum_filter(frames.std(axis=0), 3)
    cross = ndimage.generate_binary_structure(2, 1)

    def rim(limit: np.ndarray) -> np.ndarray:
        # Removing a background that changes leaves equal counts only nearly equal.
        share = (np.abs(frames - limit) <= 0.03 * spread).mean(axis=0)
        stuck = ~bad & (share > 0.5) & (frames.std(axis=0) < spread / 2)
        # Single pixels and columns that are stuck are faults, and no plateau.
        depth = ndimage.grey_opening(special.ndtri((share * ~bad).clip(0.005, 0.995)), 2)
        lowest = ndimage.minimum_filter(np.where(bad, np.inf, depth), footprint=cross)
        return stuck & (depth - lowest > STEEPEST)

    mean, variance = frames.mean(axis=0), frames.var(axis=0)
    rims = rim(frames.max(axis=0)) | rim(frames.min(axis=0))
    top = rims & (mean > (mean.max() + mean.min()) / 2)
    # Darkness is no clipping: towards it, the noise dies away together with the light.
    light = mean - mean.min()
    beside = ndimage.binary_dilation(rims & ~top, cross) & (variance > 0)
    bright = light > light.max() / 4
    fades = (
        variance[beside].sum() * light[bright].sum()
        <= 2 * light[beside].sum() * variance[bright].sum()
    )
    return top if fades else rims
