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
    # Several times, as a hot pixel may lie in another's stencil.
    for _ in range(6):
        maps = maps - hot * _misfit(maps)
    return maps


def _peaks(misfit: np.ndarray, least: np.ndarray) -> np.ndarray:
    size = np.abs(misfit)
    return (size > least) & (size == ndimage.maximum_filter(size, 3))


def find_hot_pixels(maps: np.ndarray) -> np.ndarray:
    """The pixels of (group, channel, row, column) maps that stand out in every group of frames,
    and whose repair leaves their surroundings smooth."""
    hot = np.zeros(maps.shape[2:], bool)
    for groups in maps.swapaxes(0, 1):
        image, misfits = groups.mean(axis=0), _misfit(groups)
        misfit = misfits.mean(axis=0)
        least = np.maximum(
            10 * np.median(np.abs(misfit)),
            np.sqrt(
                16 * ndimage.uniform_filter(misfits.var(axis=0), 3).clip(0)
                + 4 * misfits.var(axis=0)
            ),
        )
        spikes = _peaks(misfit, least)
        # A hot pixel hides a hot neighbour until it has been repaired.
        spikes |= _peaks(
            _misfit(repair(image, spikes)),
            np.maximum(least, 0.3 * ndimage.maximum_filter(np.abs(misfit), 5)),
        )
        before, after = (
            ndimage.uniform_filter(errors**2, 5)
            for errors in (misfit, _misfit(repair(image, spikes)))
        )
        floor = 2 * np.median(before)
        hot |= spikes & (after < 0.1 * before + floor) & (before > floor)
    return hot
