"""Dividing the light of a calibration among targets that overlap.

In a scan all targets are defocused together, so only their likeness tells whose light a pixel has.
One response for all is fitted first, by expectation–maximisation. A target then gets that model of
itself, and its share of what the models miss: the parts add up to the frame exactly.
"""

import copy
import dataclasses

import numpy as np
from scipy import ndimage, signal, sparse
from scipy.spatial import KDTree

from scatterscope.locate.fit.crowd import refine_together, summed, taper
from scatterscope.locate.fit.newton import Fits, linearised
from scatterscope.locate.fit.response import FURTHEST, Response, moved
from scatterscope.scene.surface import inverse_root

_MOST_PLANES = 120
#: Rounds in which the targets keep their places, and rounds in which those are fitted.
_BLIND_ROUNDS, _FITTED_ROUNDS = 4, 2
#: Light that the models miss is another spot if it has this share of a usual target's.
_OVERLOOKED = 0.15
#: A spot that is nearer than this to a known one, in pixels, only says that its shape differs.
_RESOLVED = 1.5


def _planes(labels: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """Each frame's plane, and the matrix that averages the frames of each."""
    member = np.zeros(len(labels), int)
    if labels.shape[1]:
        levels, member = np.unique(labels, axis=0, return_inverse=True)
        member = member.ravel() * min(len(levels), _MOST_PLANES) // len(levels)
    weights = (1 / np.bincount(member)[member]).astype(np.float32)
    return member, sparse.csr_array((weights, (member, np.arange(len(member)))))


def window_of(start: Response, target: int, frames: np.ndarray) -> np.ndarray:
    """A target's window of all `frames`, less the ground. The frame's edge is continued."""
    (x, y), (height, width) = start.corners[target], start.window
    rows = np.arange(y, y + height).clip(0, frames.shape[1] - 1)[:, None]
    columns = np.arange(x, x + width).clip(0, frames.shape[2] - 1)
    data = np.ascontiguousarray(frames[:, rows, columns])
    return data if start.ground is None else data - start.ground[rows, columns]


def fading(window: tuple[int, ...]) -> np.ndarray:
    """1, but for a window's outermost pixels. Noise there would grow when it is shifted."""
    rows, columns = (
        np.minimum(np.arange(side), np.arange(side)[::-1]).clip(max=3) / 3 for side in window
    )
    return np.outer(rows, columns).astype(np.float32)


class Split:
    """The division of `frames` among the windows of `start`, whose surface and law suit them.

    Each frame belongs to a `plane`. For each (plane, target, pixel), `light` is the model's,
    `others` that of the neighbours, and `shares` the target's part of what the models miss.
    `inflation` is the factor by which the neighbours raise the variances of its θ, x and y.
    """

    def __init__(self, start: Response, frames: np.ndarray, labels: np.ndarray) -> None:
        self.start, (self.plane, average) = start, _planes(labels)
        self.means = (average @ frames.reshape(len(frames), -1)).reshape(-1, *frames.shape[1:])
        self.labels, self.live = average @ labels, start.statics[0](0, start.corners)
        plain = self.means - (0 if start.ground is None else start.ground)
        self.floors, cut = np.median(plain[:, start.live][:, ::3], axis=1), start.cut(plain)
        self.data = np.stack([cut(n, start.corners) - floor for n, floor in enumerate(self.floors)])
        self.data *= self.live
        self.faint = 0.1 * np.sqrt(start.variance(self.floors)).mean() * taper(start.window)
        self.light, self.others, self.shares = np.zeros((3, *self.data.shape), np.float32)
        self.common = np.zeros((len(self.means), *start.window), np.float32)
        self.values = self._first_guess()
        self.inflation = np.ones((*self.data.shape[:2], start.brightness))
        for _ in range(_BLIND_ROUNDS):
            for plane, values in enumerate(self.values):
                self._improve_common(plane)
                common = np.broadcast_to(self.common[plane], (len(values), *start.window))
                images = moved(common, values[:, start.shift]).reshape(len(values), -1)
                self._divide(plane, images * values[:, start.brightness, None])
                self._improve_floor(plane)
        for remaining in range(_FITTED_ROUNDS)[::-1]:
            self._fit_planes(improve=bool(remaining))

    def _first_guess(self) -> np.ndarray:
        """Shares by distance alone, and the (plane, target, unknown) values that go with them."""
        start = self.start
        within = start.centres - start.corners
        pixels = np.indices(start.window).reshape(2, -1).T[:, ::-1]
        claim = (1 + np.linalg.norm(pixels - within[:, None], axis=2) / 2) ** -4
        self.shares[:] = claim / summed(start, start.corners, claim)(0, start.corners)
        # Brightness is judged where the targets are smallest.
        sharpest = np.einsum("ltp,ltp->l", self.data, self.data).argmax()
        sizes = np.linalg.norm(self.data[sharpest] * self.shares[0], axis=1) + 1e-30
        values = np.ones((*self.data.shape[:2], start.unknowns))
        values[..., : start.parameters] = self.labels[:, None]
        values[..., start.shift] = within - within.mean(axis=0)
        values[..., start.brightness] = sizes / np.median(sizes)
        values[..., start.brightness + 1] = self.floors[:, None]
        return values

    def _divide(self, plane: int, light: np.ndarray) -> None:
        start, corners = self.start, self.start.corners
        self.light[plane], claim = light, np.abs(light) + self.faint
        self.others[plane] = summed(start, corners, self.light[plane])(0, corners) - light
        self.shares[plane] = claim / summed(start, corners, claim)(0, corners)

    def _missed(self, plane: int | slice) -> np.ndarray:
        return (self.data[plane] - self.light[plane] - self.others[plane]) * self.live

    def _improve_common(self, plane: int) -> None:
        start, values, shares = self.start, self.values[plane], self.shares[plane]
        brightness = values[:, start.brightness, None].astype(np.float32)
        usual = np.median(brightness)
        # A pixel that a target has to itself says most. Bright clumps do not prevail.
        weights = self.live * shares * shares * np.minimum(brightness, usual)
        parts = (weights * shares / brightness * self._missed(plane)).reshape(-1, *start.window)
        total = weights.sum(axis=0).reshape(start.window) + 0.05 * usual
        self.common[plane] += moved(parts, -values[:, start.shift]).sum(axis=0) / total
        self.common[plane] -= self.common[plane][fading(start.window) < 0.5].mean()

    def _improve_floor(self, plane: int) -> None:
        """A crowded frame's median lies above its floor, which shows where the models are dark."""
        dark = self.faint.max() / (
            self.faint.max() + np.abs(self.light[plane] + self.others[plane]) / 10
        )
        weights = self.live * self.shares[plane] * dark**2
        change = (weights * self._missed(plane)).sum() / (weights.sum() + 1e-30)
        self.floors[plane] += change
        self.data[plane] -= change * self.live

    def _fit_planes(self, improve: bool) -> None:
        """Give each target its own θ, shift and brightness in each plane, under one response."""
        start, index, first = self.start, np.arange(len(self.live)), self.start.parameters
        basis = start.surface.basis(self.labels)
        root = inverse_root(basis)
        maps = np.tensordot(root @ (basis @ root).T, self.common, 1) * fading(start.window)
        alike = dataclasses.replace(
            start,
            level=float(np.median(self.floors)),
            maps=np.broadcast_to(maps.astype(np.float32), (len(index), *maps.shape)),
            centres=start.corners + (start.centres - start.corners).mean(axis=0),
        )
        offsets = np.median(self.values[..., :first] - self.labels[:, None], axis=0)
        for plane, mean in enumerate(self.means):
            fits = Fits.starting(0 * index, index, 0 * start.corners, self.values[plane])
            fits.values[:, :first] = self.labels[plane] + offsets
            crowd = refine_together(alike, alike.cut(mean[None]), fits, steps=1)
            fits, self.inflation[plane] = crowd.fits, crowd.inflation[:, : start.brightness]
            fits.values[:, start.shift] = fits.values[:, start.shift].clip(-FURTHEST, FURTHEST)
            self.values[plane], fits.offset = fits.values, 0 * fits.offset
            light, slopes, at = linearised(alike, fits)
            beyond = (fits.values - at)[:, None, :first].astype(np.float32)
            self._divide(plane, light + (beyond @ slopes[:, :first])[:, 0])
            self._improve_floor(plane)
            if improve:
                self.common[plane] = np.tensordot(basis[plane], maps, 1)
                self._improve_common(plane)

    def overlooked(self) -> np.ndarray:
        """The (x, y) of spots that lie too near a target to have been found by themselves."""
        start, some = self.start, range(0, len(self.means), max(1, len(self.means) // 24))
        within = (start.centres - start.corners).mean(axis=0)
        match, power = 0.0, 1e-30
        for plane in some:
            left = summed(start, start.corners, self._missed(plane) * self.shares[plane]).inner[0]
            image = self.common[plane] - self.common[plane].mean()
            match = match + signal.fftconvolve(left, image[::-1, ::-1])
            power += float(np.square(image).sum())
        share = match / power / np.median(self.values[..., start.brightness])
        tops = (share == ndimage.maximum_filter(share, 7)) & (share > _OVERLOOKED)
        places = np.argwhere(tops)[:, ::-1] - np.array(start.window[::-1]) + 1 + within
        inside = ((places > -0.5) & (places < start.extent - 0.5)).all(axis=1)
        return places[inside & (KDTree(self.places).query(places)[0] > _RESOLVED)]

    @property
    def places(self) -> np.ndarray:
        """Each target's fitted (x, y)."""
        start = self.start
        shifts = np.median(self.values[..., start.shift], axis=0)
        return start.corners + (start.centres - start.corners).mean(axis=0) + shifts

    def joined(self, start: Response, owner: np.ndarray) -> "Split":
        """The division among the first few spots, those of `start`. Each spot has an `owner`."""
        joined, count = copy.copy(self), len(start.corners)
        joined.start, joined.live, joined.data = start, self.live[:count], self.data[:, :count]
        joined.light, joined.others, joined.shares = np.zeros((3, *joined.data.shape), np.float32)
        joined.inflation = self.inflation[:, :count]
        for plane, light in enumerate(self.light):
            total = light[:count].copy()
            for spot in range(count, len(owner)):
                canvas = summed(start, self.start.corners[[spot]], light[[spot]])
                total[owner[spot]] += canvas(0, start.corners[[owner[spot]]])[0]
            joined._divide(plane, total)
        return joined

    @property
    def likeness(self) -> float:
        """The share of the light's power that the one response explains."""
        some = slice(None, None, max(1, len(self.means) // 12))
        missed = (self._missed(some) * self.shares[some]).reshape(-1, *self.start.window)
        smooth, light = ndimage.uniform_filter(missed, 3, axes=(1, 2)), self.light[some] * self.live
        return 1 - float(np.square(smooth).sum() / (np.square(light).sum() + 1e-30))

    @property
    def crowding(self) -> np.ndarray:
        """For each target, the neighbours' light relative to its own, plus a little if faint."""
        overlap = np.einsum("ltp,ltp->lt", np.abs(self.light), np.abs(self.others))
        power = np.einsum("ltp,ltp->lt", self.light, self.light) + 1e-30
        faint = power.sum(axis=0) < np.median(power.sum(axis=0))
        return (overlap / power).mean(axis=0) + 0.01 * faint

    def expected(self, target: int) -> np.ndarray:
        """The model's light of a target, in its window of each frame."""
        return self.light[self.plane, target].reshape(-1, *self.start.window)

    def frames_of(self, target: int, frames: np.ndarray, whole: bool = False) -> np.ndarray:
        """A target's window of the `frames`, without its neighbours.

        It has its share of what the models miss, or with `whole` all of that, scaled to the noise
        that the target would have alone.
        """
        data = window_of(self.start, target, frames)
        own = self.light[:, target] + self.floors[:, None]
        missed = data.reshape(len(data), -1) - (own + self.others[:, target])[self.plane]
        part = self.shares[:, target]
        if whole:
            part = np.sqrt(
                self.start.variance(own) / self.start.variance(own + self.others[:, target])
            )
        missed *= (self.live[target] * part)[self.plane]
        return (own[self.plane] + missed).reshape(data.shape)


def _at(start: Response, centres: np.ndarray) -> Response:
    corners = np.rint(centres).astype(int) - np.array(start.window[::-1]) // 2
    maps = np.zeros((len(centres), 1, *start.window), np.float32)
    return dataclasses.replace(start, maps=maps, corners=corners, centres=centres)


def divided(start: Response, frames: np.ndarray, labels: np.ndarray, clump: float) -> Split:
    """The division among the targets of `start`, and any that those have hidden.

    A spot that went unnoticed would be shared out among all its neighbours. It becomes a target or,
    within `clump` pixels of one, a part of that.
    """
    split, count = Split(start, frames, labels), len(start.centres)
    for _ in range(2):
        if not len(found := split.overlooked()):
            break
        places = np.vstack([split.places.clip(0, start.extent - 1), found])
        for spot in range(count, len(places)):
            if np.linalg.norm(places[:count] - places[spot], axis=1).min() > clump:
                places[[count, spot]], count = places[[spot, count]], count + 1
        split = Split(_at(start, places), frames, labels)
    if count == len(centres := split.start.centres):
        return split
    return split.joined(_at(start, centres[:count]), KDTree(centres[:count]).query(centres)[1])
