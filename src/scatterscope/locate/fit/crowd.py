"""Many targets in one frame, fitted together, so that each one's σ allows for its neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from scatterscope.locate.fit.newton import (
    SETTLED,
    Fits,
    Weighted,
    advance,
    backdrop,
    corners,
    decrement,
    follow,
    linearised,
    normal_equations,
    weighted,
)
from scatterscope.locate.fit.response import Response, Windows

_MOST_STEPS = 10
#: A robust fit gives half the weight to a pixel that misses by so many σ.
_OUTLIER = 4


def taper(shape: tuple[int, ...]) -> np.ndarray:
    """Weights that fall from a window's middle nearly to zero at its edge."""
    rows, columns = (np.hanning(side + 2)[1:-1] + 0.01 for side in shape)
    return np.outer(rows, columns).ravel().astype(np.float32)


def summed(response: Response, corner: np.ndarray, values: np.ndarray) -> Windows:
    """A frame that holds the sum of (window, pixel) `values`."""
    canvas = response.cut(np.zeros((1, *response.live.shape), np.float32))
    canvas.add(0, corner, values)
    return canvas


def _overlaps(corner: np.ndarray, window: tuple[int, ...]) -> np.ndarray:
    size = np.array(window[::-1])
    return KDTree(corner / (size - 0.5)).query_pairs(1, np.inf, output_type="ndarray")


def _groups(
    slopes: np.ndarray, corner: np.ndarray, own: np.ndarray, window: tuple[int, ...]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each group of overlapping windows, and its information.

    `slopes` are (fit, unknown, pixel) in units of σ, and `own` is each window's own information.
    """
    pairs, (count, size, _) = _overlaps(corner, window), own.shape
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    group, (height, width) = connected_components(links, directed=False)[1], window
    maps = slopes.reshape(count, size, height, width)
    for number in np.unique(group[pairs[:, 0]]):
        members = np.flatnonzero(group == number)
        information = np.zeros((len(members), size, len(members), size))
        information[range(len(members)), :, range(len(members))] = own[members]
        for first, second in pairs[group[pairs[:, 0]] == number].tolist():
            x, y = (corner[second] - corner[first]).tolist()
            one = maps[first, :, max(y, 0) : height + min(y, 0), max(x, 0) : width + min(x, 0)]
            two = maps[second, :, max(-y, 0) : height - max(y, 0), max(-x, 0) : width - max(x, 0)]
            i, j = np.searchsorted(members, [first, second])
            information[i, :, j] = one.reshape(size, -1) @ two.reshape(size, -1).T
            information[j, :, i] = information[i, :, j].T
        yield members, information.reshape(len(members) * size, -1)


@dataclass(frozen=True, eq=False)
class Crowd:
    """The `fits` of one frame. At their last step, the windows at `corner` held each target's own
    `light`, had the `slopes` of `linearised`, and were `seen` against the mean of all."""

    fits: Fits
    corner: np.ndarray
    light: np.ndarray
    slopes: np.ndarray
    seen: Weighted
    #: The variances of the unknowns, over those that each target would have alone.
    inflation: np.ndarray

    @property
    def misfit(self) -> float:
        return float(self.fits.misfit.sum() / max(1, self.fits.pixels.sum()))


def refine_together(
    response: Response, frame: Windows, fits: Fits, steps: int = _MOST_STEPS, robust: bool = False
) -> Crowd:
    """Gauss–Newton on all targets of one frame. Their floors blend where their windows overlap."""
    weight, fits = np.tile(taper(response.window), (len(fits), 1)), fits.copy()
    for turn in range(steps):
        follow(response, fits)
        light, slopes, at = linearised(response, fits)
        corner = corners(response, fits)
        blend = weight / summed(response, corner, weight)(0, corner)
        mean = summed(response, corner, light + blend * backdrop(response, slopes, at))(0, corner)
        slopes[:, response.brightness + 1 : -1] *= blend[:, None]
        usual = slopes[:, response.brightness]
        usual = summed(response, corner, usual)(0, corner) if response.flawed else usual
        seen, plain = weighted(response, frame, fits, at, mean, usual), slopes[:, :-1]
        slopes[:, -1] = seen.residuals
        slopes = slopes * np.sqrt(seen.weights)[:, None]
        misfit = np.einsum("ni,ni->n", slopes[:, -1], slopes[:, -1]).astype(float)
        if robust:
            slopes *= (1 + (slopes[:, -1:] / _OUTLIER) ** 4) ** -0.5
        own, pull = normal_equations((slopes @ slopes.mT).astype(float), response.stiffness, 1e-5)
        fits.covariance = np.linalg.inv(own)
        step, alone = np.einsum("nij,nj->ni", fits.covariance, pull), fits.variances
        for members, information in _groups(slopes[:, :-1], corner, own, response.window):
            covariance, each = np.linalg.inv(information), range(len(members))
            step[members] = (covariance @ pull[members].ravel()).reshape(len(members), -1)
            fits.covariance[members] = covariance.reshape(*step[members].shape * 2)[each, :, each]
        fits.misfit, fits.pixels = misfit, seen.pixels
        fits.settled = decrement(own, at + step - fits.values) < SETTLED * fits.noise
        advance(response, fits, at, step, turn)
        if fits.settled.all():
            break
    return Crowd(fits, corner, light, plain, seen, fits.variances / alone)
