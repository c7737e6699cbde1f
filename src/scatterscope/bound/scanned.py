"""The information in the mean of a scan, at one point or along its range."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scatterscope.bound.effects import Effects, find_effects
from scatterscope.bound.filters import Filters, matched_filters
from scatterscope.bound.information import Information
from scatterscope.bound.matched import (
    Outputs,
    apply_filters,
    excess_variance,
    growth,
    matched_information,
)
from scatterscope.bound.slopes.steps import sharpness_of_shift
from scatterscope.scene.design import Design
from scatterscope.scene.noise import Noise, fit_noise
from scatterscope.scene.scan import Scan
from scatterscope.scene.spline import level_means
from scatterscope.scene.unknowns import fit_unknowns
from scatterscope.stats.correlation import correlation_times, typical_correlation_time

#: The noise at a point is measured on this many of the nearest samples, or on this share of all.
NEAREST, NEAREST_SHARE = 100, 0.3


@dataclass(frozen=True, eq=False)
class AtPoint:
    """Lengths are scaled offsets. `scatter` is the rms of the frames about their labels."""

    information: Information
    filters: Filters
    scatter: np.ndarray


def _label_variance(scan: Scan, noise: Noise) -> float:
    response = scan.response
    if (
        isinstance(response.form, Design)
        or len(np.unique(response.offsets)) > len(response.offsets) / 1.5
    ):
        return 0.0
    weights = noise.weights(scan.fitted.mean)
    misses = fit_unknowns(scan.fitted, scan.whole.residuals * weights, weights)[0].values[:, :1]
    _, counts, means = level_means(
        response.offsets, np.column_stack([misses, misses**2, response.leverage])
    )
    miss, square, leverage = means[counts > 1].T
    counts = counts[counts > 1]
    chance = (square - miss**2) / (counts - 1)
    shared = miss**2 * (1 - leverage) / (1 - counts * leverage).clip(0.05) - chance
    return max(0.0, float(shared[chance <= np.quantile(chance, 0.8)].mean()))


@dataclass(frozen=True, eq=False)
class ScanModel:
    """A scan with its noise. `static` is the mean of its background, if it has one.

    Only the `counted` pixels add to the information.
    """

    scan: Scan
    noise: Noise
    static: np.ndarray | None
    block: np.ndarray
    correlation_time: float
    counted: np.ndarray
    #: Of the error that the frames of one label share, as when a stage misses its place.
    label_variance: float = 0.0

    @classmethod
    def fit(
        cls,
        scan: Scan,
        static: np.ndarray | None,
        blocks: int | None = None,
        counted: np.ndarray | None = None,
    ) -> "ScanModel":
        """A stage's misses of its labels are set apart from the noise, where the frames allow."""
        counted = np.ones_like(scan.fitted.live) if counted is None else counted
        for separate in (True, False) if scan.fitted.is_image else (False,):
            noise = fit_noise(scan.fitted, separate)
            model = cls(
                scan,
                noise,
                static,
                scan.blocks(noise.correlation_time, blocks),
                noise.correlation_time,
                counted,
                _label_variance(scan, noise),
            )
            # Flicker is noise, though it looks just like a parameter that sets the brightness.
            if (
                separate
                and model.central[1].measured is not None
                and ((model.effects.bare > 0.1) | model.effects.is_shift).all()
            ):
                break
        outputs = model.central[1]
        if outputs.measured is None:
            # All that the filters show is then noise, however slowly it changes.
            time = typical_correlation_time(outputs.values, scan.fitted.times[outputs.index], True)
            if not scan.fitted.is_image:
                # Detectors have no pattern by which drift of the light is told from the signal's.
                sizes = scan.fitted.residuals.var(axis=0)[scan.fitted.live][: noise.series.shape[1]]
                typical = np.average(
                    np.log(correlation_times(noise.series)), weights=sizes + 1e-300
                )
                time = max(time, float(np.exp(typical)))
            if time > 1.5 * model.correlation_time:
                return dataclasses.replace(
                    model, block=scan.blocks(time, blocks), correlation_time=time
                )
        return model

    @cached_property
    def origin(self) -> np.ndarray:
        return np.zeros(self.scan.recording.offsets.shape[1])

    @cached_property
    def effects(self) -> Effects:
        return self._effects(self.origin, self.scan.pseudo_values(self.origin, 1, self.block))

    def _effects(self, point: np.ndarray, slopes: np.ndarray) -> Effects:
        mean = self.scan.mean(point)
        weights = matched_filters(slopes, mean, self.noise).weights
        effects = find_effects(slopes, mean, self.static, weights, self.scan.fitted.is_image)
        # The response takes up the mean of any jitter about each label, which is no effect of it.
        chance = np.linalg.norm(self._slope_weights(point), axis=1) * np.sqrt(
            self.scan.jitter.sum()
        )
        return dataclasses.replace(
            effects, shift_share=effects.shift_share * (effects.rate > 5 * chance)
        )

    def _slope_weights(self, point: np.ndarray) -> np.ndarray:
        return self.scan.response.basis(point[None], 1)[0] @ self.scan.response.solver

    @cached_property
    def central(self) -> tuple[Filters, Outputs]:
        return self._filtered(self.origin, self.effects.is_shift, None)

    def _filtered(
        self, point: np.ndarray, dimmed: np.ndarray, reaches: tuple[int, int] | None
    ) -> tuple[Filters, Outputs]:
        """The parameters marked `dimmed` lose their change of brightness."""
        slopes, offsets = self.scan.pseudo_values(point, 1, self.block), self.scan.recording.offsets
        if dimmed.any():
            effects = self._effects(point, slopes) if point.any() else self.effects
            slopes = slopes - effects.brightness * dimmed[:, None, None]
        filters = matched_filters(slopes, self.scan.mean(point), self.noise, self.counted)
        distance = np.linalg.norm(offsets - point, axis=1)
        count = max(NEAREST, NEAREST_SHARE * len(distance) / (3 if point.any() else 1))
        # Whole sets count, since the nearest may be on one side only.
        near = np.flatnonzero(
            distance <= np.quantile(distance, min(1, count / len(distance))) * 1.001
        )
        return filters, apply_filters(filters, near, self.block[near], reaches=reaches)

    def along(self, points: np.ndarray) -> list[Information]:
        """The information at each of `points`. Half as many blocks serve for so many."""
        blocks = self.block.max() + 1
        fewer = dataclasses.replace(
            self, block=self.block % (blocks // 2 if blocks >= 16 else blocks)
        )
        return [fewer.at(point).information for point in points]

    def at(self, point: np.ndarray, *, bare: bool = False) -> AtPoint:
        """With `bare`, no parameter's change of brightness counts."""
        filters, outputs = self.central
        if point.any() or bare:
            dimmed = self.effects.is_shift | bare
            filters, outputs = self._filtered(point, dimmed, (outputs.grain, outputs.reach))
        squares, scatter = outputs.measured, np.zeros(len(point))
        frames = len(outputs.index) / self.correlation_time
        if squares is None:
            squares = outputs.values**2
        elif not point.any():
            values = outputs.values + self.scan.removed[outputs.index] * self.effects.is_shift
            scatter = excess_variance(values, squares, frames)
        mean = self.scan.mean(point)
        jitter = None if self.effects.is_shift.any() else self.scan.jitter
        found = matched_information(filters, mean, outputs, squares, self.scan.leverage, jitter)
        # The response has taken up the motion's mean about each label, which errs its slope.
        weights = self._slope_weights(point)
        shared = 4 * np.linalg.norm(weights * self.scan.removed.T, axis=1) * self.effects.is_shift
        if self.label_variance:
            # Twice the standard error that this leaves in the squared slope.
            shared += 4 * np.sqrt(
                self.label_variance * (self.scan.response.stencil(point).slopes ** 2).sum()
            )
        found = found.widened(shared, shared)
        return AtPoint(
            found if point.any() else growth(filters, found),
            filters,
            np.sqrt(scatter + self.label_variance),
        )

    @cached_property
    def sharpness(self) -> np.ndarray | None:
        """The response's mean squared wavenumbers, or None if two values cannot show them.

        They are zero for a spline with coefficients to spare, which loses nothing to its steps.
        """
        response, scan = self.scan.response, self.scan
        residuals = scan.residuals
        if isinstance(response.form, Design):
            if response.form.squares:
                return response.form.stencil.sharpness(response.bend(self.origin[None], residuals))
            if scan.link is None:
                return None
            mean, slopes = scan.mean(self.origin), scan.pseudo_values(self.origin, 1, self.block)
            slopes = slopes - self.effects.brightness * self.effects.is_shift[:, None, None]
            image = scan.link(mean) - (0 if self.static is None else scan.link(self.static))
            return sharpness_of_shift(
                image, slopes.mean(axis=0) * scan.link.slope(mean), response.offsets
            )
        levels = np.unique(response.offsets)
        if response.form.size < 0.8 * len(levels):
            return np.zeros(1)
        middle = levels[len(levels) // 2 : len(levels) // 2 + 1]
        points = levels[2 : -2 : max(1, len(levels) // 12), None]
        return response.stencil(middle).sharpness(response.bend(points, residuals))

    @cached_property
    def kept(self) -> np.ndarray:
        """The share of each parameter's J that the steps keep."""
        if self.sharpness is None:
            return np.ones(len(self.origin))
        levels = np.unique(self.scan.response.offsets)
        return self.scan.response.stencil(levels[len(levels) // 2 :][:1]).kept(self.sharpness)
