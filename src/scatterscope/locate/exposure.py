"""Bringing frames to the exposure that a network was trained at.

A frame's exposure shows in the spread of its pixels, which no offset of the camera changes. Frames
whose spread is within that of the training frames are left exactly as they are.
"""

from dataclasses import dataclass

import numpy as np

#: Beyond this factor a frame shows something else, and is not rescaled.
_FURTHEST = 4.0


@dataclass(frozen=True, eq=False)
class Exposure:
    """The usual `level`, the logarithm of the usual `spread`, and the `tolerance` of that.

    Each is a pair: with the background in, and without it.
    """

    level: np.ndarray
    spread: np.ndarray
    tolerance: np.ndarray

    @classmethod
    def of(cls, prepared: np.ndarray, background: np.ndarray | float) -> "Exposure":
        both = np.stack([prepared + np.float32(background), prepared])
        spreads = np.log(both.std(axis=(2, 3)) + 1e-30)
        middle = np.median(spreads, axis=1)
        tolerance = np.maximum(7 * np.median(np.abs(spreads - middle[:, None]), axis=1), 0.15)
        return cls(np.median(both.mean(axis=(2, 3)), axis=1), middle, tolerance)

    def matched(
        self, prepared: np.ndarray, background: np.ndarray | float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The frames at the usual exposure, and what their σ must be multiplied by.

        `background` is the training's own, which was taken off them, or None if a newer one was.
        """
        kind = int(background is None)
        under = np.float32(0 if background is None else background)
        light = prepared + under
        change = np.log(light.std(axis=(1, 2)) + 1e-30) - self.spread[kind]
        other = (np.abs(change) > self.tolerance[kind]) & (np.abs(change) < np.log(_FURTHEST))
        widening = np.ones(len(prepared))
        if not other.any():
            return prepared, widening
        gain, level = np.exp(change[other]), light[other].mean(axis=(1, 2))
        matched = prepared.copy()
        matched[other] = (light[other] - level[:, None, None]) / gain[:, None, None]
        matched[other] += self.level[kind] - under
        if not kind and self.level[0] > 0:
            # Photon noise grows more slowly than the light, and the target with the light.
            signal = (level / self.level[0] / gain).clip(np.minimum(gain, 1), np.maximum(gain, 1))
            widening[other] = signal**-0.5
        return matched, widening
