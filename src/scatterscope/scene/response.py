"""The response: every pixel's mean as a smooth function of the parameters.

One parameter with many values gets a spline over its whole range. Few values, or several
parameters, get a polynomial about the point of interest, over the widest range that it fits.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scatterscope.scene.design import Design, Stencil, best_design, candidates
from scatterscope.scene.spline import Spline, crowded_spline, level_means, signal_series
from scatterscope.stats.blocks import BLOCKS
from scatterscope.stats.jackknife import linear_pseudo_values, others, standard_error

#: Distinct values of a label from which it gets a spline.
FEWEST_KNOTS = 8


@dataclass(frozen=True, eq=False)
class Response:
    """The fit of `form` to (sample, pixel) `values` at (sample, parameter) `offsets`."""

    form: Spline | Design
    offsets: np.ndarray
    values: np.ndarray

    def basis(self, points: np.ndarray, order: int = 0) -> np.ndarray:
        """The form's (point, term) values, or its (point, parameter, term) derivatives."""
        if isinstance(self.form, Design):
            return self.form.basis(points, order)
        terms = self.form.basis(points[:, 0], order)
        return terms[:, None] if order else terms

    @cached_property
    def solver(self) -> np.ndarray:
        """(term, sample) weights."""
        matrix = self.basis(self.offsets)
        return np.linalg.pinv(matrix.T @ matrix, 1e-12, hermitian=True) @ matrix.T

    @cached_property
    def coefficients(self) -> np.ndarray:
        level = self.values[0]
        # The terms sum to one, or start with it, and single precision needs the level taken out.
        return (self.solver.astype(np.float32) @ (self.values - level)) + (
            self.solver.sum(axis=1)[:, None] * level
        ).astype(np.float32)

    @cached_property
    def leverage(self) -> np.ndarray:
        return np.einsum("nk,kn->n", self.basis(self.offsets), self.solver).clip(0, 0.9)

    def at(self, points: np.ndarray, order: int = 0) -> np.ndarray:
        return self.basis(points, order).astype(np.float32) @ self.coefficients

    def residuals(self) -> np.ndarray:
        """They have the variance of the noise, since what the fit took of it is made up for."""
        scale = (1 - self.leverage) ** -0.5
        return (self.values - self.at(self.offsets)) * scale[:, None].astype(np.float32)

    def pseudo_values(
        self, point: np.ndarray, order: int, residuals: np.ndarray, block: np.ndarray
    ) -> np.ndarray:
        """Those of the mean at `point`, or of its derivatives, as (block, [parameter,] pixel)."""
        weights = self.basis(point[None], order)[0] @ self.solver
        weights *= np.abs(weights) > 1e-4 * np.abs(weights).max()
        return linear_pseudo_values(self.at(point[None], order)[0], weights, residuals, block)

    def stencil(self, point: np.ndarray) -> Stencil:
        """How the slopes and curvatures at `point` follow from the samples."""
        if isinstance(self.form, Design):
            return self.form.stencil
        levels, member = np.unique(self.offsets, return_inverse=True)
        slope, bend = (
            np.bincount(member.ravel(), self.basis(point[None], order)[0, 0] @ self.solver)
            for order in (1, 2)
        )
        return Stencil(levels[:, None] - point, slope[None], bend[None] / 2)

    def bend(self, points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """(θᵢ² coefficient / θᵢ coefficient)² over `points`, or 0 where it is not significant."""
        spread = np.sqrt(np.einsum("ni,ni->i", residuals, residuals) / len(residuals))
        weights = (spread > 0) / np.maximum(spread, 0.3 * np.median(spread) + 1e-30)
        block, sizes = np.arange(len(residuals)) // max(1, len(residuals) // 200) % BLOCKS, []
        for order in (1, 2):
            maps = [
                self.pseudo_values(p, order, residuals, block) * weights / order for p in points
            ]
            terms = np.sum([(m * others(m)).sum(axis=-1, dtype=float) for m in maps], axis=0)
            size = terms.mean(axis=0)
            sizes.append(np.where(size > 6 * standard_error(terms), size, 0))
        return sizes[1] / np.where(sizes[0] > 0, sizes[0], np.inf)


def _about_levels(response: Response) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of the samples that share each one's label, its residual, and their number."""
    offsets, values = response.offsets, response.values
    member = np.unique(offsets, axis=0, return_inverse=True)[1].ravel()
    _, counts, means = level_means(offsets, values - values[0])
    means, counts = (means + values[0])[member], counts[member]
    scale = np.sqrt(counts / (counts - 1).clip(min=1)).astype(np.float32)[:, None]
    return means, (values - means) * scale, counts


def plain_residuals(response: Response) -> tuple[np.ndarray, np.ndarray, float]:
    """Each sample's mean and residual, and the share of its noise that the mean has taken up.

    A polynomial need not pass through the means of sets that lie far apart. Where there are sets,
    the noise is therefore taken about their own means.
    """
    smallest = np.unique(response.offsets, axis=0, return_counts=True)[1].min()
    if isinstance(response.form, Spline) or smallest < 10:
        return response.at(response.offsets), response.residuals(), float(response.leverage.mean())
    means, residuals, counts = _about_levels(response)
    return means, residuals, float((1 / counts).mean())


def frame_noise(response: Response, residuals: np.ndarray) -> tuple[np.ndarray, float] | None:
    """A spline's `residuals` less all that the frames of a plane share, and their leverage.

    That is the label's error and the spline's, and not noise. It is None if planes have one
    frame, or if most pixels share much: the noise itself is then slower than the frames.
    """
    if 2 * len(np.unique(response.offsets)) > len(residuals) + 2:
        return None
    _, within, counts = _about_levels(response)
    within[counts == 1] = residuals[counts == 1]
    whole, own = (np.einsum("ni,ni->i", r, r) + 1e-30 for r in (residuals, within))
    order = np.argsort(whole / own)
    weights = np.cumsum(
        response.at(np.unique(response.offsets)[:, None]).var(axis=0)[order] / own[order]
    )
    typical = (whole / own)[order[np.searchsorted(weights, weights[-1] / 4)]]
    return (within, float((1 / counts).mean())) if typical < 1.3 else None


def _fitting(designs: list[Design], series: np.ndarray) -> list[Design]:
    """The designs that fit the nearest samples about as well as any does."""
    core = min(designs, key=lambda design: len(design.members)).members
    misfits = []
    for design in designs:
        response = Response(design, design.offsets[design.members], series[design.members])
        residuals = plain_residuals(response)[1][np.isin(design.members, core)]
        misfits.append((residuals**2).mean(axis=0) + 1e-30)
    excess = (misfits / np.min(misfits, axis=0)).max(axis=1) - 1
    allowed = max(0.1 + 2 / np.sqrt(len(core)), excess.min())
    return [design for design, more in zip(designs, excess, strict=True) if more <= allowed]


def _levels(labels: np.ndarray) -> int:
    """How many values a label takes, if a stage's readings scatter a little about each."""
    gaps = np.diff(np.unique(labels))
    wide = gaps > gaps.max() / 5
    return int(wide.sum()) + 1 if gaps[~wide].sum() < gaps[wide].sum() / 4 else len(gaps) + 1


def choose_form(offsets: np.ndarray, values: np.ndarray) -> tuple[Spline | Design, np.ndarray]:
    """The form for (sample, pixel) `values`, about offset zero, and the samples that it covers."""
    order = np.lexsort(offsets.T)
    # Pixels that only hold noise would hide the finer components of those that change.
    some = order[:: max(1, len(order) // 2000)]
    changing = values[some].var(axis=0) > np.diff(values[some], axis=0).var(axis=0) * (
        0.5 + 2 / np.sqrt(len(some))
    )
    values_that_change = values[:, changing] if 4 <= changing.sum() < changing.size / 2 else values
    series = signal_series(values_that_change, order).astype(np.float32)
    if offsets.shape[1] == 1 and _levels(offsets[:, 0]) >= FEWEST_KNOTS:
        return crowded_spline(offsets[:, 0], series.astype(float)), np.arange(len(offsets))
    designs = _fitting(candidates(offsets, fewest=16 * offsets.shape[1] ** 2), series[:, :8])
    design = min(designs, key=lambda design: design.slope_noise)
    curved = [design for design in designs if design.squares]
    for _ in range(3 if len(curved) > 1 else 0):
        design = design if design.squares else curved[0]
        response = Response(design, offsets[design.members], values[design.members])
        bend = response.bend(0 * offsets[:1], plain_residuals(response)[1])
        before, design = design, best_design(curved, design.stencil.sharpness(bend))
        if design is before:
            break
    return design, design.members
