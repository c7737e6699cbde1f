"""Slopes that were measured: by regressing features on known parameter values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from scatterscope.bound.design import Design
from scatterscope.bound.features import Features, Pointwise, principal_axes, smooth_modes
from scatterscope.bound.information import Moments
from scatterscope.bound.local_maps import Network, sum_samples
from scatterscope.bound.samples import Samples, thinned
from scatterscope.bound.score import Collected, most_features
from scatterscope.bound.timing import (
    STAGES,
    Part,
    block_count,
    correlation_times,
    share_of,
)
from scatterscope.bound.transforms import (
    Quantiles,
    Standardiser,
    Transform,
    choose_transform,
    floored,
)
from scatterscope.bound.view import Window
from scatterscope.core.errors import InputError
from scatterscope.core.progress import track

#: If the parameters move a component by more of its deviation than this, differences of bounded
#: functions of it overstate their slope. Those of u and u² do not.
FAR_APART = 0.3


def _survey(
    samples: Samples, design: Design, transform: Transform
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's polynomial coefficients, its deviation about them, and the evidence of a slope."""
    pixels = samples.shape[0] * samples.shape[1]
    index = thinned(design.members, int(np.clip(2e8 / pixels, 1000, 60_000)))
    matrix = design.matrix(index)
    inverse = np.linalg.pinv(matrix.T @ matrix)
    sums, origin = torch.zeros((len(design.powers), 2 * pixels), dtype=torch.float64), None
    for piece, frames in track(samples.chunks(index), "Surveying the samples"):
        values = transform(torch.as_tensor(frames)).flatten(1).double()
        origin = values.mean(0) if origin is None else origin
        values -= origin
        sums += torch.as_tensor(design.matrix(piece)).T @ torch.cat([values, values * values], 1)
    plain, squared = np.split(sums.numpy(), 2, axis=1)
    coefficients = inverse @ plain
    variance = ((squared[0] - (coefficients * plain).sum(axis=0)) / len(index)).clip(min=0)
    if not variance.any():
        raise InputError(
            f"{samples.name}: the samples are constant, so they show no noise to take a bound "
            "from. Give the single frames of a recording, not copies of one."
        )
    deviation = np.sqrt(variance).reshape(samples.shape)
    deviation = floored(deviation) if samples.image else np.where(deviation > 0, deviation, 1)
    errors = np.sqrt(np.diag(inverse)[design.linear, None]) * deviation.ravel()
    by_variance = (inverse @ squared - 2 * coefficients[0] * coefficients)[design.linear]
    evidence = (
        np.stack([coefficients[design.linear], by_variance / (1.5 * deviation.ravel())]) / errors
    )
    coefficients[0] += np.asarray(origin)
    return coefficients.reshape(-1, *samples.shape), deviation, evidence.reshape(-1, *samples.shape)


def _focus(evidence: np.ndarray) -> np.ndarray | None:
    """Where the z-scores of the slopes are well above noise, or None if that is nowhere."""
    focus = np.zeros(evidence.shape[1:])
    for scale in (0, 1, 2):
        smooth = ndimage.gaussian_filter(evidence, scale, axes=(1, 2), mode="constant")
        level = 1.48 * np.median(np.abs(smooth), axis=(1, 2), keepdims=True) + 1e-12
        focus += ((smooth**2) * (np.abs(smooth) > 6 * level)).sum(axis=0)
    return focus if focus.any() else None


