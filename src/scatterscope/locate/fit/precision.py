"""The σ of a fit, and whether to trust it.

    σ² = scale² · (Fisher's variance) · (this frame's noise / usual noise) · (1 + leverage) + extra²

The leverage stands for the noise that the calibration has left in the response. It grows with the
frame's brightness, and with the crowding of the target in the calibration.
"""

import dataclasses
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from scatterscope.locate.fit.calibration import Calibration
from scatterscope.locate.fit.newton import Fits, corners, fitted_mean
from scatterscope.locate.fit.response import Response
from scatterscope.locate.fit.search import Search
from scatterscope.locate.folds import FEWEST_PLANES, FOLDS, folds
from scatterscope.scene.spline import Spline, level_means
from scatterscope.scene.surface import Surface, inverse_root
from scatterscope.stats.blocks import BLOCKS

#: The noise law counts as much as so many of a frame's own pixels.
_LAW_WEIGHT = 40
#: The share of a target's own χ² that its fit may leave unexplained.
_UNEXPLAINED = 0.1
#: Chance lets a smear gain this χ² once in 65,000 fits.
_SMEARED = 25
#: The share of a target's own χ² that a smear may gain too, as real beads differ in shape. One with
#: the light of a pair is allowed less: what two spots give that are about one σ apart.
_OTHER_SHAPE, _PAIR_SHAPE, _PAIR_LIGHT = 0.03, 0.005, 1.4
DIMMEST = 0.1
#: Up to this brightness, the calibration's held-out frames speak for new ones.
_TESTED_LIGHT = 2
#: A rival that is likelier than this makes a close call. Where rivals are common, so does a less
#: likely one, until only this share of the confident fits is expected to be the wrong match.
_CLOSE_CALL, _WRONG_MATCHES = 0.01, 3e-5
#: Noise alone moves a frame towards its rival by up to this χ².
_ALONG_BY_CHANCE = 8
#: What tabulated shifts and single precision leave, in pixels.
_ARITHMETIC = 3e-4
_MOST_HELD_OUT = 3000
#: A response from so many frames of each image weights a target 30 times as bright well enough.
_LEAST_LEVERAGE = 1e-3


