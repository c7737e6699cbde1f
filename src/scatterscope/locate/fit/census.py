"""Every target of a frame: those that were calibrated, and any others that look like them.

The first frame that shows anything decides whether the field is the calibrated one. If it is, its
targets have their own responses, and others are looked for in the light that they leave. If not,
all targets share the typical response.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from scatterscope.locate.fit.following import REACH, Follower
from scatterscope.locate.fit.precision import Precision
from scatterscope.locate.fit.response import Response
from scatterscope.locate.fit.search import Search
from scatterscope.locate.fit.typical import Typical

#: Targets on one slide keep their distances to within so many pixels.
_RIGID = 1.5
#: While a calibrated field shows no other target, one frame in so many is searched for any.
_PATIENCE = 8


class Rows(NamedTuple):
    """The targets of one frame. `values` and `sigma` are of θ, x and y.

    One that is `present` looks like its response, even if that leaves its θ in doubt.
    """

    number: np.ndarray
    values: np.ndarray
    sigma: np.ndarray
    confident: np.ndarray
    present: np.ndarray

    @classmethod
    def blank(cls, count: int, size: int) -> "Rows":
        values, marks = np.full((2, count, size), np.nan), np.zeros((2, count), bool)
        return cls._make([np.arange(count), *values, *marks])

    def where(self, mask: np.ndarray) -> "Rows":
        return Rows(*(column[mask] for column in self))


def _followed(follower: Follower, frame: np.ndarray, clipped: np.ndarray | None) -> Rows:
    response, found = follower.response, follower(frame, clipped)
    if found is None:
        return Rows.blank(0, response.brightness)
    numbers, fits, rivals = found
    light = fits.values[:, response.brightness]
    usual = float(np.median(light)) if len(light) > 2 else 1.0
    sigma, confident = follower.precision.judge(response, fits, rivals, usual)
    present = follower.precision.present(response, fits, usual)
    rows = Rows(numbers, fits.values[:, : response.brightness], sigma, confident, present)
    return rows.where(numbers.argsort())


class Census:
    """Call it on each frame in turn. With `elsewhere`, the field is not the calibrated one.

    Other targets are numbered after the calibrated ones, or from 0 if only one was calibrated.
    Their x and y are offsets from the typical target's place.
    """

    def __init__(self, response: Response, precision: Precision, elsewhere: bool) -> None:
        self.response, self.typical = response, Typical(response, precision)
        self.count = len(response.maps) * (len(response.maps) > 1)
        self.own = None if elsewhere else Follower(Search(response), precision, alike=False)
        self.search = Search(self.typical.response)
        self.others = self._new_follower()
        #: The number that the table gives to each of the numbers of `others`.
        self.numbers: dict[int, int] = {}
        self.decided, self.wait = False, 0

    def _new_follower(self) -> Follower:
        return Follower(self.search, self.typical.precision, alike=True)

    def _numbered(self, rows: Rows) -> Rows:
        """Other targets, with the table's numbers and their whole σ."""
        if not len(rows.number):
            return rows
        for number in rows.number.tolist():
            self.numbers.setdefault(number, self.count + len(self.numbers))
        numbers = np.array([self.numbers[number] for number in rows.number.tolist()])
        variance = self.typical.variance(rows.values[:, : self.response.parameters])
        return rows._replace(number=numbers, sigma=np.sqrt(rows.sigma**2 + variance))

    def _besides(
        self, follower: Follower, own: Rows, frame: np.ndarray, clipped: np.ndarray | None
    ) -> Rows:
        """The targets in what the calibrated ones leave. One counts once it has been confident."""
        self.wait -= 1
        if self.wait > 0:
            return Rows.blank(0, self.response.brightness)
        rows, shift = _followed(self.others, follower.left(frame), clipped), self.response.shift
        places = KDTree(self.response.centres[own.number] + own.values[:, shift])
        # What a fit leaves of its own target is not another one.
        apart = places.query(self.typical.response.centres + rows.values[:, shift])[0] > REACH / 2
        rows = rows.where(apart & (rows.confident | np.isin(rows.number, list(self.numbers))))
        if not len(rows.number) and not self.numbers and self.decided:
            self.others, self.wait = self._new_follower(), _PATIENCE
        return rows

    def _recognised(self, own: Rows, others: int) -> bool:
        """Whether most calibrated targets lie as they did: exactly, or roughly and nearly alone."""
        if not len(shifts := own.values[own.present, self.response.shift]):
            return False
        rigid, rough = (
            KDTree(shifts).query_ball_point(shifts, reach, np.inf, return_length=True).max()
            for reach in (_RIGID, REACH)
        )
        alone = rough > 0.75 * (len(shifts) + others)
        return bool((rough if alone else rigid) > self.count / 2)

    def __call__(self, frame: np.ndarray, clipped: np.ndarray | None) -> Rows:
        """A calibrated field has a row for each of its targets, with NaN if that is not found."""
        if self.own is None:
            return self._numbered(_followed(self.others, frame, clipped))
        own = _followed(self.own, frame, clipped)
        more = self._besides(self.own, own, frame, clipped)
        self.decided = self.decided or self._recognised(own, len(more.number))
        if not self.decided:
            rows = _followed(follower := self._new_follower(), frame, clipped)
            # Targets that are unlike each other are known by their shapes, wherever they are.
            if 2 * rows.present.sum() > own.present.sum():
                self.own, self.others = None, follower
                return self._numbered(rows)
            self.decided = bool(own.present.any() or len(more.number))
        rows = Rows.blank(self.count, self.response.brightness)
        for column, found in zip(rows, own, strict=True):
            column[own.number] = found
        return Rows(*map(np.concatenate, zip(rows, self._numbered(more), strict=True)))
