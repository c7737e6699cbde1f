"""How a static pattern shows through the target that lies on it."""

import numpy as np
from scipy import ndimage

from scatterscope.scene.at_rest import Stream
from scatterscope.scene.derivative import gradient
from scatterscope.scene.view import Window


class Interplay:
    """How a static pattern b shows in a map where the target s lies on it.

    Maps are not additive: the root of b + s less the root of b still varies with b. So the map is
    fitted as a polynomial in s and b. Of the slope of a term sⁱbʲ, the target's motion gives only
    bʲ ∇sⁱ. The rest is static, and is taken as a difference of stencils: on a pixel-sharp pattern
    those obey no chain rule.
    """

    def __init__(
        self, target: np.ndarray, pattern: np.ndarray, support: np.ndarray, degree: int
    ) -> None:
        s = target / np.abs(target[support]).max()
        b = np.tanh((pattern - pattern[support].mean()) / (2 * pattern[support].std()))
        powers = [(s**i, np.cos(j * np.arccos(b))) for i in (1, 2, 3) for j in range(1, degree + 1)]
        plain = [gradient(s**i) for i in range(1, 5)]
        mixed = [gradient(of_s * of_b) for of_s, of_b in powers]
        # Slopes are fitted, and not maps: what the polynomial misses of a smooth target would
        # otherwise be taken up by chance in the pattern's steep terms.
        design = np.stack([*plain, *mixed])[..., support].reshape(len(plain + mixed), -1).T
        # The penalty settles what the data cannot, as when the pattern is a ring round the target.
        penalty = np.diag([0.0] * len(plain) + [3e-3] * len(mixed))
        self.solver = np.linalg.pinv(np.vstack([design, penalty]))[len(plain) :, : len(design)]
        self.static = np.stack(mixed) - np.stack([of_b * gradient(of_s) for of_s, of_b in powers])
        self.terms, self.support = np.stack([of_s * of_b for of_s, of_b in powers]), support

    def _coefficients(self, slopes: np.ndarray) -> np.ndarray:
        return np.hstack(list(slopes[..., self.support])) @ self.solver.T

    def without_pattern(self, image: np.ndarray) -> np.ndarray:
        return image - np.tensordot(self._coefficients(gradient(image[None]))[0], self.terms, 1)

    def __call__(self, slopes: np.ndarray) -> np.ndarray:
        """The static part of the (direction, map, row, column) `slopes` of maps."""
        return np.tensordot(self._coefficients(slopes), self.static, 1).swapaxes(0, 1)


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
    pattern = maps.mean(axis=0)[channel]
    signal = (frames.survey.brightness - background.survey.brightness)[window]
    # A pattern of gain is in the target's own light as well, and must not count as part of s.
    rough = ndimage.gaussian_filter(signal, 2 * frames.view.stride)
    signal = Interplay(rough, pattern, support, 2).without_pattern(signal)
    signal = ndimage.gaussian_filter(signal, 0.8)
    # Where the target outshines the pattern, the pattern's effect levels off.
    level = 2 * np.median(background.view.crop(window).pilot().std(axis=0))
    knee = max(np.abs(signal[support]).max() / 300, level)
    # A faint target shows mostly in the pattern's darkest pixels, which takes a high degree.
    degree = int(np.clip(support.sum() / frames.view.stride**2 / 40, 2, 6))
    return Interplay(np.arcsinh(signal / knee), pattern, support, degree)
