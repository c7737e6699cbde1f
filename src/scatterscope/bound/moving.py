"""The part of a mean map's slope that belongs to the target."""

from dataclasses import dataclass

import numpy as np

from scatterscope.bound.derivative import gradient
from scatterscope.bound.hot_pixels import repair
from scatterscope.bound.target import Baseline


class Interplay:
    """How a static pattern b shows in a map where the target s lies on it.

    Maps are not additive: the root of b + s less the root of b still varies with b. So the map is
    fitted as a polynomial in s and b, and the slope that comes from b alone is static.
    """

    def __init__(self, target: np.ndarray, pattern: np.ndarray, support: np.ndarray) -> None:
        s = target / np.abs(target[support]).max()
        b = (pattern - pattern[support].mean()) / pattern[support].std()
        plain = [s**i for i in range(5)]
        mixed = [(i, j) for i in (1, 2, 3) for j in (1, 2)]
        design = np.stack([*plain, *(s**i * b**j for i, j in mixed)])[:, support].T
        # The penalty settles what the data cannot, as when the pattern is a ring round the target.
        penalty = np.diag([0.0] * len(plain) + [1e-2] * len(mixed))
        self.solver = np.linalg.pinv(np.vstack([design, penalty]))[len(plain) :, : len(design)]
        self.by_pattern = np.stack([s**i * j * b ** (j - 1) for i, j in mixed])
        self.pattern_slope, self.support = gradient(b), support

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        sensitivity = np.tensordot(maps[:, self.support] @ self.solver.T, self.by_pattern, 1)
        return self.pattern_slope[:, None] * sensitivity


@dataclass(frozen=True, eq=False)
class MovingPart:
    """Differentiates maps from which the background's own maps, if any, have been subtracted."""

    hot: np.ndarray
    baseline: Baseline | None
    interplay: Interplay | None

    def slope(self, maps: np.ndarray) -> np.ndarray:
        """∂/∂θ of (channel, row, column) maps as (parameter, ...). A map m(r − θ) gives −∇m."""
        maps = repair(maps, self.hot)
        if self.baseline is not None:
            maps = maps - self.baseline(maps)
        slope = -gradient(maps)
        return slope if self.interplay is None else slope + self.interplay(maps)
