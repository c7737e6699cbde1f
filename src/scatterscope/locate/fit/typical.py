"""The response for targets that were not calibrated, and the error of borrowing it.

It is that of the calibrated target which is most like the rest. Reading the others' responses with
it shows how far a target's own shape moves the result.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.spatial import KDTree

from scatterscope.locate.fit.precision import Precision
from scatterscope.locate.fit.response import Response
from scatterscope.locate.fit.search import Search

#: About so many values of θ are compared, for at most so many targets.
_POINTS, _MOST_TARGETS = 12, 40
#: An error beyond so many times the median is a clump's, or a wrong match, and counts as that much.
_OUTLIER = 6


@dataclass(frozen=True, eq=False)
class Typical:
    """The most typical target of a `field`, whose σ follows from `field_precision`."""

    field: Response
    field_precision: Precision

    @cached_property
    def _grid(self) -> np.ndarray:
        count, surface = self.field.parameters, self.field.surface
        grid = surface.grid((max(3, round(_POINTS ** (1 / max(1, count)))),) * count)
        # At the very ends of the range, errors could go one way only.
        return grid + 0.1 * (grid.mean(axis=0) - grid)

    @cached_property
    def _images(self) -> np.ndarray:
        """(target, point, row, column)."""
        basis = self.field.surface.basis(self._grid).astype(np.float32)
        return np.einsum("pf,tfrc->tprc", basis, self.field.maps)

    @cached_property
    def target(self) -> int:
        """Its number. Spectra are compared, since they do not depend on a target's place."""
        spectra = np.abs(fft.rfft2(self._images)).reshape(*self._images.shape[:2], -1)
        spectra /= np.linalg.norm(spectra, axis=2, keepdims=True) + 1e-30
        distances = np.square(spectra - np.median(spectra, axis=0)).sum(axis=(1, 2))
        # Of two that are as typical, the brighter is the better known.
        return int(np.argmin((distances + 1e-9) / np.linalg.norm(self._images.sum(1), axis=(1, 2))))

    @cached_property
    def response(self) -> Response:
        own = {k: getattr(self.field, k)[[self.target]] for k in ("maps", "corners", "centres")}
        return dataclasses.replace(self.field, **own)

    @cached_property
    def precision(self) -> Precision:
        crowding = self.field_precision.crowding.take([self.target], axis=0, mode="clip")
        return dataclasses.replace(self.field_precision, crowding=crowding)

    @cached_property
    def _variances(self) -> np.ndarray:
        """Of θ, x and y at each point, without what the calibration's noise explains."""
        own, grid, first = self.response, self._grid, self.field.parameters
        others = np.delete(self._images, self.target, axis=0)
        others = others[:: -(-len(others) // _MOST_TARGETS)]
        response = dataclasses.replace(
            own,
            corners=0 * own.corners,
            centres=own.centres - own.corners,
            live=np.ones(own.window, bool),
            ground=None,
            vignetting=None,
        )
        floor = own.law.base if own.level is None else own.level
        fits, rivals = Search(response).anywhere(others.reshape(-1, *own.window) + floor)
        true = np.tile(grid, (len(others), 1))
        misses = [np.abs((f.values[:, :first] - true) / own.surface.steps) for f in (fits, rivals)]
        fits = fits.unless(misses[1].sum(axis=1) < misses[0].sum(axis=1), rivals)
        errors = fits.values[:, : own.brightness].reshape(len(others), len(grid), -1).copy()
        errors[..., :first] -= grid
        # Where a target's centre lies is a convention. How it moves with θ is not.
        errors[..., first:] -= np.median(errors[..., first:], axis=1, keepdims=True)
        squares = np.minimum(errors**2, _OUTLIER**2 * np.median(errors**2, axis=0))
        leverage = np.square(own.surface.basis(true) @ self.precision.leverage).sum(axis=1)
        noise = (leverage * (1 + fits.values[:, own.brightness]))[:, None] * fits.variances
        noise = np.median(noise[:, : own.brightness].reshape(errors.shape), axis=0)
        excess = squares.mean(axis=0) - noise
        # A few targets may agree at one point by chance.
        return np.maximum(excess, np.median(excess, axis=0)).clip(min=0)

    def variance(self, theta: np.ndarray) -> np.ndarray:
        """What the differences between targets add to the variances of θ, x and y at `theta`."""
        if len(self.field.maps) == 1:
            return np.zeros((len(theta), self.field.brightness))
        if not self.field.parameters:
            return self._variances[np.zeros(len(theta), int)]
        steps = self.field.surface.steps
        return self._variances[KDTree(self._grid / steps).query(theta / steps)[1]]
