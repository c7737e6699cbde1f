"""The response of one target from labelled frames, in which it may move and flicker.

The response and each frame's shift, brightness and floor are fitted in turn. A frame is never
interpolated: its residuals are moved back onto the response, and correct that.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scatterscope.locate.fit.arrays import Array, cast, conjugate, fetched, numbered
from scatterscope.locate.fit.drift import own_path, runs_one_way
from scatterscope.locate.fit.newton import Fits, corners, fitted_mean, follow, refine
from scatterscope.locate.fit.response import Response, moved
from scatterscope.locate.fit.search import Search, fast_size, fourier, peaks, widened
from scatterscope.locate.folds import FEWEST_PLANES
from scatterscope.scene.noise_law import NoiseLaw, fit_noise_law
from scatterscope.scene.shift import Template
from scatterscope.scene.shrinkage import denoised_response
from scatterscope.scene.spline import DEGREE, LOOSER, Spline, choose_spline, signal_series
from scatterscope.scene.surface import Surface, choose_surface, inverse_root
from scatterscope.scene.unknowns import SMALLEST_IMAGE
from scatterscope.stats.correlation import correlation_times

_MOST_ROUNDS = 6
#: The rounds end when the shifts change by less than this, in pixels rms.
_SETTLED = 0.02
#: A frame that fits this many times worse than is usual, and than chance allows, is left out.
_STRAY = 3.0
#: Motion in pixels rms, and flicker, that blur no response.
_STILL = 0.06
_LAW_PIXELS = 400_000
#: With so many frames for each spline, the calibration's noise adds 5% to the error.
_FRAMES_PER_SPLINE = 10


@dataclass(frozen=True, eq=False)
class Calibration:
    """A `response` and the frames behind it, of which those in `kept` were used.

    `aligned` holds the (frame, row, column) windows as they would be without motion and flicker,
    less the floor `level`. `fits` are those of each frame at its own label.
    """

    response: Response
    labels: np.ndarray
    aligned: np.ndarray
    level: float
    fits: Fits
    kept: np.ndarray

    @property
    def steady(self) -> bool:
        """Whether the target kept its place and its brightness."""
        fits, own = (
            self.fits[self.kept],
            slice(self.response.parameters, self.response.brightness + 1),
        )
        return bool((fits.values.var(axis=0) - fits.variances.mean(axis=0))[own].max() < _STILL**2)

    def refitted(self, chosen: np.ndarray, surface: Surface) -> Response:
        """The response from the frames in the mask `chosen` alone."""
        start, chosen = dataclasses.replace(self.response, surface=surface), chosen & self.kept
        aligned, labels = self.aligned[chosen], self.labels[chosen]
        return _unbiased(_fit_maps(start, aligned, labels, self.level), aligned, labels)


def _surface(aligned: np.ndarray, labels: np.ndarray) -> Surface:
    if not labels.shape[1]:
        return Surface()
    values = aligned.reshape(len(aligned), -1)
    series = signal_series(values, np.lexsort(labels.T), min(32, *values.shape))
    surface = choose_surface(labels, series)
    if labels.shape[1] > 1 or surface.size >= len(levels := np.unique(labels)) - 1:
        return surface
    # A bound wants a loose spline, as it takes the noise off. An estimate keeps that noise.
    least = max(round(surface.size / LOOSER), DEGREE + 1, len(labels) // _FRAMES_PER_SPLINE)
    return Surface((Spline.over(levels, min(least, surface.size)),))


def _fit_maps(
    start: Response,
    aligned: np.ndarray,
    labels: np.ndarray,
    level: float,
    expected: np.ndarray | None = None,
) -> Response:
    """`start` with the maps that fit `aligned`, without their noise."""
    basis = start.surface.basis(labels)
    root = inverse_root(basis)
    unit = (basis @ root).astype(np.float32)
    mean = aligned.mean(axis=0)
    deviation = np.sqrt(start.variance(mean + np.float32(level)))
    if not start.parameters:
        # The ground's own noise has gone into the image, and would pass for the target's detail.
        deviation *= np.float32(np.sqrt(1 + len(aligned) / start.ground_frames))
    # Shrinking pulls towards a target's dark surroundings, and towards a whole frame's mean.
    prior = unit.sum(axis=0)[:, None, None] * mean * (not start.moves)
    prior = prior if expected is None else np.tensordot(unit.T, expected, 1)
    noisy = np.tensordot(unit.T, aligned, 1) - prior
    clean = denoised_response(noisy / deviation, min(mean.shape) >= SMALLEST_IMAGE) * deviation
    maps = np.tensordot(root, clean + prior, 1).astype(np.float32)
    lift = None
    if start.moves:
        images = np.tensordot(basis[:: max(1, len(basis) // 100)], maps, 1)
        sharpest = images[images.std(axis=(1, 2)).argmax()]
        knee = start.law.knee(float(np.ptp(sharpest)) + 1e-6)
        if Template.of(sharpest, start.variance(sharpest + level), knee).origin is not None:
            lift = float(knee - min(images.min(), 0))
    return dataclasses.replace(start, maps=maps[None], lift=lift, level=level)


def _unbiased(response: Response, aligned: np.ndarray, labels: np.ndarray) -> Response:
    """With the label's scale put right. Taking out noise also takes faint detail, which moves θ."""
    if not response.moves or response.parameters != 1 or len(np.unique(labels)) < FEWEST_PLANES:
        return response
    rows = np.s_[:: max(1, aligned.size // _LAW_PIXELS // 4)]
    basis, shape = response.surface.basis_and_slopes(labels[rows]), response.maps.shape
    mean, slope = response.images(np.zeros(len(basis), int), basis).swapaxes(0, 1)
    design = np.stack(
        [slope, mean, np.ones_like(mean), aligned[rows].reshape(mean.shape) - mean], 1
    )
    gram = (design / response.variance(mean + response.level)[:, None] @ design.mT).astype(float)
    information = gram[:, :3, :3] * (1 + 1e-6 * np.eye(3)) + 1e-30 * np.eye(3)
    covariance = np.linalg.inv(information)
    errors = (covariance @ gram[:, :3, 3:])[:, 0, 0]
    bias = np.polynomial.Polynomial.fit(labels[rows, 0], errors, 3, w=covariance[:, 0, 0] ** -0.5)
    change = np.linalg.lstsq(basis[:, 0], bias(labels[rows]) * basis[:, 1])[0]
    maps = response.maps + (change @ response.maps.reshape(shape[1], -1)).reshape(shape)
    return dataclasses.replace(response, maps=maps.astype(np.float32))


def _first_law(aligned: np.ndarray, basis: np.ndarray, level: float) -> NoiseLaw:
    unit = (basis @ inverse_root(basis)).astype(np.float32)
    values = aligned.reshape(len(aligned), -1)
    some = slice(None, None, max(1, values.size // _LAW_PIXELS))
    mean = unit[some] @ (unit.T @ values)
    squares = (values[some] - mean) ** 2 / max(0.1, 1 - unit.shape[1] / len(unit))
    return fit_noise_law(mean[..., None] + np.float32(level), squares[..., None], len(values))


def _law(response: Response, frames: np.ndarray, fits: Fits, kept: np.ndarray) -> NoiseLaw:
    """From the residuals, with the variance put back that the fits have taken out."""
    rows = np.flatnonzero(kept)
    rows = rows[:: max(1, len(rows) * response.maps[0, 0].size // _LAW_PIXELS)]
    some, corner = fits[rows], corners(response, fits[rows])
    mean, slopes = fitted_mean(response, some)
    data = response.cut(frames[rows])(np.arange(len(rows)), corner)
    squares = (data - mean) ** 2 / max(0.1, 1 - 0.5 * response.surface.size / kept.sum())
    squares += np.einsum("nup,nup->np", some.covariance.astype(np.float32) @ slopes, slopes)
    live = response.statics[0](0, corner) > 0
    if response.flawed:
        live &= response.trust(mean, slopes[:, response.brightness], some.values)[1]
    # The darkest of many fitted means is an accident, which the law must not start from.
    mean = mean[live].clip(min=np.quantile(mean[live][::7], 0.01))
    return fit_noise_law(mean[:, None, None], squares[live][:, None, None], int(kept.sum()))


def _nearby(response: Response, frames: Array, fits: Fits, reach: int) -> Array:
    """The shift at which each frame matches the response at its label best, within `reach`."""
    data = frames if response.ground is None else frames - response.ground
    patches = widened(response, data, fits, reach)
    basis = response.surface.basis(fits.values[:, : response.parameters])
    images = response.images(fits.target, basis).reshape(-1, *response.window)
    images -= images.mean(axis=(1, 2), keepdims=True)
    size, fft = fast_size(patches.shape[1:]), fourier(patches)
    scores = fft.irfft2(fft.rfft2(patches, size) * conjugate(fft.rfft2(images, size)), size)
    return fits.offset + peaks(scores[:, : 2 * reach + 1, : 2 * reach + 1]) - reach


def _blocks(response: Response, frames: Array, fits: Fits) -> Iterator[tuple[slice, Array, Fits]]:
    """The frames that are fitted together, and their fits, on the response's device."""
    for block in response.blocks(len(frames)):
        part = fits[np.arange(len(frames))[block]].each(response.put)
        part.frame = numbered(part.frame)
        yield block, frames[block], part


def _fit_frames(response: Response, frames: Array, fits: Fits, reach: int, new: bool) -> Fits:
    """Each frame's shift, brightness and floor, at its label."""
    search, response, parts = Search(response), response.placed, []
    for _, some, part in _blocks(response, frames, fits):
        windows = response.cut(some)
        if reach:
            part.values[:, response.shift] = _nearby(response, some, part, reach)
        follow(response, part)
        part = search.lit(windows, part) if new else part
        part = refine(response, windows, part, held=slice(0, response.parameters))
        parts.append(part.each(fetched))
    return Fits.joined(parts)


def _real_part(
    response: Response, fits: Fits, labels: np.ndarray, kept: np.ndarray, lone: bool
) -> np.ndarray:
    """The frames' unknowns, as far as they vary beyond their noise and apart from the labels."""
    values, first = fits.values.copy(), response.parameters
    middle = values[kept].mean(axis=0)
    noise = np.median(fits.variances[kept], axis=0)
    share = (1 - 1.2 * noise / (values[kept].var(axis=0) + 1e-30)).clip(0, 1)
    values[:, first:] = (middle + share * (values - middle))[:, first:]
    if response.moves:
        values[:, response.shift] -= middle[response.shift]
    if response.moves and first == 1 and values[kept, response.shift].std(axis=0).max() > _STILL:
        # The response has taken up the smooth part of the jitter. Only a real trend is its own.
        places = fits.values[:, response.shift] + own_path(response, labels)
        spline = choose_spline(labels[kept, 0], places[kept])
        if lone:
            # A tilt or a wobble is one polynomial. What sways faster is motion.
            spline = Spline.over(np.unique(labels[kept]), min(spline.size, DEGREE + 1))
        basis = spline.basis(labels[:, 0])
        places -= places[kept].mean(axis=0)
        time = np.linspace(-1, 1, len(labels)) * (not runs_one_way(labels))
        design = np.column_stack([basis, time])
        terms = np.linalg.lstsq(design[kept], places[kept])[0]
        trend, rest = basis @ terms[:-1], (places - design @ terms)[kept]
        chance = (basis.shape[1] + 4 * np.sqrt(2 * basis.shape[1])) / kept.sum()
        if lone:
            chance = chance * correlation_times(rest)
        real = trend[kept].var(axis=0) > chance * rest.var(axis=0)
        values[:, response.shift] = places - real * trend
    return values


def _aligned(response: Response, frames: Array, fits: Fits, kept: np.ndarray) -> np.ndarray:
    aligned, response = np.empty((len(frames), *response.window), np.float32), response.placed
    (live, _, vignetting), usual = (
        response.statics,
        float(fits.values[kept, response.brightness].mean()),
    )
    for block, some, part in _blocks(response, frames, fits):
        corner, brightness = corners(response, part), part.values[:, response.brightness, None]
        residuals = response.cut(some)(part.frame, corner) - fitted_mean(response, part)[0]
        residuals *= live(0, corner) / cast(brightness, "float32").clip(min=usual / 3)
        if vignetting is not None:
            residuals /= vignetting(0, corner).clip(min=0.05)
        residuals = residuals.reshape(-1, *response.window)
        if response.moves:
            residuals = moved(residuals, part.offset - part.values[:, response.shift])
        basis = response.surface.basis(part.values[:, : response.parameters])
        images = response.images(part.target, basis).reshape(residuals.shape)
        aligned[block] = fetched((residuals + images) * usual)
    return aligned


def _first_look(start: Response, frames: np.ndarray, fits: Fits) -> tuple[np.ndarray, float]:
    """The windows at their whole-pixel offsets, less the floor, and that floor."""
    if not start.moves:
        return frames, 0.0
    plain = frames if start.ground is None else frames - start.ground
    corner = corners(start, fits)
    windows = np.concatenate(
        [start.cut(plain[b])(fits.frame[b] - b.start, corner[b]) for b in start.blocks(len(frames))]
    )
    inside = start.cut(np.ones((1, *start.live.shape)))(0, corner)
    mean = (windows.sum(axis=0) / inside.sum(axis=0).clip(min=1)).reshape(start.window)
    rim = np.pad(np.zeros(np.subtract(start.window, 2), bool), 1, constant_values=True)
    level = float(np.median(mean[rim & inside.any(axis=0).reshape(start.window)]))
    return ((windows - np.float32(level)) * inside).reshape(-1, *start.window), level


def _unlike_the_rest(response: Response, fits: Fits, labels: np.ndarray) -> np.ndarray:
    """The frames without the target, and those that fit far worse than others near their label."""
    order = np.lexsort(labels.T) if labels.shape[1] else np.arange(len(labels))
    misfit, usual = fits.misfit / fits.pixels.clip(min=1), np.empty(len(fits))
    usual[order] = ndimage.median_filter(misfit[order], 11, mode="mirror")
    usual = np.maximum(usual, np.median(misfit))
    brightness = fits.values[:, response.brightness]
    stray = misfit > usual * (_STRAY + 8 * np.sqrt(2 / fits.pixels.clip(min=1)))
    stray |= brightness < np.median(brightness) / 10
    return stray if stray.mean() < 0.2 else np.zeros_like(stray)


def steady_response(
    start: Response, frames: np.ndarray, labels: np.ndarray, expected: np.ndarray
) -> Response:
    """The maps of `start` alone, from `frames` that are the window of a target which keeps still.

    Its noise is shrunk towards the light that is `expected` in each frame, and not towards zero.
    """
    rest = frames - expected
    level = float(np.median(rest.mean(axis=0)))
    gain = 1 if start.vignetting is None else start.vignetting
    return _fit_maps(start, (frames - np.float32(level)) / gain, labels, level, expected / gain)


def calibrate(
    start: Response,
    frames: np.ndarray,
    labels: np.ndarray,
    path: np.ndarray | None = None,
    reach: int = 0,
    known: bool = False,
    lone: bool = False,
) -> Calibration:
    """Fit the maps of `start`, which gives the window, to frames with (frame, label) `labels`.

    The target is within `reach` of its (frame, [x, y]) `path`. With `known`, the surface and the
    noise law of `start` are kept. A `lone` target's response is freed of slow sway too. That of one
    among many keeps it, as they are divided at fixed places.
    """
    count, first = len(frames), labels.shape[1]
    path = np.zeros((count, 2)) if path is None else path
    index, kept = np.arange(count), np.ones(count, bool)
    fits = Fits.starting(index, 0 * index, np.rint(path).astype(int), np.zeros((count, 0)))
    (aligned, level), response = _first_look(start, frames, fits), start
    stack = start.put(frames)
    for turn in range(_MOST_ROUNDS):
        if not known and turn < 4:
            response = dataclasses.replace(response, surface=_surface(aligned[kept], labels[kept]))
        if not turn:
            if not known:
                law = _first_law(aligned, response.surface.basis(labels), level)
                response = dataclasses.replace(response, law=law)
            values = np.zeros((count, response.unknowns))
            values[:, :first], values[:, response.shift] = labels, path[:, : 2 * start.moves]
            fits = Fits.starting(index, 0 * index, fits.offset, values)
        response = _fit_maps(response, aligned[kept], labels[kept], level)
        before = fits.values[:, response.shift].copy()
        fits = _fit_frames(response, stack, fits, reach * (turn < 2), new=turn < 2)
        stray = _unlike_the_rest(response, fits, labels)
        same, kept = np.array_equal(kept, ~stray), ~stray
        if not known:
            response = dataclasses.replace(response, law=_law(response, frames, fits, kept))
        real = fits[index]
        real.values = _real_part(response, fits, labels, kept, lone)
        # The residuals are those of the fit, but the response takes the place that `real` gives it.
        follow(response, real)
        aligned = _aligned(response, stack, real, kept)
        level = float(real.values[kept, response.brightness + 1].mean())
        change = (real.values[:, response.shift] - before)[kept]
        fits.values[:, response.shift], fits.offset = real.values[:, response.shift], real.offset
        if same and (turn or known) and np.sqrt((change**2).sum() / len(change)) < _SETTLED:
            break
    response = _fit_maps(response, aligned[kept], labels[kept], level)
    response = _unbiased(response, aligned[kept], labels[kept])
    fits = _fit_frames(response, stack, fits, 0, new=True)
    if not known:
        response = dataclasses.replace(response, law=_law(response, frames, fits, kept))
        fits = _fit_frames(response, stack, fits, 0, new=False)
    return Calibration(response, labels, aligned, level, fits, kept)
