"""Slopes that were measured: by regressing features on known parameter values.

Each sample is standardised by the mean and deviation at its own θ, and these act on a feature's
slope through the chain rule, as for a target at rest. A plain difference of nonlinear features
between samples that hardly overlap would measure a threshold, not a slope, and overstate J.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from scatterscope.bound.features.experiment import (
    RUN,
    STAGES,
    TEMPLATE_SCALES,
    Collected,
    Part,
    most_features,
    share_of,
)
from scatterscope.bound.features.local_maps import LocalMaps
from scatterscope.bound.features.maps import Features, Pointwise
from scatterscope.bound.information import Fit, Moments
from scatterscope.bound.slopes.trend import fit_trend
from scatterscope.core.parallel import parallel_map
from scatterscope.core.progress import track
from scatterscope.scene.design import Design
from scatterscope.scene.modes import principal_axes, smooth_modes
from scatterscope.scene.samples import Samples
from scatterscope.scene.transforms import Quantiles, Transform, choose_transform, varied
from scatterscope.scene.view import Window
from scatterscope.stats.blocks import block_count, thinned
from scatterscope.stats.correlation import correlation_times
from scatterscope.stats.jackknife import pseudo_values

#: Residuals that are correlated over more samples than this wander, rather than scatter.
SLOW = 10


def _window(focus: np.ndarray | None, shape: tuple[int, int]) -> Window:
    """The part of a large frame that holds the focus, with a generous rim."""
    if focus is None:
        return slice(0, shape[0]), slice(0, shape[1])
    spans = []
    for axis, size in enumerate(shape):
        first, last = np.flatnonzero(focus.any(axis=1 - axis))[[0, -1]].tolist()
        rim = max(10, (last - first) // 2)
        spans.append(slice(max(0, first - rim), min(size, last + rim + 1)))
    return spans[0], spans[1]


def _transform(samples: Samples, pilot: np.ndarray, terms: np.ndarray) -> Transform:
    if samples.image:
        return choose_transform(pilot[:: max(1, len(pilot) // 1000)])
    # The quantiles of sets that lie far apart describe the gap between them, not their law.
    values = pilot[:, 0].astype(float)
    noise = (values - terms @ np.linalg.lstsq(terms, values)[0]).var(axis=0)
    return torch.clone if (values.var(axis=0) > 1.5 * noise + 1e-30).any() else Quantiles(pilot)


def _weighted_sums(weights: torch.Tensor, maps: torch.Tensor) -> torch.Tensor:
    """Σ over samples of (parameter, sample) weights × (sample, channel, row, column) maps."""
    return (weights @ maps.flatten(1)).unflatten(1, maps.shape[1:])


def _coefficients(products: torch.Tensor) -> torch.Tensor:
    """Least squares from the (..., term, [term, feature]) products of a design."""
    terms = products.shape[-2]
    return torch.linalg.pinv(products[..., :terms], hermitian=True) @ products[..., terms:]


class Regression:
    """The experiment of samples with known parameters, in the design's scaled units.

    The design's members give the slopes, and the samples that are `near` the covariance.
    """

    stride, rim, hides = 1, 0, True

    def __init__(
        self, samples: Samples, design: Design, near: np.ndarray, device: torch.device
    ) -> None:
        self.samples, self.design, self.near, self.device = samples, design, near, device
        pixels = samples.shape[0] * samples.shape[1]
        pilot_index = thinned(np.flatnonzero(near), int(np.clip(5e6 / pixels, 200, 20_000)))
        pilot = samples.read(pilot_index)
        self.mean_frame = pilot.mean(axis=0)
        trend = fit_trend(
            samples, design, _transform(samples, pilot, design.matrix(pilot_index)), device
        )
        focus = trend.focus() if samples.image else None
        self.window = _window(focus, samples.shape)
        self.focus = None if focus is None else focus[self.window]
        self.trend = trend.crop(self.window)
        shape = self.trend.deviation.shape
        self.varied = self._tensor(varied(pilot[:, *self.window]))
        self.trusted = self.varied if samples.image else None
        self.pixels = shape[0] * shape[1]
        #: The terms whose coefficients are wanted: the slopes, and then the curvatures.
        self.wanted = [*range(len(design.powers))[design.linear], *design.squares]
        self.correlation_time = self._correlation_time()
        if self.correlation_time > SLOW:
            # Residuals that wander slowly would pass for a change of the deviation with θ.
            self.trend = self.trend.with_fixed_deviation()
        self.motion = self._tensor(self.trend.motion(self.wanted))

        self.blocks = block_count(min(map(len, samples.sets)), self.correlation_time)
        self.block, self.progress = samples.places(self.blocks, self.correlation_time, near)
        most = most_features(int(near[design.members].sum()), self.correlation_time, 1000)
        if samples.image:
            self.modes = smooth_modes(shape, most, Pointwise.shares, Pointwise.ridges, self.focus)
        else:
            u = self._read(thinned(pilot_index, 4000))[:, 0].cpu().numpy().astype(float)
            # Components have no order of smoothness, so all of u comes before most of the rest.
            shares = [share**3 for share in Pointwise.shares]
            self.modes = principal_axes(u, most, shares, Pointwise.ridges)
        self.template_scales: Sequence[float] = TEMPLATE_SCALES if samples.image else [0]
        roomy = self.trusted is None or bool(self.trusted.sum() >= 16)
        self.learns = roomy and self.count("train") >= 400 * self.correlation_time

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def _standardised(
        self, index: np.ndarray, frames: np.ndarray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The design's rows for the samples of `index`, and their standardised `frames`."""
        terms = torch.as_tensor(self.design.matrix(index), device=self.device)
        return terms, self.trend.standardise(self._tensor(frames[:, *self.window]), terms)

    def _read(self, index: np.ndarray) -> torch.Tensor:
        return torch.cat(
            [self._standardised(*chunk)[1] for chunk in self.samples.chunks(index, self.device)]
        )

    def _correlation_time(self) -> float:
        """The geometric mean over the residuals' main components, weighted by their variance."""
        members, samples = self.design.members, self.samples
        owners = np.searchsorted(samples.starts, members, side="right")
        index = members[owners == np.bincount(owners).argmax()]
        index = index[: int(np.clip(2e7 / self.pixels, 400, 5000))]
        values = self._read(index)
        if samples.image:
            values = smooth_modes(values.shape[1:], 25, [1], [0], self.focus)(values[:, None])
        series = values.flatten(1)[:, :200].cpu().numpy().astype(float)
        # What the polynomial misses at each level of the parameters is no correlation of the noise.
        levels = np.unique(samples.levels[index], return_inverse=True)[1]
        terms = np.hstack([self.design.matrix(index), np.eye(levels.max() + 1)[levels]])
        series -= terms @ np.linalg.lstsq(terms, series)[0]
        weights = series.var(axis=0) + 1e-30
        return float(np.exp(np.average(np.log(correlation_times(series)), weights=weights)))

    def _index(self, part: Part) -> np.ndarray:
        members = self.design.members
        low, high = share_of(part, len(members), max(self.pixels, 200))
        return members[(self.progress[members] >= low) & (self.progress[members] < high)]

    def count(self, part: Part) -> int:
        return len(self._index(part))

    @torch.no_grad()
    def collect(self, features: Sequence[Features], part: Part) -> Collected:
        design, index = self.design, self._index(part)
        ridge = np.concatenate([family.ridge for family in features])
        terms, parameters = len(design.powers), len(self.samples.names)
        # The products of [design terms, features] with the terms for all samples, and with
        # themselves for the near ones.
        zeros = partial(torch.zeros, dtype=torch.float64, device=self.device)
        wide = zeros((self.blocks, terms, terms + len(ridge)))
        close = zeros((self.blocks, terms + len(ridge), terms + len(ridge)))
        rates, slope_maps = zeros((self.blocks, len(self.wanted), len(ridge))), zeros(())
        matrix = design.matrix(index)
        to_slopes = wide.new_tensor(np.linalg.pinv(matrix.T @ matrix)[design.linear])

        def respond(chunk: tuple[np.ndarray, np.ndarray]) -> tuple[Any, ...]:
            rows_of_design, u = self._standardised(*chunk)
            responses = [family.maps.respond(u, self.motion) for family in features]
            projected = [
                [family.project(maps) for maps in response]
                for family, response in zip(features, responses, strict=True)
            ]
            values, rate = (torch.cat(p, 1) for p in zip(*projected, strict=True))
            maps, rate_maps = responses[0]
            slopes = _weighted_sums((to_slopes @ rows_of_design.T).float(), maps)
            table = torch.cat([rows_of_design, values.double()], dim=1)
            return table, rate, slopes + rate_maps[:parameters] * len(u) / len(index)

        with parallel_map(self.device) as spread:
            for block in track(range(self.blocks), STAGES[part]):
                own = index[self.block[index] == block]
                for start in range(0, len(own), RUN):
                    run, rows = own[start : start + RUN], []
                    for values, rate, slopes in spread(
                        respond, self.samples.chunks(run, self.device)
                    ):
                        rows.append(values)
                        rates[block] += rate * len(values) / len(own)
                        slope_maps = slope_maps + slopes
                    table = torch.cat(rows)
                    wide[block] += table[:, :terms].T @ table
                    table = table[np.flatnonzero(self.near[run])]
                    close[block] += table.T @ table

        # The jackknife's pseudo-values are each block's own estimate, even if it sees few values.
        without = _coefficients(wide.sum(0) - wide)
        pseudo = pseudo_values(_coefficients(wide.sum(0)), without)
        wanted = (pseudo[:, self.wanted] + rates).swapaxes(1, 2)[:, None]
        scatters = close[:, terms:, terms:]
        for scatter, products, fitted in zip(scatters, close, without, strict=True):
            mixed = fitted.T @ (products[:terms, terms:] - products[:terms, :terms] @ fitted / 2)
            scatter -= mixed + mixed.T
        moments = Moments(wanted[..., :parameters], scatters, close[:, 0, 0].cpu().numpy(), ridge)
        return Collected(moments, slope_maps.cpu().numpy().astype(float), wanted[..., parameters:])

    def reliable(self, features: Sequence[Features], fits: Sequence[Fit]) -> int:
        return len(fits)

    def training_set(self) -> "_TrainingSet":
        index, parameters = self._index("train"), len(self.samples.names)
        # Blocks follow one another, so that the last samples, which validate, span all values.
        order = np.argsort(self.block[index], kind="stable")
        terms = self._tensor(self.design.matrix(index[order])[:, : 1 + parameters])
        return _TrainingSet(self._read(index)[order], terms, self.motion[:parameters])


@dataclass(frozen=True, eq=False)
class _TrainingSet:
    """`terms` are the design's constant and linear ones."""

    u: torch.Tensor
    terms: torch.Tensor
    motion: torch.Tensor

    def teach(self, network: LocalMaps, index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps, rate = network.respond(self.u[index], self.motion)
        return maps, rate + _weighted_sums(torch.linalg.pinv(self.terms[index])[1:], maps)

    def residual(self, values: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return values - self.terms[index] @ (torch.linalg.pinv(self.terms[index]) @ values)
