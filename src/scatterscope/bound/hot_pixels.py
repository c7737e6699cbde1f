"""Single pixels that stand out of a mean map, and their repair. They never move with the target."""

import numpy as np
from scipy import ndimage

#: A pixel less its fourth-order interpolation from its row and its column.
_MISFIT = np.zeros((5, 5))
_MISFIT[2] += np.array([1, -4, 6, -4, 1]) / 12
_MISFIT[:, 2] += np.array([1, -4, 6, -4, 1]) / 12


def _misfit(maps: np.ndarray) -> np.ndarray:
    return ndimage.correlate(maps, _MISFIT.reshape((1,) * (maps.ndim - 2) + (5, 5)), mode="mirror")


def repair(maps: np.ndarray, hot: np.ndarray) -> np.ndarray:
    """(..., row, column) maps with the `hot` pixels interpolated from their neighbours."""
    if not hot.any():
        return maps
    # Twice, as a hot pixel may lie in another's stencil.
    for _ in range(2):
        maps = maps - hot * _misfit(maps)
    return maps


def find_hot_pixels(maps: np.ndarray) -> np.ndarray:
    """The pixels of (group, channel, row, column) maps that stand out in every group of frames,
    and whose repair leaves their surroundings smooth."""
    hot = np.zeros(maps.shape[2:], bool)
    for groups in maps.swapaxes(0, 1):
        image, misfits = groups.mean(axis=0), _misfit(groups)
        misfit = misfits.mean(axis=0)
        size = np.abs(misfit)
        spikes = (size > 10 * np.median(size)) & (size == ndimage.maximum_filter(size, 3))
        spikes &= size**2 > 16 * ndimage.uniform_filter(misfits.var(axis=0), 3) + 4 * misfits.var(
            axis=0
        )
        before, after = (
            ndimage.uniform_filter(errors**2, 5)
            for errors in (misfit, _misfit(repair(image, spikes)))
        )
        floor = 2 * np.median(before)
        hot |= spikes & (after < 0.1 * before + floor) & (before > floor)
    return hot
