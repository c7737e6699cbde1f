"""Shifts and slopes of a mean image between its pixels. Noise is never interpolated.

The image is taken for a smooth random function with the spectrum exp(−k²), as a spot of σ = 1 px
has, and its best linear estimate is evaluated (kriging). That is band-limited interpolation which
also holds up to the frame's edge. A bright spot's ringing would fall on quiet pixels, so it is the
image's root that is interpolated, unless its rings make the root the sharper of the two.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import fft, linalg

#: The kernel's Gaussians, as (height, σ): the optics' detail, and the background's slow change.
_KERNEL = ((1.0, np.sqrt(2)), (3.0, 8.0))
#: The share of the variance that is taken for noise. It keeps the weights at the edges moderate.
_NUGGET = 2e-5
#: The rim that an image has around the frames to which it is shifted.
PAD = 3


def _kernel(distance: np.ndarray, slope: bool = False) -> np.ndarray:
    parts = [(height * np.exp(-0.5 * (distance / s) ** 2), s) for height, s in _KERNEL]
    return np.sum([-distance / s**2 * part if slope else part for part, s in parts], axis=0)


@lru_cache(maxsize=64)
def _inverse(size: int) -> np.ndarray:
    return linalg.inv(linalg.toeplitz(_kernel(np.arange(size))) + _NUGGET * np.eye(size))


def shift_matrices(size: int, shifts: np.ndarray, slope: bool = False) -> np.ndarray:
    """(shift, new, old) matrices that move a line of pixels by each of `shifts`.

    With `slope`, they give the derivative of the moved line with respect to the shift.
    """
    lags = np.subtract.outer(np.arange(size), np.arange(size)) + size - 1
    table = _kernel(np.arange(1 - size, size) - np.asarray(shifts)[:, None], slope)
    weights = (table[:, lags].reshape(-1, size) @ _inverse(size)).reshape(-1, size, size)
    weights = -weights if slope else weights
    # A constant stays exactly what it is. What that takes comes from the nearest pixels, since a
    # bright target far away would otherwise show at the edge, where most is lacking.
    near = np.exp(-0.5 * ((lags - size + 1) / 3) ** 2)
    weights += ((not slope) - weights.sum(axis=2, keepdims=True)) * (
        near / near.sum(axis=1)[:, None]
    )
    return weights.astype(np.float32)


@lru_cache(maxsize=64)
def _slope_matrix(size: int) -> np.ndarray:
    return shift_matrices(size, np.zeros(1), slope=True)[0]


def shift_slopes(maps: np.ndarray) -> np.ndarray:
    """How (..., row, column) maps change as they move along +x and +y, on a new axis −3."""
    rows, columns = map(_slope_matrix, maps.shape[-2:])
    maps = maps - maps[..., :1, :1]
    return np.stack([maps @ columns.T, rows @ maps], axis=-3)


@dataclass(frozen=True, eq=False)
class Template:
    """A mean `image`, interpolated as √(image − `origin`) or, if that is None, as it is."""

    image: np.ndarray
    origin: float | None

    @classmethod
    def of(cls, image: np.ndarray, variance: np.ndarray, knee: float) -> "Template":
        """`knee` is the light above the darkest pixel that doubles the noise's `variance`."""
        forms = [cls(image, float(image.min()) - knee), cls(image, None)]
        # Aliasing adds to the squared slope.
        rooted, plain = ((form.slopes() ** 2 / variance).sum() for form in forms)
        return forms[bool(plain < 0.99 * rooted)]

    @cached_property
    def _smooth(self) -> np.ndarray:
        values = self.image if self.origin is None else np.sqrt(self.image - self.origin)
        return values.astype(np.float32)

    def slopes(self, versions: np.ndarray | None = None) -> np.ndarray:
        """∂image/∂(x, y) as (2, row, column), or for each of some noisy `versions` of the image."""
        versions = self.image if versions is None else versions
        if self.origin is None:
            return shift_slopes(versions)
        root = self._smooth
        return 2 * root * shift_slopes(root + (versions - self.image) / (2 * root))

    def _matrices(self, shifts: np.ndarray, slope: bool = False) -> list[np.ndarray]:
        """For the rows and the columns, each frame's weights on this image's pixels."""
        distinct = [np.unique(shifts[:, axis], return_inverse=True) for axis in (1, 0)]
        return [
            shift_matrices(side, values, slope)[:, PAD:-PAD][which]
            for side, (values, which) in zip(self.image.shape, distinct, strict=True)
        ]

    def shifted(self, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The image at (frame, [x, y]) shifts, and its (frame, 2, row, column) slopes there.

        Both lack the rim `PAD`. It is fastest if the shifts take few distinct values.
        """
        level = self._smooth.min()
        (down, across), (down_slope, across_slope) = (
            self._matrices(shifts, s) for s in (False, True)
        )
        wide, wide_slope = ((self._smooth - level) @ matrix.mT for matrix in (across, across_slope))
        moved = down @ wide + level
        slopes = np.stack([down @ wide_slope, down_slope @ wide], axis=1)
        if self.origin is None:
            return moved, slopes
        return moved * moved + np.float32(self.origin), slopes * (2 * moved[:, None])

    def corrections(
        self, shifts: np.ndarray, means: np.ndarray, residuals: np.ndarray
    ) -> np.ndarray:
        """For each frame, the change of the image that its residual from `shifted` calls for."""
        down, across = self._matrices(shifts)
        covered = np.outer(*((matrix**2).sum(axis=1).mean(axis=0) for matrix in (down, across)))
        scale = (1 / covered.clip(min=0.3)).astype(np.float32)
        scale[PAD + 1 : -PAD - 1, PAD + 1 : -PAD - 1] = 1
        if self.origin is not None:
            least = self._smooth.min() ** 2
            residuals = residuals / np.sqrt(np.maximum(means - np.float32(self.origin), least))
            scale *= self._smooth
        return down.mT @ residuals @ across * scale


def whole_pixel_shifts(
    reference: np.ndarray, images: np.ndarray, reach: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """The (x, y) within `reach` by which each of the (image, channel, row, column) `images` lies
    from `reference`, and their correlation there. All must be zero where they show nothing."""
    sides = np.array(images.shape[-2:])
    padded = [fft.next_fast_len(int(side + min(side, reach)), real=True) for side in sides]
    spectra = (fft.rfft2(images, padded) * fft.rfft2(reference, padded).conj()).sum(axis=1)
    down, across = np.meshgrid(*(fft.fftfreq(n, 1 / n).round() for n in padded), indexing="ij")
    allowed = np.flatnonzero(np.hypot(down, across) <= reach)
    match = fft.irfft2(spectra, padded).reshape(len(images), -1)[:, allowed]
    best = allowed[match.argmax(axis=1)]
    sizes = np.linalg.norm(images.reshape(len(images), -1), axis=1) * np.linalg.norm(reference)
    shifts = np.column_stack([across.flat[best], down.flat[best]]).astype(int)
    return shifts, match.max(axis=1) / (sizes + 1e-30)
