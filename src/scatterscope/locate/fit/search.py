"""Where a fit starts: the best match over whole pixels and a grid of θ, and its nearest rival."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft

from scatterscope.locate.fit.arrays import (
    Array,
    cast,
    conjugate,
    fetched,
    library,
    marked,
    numbered,
    zeros,
)
from scatterscope.locate.fit.newton import (
    Fits,
    blur_evidence,
    corners,
    fitted_mean,
    refine,
    weighted,
)
from scatterscope.locate.fit.response import Response, Windows

#: The most points of the grid of θ.
_FINEST = 4000
#: Images that correlate this well find a target in the same place, so the search takes one of them.
_ALIKE, _MOST_SHAPES = 0.85, 24
#: A second match is refined too if it is this good, relative to the best.
_RIVAL = 0.6
#: Up to so many products of pixels and shifts, a matrix is faster than Fourier transforms.
_DIRECT = 2**18


def _unit(images: Array) -> Array:
    centred = images - images.mean(axis=-1, keepdims=True)
    return centred / ((centred * centred).sum(axis=-1, keepdims=True) ** 0.5 + 1e-30)


def _vertex(before: Array, peak: Array, after: Array) -> Array:
    return (0.5 * (after - before) / (2 * peak - before - after + 1e-30)).clip(-0.5, 0.5)


def fourier(images: Array) -> Any:
    """The module that transforms such `images`."""
    return fft if library(images) is np else library(images).fft


def fast_size(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(fft.next_fast_len(int(side), real=True) for side in shape)


def peaks(scores: Array) -> Array:
    """The (x, y) of each (row, column) map's highest point, between its pixels."""
    count, height, width = scores.shape
    flat, index = scores.reshape(count, -1), numbered(scores)
    best = flat.argmax(axis=1)
    places = []
    for place, size, stride in ((best % width, width, 1), (best // width, height, width)):
        step = stride * ((place > 0) & (place < size - 1))
        around = (flat[index, best + way * step] for way in (-1, 0, 1))
        places.append(cast(place, "float64") + _vertex(*around))
    return library(scores).column_stack(places)


def widened(response: Response, frames: Array, fits: Fits, reach: int) -> Array:
    """The (fit, row, column) windows with `reach` more pixels all round, less their mean."""
    shape = tuple(side + 2 * reach for side in response.window)
    margin, corner = tuple(m + reach for m in response.margin), corners(response, fits) - reach
    live = Windows(response.live[None], shape, margin)(0, corner)
    patches = Windows(frames, shape, margin)(fits.frame, corner)
    patches -= ((patches * live).sum(axis=1) / live.sum(axis=1).clip(min=1))[:, None]
    return (patches * live).reshape(-1, *shape)


@dataclass(frozen=True, eq=False)
class Search:
    """The images of a response on a grid of θ, ready to be compared with frames.

    It computes on the `source`'s device. Only `anywhere` takes and gives NumPy's arrays there.
    """

    source: Response

    @property
    def response(self) -> Response:
        return self.source.placed

    @cached_property
    def counts(self) -> tuple[int, ...]:
        splines = self.response.surface.splines
        sizes = np.array([max(3 * spline.size, 12) for spline in splines])
        thinning = max(1, sizes.prod() / _FINEST) ** (1 / max(1, len(sizes)))
        return tuple(np.ceil(sizes / thinning).astype(int).tolist())

    @cached_property
    def grid(self) -> Array:
        return self.source.put(self.source.surface.grid(self.counts))

    @cached_property
    def images(self) -> Array:
        """(target, point, pixel)."""
        maps = self.response.maps
        basis = cast(self.response.surface.basis(self.grid), "float32")
        return basis @ maps.reshape(*maps.shape[:2], -1)

    @cached_property
    def units(self) -> Array:
        return _unit(self.images)

    @cached_property
    def shapes(self) -> list[int]:
        """A few points of the grid, one of which resembles any other."""
        images = fetched(self.images)
        units = _unit(images[np.argsort(images.std(axis=(1, 2)))[len(images) // 2]])
        chosen: list[int] = []
        likeness = np.zeros(len(units))
        while likeness.min() < _ALIKE and len(chosen) < _MOST_SHAPES:
            chosen.append(int(likeness.argmin()))
            likeness = np.maximum(likeness, units @ units[chosen[-1]])
        return chosen

    @cached_property
    def _filters(self) -> dict[tuple[int, ...], Array]:
        return {}

    def matches(self, images: Array, target: Array = None) -> Array:
        """How well the best shape matches at each place where the window lies within `images`.

        Each image is searched for its own `target`, or all for the first.
        """
        height, width = self.response.window
        size, transforms = fast_size(images.shape[1:]), fourier(images)
        key = (*size, target is None)
        if key not in self._filters:
            units = self.units[: 1 if target is None else None, self.shapes]
            spectra = transforms.rfft2(units.reshape(*units.shape[:2], height, width), size)
            self._filters[key] = conjugate(spectra)
        filters = self._filters[key] if target is None else self._filters[key][target]
        spectra, best = transforms.rfft2(images, size), None
        rows, columns = images.shape[1] - height + 1, images.shape[2] - width + 1
        for shape in range(filters.shape[1]):
            scores = transforms.irfft2(spectra * filters[:, shape], size)[:, :rows, :columns]
            best = scores if best is None else library(scores).maximum(best, scores)
        return best

    @cached_property
    def _matrix(self) -> Array:
        """`field` of a single image, which is linear in the frame."""
        shape = self.source.live.shape
        pixels = np.eye(shape[0] * shape[1], dtype=np.float32).reshape(-1, *shape)
        return self._field(self.source.put(pixels)).reshape(len(pixels), -1)

    @cached_property
    def _baseline(self) -> tuple[Array, Array]:
        """The weights that give a frame's level, and the static pattern about its own level.

        The level is that of the rim, since zeros continue the frame there.
        """
        live, ground = self.source.live, self.source.ground
        rim = np.pad(np.zeros(np.array(live.shape) - 2, bool), 1, constant_values=True) & live
        rim = rim if rim.any() else live
        pattern = None if ground is None else (ground - ground[rim].mean()) * live
        return self.source.put((rim / rim.sum()).astype(np.float32)), self.source.put(pattern)

    def _field(self, frames: Array) -> Array:
        (rim, pattern), xp, source = self._baseline, library(frames), self.source
        frames = frames - xp.tensordot(frames, rim, 2)[:, None, None]
        if pattern is not None:
            lighting = xp.tensordot(frames, pattern, 2) / ((pattern**2).sum() + 1e-30)
            frames = frames - lighting[:, None, None] * pattern
        # The padding lets the first target's centre lie on any of the frame's pixels.
        x, y = np.rint(source.centres[0] - source.corners[0]).astype(int).tolist()
        (count, height, width), (rows, columns) = frames.shape, source.window
        padded = zeros(frames, count, height + rows - 1, width + columns - 1, dtype="float32")
        padded[:, y : y + height, x : x + width] = frames * self.response.live
        return self.matches(padded)

    def field(self, frames: Array) -> Array:
        """How well the first target matches with its centre on each pixel of the frames."""
        if len(self.shapes) == 1 and math.prod(frames.shape[1:]) ** 2 <= _DIRECT:
            return (frames.reshape(len(frames), -1) @ self._matrix).reshape(frames.shape)
        return self._field(frames)

    def shift_of(self, places: Array) -> Array:
        """The first target's shift, from (x, y) places in its `field`."""
        return places - self.response.centres[0].round()

    def start(
        self, frames: Windows, frame: Array, target: Array, shift: Array
    ) -> tuple[Fits, Array, Fits]:
        """The best θ at each `shift`, the rows that have a rival, and those rivals."""
        response = self.response
        values = zeros(frame, len(frame), response.unknowns)
        fits = Fits.starting(frame, target, cast(shift.round(), "int64"), values)
        values[:, response.shift] = shift[:, : 2 * response.moves]
        if not response.parameters:
            return self.lit(frames, fits), frame[:0], fits[frame[:0]]
        scores = self.scores(frames, fits)
        best, second = self._two_best(scores)
        # Near a focus, a match that is half a pixel off favours the side that happens to be wider.
        second = library(second).where(second < 0, self._twins[target, best], second)
        rows = marked(second >= 0)
        values[:, : response.parameters] = self.grid[best]
        rivals = fits[rows]
        rivals.values[:, : response.parameters] = self.grid[second[rows]]
        return self.lit(frames, fits), rows, self.lit(frames, rivals) if len(rows) else rivals

    def _two_best(self, scores: Array) -> tuple[Array, Array]:
        """Of each row over the grid, its highest point, and its next peak or else −1."""
        xp, best = library(scores), scores.argmax(axis=1)
        highest = scores.reshape(len(scores), *self.counts)
        for axis in range(1, highest.ndim):
            own, highest = highest.swapaxes(1, axis), cast(highest, "float32")
            near = highest.swapaxes(1, axis)
            near[:, 1:] = xp.maximum(own[:, 1:], own[:, :-1])
            near[:, :-1] = xp.maximum(near[:, :-1], own[:, 1:])
        tops = (highest.reshape(scores.shape) == scores) & (numbered(scores[0]) != best[:, None])
        others = xp.where(tops, scores, -np.inf)
        close = xp.amax(others, 1) > _RIVAL * xp.amax(scores, 1)
        return best, xp.where(close, others.argmax(axis=1), -1)

    @cached_property
    def _twins(self) -> Array:
        """For each (target, point) along one parameter, another that looks like it, or −1."""
        if self.response.parameters > 1 or not self.response.moves:
            return zeros(self.units, *self.units.shape[:2], dtype="int64") - 1
        twins = [self._two_best(units @ units.T)[1] for units in self.units]
        return library(self.units).stack(twins)

    def twins_of(self, fits: Fits, wanted: Array) -> tuple[Array, Fits]:
        """Of the rows in the mask `wanted`, those whose θ has a twin, and starts at those twins.

        A match that starts at a focus has no rival, but gains one as its fit moves to either side.
        """
        if self.response.parameters != 1:
            return fits.frame[:0], fits[fits.frame[:0]]
        nearest = abs(fits.values[:, :1] - self.grid[:, 0]).argmin(axis=1)
        twin = self._twins[fits.target, nearest]
        starts = fits[rows := marked(wanted & (twin >= 0))]
        starts.values[:, :1] = self.grid[twin[rows]]
        return rows, starts

    def scores(self, frames: Windows, fits: Fits) -> Array:
        """How well each window matches each point of the grid."""
        data, live = self._windows(frames, fits)
        level = library(data).einsum("ni,ni->n", data, live) / (live.sum(axis=1) + 1e-9)
        data = (data - level[:, None]) * live
        scores = self._products(self.units, fits, data)
        if frames.clipped is None:
            return scores
        # Without its peak, an image is no longer of unit length.
        power, total = (self._products(u, fits, live) for u in (self.units**2, self.units))
        return (
            scores / (power - total**2 / (live.sum(axis=1)[:, None] + 1e-9)).clip(min=1e-6) ** 0.5
        )

    @staticmethod
    def _products(units: Array, fits: Fits, data: Array) -> Array:
        if len(units) == 1:
            return data @ units[0].T
        return np.stack([units[t] @ row for t, row in zip(fits.target, data, strict=True)])

    def _windows(self, frames: Windows, fits: Fits) -> tuple[Array, Array]:
        corner = corners(self.response, fits)
        live, ground, _ = self.response.statics
        data = frames(fits.frame, corner)
        counts = live(0, corner)
        if frames.clipped is not None:
            counts *= 1 - frames.clipped(fits.frame, corner)
        return data if ground is None else data - ground(0, corner), counts

    def lit(self, frames: Windows, fits: Fits) -> Fits:
        """Give `fits` the brightness and the floor that plain least squares finds."""
        response = self.response
        data, live = self._windows(frames, fits)
        theta, einsum = fits.values[:, : response.parameters], library(data).einsum
        images = response.images(fits.target, response.surface.basis(theta))
        seen = images * live
        count, total = einsum("ni->n", live) + 1e-9, einsum("ni->n", seen)
        level = einsum("ni,ni->n", data, live) / count
        power = einsum("ni,ni->n", seen, images)
        if response.has_floor:
            slope = einsum("ni,ni->n", seen, data - level[:, None])
            brightness = (slope / (power - total * total / count + 1e-30)).clip(0.02, 1e3)
            fits.values[:, response.brightness + 1] = level - brightness * total / count
        else:
            brightness = (einsum("ni,ni->n", seen, data) / (power + 1e-30)).clip(0.02, 1e3)
        fits.values[:, response.brightness] = brightness
        fits.values[:, response.brightness + 2 :] = 1
        return fits

    def fit(self, frames: Windows, frame: Array, target: Array, shift: Array) -> tuple[Fits, Fits]:
        """The better and the worse of the refined matches. Without a rival, they are the same."""
        fits, rows, rivals = self.start(frames, frame, target, shift)
        fits = refine(self.response, frames, fits)
        return self._contest(frames, fits, fits, rows, rivals)

    def _contest(
        self, frames: Windows, fits: Fits, worse: Fits, rows: Array, rivals: Fits
    ) -> tuple[Fits, Fits]:
        """`fits` and `worse`, after the `rivals` of some `rows` have been refined."""
        if not len(rows):
            return fits, worse
        own, worse = fits[rows], worse.copy()
        rivals.offset = own.offset
        rivals = refine(self.response, frames, rivals, to_beat=own.cost)
        wins = rivals.cost < own.cost
        fits[rows], worse[rows] = own.unless(wins, rivals), rivals.unless(wins, own)
        return fits, worse

    def anywhere(
        self, frames: np.ndarray, reach: float = np.inf, clipped: np.ndarray | None = None
    ) -> tuple[Fits, Fits]:
        """`fit` of the first target in each frame, within `reach` of where it was calibrated."""
        response = self.response
        stack = response.put(frames.astype(np.float32, copy=False))
        index, shift = numbered(stack), zeros(stack, len(stack), 2)
        if response.moves:
            scores, (x, y) = self.field(stack), response.centres[0]
            if np.isfinite(reach):
                rows, columns = numbered(stack[0]) - y, numbered(stack[0, 0]) - x
                near = (abs(rows) <= reach + 1)[:, None] & (abs(columns) <= reach + 1)
                scores = library(scores).where(near, scores, scores.min())
            shift = self.shift_of(peaks(scores))
        windows = response.cut(stack, response.put(clipped))
        fits, worse = self.fit(windows, index, 0 * index, shift)
        unopposed = (worse.values[:, 0] - fits.values[:, 0]) ** 2 <= fits.variances[:, 0]
        fits, worse = self._contest(windows, fits, worse, *self.twins_of(fits, unopposed))
        if response.moves and response.parameters:
            mean, slopes = fitted_mean(response, fits)
            seen = weighted(
                response, windows, fits, fits.values, mean, slopes[:, response.brightness]
            )
            fits.blur = blur_evidence(response, slopes, seen)
        found = fits.each(fetched)
        return found, found if worse is fits else worse.each(fetched)