def _window(focus: np.ndarray | None, shape: tuple[int, int]) -> Window:
    """The part of a large frame that holds the focus, with a generous rim."""
    if focus is None:
        return slice(0, shape[0]), slice(0, shape[1])
    spans = []
    for axis, size in enumerate(shape):
        first, last = np.flatnonzero(focus.any(axis=1 - axis))[[0, -1]].tolist()
        rim = max(8, (last - first) // 2)
        spans.append(slice(max(0, first - rim), min(size, last + rim + 1)))
    return spans[0], spans[1]


class Regression:
    """The experiment of samples with known parameters, in the design's scaled units."""

    stride = 1

    def __init__(
        self, samples: Samples, design: Design, near: np.ndarray, device: torch.device
    ) -> None:
        self.samples, self.design, self.near, self.device = samples, design, near, device
        pixels = samples.shape[0] * samples.shape[1]
        pilot_index = thinned(np.flatnonzero(near), int(np.clip(2e7 / pixels, 200, 20_000)))
        pilot = samples.read(pilot_index)
        transform = (
            choose_transform(pilot[:: max(1, len(pilot) // 1000)]) if samples.image else torch.clone
        )
        coefficients, deviation, evidence = _survey(samples, design, transform)
        # Noise in the slopes would pass for separation, so only those that stand out count.
        clear = np.abs(evidence[: len(samples.names)]) > 5
        steps = np.sqrt((design.offsets[design.members] ** 2).mean(axis=0))[:, None, None]
        self.far_apart = bool(
            (np.abs(coefficients[design.linear]) * clear * steps > FAR_APART * deviation).any()
        )
        if not samples.image and not self.far_apart:
            transform = Quantiles(pilot)
            coefficients, deviation, evidence = _survey(samples, design, transform)
        self.mean_frame = pilot.mean(axis=0)
        focus = _focus(evidence) if samples.image else None
        self.window = window = _window(focus, samples.shape)
        self.focus = None if focus is None else focus[window]
        self.coefficients = coefficients[:, *window]
        self.standardise = Standardiser(transform, self.coefficients[0], deviation[window], device)
        self.pixels = self.coefficients[0].size

        self.correlation_time = self._correlation_time()
        self.blocks = block_count(min(map(len, samples.sets)), self.correlation_time)
        self.block, self.progress = samples.places(self.blocks, self.correlation_time)
        most = most_features(int(near[design.members].sum()), self.correlation_time, 1000)
        channels = slice(2 if self.far_apart else 4)
        shares, ridges = Pointwise.shares[channels], Pointwise.ridges[channels]
        if samples.image:
            self.modes = smooth_modes(self.coefficients.shape[1:], most, shares, ridges, self.focus)
        else:
            u = self.standardise(pilot[:: max(1, len(pilot) // 4000)])[:, 0].cpu().numpy()
            self.modes = principal_axes(u.astype(float), most, shares, ridges)
        self.template_scales: Sequence[float] = [0, 0.8, 1.5, 3, 6] if samples.image else [0]

    def _u(self, frames: np.ndarray) -> torch.Tensor:
        return self.standardise(frames[:, *self.window])

    def _correlation_time(self) -> float:
        """That of the residuals' main components, weighted by their variance."""
        longest = int(np.argmax(np.diff(self.samples.starts)))
        start, stop = self.samples.starts[longest : longest + 2]
        members = self.design.members
        index = members[(members >= start) & (members < stop)][
            : int(np.clip(2e7 / self.pixels, 400, 5000))
        ]
        values = torch.cat([self._u(frames) for _, frames in self.samples.chunks(index)])
        if self.samples.image:
            values = smooth_modes(values.shape[1:], 25, [1], [0], self.focus)(values[:, None])
        series, matrix = (
            values.flatten(1)[:, :200].cpu().numpy().astype(float),
            self.design.matrix(index),
        )
        series -= matrix @ np.linalg.lstsq(matrix, series)[0]
        weights = series.var(axis=0) + 1e-30
        return float(np.exp(np.average(np.log(correlation_times(series)), weights=weights)))

    def _index(self, part: Part) -> np.ndarray:
        members = self.design.members
        low, high = share_of(part, len(members), max(self.pixels, 200))
        return members[(self.progress[members] >= low) & (self.progress[members] < high)]

    @torch.no_grad()
    def collect(self, features: Sequence[Features], part: Part) -> Collected:
        design, index = self.design, self._index(part)
        ridge = np.concatenate([family.ridge for family in features])
        terms, size = len(design.powers), len(design.powers) + len(ridge)
        # The products of [design terms, features] with the terms for all samples, and with
        # themselves for the near ones.
        wide, close = np.zeros((self.blocks, terms, size)), np.zeros((self.blocks, size, size))
        everything = design.matrix(index)
        to_slopes = np.linalg.pinv(everything.T @ everything)[design.linear]
        slope_maps = torch.zeros((), device=self.device)
        for block in track(range(self.blocks), STAGES[part]):
            own = index[self.block[index] == block]
            for run in np.array_split(own, -(-len(own) // 4096)) if len(own) else []:
                rows = []
                for piece, frames in self.samples.chunks(run):
                    u = self._u(frames)
                    maps = [family.maps(u) for family in features]
                    weights = u.new_tensor(to_slopes @ design.matrix(piece).T)
                    slope_maps = slope_maps + (
                        weights @ maps[0].transpose(0, 1).flatten(2)
                    ).unflatten(2, maps[0].shape[2:])
                    rows.append(
                        torch.cat([f.project(m) for f, m in zip(features, maps, strict=True)], 1)
                    )
                table = np.hstack([design.matrix(run), torch.cat(rows).cpu().numpy()])
                wide[block] += table[:, :terms].T @ table
                table = table[self.near[run]]
                close[block] += table.T @ table

        def coefficients(products: np.ndarray) -> np.ndarray:
            return np.linalg.pinv(products[..., :terms], hermitian=True) @ products[..., terms:]

        # The jackknife's pseudo-values are each block's own estimate, even if it sees few values.
        without = coefficients(wide.sum(axis=0) - wide)
        own_estimates = self.blocks * coefficients(wide.sum(axis=0)) - (self.blocks - 1) * without
        scatters = np.empty((self.blocks, len(ridge), len(ridge)))
        for scatter, products, fitted in zip(scatters, close, without, strict=True):
            mixed = fitted.T @ (products[:terms, terms:] - products[:terms, :terms] @ fitted / 2)
            scatter[:] = products[terms:, terms:] - mixed - mixed.T
        moments = Moments(
            own_estimates[:, None, design.linear].swapaxes(2, 3), scatters, close[:, 0, 0], ridge
        )
        bends = own_estimates[:, None, design.squares].swapaxes(2, 3)
        return Collected(moments, slope_maps.transpose(0, 1).cpu().numpy().astype(float), bends)

    def lessons(self, fisher: np.ndarray) -> "_Lessons | None":
        """Between samples that hardly overlap, a network would find a threshold, not a slope."""
        index = self._index("train")
        spread = (self.design.offsets[self.design.members] ** 2).mean(axis=0)
        separation = np.sqrt(np.abs(np.diag(fisher)) @ spread)
        image = self.samples.image
        if (
            self.far_apart
            or separation > (1.5 if image else 0.5)
            or len(index) < 400 * self.correlation_time
            or (image and min(self.coefficients.shape[1:]) < 12)
        ):
            return None
        # Blocks follow one another, so that the last samples, which validate, span all values.
        order = np.argsort(self.block[index], kind="stable")
        u = torch.cat([self._u(frames) for _, frames in self.samples.chunks(index)])[order]
        return _Lessons(
            u, self.standardise.tensor(self.design.matrix(index[order])), self.design.linear
        )


@dataclass(frozen=True, eq=False)
class _Lessons:
    u: torch.Tensor
    matrix: torch.Tensor
    linear: slice

    def _solver(self, index: torch.Tensor) -> torch.Tensor:
        return torch.linalg.pinv(self.matrix[index, : self.linear.stop])

    def teach(self, network: Network, index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps = network(self.u[index])
        weights = self._solver(index)[self.linear, :, None, None, None]
        return maps, torch.stack([sum_samples(maps * weight) for weight in weights])

    def residual(self, values: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return values - self.matrix[index, : self.linear.stop] @ (self._solver(index) @ values)
