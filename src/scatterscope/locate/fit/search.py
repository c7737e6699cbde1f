"""Where a fit starts: the best match over whole pixels and a grid of θ, and its nearest rival."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, ndimage

from scatterscope.locate.fit.newton import Fits, corners, refine
from scatterscope.locate.fit.response import Response, Windows

#: The most points of the grid of θ.
_FINEST = 4000
#: Images that correlate this well find a target in the same place, so the search takes one of them.
_ALIKE, _MOST_SHAPES = 0.85, 24
#: A second match is refined too if it is this good, relative to the best.
_RIVAL = 0.6
#: Up to so many products of pixels and shifts, a matrix is faster than Fourier transforms.
_DIRECT = 2**18


def _unit(images: np.ndarray) -> np.ndarray:
    centred = images - images.mean(axis=-1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-30)


def _vertex(before: np.ndarray, peak: np.ndarray, after: np.ndarray) -> np.ndarray:
    return (0.5 * (after - before) / (2 * peak - before - after + 1e-30)).clip(-0.5, 0.5)


def peaks(scores: np.ndarray) -> np.ndarray:
    """The (x, y) of each (row, column) map's highest point, between its pixels."""
    count, height, width = scores.shape
    flat, index = scores.reshape(count, -1), np.arange(count)
    best = flat.argmax(axis=1)
    places = []
    for place, size, stride in ((best % width, width, 1), (best // width, height, width)):
        step = stride * ((place > 0) & (place < size - 1))
        places.append(place + _vertex(*(flat[index, best + way * step] for way in (-1, 0, 1))))
    return np.column_stack(places)


def widened(response: Response, frames: np.ndarray, fits: Fits, reach: int) -> np.ndarray:
    """The (fit, row, column) windows with `reach` more pixels all round, less their mean."""
    shape, margin = (
        tuple(np.add(*v)) for v in ((response.window, 2 * reach), (response.margin, reach))
    )
    corner = corners(response, fits) - reach
    live = Windows(response.live[None], shape, margin)(0, corner)
    patches = Windows(frames, shape, margin)(fits.frame, corner)
    patches -= ((patches * live).sum(axis=1) / live.sum(axis=1).clip(min=1))[:, None]
    return (patches * live).reshape(-1, *shape)


@dataclass(frozen=True, eq=False)
class Search:
    """The images of a `response` on a grid of θ, ready to be compared with frames."""

    response: Response

    @cached_property
    def counts(self) -> tuple[int, ...]:
        splines = self.response.surface.splines
        sizes = np.array([max(3 * spline.size, 12) for spline in splines])
        thinning = max(1, sizes.prod() / _FINEST) ** (1 / max(1, len(sizes)))
        return tuple(np.ceil(sizes / thinning).astype(int).tolist())

    @cached_property
    def grid(self) -> np.ndarray:
        return self.response.surface.grid(self.counts)

    @cached_property
    def images(self) -> np.ndarray:
        """(target, point, pixel)."""
        maps = self.response.maps
        basis = self.response.surface.basis(self.grid).astype(np.float32)
        return basis @ maps.reshape(*maps.shape[:2], -1)

    @cached_property
    def units(self) -> np.ndarray:
        return _unit(self.images)

    @cached_property
    def shapes(self) -> np.ndarray:
        """A few points of the grid, one of which resembles any other."""
        units = self.units[np.argsort(self.images.std(axis=(1, 2)))[len(self.images) // 2]]
        chosen: list[int] = []
        likeness = np.zeros(len(units))
        while likeness.min() < _ALIKE and len(chosen) < _MOST_SHAPES:
            chosen.append(int(likeness.argmin()))
            likeness = np.maximum(likeness, units @ units[chosen[-1]])
        return np.array(chosen)

    @cached_property
    def _filters(self) -> dict[tuple[int, ...], np.ndarray]:
        return {}

    def matches(self, images: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
        """How well the best shape matches at each place where the window lies within `images`.

        Each image is searched for its own `target`, or all for the first.
        """
        height, width = self.response.window
        size = tuple(fft.next_fast_len(side, real=True) for side in images.shape[1:])
        key = (*size, target is None)
        if key not in self._filters:
            units = self.units[: 1 if target is None else None, self.shapes]
            spectra = fft.rfft2(units.reshape(*units.shape[:2], height, width), size)
            self._filters[key] = spectra.conj()
        filters = self._filters[key] if target is None else self._filters[key][target]
        spectra, best = fft.rfft2(images, size), None
        rows, columns = images.shape[1] - height + 1, images.shape[2] - width + 1
        for shape in range(filters.shape[1]):
            scores = fft.irfft2(spectra * filters[:, shape], size)[:, :rows, :columns]
            best = scores if best is None else np.maximum(best, scores)
        assert best is not None
        return best

    @cached_property
    def _margins(self) -> tuple[tuple[int, int], ...]:
        """The padding of a frame that lets the first target's centre lie on any of its pixels."""
        response = self.response
        x, y = np.rint(response.centres[0] - response.corners[0]).astype(int).tolist()
        return (0, 0), (y, response.window[0] - 1 - y), (x, response.window[1] - 1 - x)

    @cached_property
    def _matrix(self) -> np.ndarray:
        """`field` of a single image, which is linear in the frame."""
        shape = self.response.live.shape
        pixels = np.eye(shape[0] * shape[1], dtype=np.float32).reshape(-1, *shape)
        return self._field(pixels).reshape(len(pixels), -1)

    def _field(self, frames: np.ndarray) -> np.ndarray:
        live, ground = self.response.live, self.response.ground
        # The level is that of the rim, since zeros continue the frame there.
        rim = np.pad(np.zeros(np.array(live.shape) - 2, bool), 1, constant_values=True) & live
        frames = frames - frames[:, rim if rim.any() else live].mean(axis=1)[:, None, None]
        if ground is not None:
            pattern = (ground - ground[rim if rim.any() else live].mean()) * live
            lighting = np.tensordot(frames, pattern, 2) / ((pattern**2).sum() + 1e-30)
            frames = frames - lighting[:, None, None] * pattern
        return self.matches(np.pad(frames * live, self._margins))

    def field(self, frames: np.ndarray) -> np.ndarray:
        """How well the first target matches with its centre on each pixel of the frames."""
        if len(self.shapes) == 1 and frames[0].size ** 2 <= _DIRECT:
            return (frames.reshape(len(frames), -1) @ self._matrix).reshape(frames.shape)
        return self._field(frames)

    def shift_of(self, places: np.ndarray) -> np.ndarray:
        """The first target's shift, from (x, y) places in its `field`."""
        return places - np.rint(self.response.centres[0])

    def start(
        self, frames: Windows, frame: np.ndarray, target: np.ndarray, shift: np.ndarray
    ) -> tuple[Fits, np.ndarray, Fits]:
        """The best θ at each `shift`, the rows that have a rival, and those rivals."""
        response, count = self.response, len(frame)
        values = np.zeros((count, response.unknowns))
        fits = Fits.starting(frame, target, np.rint(shift).astype(int), values)
        values[:, response.shift] = shift[:, : 2 * response.moves]
        if not response.parameters:
            return self.lit(frames, fits), frame[:0], fits[frame[:0]]
        scores = self.scores(frames, fits)
        best, second = self._two_best(scores)
        # Near a focus, a match that is half a pixel off favours the side that happens to be wider.
        second = np.where(second < 0, self._twins[target, best], second)
        rows = np.flatnonzero(second >= 0)
        values[:, : response.parameters] = self.grid[best]
        rivals = fits[rows]
        rivals.values[:, : response.parameters] = self.grid[second[rows]]
        return self.lit(frames, fits), rows, self.lit(frames, rivals) if len(rows) else rivals

    def _two_best(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each row over the grid, its highest point, and its next peak or else −1."""
        best, shaped = scores.argmax(axis=1), scores.reshape(len(scores), *self.counts)
        tops = ndimage.maximum_filter(shaped, (1, *[3] * len(self.counts))) == shaped
        others = np.where(tops.reshape(scores.shape), scores, -np.inf)
        others[np.arange(len(scores)), best] = -np.inf
        close = others.max(axis=1) > _RIVAL * scores.max(axis=1)
        return best, np.where(close, others.argmax(axis=1), -1)

    @cached_property
    def _twins(self) -> np.ndarray:
        """For each (target, point) along one parameter, another that looks like it, or −1."""
        if self.response.parameters > 1 or not self.response.moves:
            return np.full(self.units.shape[:2], -1)
        return np.stack([self._two_best(units @ units.T)[1] for units in self.units])

    def twins_of(self, fits: Fits, wanted: np.ndarray) -> tuple[np.ndarray, Fits]:
        """Of the rows in the mask `wanted`, those whose θ has a twin, and starts at those twins.

        A match that starts at a focus has no rival, but gains one as its fit moves to either side.
        """
        rows = np.flatnonzero(wanted & (self.response.parameters == 1))
        if not len(rows):
            return rows, fits[rows]
        nearest = np.abs(fits.values[rows, :1] - self.grid[:, 0]).argmin(axis=1)
        twin = self._twins[fits.target[rows], nearest]
        starts = fits[rows[twin >= 0]]
        starts.values[:, :1] = self.grid[twin[twin >= 0]]
        return rows[twin >= 0], starts

    def scores(self, frames: Windows, fits: Fits) -> np.ndarray:
        """How well each window matches each point of the grid."""
        data, live = self._windows(frames, fits)
        level = np.einsum("ni,ni->n", data, live) / (live.sum(axis=1) + 1e-9)
        data = (data - level[:, None]) * live
        if len(self.units) == 1:
            return data @ self.units[0].T
        return np.stack([self.units[t] @ row for t, row in zip(fits.target, data, strict=True)])

    def _windows(self, frames: Windows, fits: Fits) -> tuple[np.ndarray, np.ndarray]:
        corner = corners(self.response, fits)
        live, ground, _ = self.response.statics
        data = frames(fits.frame, corner)
        return data if ground is None else data - ground(0, corner), live(0, corner)

    def lit(self, frames: Windows, fits: Fits) -> Fits:
        """Give `fits` the brightness and the floor that plain least squares finds."""
        response = self.response
        data, live = self._windows(frames, fits)
        theta = fits.values[:, : response.parameters]
        images = response.images(fits.target, response.surface.basis(theta))
        seen = images * live
        count, total = np.einsum("ni->n", live) + 1e-9, np.einsum("ni->n", seen)
        level = np.einsum("ni,ni->n", data, live) / count
        power = np.einsum("ni,ni->n", seen, images)
        if response.has_floor:
            slope = np.einsum("ni,ni->n", seen, data - level[:, None])
            brightness = (slope / (power - total * total / count + 1e-30)).clip(0.02, 1e3)
            fits.values[:, response.brightness + 1] = level - brightness * total / count
        else:
            brightness = (np.einsum("ni,ni->n", seen, data) / (power + 1e-30)).clip(0.02, 1e3)
        fits.values[:, response.brightness] = brightness
        fits.values[:, response.brightness + 2 :] = 1
        return fits

    def fit(
        self, frames: Windows, frame: np.ndarray, target: np.ndarray, shift: np.ndarray
    ) -> tuple[Fits, Fits]:
        """The better and the worse of the refined matches. Without a rival, they are the same."""
        fits, rows, rivals = self.start(frames, frame, target, shift)
        fits = refine(self.response, frames, fits)
        return self._contest(frames, fits, fits, rows, rivals)

    def _contest(
        self, frames: Windows, fits: Fits, worse: Fits, rows: np.ndarray, rivals: Fits
    ) -> tuple[Fits, Fits]:
        """`fits` and `worse`, after the `rivals` of some `rows` have been refined."""
        if not len(rows):
            return fits, worse
        rivals.offset = fits.offset[rows]
        rivals = refine(self.response, frames, rivals, to_beat=fits.cost[rows])
        worse, wins = worse[np.arange(len(fits))], rivals.cost < fits.cost[rows]
        worse[rows] = fits[rows]
        worse[rows[~wins]] = rivals[~wins]
        fits[rows[wins]] = rivals[wins]
        return fits, worse

    def anywhere(self, frames: np.ndarray, reach: float = np.inf) -> tuple[Fits, Fits]:
        """`fit` of the first target in each frame, within `reach` of where it was calibrated."""
        index, shift = np.arange(len(frames)), np.zeros((len(frames), 2))
        if self.response.moves:
            scores = self.field(frames)
            if np.isfinite(reach):
                y, x = np.indices(scores.shape[1:]) - self.response.centres[0, ::-1, None, None]
                scores = np.where(np.maximum(abs(x), abs(y)) <= reach + 1, scores, scores.min())
            shift = self.shift_of(peaks(scores))
        windows = self.response.cut(frames)
        fits, worse = self.fit(windows, index, 0 * index, shift)
        unopposed = (worse.values[:, 0] - fits.values[:, 0]) ** 2 <= fits.variances[:, 0]
        return self._contest(windows, fits, worse, *self.twins_of(fits, unopposed))
