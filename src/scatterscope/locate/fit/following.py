"""Following many targets from frame to frame.

A frame's fit starts from the last frame's, or from the calibrated field moved as a whole. Each
target is then searched for again in what its neighbours leave, and so is any that has been lost.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, ndimage, optimize

from scatterscope.locate.fit.crowd import Crowd, refine_together, summed
from scatterscope.locate.fit.merging import Mergers
from scatterscope.locate.fit.newton import Fits, blur_evidence, follow, refine
from scatterscope.locate.fit.precision import DIMMEST, Precision
from scatterscope.locate.fit.response import Windows
from scatterscope.locate.fit.search import Search, fast_size, peaks, widened

#: How far a target is searched for about its last place, in pixels.
REACH = 8
#: Another match replaces a target's fit if it lowers χ² by this much.
_BETTER = 2
#: The field as a whole is searched for if the last frame's fit is this many times worse now.
_JUMP = 1.5
_MOST_ROUNDS, _MOST_NEW = 4, 2000


class _Patches(Windows):
    """One small frame for each target, whose first pixel is at its own `origin`."""

    def __init__(
        self,
        maps: np.ndarray,
        shape: tuple[int, ...],
        origin: np.ndarray,
        clipped: np.ndarray | None = None,
    ) -> None:
        super().__init__(maps, shape, (0, 0))
        self.origin = origin
        self.clipped = None if clipped is None else _Patches(clipped, shape, origin)

    def __call__(self, frame: np.ndarray | int, corner: np.ndarray) -> np.ndarray:
        last = np.array(self.views.shape[2:0:-1]) - 1
        return super().__call__(frame, (corner - self.origin[frame]).clip(0, last))


@dataclass(eq=False)
class Follower:
    """Call it on each frame in turn. With `alike`, it finds any number of the one target's like."""

    search: Search
    precision: Precision
    alike: bool

    def __post_init__(self) -> None:
        self.response = self.search.response
        #: The targets that were last seen, with their numbers, and the last fit of every number.
        self.last: Crowd | None = None
        self.numbers = np.zeros(0, int)
        self.places = self.response.centres.astype(float)[: 0 if self.alike else None]
        self.sizes = np.abs(self.search.images).sum(axis=2).mean(axis=1, dtype=float)
        self.mergers = Mergers(self.sizes[: len(self.places)])

    @cached_property
    def _fields(self) -> np.ndarray:
        """The conjugate spectra of the whole calibrated field, in each of its shapes."""
        response, units = self.response, self.search.units[:, self.search.shapes]
        fields = [summed(response, response.corners, unit).padded for unit in units.swapaxes(0, 1)]
        return fft.rfft2(np.concatenate(fields), self._size).conj()

    @cached_property
    def _size(self) -> tuple[int, ...]:
        sides = np.add(self.response.live.shape, 2 * np.array(self.response.margin))
        return fast_size(sides.tolist())

    def _whole_field(self, frame: Windows) -> Fits:
        """All targets at the one shift and the one θ that match best."""
        response, search = self.response, self.search
        light = frame.inner - (0 if response.ground is None else response.ground)
        light = response.cut((light - np.median(light)) * response.live).padded
        scores = fft.irfft2(fft.rfft2(light, self._size) * self._fields, self._size).max(axis=0)
        shift = peaks(fft.fftshift(scores)[None])[0] - np.array(self._size[::-1]) // 2
        target = np.arange(len(response.maps))
        values = np.zeros((len(target), response.unknowns))
        values[:, response.shift] = shift
        fits = Fits.starting(0 * target, target, 0 * response.corners, values)
        follow(response, fits)
        if response.parameters:
            fits.values[:, : response.parameters] = search.grid[
                search.scores(frame, fits).sum(0).argmax()
            ]
        # Alone, a target would take its neighbours' light for its own.
        fits, linear = search.lit(frame, fits), slice(response.brightness, None)
        fits.values[:, linear] = np.median(fits.values[:, linear], axis=0)
        return fits

    def _left(self, frame: Windows, crowd: Crowd | None) -> np.ndarray:
        """The frame without the targets' light, as (1, row, column)."""
        if crowd is None:
            return frame.inner
        left = frame.inner - summed(self.response, crowd.corner, crowd.light).inner
        if frame.clipped is None:
            return left
        return np.where(frame.clipped.inner > 0, np.maximum(left, np.median(left)), left)

    def left(self, image: np.ndarray) -> np.ndarray:
        """The last frame's `image` without the targets that were found in it."""
        return self._left(self.response.cut(image[None]), self.last)[0]

    def _alone(self, frame: Windows, crowd: Crowd) -> tuple[Fits, Fits, np.ndarray]:
        """Without its neighbours: each target's fit, the best other that a search finds, and
        whether that is in another place. Where there is no other, the two are the same."""
        response, search, index = self.response, self.search, np.arange(len(crowd.fits))
        fits, left, wide = crowd.fits[index], self._left(frame, crowd), REACH + 2
        fits.offset = crowd.corner - response.corners[fits.target]
        shape = tuple(np.add(response.window, 2 * wide))
        margin = tuple(np.add(response.margin, wide))

        def around(maps: np.ndarray) -> np.ndarray:
            return Windows(maps, shape, margin)(0, crowd.corner - wide).reshape(-1, *shape)

        patches, light = around(left), crowd.light.reshape(-1, *response.window)
        clipped = None if frame.clipped is None else around(frame.clipped.inner)
        patches[:, wide:-wide, wide:-wide] += light
        near = widened(
            response, left - (0 if response.ground is None else response.ground), fits, REACH
        )
        near[:, REACH:-REACH, REACH:-REACH] += light
        own, fits.frame = _Patches(patches, response.window, crowd.corner - wide, clipped), index
        fits = refine(response, own, fits, to_beat=np.full(len(fits), np.inf))
        shift = self._inside(fits, fits.offset + peaks(search.matches(near, fits.target)) - REACH)
        moved = np.abs(shift - fits.values[:, response.shift]).max(axis=1) > 2
        shift[~moved] = fits.values[~moved, response.shift]
        found, rows, second = search.start(own, index, fits.target, shift)
        apart, other = (
            (np.abs(f.values - now)[:, : response.parameters] / response.surface.steps).sum(axis=1)
            for f, now in ((found, fits.values), (second, fits.values[rows]))
        )
        # Of two matches, the one that lies nearer to the fit is the fit itself.
        further = (other > apart[rows]) & ~moved[rows] & (apart[rows] < 1)
        found[rows[further]] = second[further]
        wanted = moved | (apart > 1)
        wanted[rows] = True
        if self.precision.contested:
            rows, twins = search.twins_of(fits, ~wanted)
            found[rows], wanted[rows] = twins, True
        found.offset[~moved] = fits.offset[~moved]
        others, rows = fits[index], np.flatnonzero(wanted)
        if len(rows):
            to_beat = np.where(moved, np.inf, fits.cost)[rows]
            others[rows] = refine(response, own, found[rows], to_beat=to_beat)
        return fits, others, moved

    def _inside(self, fits: Fits, shift: np.ndarray) -> np.ndarray:
        centres = self.response.centres[fits.target]
        return shift.clip(-1 - centres, np.array(self.response.live.shape[::-1]) - centres)

    def _improved(self, frame: Windows, start: Fits) -> tuple[Crowd, Fits]:
        """The fit of all, and each target's rival."""
        response, bright = self.response, self.response.brightness
        for _ in range(3):
            crowd = refine_together(response, frame, start)
            fits, others, moved = self._alone(frame, crowd)
            # Of two places, the one that shows more of the target is the better.
            own, other = (f.values[:, bright] ** 2 / f.variances[:, bright] for f in (fits, others))
            gain = np.where(moved, other - 1.2 * own, fits.cost - others.cost)
            apart = (others.values - fits.values)[:, :bright] ** 2 / crowd.fits.variances[
                :, :bright
            ]
            distinct = (apart > 9 * others.noise[:, None]).any(axis=1)
            better = np.flatnonzero(distinct & (gain > _BETTER * others.noise))
            # A target that started far from its θ may still be on its way.
            change = (fits.values - crowd.fits.values)[:, : response.parameters]
            late = np.flatnonzero((np.abs(change) > response.surface.steps / 4).any(axis=1))
            if not len(better) and not len(late):
                break
            start = crowd.fits[np.arange(len(fits))]
            start[late] = fits[late]
            start[better] = others[better]
            start.frame[:] = 0
        # The light of something unknown, such as a target beyond the edge, must not pull the fits.
        if crowd.fits.noise.max() > _JUMP:
            crowd = refine_together(response, frame, crowd.fits, steps=4, robust=True)
        crowd.fits.cost, lone = fits.cost, np.flatnonzero(moved | ~distinct)
        others[lone] = crowd.fits[lone]
        return crowd, others

    def _unclaimed(self, frame: Windows, crowd: Crowd | None) -> np.ndarray:
        """The (x, y) of what looks like a target and is none of the `crowd`."""
        response, search, left = self.response, self.search, self._left(frame, crowd)
        scores = search.field(left)[0]
        noise = 1.48 * np.median(np.abs(scores[::3, ::3] - np.median(scores[::3, ::3])))
        least = max(
            4 * noise, DIMMEST * search.images[0].std(1).min() * search.images[0, 0].size ** 0.5
        )
        tops = (scores == ndimage.maximum_filter(scores, max(5, min(response.window) // 2))) & (
            scores > least
        )
        places = np.argwhere(tops)[np.argsort(-scores[tops])][:_MOST_NEW, ::-1]
        return places.astype(float)

    def _added(self, frame: Windows, crowd: Crowd | None) -> tuple[Fits, np.ndarray] | None:
        """Fits of targets that are new or found again, and their numbers."""
        response = self.response
        missing = np.setdiff1d(np.arange(len(self.places)), self.numbers)
        if not self.alike and not len(missing):
            return None
        places = self._unclaimed(frame, crowd)
        if not len(places):
            return None
        if self.alike:
            numbers, shift = np.zeros(len(places), int), self.search.shift_of(places)
        else:
            distances = np.linalg.norm(self.places[missing, None] - places, axis=2)
            rows, columns = optimize.linear_sum_assignment(np.sqrt(distances))
            numbers = missing[rows]
            shift = places[columns] - response.centres[numbers]
        left = response.cut(self._left(frame, crowd))
        fits = self.search.fit(left, 0 * numbers, numbers, shift)[0]
        real = self.precision.bright(response, fits)
        if not self.alike and crowd is not None:
            # A lost target is as bright as it was, compared with the others.
            usual = np.median(crowd.fits.values[:, response.brightness])
            real &= np.abs(np.log(fits.values[:, response.brightness] / usual)) < np.log(2)
        fits = fits[real]
        return (fits, self._numbered(fits) if self.alike else fits.target) if len(fits) else None

    def _place(self, fits: Fits) -> np.ndarray:
        return self.response.centres[fits.target] + fits.values[:, self.response.shift]

    def _numbered(self, fits: Fits) -> np.ndarray:
        """Those of lost targets that were last seen nearby, or else new ones."""
        places, numbers = self._place(fits), np.full(len(fits), -1)
        missing = np.setdiff1d(np.arange(len(self.places)), self.numbers)
        distances = np.linalg.norm(places[:, None] - self.places[missing], axis=2)
        rows, columns = optimize.linear_sum_assignment(distances.clip(max=4 * REACH))
        near = distances[rows, columns] < 2 * REACH
        numbers[rows[near]] = missing[columns[near]]
        numbers[numbers < 0] = len(self.places) + np.arange(np.count_nonzero(numbers < 0))
        self.places = np.vstack([self.places, places[numbers >= len(self.places)]])
        return numbers

    def _start(self, frame: Windows) -> Fits | None:
        last = None if self.last is None else self.last.fits
        if self.alike:
            return last
        if self.last is not None and last is not None:
            now = refine_together(self.response, frame, last, steps=1).misfit
            if now < _JUMP * self.last.misfit:
                return last
        field = self._whole_field(frame)
        if last is not None and now < refine_together(self.response, frame, field, steps=1).misfit:
            return last
        self.numbers = field.target
        self.places = self._place(field)
        return field

    def __call__(
        self, image: np.ndarray, clipped: np.ndarray | None
    ) -> tuple[np.ndarray, Fits, Fits] | None:
        """The numbers of the targets that a frame shows, their fits and their rivals."""
        frame = self.response.cut(image[None], None if clipped is None else clipped[None])
        start, crowd, rivals, known = self._start(frame), None, None, len(self.places)
        for turn in range(_MOST_ROUNDS):
            while start is not None:
                crowd, rivals = self._improved(frame, start)
                seen = self.precision.bright(self.response, crowd.fits)
                self.numbers, start = self.numbers[seen], None
                if not seen.all():
                    start, crowd = crowd.fits[seen] if seen.any() else None, None
            added = self._added(frame, crowd) if turn < _MOST_ROUNDS - 1 else None
            if added is None:
                break
            start = Fits.joined([*([] if crowd is None else [crowd.fits]), added[0]])
            self.numbers = np.concatenate([self.numbers, added[1]])
        # Numbers that were given to nothing real are taken back.
        new = self.numbers >= known
        self.numbers[new], self.places = (
            known + np.arange(new.sum()),
            self.places[: known + new.sum()],
        )
        self.last = crowd
        if crowd is None or rivals is None:
            return None
        self.places[self.numbers] = self._place(crowd.fits)
        crowd.fits.blur = blur_evidence(self.response, crowd.slopes, crowd.seen)
        light = crowd.fits.values[:, self.response.brightness] * self.sizes[crowd.fits.target]
        crowd.fits.blur[self.mergers(self.numbers, light, self.places)] = np.inf
        return self.numbers.copy(), crowd.fits, rivals
