"""The background as a function of time."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

PAPER_WINDOW = 5000
ORDER = 3
STEPS_PER_WINDOW = 25
CACHE_BYTES = 2**27

_POWER = np.arange(ORDER + 1)
_BINOMIAL = np.array([[math.comb(n, k) for k in _POWER] for n in _POWER])


def default_window(times: np.ndarray) -> int:
    """The paper's window, or an eighth of a shorter recording, but at least 250 background frames.

    The fit's noise adds 2.25 / (frames in the window) to a frame's variance: under 1% at 250.
    """
    span = int(times[-1] - times[0] + 1)
    return max(min(PAPER_WINDOW, span // 8), math.ceil(250 * span / len(times)))


class SavitzkyGolay:
    """Each pixel's cubic in time, fitted to the background frames in a moving window.

    The window advances by 1/25 of its length, so that a fit needs only the moments Σ tᵏ frame of
    25 blocks and not the frames themselves. At either end it stays inside the recording.
    `read(start, stop)` gives the background frames that were taken at `times[start:stop]`.
    """

    def __init__(
        self, read: Callable[[int, int], np.ndarray], times: np.ndarray, pixels: int, window: int
    ) -> None:
        self._read, self._times, self._pixels = read, times, pixels
        self._step = math.ceil(window / STEPS_PER_WINDOW)
        self._blocks = int(times[-1] - times[0]) // self._step + 1
        self._width = min(round(window / self._step) | 1, self._blocks)
        room = max(STEPS_PER_WINDOW + 2, CACHE_BYTES // (4 * (ORDER + 1) * pixels))
        self._moments = lru_cache(room)(self._block_moments)
        self._fit = lru_cache(1)(self._window_fit)

    def _powers(self, times: np.ndarray, block: float, length: int = 1) -> np.ndarray:
        """Powers of the time since the middle of `block`, in units of `length` blocks."""
        centred = ((times - self._times[0] + 0.5) / self._step - block - 0.5) / length
        return np.vander(centred, ORDER + 1, increasing=True)

    def _bounds(self, first: int, count: int) -> list[int]:
        edges = self._times[0] + self._step * np.array([first, first + count])
        return np.searchsorted(self._times, edges).tolist()

    def _block_moments(self, block: int) -> np.ndarray:
        start, stop = self._bounds(block, 1)
        moments = np.zeros((ORDER + 1, self._pixels), np.float32)
        size = max(1, 2**20 // self._pixels)
        for low in range(start, stop, size):
            high = min(low + size, stop)
            powers = self._powers(self._times[low:high], block).astype(np.float32)
            moments += powers.T @ self._read(low, high).reshape(high - low, -1)
        return moments

    def _window_fit(self, first: int) -> np.ndarray:
        """The (power, pixel) coefficients for the window that starts at block `first`."""
        middle = first + (self._width - 1) / 2
        start, stop = self._bounds(first, self._width)
        design = self._powers(self._times[start:stop], middle, self._width)
        inverse = np.linalg.pinv(design.T @ design)
        coefficients = np.zeros((ORDER + 1, self._pixels), np.float32)
        for block in range(first, first + self._width):
            # The binomial theorem moves the moments from the block's clock to the window's.
            shifted = _BINOMIAL * (block - middle) ** np.maximum(_POWER[:, None] - _POWER, 0)
            recentre = shifted / float(self._width) ** _POWER[:, None]
            coefficients += (inverse @ recentre).astype(np.float32) @ self._moments(block)
        return coefficients

    def subtract(self, frames: np.ndarray, times: np.ndarray) -> None:
        """Take the background at `times` from `frames`, in place."""
        blocks = (times - self._times[0]) // self._step
        firsts = np.clip(blocks - self._width // 2, 0, self._blocks - self._width)
        for first in np.unique(firsts).tolist():
            start, stop = np.searchsorted(firsts, [first, first + 1])
            powers = self._powers(times[start:stop], first + (self._width - 1) / 2, self._width)
            level = powers.astype(np.float32) @ self._fit(first)
            frames[start:stop] -= level.reshape(-1, *frames.shape[1:])
