"""How a static pattern shows through the target that lies on it."""

import numpy as np

from scatterscope.bound.derivative import gradient
from scatterscope.bound.scene import Stream
from scatterscope.bound.view import Window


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


def find_interplay(
    frames: Stream, background: Stream, window: Window, support: np.ndarray
) -> Interplay | None:
    """None if the background's mean and deviation have no pattern above their noise."""
    maps = background.survey.maps()[:, :2, *window]
    variance = maps.mean(axis=0)[:, support].var(axis=1)
    noise = maps[:, :, support].var(axis=0, ddof=1).mean(axis=1) / len(maps)
    channel = int(np.argmax(variance / (noise + 1e-30)))
    if variance[channel] <= 4 * noise[channel]:
        return None
    signal = (frames.survey.brightness - background.survey.brightness)[window]
    # Where the target outshines the pattern, the pattern's effect levels off.
    level = 2 * np.median(background.view.crop(window).pilot().std(axis=0))
    knee = max(np.abs(signal[support]).max() / 300, level)
    return Interplay(np.arcsinh(signal / knee), maps.mean(axis=0)[channel], support)
