"""Clipping that sets in abruptly. It puts a kink into the mean maps, where they have no slope."""

import numpy as np
from scipy import ndimage, special

#: Standard deviations by which the light may pass the limit from one pixel to the next.
STEEPEST = 2.9


def abruptly_clipped(frames: np.ndarray) -> np.ndarray:
    """The pixels at the rim of a plateau, at which frames sit at their highest or lowest value.

    Speckle reaches its limit gradually, in ever more of the frames, and has no such rim.
    """
    spread = ndimage.maximum_filter(frames.std(axis=0), 3)
    rim = np.zeros(frames.shape[1:], bool)
    for limit in (frames.max(axis=0), frames.min(axis=0)):
        # Removing a background that changes leaves equal counts only nearly equal.
        share = (np.abs(frames - limit) <= 0.03 * spread).mean(axis=0)
        # Single pixels and columns that are stuck are faults, and no plateau.
        depth = ndimage.grey_opening(special.ndtri(share.clip(0.005, 0.995)), 2)
        lowest = ndimage.minimum_filter(depth, footprint=ndimage.generate_binary_structure(2, 1))
        rim |= depth - lowest > STEEPEST
    return rim