@dataclass(frozen=True, eq=False)
class Precision:
    """`scale` and `extra` are for θ, x and y. `leverage` is W, for the leverage |basis · W|².

    `misfit` is the usual χ² of a pixel, and `signal` the usual brightness over its σ. A rival
    whose chance reaches `close_call` takes away a fit's confidence. `crowding` is the factor by
    which neighbours raised each target's variances in the calibration, and `travel` is the
    rms (x, y) per unit of θ by which drift may have moved the response.
    """

    scale: np.ndarray
    extra: np.ndarray
    leverage: np.ndarray
    misfit: np.ndarray
    signal: np.ndarray
    close_call: np.ndarray
    crowding: np.ndarray = field(default_factory=lambda: np.ones((1, 1)))
    travel: np.ndarray = field(default_factory=lambda: np.zeros(2))

    @property
    def contested(self) -> bool:
        """Whether rivals were common in the calibration."""
        return bool(self.close_call < _CLOSE_CALL)

    def for_new_frames(self, response: Response) -> Response:
        """The `response`, whose weights allow for its own noise unless that is negligible."""
        basis = response.surface.basis(response.surface.grid((5,) * response.parameters))
        matters = np.square(basis @ self.leverage).sum(axis=1).mean() > _LEAST_LEVERAGE
        return dataclasses.replace(response, leverage=self.leverage if matters else None)

    def _noise(self, response: Response, fits: Fits) -> np.ndarray:
        freedom = (fits.pixels - response.unknowns).clip(min=0)
        return (_LAW_WEIGHT + fits.misfit / self.misfit) / (_LAW_WEIGHT + freedom)

    def bright(self, response: Response, fits: Fits) -> np.ndarray:
        """Whether a window shows anything like the target."""
        brightness = fits.values[:, response.brightness]
        signal = brightness**2 / fits.variances[:, response.brightness]
        # The best of many places in an empty frame reaches about 4 σ.
        least = np.clip(self.signal / 2, 4 * response.moves, 6)
        return (brightness > DIMMEST) & (signal > least**2 * self._noise(response, fits))

    def present(self, response: Response, fits: Fits, usual: float) -> np.ndarray:
        """Whether a window shows one target of the `usual` brightness or another, and no more."""
        brightness = fits.values[:, response.brightness]
        signal = brightness**2 / fits.variances[:, response.brightness]
        freedom = (fits.pixels - response.unknowns).clip(min=1)
        # More light may also come as more gain, which the law does not know of.
        chance = self.misfit * brightness.clip(1, 4) * (1.3 * freedom + 8 * np.sqrt(2 * freedom))
        allowed = np.where(brightness > _PAIR_LIGHT * usual, _PAIR_SHAPE, _OTHER_SHAPE) * signal
        single = fits.blur < np.maximum(_SMEARED * self.misfit * self.scale.max() ** 2, allowed)
        return self.bright(response, fits) & single & (fits.misfit < chance + _UNEXPLAINED * signal)

    def variance(self, response: Response, fits: Fits) -> np.ndarray:
        """That of θ, x and y, if each fit is the right match."""
        first, last = response.parameters, response.brightness
        basis = response.surface.basis(fits.values[:, :first].clip(*response.surface.limits.T))
        leverage = ((basis @ self.leverage) ** 2).sum(axis=1) * fits.values[:, last]
        crowding = self.crowding.take(fits.target, axis=0, mode="clip")
        inherited = leverage[:, None] * crowding * np.ones(last)
        # Taking out the response's noise took faint detail too, which θ in a far brighter frame
        # would have needed. That errs about as much again.
        inherited[:, :first] *= 2 - _TESTED_LIGHT / fits.values[:, [last]].clip(min=_TESTED_LIGHT)
        factor = self._noise(response, fits)[:, None] * (1 + inherited)
        return self.scale**2 * fits.variances[:, :last] * factor + self.extra**2

    def rivalry(
        self, response: Response, fits: Fits, rivals: Fits, variance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The chance that a rival beyond the fit's σ is right, and its squared distances."""
        apart = (rivals.values - fits.values)[:, : response.brightness] ** 2
        lead = (rivals.cost - fits.cost) / (self._noise(response, fits) * self.scale.max() ** 2)
        distinct = (apart > 4 * variance).any(axis=1)
        if len(rows := np.flatnonzero(distinct)):
            lead[rows] /= self._between(response, fits[rows], rivals[rows])
        return distinct / (1 + np.exp((lead / 2).clip(0, 50))), apart

    def _between(self, response: Response, fits: Fits, rivals: Fits) -> np.ndarray:
        """The variance of each frame along the line from its fit to its rival, over the noise's.

        If the two images are a χ² of D² apart, the right one leads by D² ± 2D. A far smaller lead
        puts the frame between them. Then the response is off, and the lead is no evidence.
        """
        rivals.offset, noise = fits.offset, self._noise(response, fits) * self.scale.max() ** 2
        own, other = (fitted_mean(response, each)[0] for each in (fits, rivals))
        live = response.statics[0](0, corners(response, fits))
        distance = (live * (own - other) ** 2 / response.variance((own + other) / 2)).sum(axis=1)
        short = (distance - (rivals.cost - fits.cost)).clip(min=0)
        # It is part of the frame's misfit, which also knows the pixels that did not count.
        excess = fits.misfit / self.misfit - fits.pixels - np.sqrt(2 * fits.pixels)
        along = np.minimum(short**2 / (4 * distance + 1e-30), excess) / noise
        return (along - _ALONG_BY_CHANCE).clip(min=1)

    def judge(
        self, response: Response, fits: Fits, rivals: Fits, usual: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The σ of θ, x and y, and whether each fit is confident."""
        variance, confident = self.variance(response, fits), self.present(response, fits, usual)
        if rivals is not fits:
            chance, apart = self.rivalry(response, fits, rivals, variance)
            confident &= chance < self.close_call
            variance += chance[:, None] * apart
        if self.travel.any():
            away = fits.values[:, :1] - response.surface.limits.mean()
            variance[:, response.shift] += (away * self.travel) ** 2
        if response.moves:
            place = response.centres[fits.target] + fits.values[:, response.shift]
            inside = (place > -0.5) & (place < np.array(response.live.shape[::-1]) - 0.5)
            confident &= inside.all(axis=1)
        return np.sqrt(variance), confident


def _beyond_chance(ratios: np.ndarray, count: float) -> np.ndarray:
    """The scale of (sample, value) errors over their σ: 1, unless so many show it not to be."""
    sizes = np.abs(ratios)
    rms = np.sqrt((np.minimum(sizes, 6 * np.median(sizes, axis=0)) ** 2).mean(axis=0))
    measured = rms if count < 1000 else np.quantile(sizes, 0.95, axis=0) / 1.96
    logarithm, error = np.log(measured + 1e-9), max(0.01, (2 * count) ** -0.5)
    return np.exp(logarithm * (1 - (2 * error / (np.abs(logarithm) + 1e-9)) ** 4).clip(min=0))


def shift_scale(calibration: Calibration, frames: np.ndarray) -> np.ndarray:
    """The errors in x and y over Fisher's. It is 1 where the noise of pixels is independent.

    A target's own motion hides them, so they are taken from the disagreement of its two halves. The
    noise that those share is missed by that, and is counted unless the target clearly moves.
    """
    response, rows = calibration.response, np.flatnonzero(calibration.kept)
    rows = rows[:: max(1, len(rows) // _MOST_HELD_OUT, len(rows) * response.maps[0, 0].size >> 21)]
    fits = calibration.fits[rows]
    corner, (mean, slopes) = corners(response, fits), fitted_mean(response, fits)
    weights = response.statics[0](0, corner) / response.variance(mean)
    residuals = response.cut(frames[rows])(np.arange(len(rows)), corner) - mean
    place = response.centres[0] + fits.values[:, response.shift] - corner
    sides = np.sign(np.indices(response.window).reshape(2, -1) - place[:, ::-1, None])
    filters = slopes[:, response.shift] * sides.astype(np.float32)
    # What the fit has taken out of the residuals is taken out of the filters too.
    filters -= ((filters * weights[:, None]) @ slopes.mT @ fits.covariance).astype("f4") @ slopes
    sizes = np.sqrt(np.einsum("nap,nap,np->na", filters, filters, weights)) + 1e-30
    scale = _beyond_chance(np.einsum("nap,np->na", filters, residuals * weights) / sizes, len(rows))
    places = fits.values[:, response.shift] / np.sqrt(fits.variances[:, response.shift])
    # Frames lie far enough apart to differ in their speckle, and too near for drift.
    lag = 1 + len(rows) // BLOCKS
    steps = places[lag:] - places[:-lag]
    scatter = _beyond_chance(steps / np.sqrt(2), len(rows))
    return np.where(scale < 1.15, scale, np.clip(scatter, scale, 2 * scale))


def _thinner(surface: Surface, labels: np.ndarray) -> Surface:
    """`surface`, or as much of it as these labels can fix."""
    pairs = zip(surface.splines, map(np.unique, labels.T), strict=True)
    return Surface(
        tuple(Spline.over(v, min(s.size, len(v) - (len(v) >= FEWEST_PLANES))) for s, v in pairs)
    )


def first_precision(calibration: Calibration, frames: np.ndarray) -> Precision:
    """From the calibration's own frames, before any are held out."""
    response, kept = calibration.response, calibration.kept
    fits, moves = calibration.fits[kept], response.moves
    signal = np.median(1 / np.sqrt(fits.variances[:, response.brightness]))
    freedom = (fits.pixels - response.unknowns + response.parameters).clip(min=1)
    misfit = fits.misfit / freedom
    scale = np.ones(response.brightness)
    if moves:
        scale[response.shift] = shift_scale(calibration, frames)
    return Precision(
        scale=scale,
        extra=np.array([0.0] * response.parameters + [_ARITHMETIC] * 2 * moves),
        leverage=inverse_root(response.surface.basis(calibration.labels[kept])),
        misfit=np.array(np.minimum(misfit, 5 * np.median(misfit)).mean() + 1e-12),
        signal=np.array(signal),
        close_call=np.array(_CLOSE_CALL),
    )


class HeldOut(NamedTuple):
    """The θ, x and y of the frames `rows`, each from a response that was fitted without it.

    `chance` is that of each one's rival. `errors` of θ and `sigma` are those of the right match,
    which in a close call the label picks: taking the wrong one says nothing about the noise.
    """

    rows: np.ndarray
    values: np.ndarray
    chance: np.ndarray
    errors: np.ndarray
    sigma: np.ndarray

    @property
    def close(self) -> np.ndarray:
        return self.chance >= _CLOSE_CALL


def _judged(
    precision: Precision, response: Response, fits: Fits, rivals: Fits, labels: np.ndarray
) -> tuple[np.ndarray, ...]:
    """All of `HeldOut` but its rows."""
    first, variance = response.parameters, precision.variance(response, fits)
    chance = precision.rivalry(response, fits, rivals, variance)[0]
    own, other = (
        np.square((each.values[:, :first] - labels) / response.surface.steps).sum(axis=1)
        for each in (fits, rivals)
    )
    right, wrong = fits[np.arange(len(fits))], (chance >= _CLOSE_CALL) & (other < own)
    right[wrong] = rivals[wrong]
    sigma = np.sqrt(precision.variance(response, right))
    return fits.values[:, : response.brightness], chance, right.values[:, :first] - labels, sigma


def held_out(calibration: Calibration, frames: np.ndarray, precision: Precision) -> HeldOut:
    """Measure each fold of the calibration with the response of the others."""
    labels, parts = calibration.labels, []
    fold = np.where(calibration.kept, folds(labels), -1)
    for number in range(FOLDS):
        rest, rows = (fold != number) & calibration.kept, np.flatnonzero(fold == number)
        rows = rows[:: max(1, len(rows) * FOLDS // _MOST_HELD_OUT)]
        if not len(rows):
            continue
        response = calibration.refitted(rest, _thinner(calibration.response.surface, labels[rest]))
        leverage = inverse_root(response.surface.basis(labels[rest]))
        thinner = dataclasses.replace(precision, leverage=leverage)
        search = Search(thinner.for_new_frames(response))
        for block in response.blocks(len(rows)):
            some = rows[block]
            found = _judged(thinner, response, *search.anywhere(frames[some]), labels[some])
            parts.append((some, *found))
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    return HeldOut(*(column[columns[0].argsort()] for column in columns))


def _close_call(chance: np.ndarray) -> float:
    """The highest chance of a rival below which wrong matches are rare enough."""
    ordered = np.sort(chance)
    common = ordered.cumsum() > _WRONG_MATCHES * np.arange(1, len(ordered) + 1)
    return float(ordered[common].min(initial=_CLOSE_CALL).clip(min=_WRONG_MATCHES))


def calibrated(precision: Precision, labels: np.ndarray, held: HeldOut) -> Precision:
    """`precision`, with the σ of θ matched to the `held`-out errors at `labels`.

    What the frames of one plane share is the stage's error. The response averages that over planes.
    """
    first, errors = labels.shape[1], held.errors
    ratios = errors / (sigma := held.sigma[:, :first])
    levels, counts, means = level_means(labels, ratios)
    scale, extra = precision.scale.copy(), precision.extra.copy()
    scale[:first] = _beyond_chance(ratios, len(ratios))
    if len(ratios) - len(levels) >= 20:
        member = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
        several = counts[member] > 1
        scatter = (ratios - means[member])[several] / np.sqrt(1 - 1 / counts[member][several, None])
        within = _beyond_chance(scatter, len(ratios) - len(levels))
        shared = scale[:first] > 1.2 * within
        excess = np.minimum(errors**2, 36 * np.median(errors**2, axis=0)) - (within * sigma) ** 2
        inherited = min(1.0, len(precision.leverage) / len(levels))
        scale[:first] = np.where(shared, within, scale[:first])
        extra[:first] = shared * np.sqrt(inherited * excess.mean(axis=0).clip(min=0))
    close_call = np.array(_close_call(held.chance))
    return dataclasses.replace(precision, scale=scale, extra=extra, close_call=close_call)
