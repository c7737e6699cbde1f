"""The matched filters Σ⁻¹∂μ, cut to the pixels and the detail in which the slope ∂μ shows.

The squared slope is taken as a product of different blocks of frames, in which its noise averages
to nothing. Pixels and waves that hold noise alone would still add to its scatter, so they are left
out.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scatterscope.scene.noise import QUIETEST_WAVE, Noise, cosines, from_cosines
from scatterscope.scene.outlines import radial_excess
from scatterscope.stats.jackknife import others, standard_error

#: Bands of wavenumber are this wide, in radians per pixel, or two cosines if that is more.
BAND = 0.15
#: A part is kept if it adds this many standard errors, or if its error is under this share of J.
SIGNIFICANT, HARMLESS = 3.2, 0.007


@dataclass(frozen=True, eq=False)
class Filters:
    """`white` holds the slopes as (block, parameter, row, column), in units of whitened noise.

    `unproven` is the share of J that what was left out may hold, and `finest` the share in detail
    so fine that the pixels hardly sample it.
    """

    noise: Noise
    weights: np.ndarray
    band: np.ndarray | None
    white: np.ndarray
    unproven: float = 0.0
    finest: float = 0.0

    @property
    def size(self) -> float:
        """How many independent values each filter has."""
        area = self.weights > 0.2 * self.noise.weights(self.noise.fitted.mean[0])
        return float(area.sum() * (1 if self.band is None else self.band.mean()))

    @property
    def purity(self) -> np.ndarray:
        """For each parameter, the share of the squared filter that is slope, and not its noise."""
        signal = (others(self.white) * self.white).sum(axis=(2, 3)).mean(axis=0)
        return signal / ((self.white.mean(axis=0) ** 2).sum(axis=(1, 2)) + 1e-30)

    @property
    def shows(self) -> bool:
        """Whether any slope stands five standard errors above zero."""
        terms = (others(self.white) * self.white).sum(axis=(2, 3))
        return bool((terms.mean(axis=0) > 5 * 2 * standard_error(terms)).any())

    def of(self, maps: np.ndarray) -> np.ndarray:
        """Other (..., row, column) maps under the same weights, band and whitening."""
        maps = self.noise.whiten((maps * self.weights).astype(np.float32))
        return maps if self.band is None else from_cosines(cosines(maps) * self.band)


def _products(slopes: np.ndarray) -> np.ndarray:
    """(block, row, column) terms whose sum averages to the squared slopes, each parameter alike."""
    mean = slopes.mean(axis=0)
    sizes = (mean**2).sum(axis=(1, 2), keepdims=True) + 1e-30
    return (slopes * others(slopes) / sizes).sum(axis=1)


def _sums(products: np.ndarray, zones: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(zones.ravel(), terms.ravel()) for terms in products])


def _last_worthwhile(sums: np.ndarray) -> tuple[int, float]:
    """Of (block, zone) sums: the last zone to keep, and the share that the next ones hint at."""
    running = np.cumsum(sums, axis=1)
    size, last = np.abs(running.mean(axis=0) - 2 * standard_error(running)).max() + 1e-300, 0
    for zone in range(1, sums.shape[1]):
        gain = running[:, zone] - running[:, last]
        # A product's block terms scatter half as much as its estimate does.
        if gain.mean() > SIGNIFICANT * np.sqrt(2) * standard_error(gain):
            last = zone
    # The signal fades gradually, so the zone in which it is lost in the noise still holds some.
    last = min(last + 1, sums.shape[1] - 1)
    errors = np.sqrt(2) * standard_error(running[:, last:] - running[:, [last]])
    last += int(np.argmin([*(errors < HARMLESS * size), False])) - 1
    hint = (running[:, last : last + 3] - running[:, [last]]).mean(axis=0).max()
    return last, float(hint / size)


def _distance_zones(slopes: np.ndarray) -> np.ndarray:
    """Pixels by their distance from those at which the slope plainly shows."""
    mean, noise = slopes.mean(axis=0), (slopes[:4] - slopes.mean(axis=0)) / np.sqrt(len(slopes) - 1)
    shows = np.zeros(mean.shape[1:], bool)
    for scale in (0, 1, 2):
        smooth, error = (ndimage.gaussian_filter(m, scale, axes=(-2, -1)) for m in (mean, noise))
        level = ndimage.uniform_filter((error**2).mean(axis=0), 9, axes=(1, 2))
        level = np.maximum(level, level.mean(axis=(1, 2), keepdims=True))
        shows |= (smooth**2 > 25 * level).any(axis=0)
    if not shows.any():
        return np.zeros(shows.shape, int)
    return np.ceil(np.sqrt(2 * ndimage.distance_transform_edt(~shows)) - 1e-6).astype(int)


def _pattern_band(
    amplitudes: np.ndarray, sums: np.ndarray, bands: np.ndarray, centre: tuple[float, float]
) -> int | None:
    """The band from which a pixel-fine static pattern outweighs the target, if there is one.

    A target's spectrum falls, and the slope of such a pattern rises again. So does that of rings.
    """
    energy, error = sums.mean(axis=0), np.sqrt(2) * standard_error(sums)
    peak = np.maximum.accumulate(energy)
    later = np.append(np.maximum.accumulate((energy - 3 * error)[::-1])[::-1][1:], 0)
    valleys = (energy < 0.25 * peak) & (later > 1.5 * np.maximum(energy, 0)) & (later > 0)
    if not valleys.any():
        return None
    valley = int(np.argmin(np.where(valleys, energy, np.inf)))
    halves = np.stack([amplitudes[::2].mean(axis=0), amplitudes[1::2].mean(axis=0)])
    (x1, y1), (x2, y2) = from_cosines(halves * (bands > valley))
    radial = radial_excess(centre, x1 * x2, y1 * y2, (x1 * y2 + x2 * y1) / 2).sum()
    return None if radial > 0.5 * (x1 * x2 + y1 * y2).sum() else valley


def matched_filters(
    slopes: np.ndarray,
    mean: np.ndarray,
    noise: Noise,
    allowed: np.ndarray | float = 1.0,
    centre: tuple[float, float] | None = None,
) -> Filters:
    """From (block, parameter, row, column) pseudo-values of the slopes of `mean`.

    `allowed` tapers them. Give the target's `centre` if a static pattern may be in the slopes.
    """
    weights = (noise.weights(mean) * allowed).astype(np.float32)
    slopes = slopes.astype(np.float32, copy=False)
    zones = _distance_zones(slopes * weights)
    if not noise.fitted.is_image:
        white = noise.whiten(slopes * weights)
        zone, unseen = _last_worthwhile(_sums(_products(white), zones))
        return Filters(noise, weights * (zones <= zone), None, white * (zones <= zone), unseen)
    height, width = zones.shape
    down, across = np.pi * np.arange(height)[:, None] / height, np.pi * np.arange(width) / width
    bands = (np.hypot(down, across) / max(BAND, 1.5 * np.pi / min(height, width))).astype(int)

    def within(zone: int) -> np.ndarray:
        return ndimage.gaussian_filter((zones <= zone + 1).astype(np.float32), 0.7, mode="nearest")

    def band_limit(taper: np.ndarray) -> tuple[np.ndarray, int, float]:
        amplitudes = cosines(noise.whiten(slopes * (weights * taper)))
        sums = _sums(_products(amplitudes), bands)
        valley = None if centre is None else _pattern_band(amplitudes, sums, bands, centre)
        last, hint = _last_worthwhile(sums[:, : None if valley is None else valley + 1])
        return amplitudes, last, hint

    amplitudes, last, hint = band_limit(within(zones.max()))
    taper, unseen = np.ones(zones.shape, np.float32), 0.0
    if zones.any():
        last = last if last == bands.max() else band_limit(within(2))[1]
        smooth = from_cosines(amplitudes * (bands <= last))
        zone, unseen = _last_worthwhile(_sums(_products(smooth), zones))
        if zone + 1 < zones.max():
            taper = within(zone)
            amplitudes, last, hint = band_limit(taper)
    band = (bands <= last).astype(np.float32)
    terms = _products(amplitudes * band).mean(axis=0)
    finest = terms[np.maximum(down, across) > 0.8 * np.pi].sum() / (abs(terms.sum()) + 1e-300)
    if noise.spectrum is not None:
        # Waves that are quieter than the model takes them to be hold more than they seem to.
        muffled = terms[noise.spectrum <= QUIETEST_WAVE].sum() / (abs(terms.sum()) + 1e-300)
        hint += float(np.clip(muffled, 0, 1)) / 2
    white = from_cosines(amplitudes * band)
    return Filters(noise, weights * taper, band, white, hint + unseen, float(np.clip(finest, 0, 1)))
