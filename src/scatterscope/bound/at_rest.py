"""Slopes from a target at rest: when it moves, each feature's mean map moves with it.

For a local map φ of the standardised frame u = (T − μ)/σ, with M = E φ(u),

    ∂θ E φ(u) = −∇M + E φ′(u) (∂θμ + u ∂θσ)/σ,    ∂θμ = −∇μ,  ∂θσ = −∇σ.

Only mean maps are differentiated. No frame is interpolated, as that would change the law of its noise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from scatterscope.bound.derivative import difference_matrix
from scatterscope.bound.drift import fast_scatter
from scatterscope.bound.features import Features, Pointwise, smooth_modes, trim
from scatterscope.bound.information import Moments
from scatterscope.bound.local_maps import Network, sum_samples
from scatterscope.bound.moving import Interplay, MovingPart
from scatterscope.bound.scene import Scene, Stream
from scatterscope.bound.score import TEMPLATE_SCALES, Collected, most_features
from scatterscope.bound.target import Baseline, Target
from scatterscope.bound.timing import (
    BLOCKS,
    RUN,
    STAGES,
    Part,
    block_count,
    share_of,
    typical_correlation_time,
)
from scatterscope.bound.transforms import Standardiser
from scatterscope.bound.trust import SHARPEST
from scatterscope.bound.view import View
from scatterscope.core.errors import InputError
from scatterscope.core.progress import track

LARGEST_WINDOW = 1024**2
#: Where the decoys come from, as fractions of the window's (rows, columns).
DECOY_SHIFTS = [
    (0, 1 / 2),
    (1 / 2, 0),
    (1 / 2, 1 / 2),
    (1 / 3, 1 / 3),
    (1 / 3, 2 / 3),
    (2 / 3, 1 / 3),
    (2 / 3, 2 / 3),
]


class AtRest:
    """The experiment of frames at rest. Its parameters are x and y, in pixels of its view."""

    def __init__(self, scene: Scene, target: Target, device: torch.device) -> None:
        self.stride, self.device = scene.frames.view.stride, device
        window = target.window(self.stride)
        streams = [scene.frames, *([scene.background] if scene.background else [])]
        self.views = [stream.view.crop(window) for stream in streams]
        self.view, survey = self.views[0], scene.frames.survey
        self.pixels = self.view.shape[0] * self.view.shape[1]
        if self.pixels > LARGEST_WINDOW:
            raise InputError(
                f"{self.view.frames.name}: the moving structure covers {self.pixels:,} pixels, and "
                f"the limit is {LARGEST_WINDOW:,}. Use --bin or --region."
            )
        self.standardisers = [
            Standardiser(scene.transform, s.survey.mean[window], s.survey.deviation[window], device)
            for s in streams
        ]
        support, self.clear = target.support[window], target.clear[window]
        self.live = survey.live[window]
        self.taper = self.live * ndimage.gaussian_filter(support.astype(float), self.stride)
        # A background lit like the frames has taken the vignetting out: what is left is halo.
        small = 2 * self.pixels < target.support.size
        degree = 0 if scene.background else min(target.degree, 2 if small else 4)
        self.moving = MovingPart(
            scene.hot[window],
            Baseline(self.clear, degree) if degree else None,
            scene.background and _interplay(scene.frames, scene.background, window, support),
        )
        first, *others = (np.stack([s.mean, np.log(s.deviation)]) for s in self.standardisers)
        self.motion = self.moving.slope(first - sum(others))
        self.motion[:, 0] /= self.standardisers[0].deviation

        self.correlation_time = self._correlation_time()
        count = len(self.view)
        self.blocks = block_count(count, self.correlation_time)
        #: Change slower than this many frames is drift. None if the frames are too few to tell.
        self.segment: int | None = int(
            max(8 * self.correlation_time, np.clip(count / 250, 16, 100))
        )
        if 4 * self.segment > min(count // BLOCKS, RUN // 2):
            self.segment = None
        self.feature_series: list[np.ndarray] = []

        sharp = scene.doubts.sharp > SHARPEST
        highest = np.pi / 2 if sharp else np.inf
        most = most_features(count, self.correlation_time, 800)
        shape = support[:: self.stride, :: self.stride].shape
        self.focus = None
        if target.steepness is not None:
            self.focus = ndimage.uniform_filter(target.steepness[window], self.stride).clip(min=0)
            self.focus = self.focus[:: self.stride, :: self.stride]
        self.modes = smooth_modes(
            shape, most, Pointwise.shares, Pointwise.ridges, self.focus, highest=highest
        )
        # A template would match the static pattern under the target as well as the target.
        scales = TEMPLATE_SCALES[2 * sharp :]
        self.template_scales: Sequence[float] = [] if scene.doubts.fine_static > 0.01 else scales
        self.learns = not sharp and min(shape) >= 12

    def _correlation_time(self) -> float:
        count = int(np.clip(2e7 // self.pixels, 400, 5000))
        chunks = self.view.chunks(range(min(count, len(self.view))))
        modes = smooth_modes(self.view.shape, 25, [1], [0])
        series = torch.cat([modes(self.standardisers[0](chunk)[:, None]) for chunk in chunks])
        return typical_correlation_time(series.cpu().numpy().astype(float))

    def _runs(self, view: View, part: Part, block: int) -> Iterator[range]:
        """The frames of `part` in a block, in pieces that lie within one block of the view."""
        low, high = share_of(part, len(view), self.pixels / self.stride)
        for index in range(block * BLOCKS // self.blocks, (block + 1) * BLOCKS // self.blocks):
            frames = view.block(index)
            frames = frames[round(low * len(frames)) : round(high * len(frames))]
            edges = np.linspace(frames.start, frames.stop, -(-len(frames) // RUN) + 1).astype(int)
            yield from map(range, edges[:-1], edges[1:])

    def _slopes(
        self, features: Features, mean: np.ndarray, rate: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slope maps, and (set, feature, parameter) slopes with their decoys."""
        margin = features.maps.margin
        rim = [(margin, margin)] * 2
        slope = trim(self.moving.slope(np.pad(mean, [(0, 0), *rim], mode="edge")), margin) + rate
        taper, outside = trim(self.taper, margin), trim(self.clear & self.live, margin)
        sets = [slope * taper]
        for fractions in DECOY_SHIFTS if self.clear.any() else []:
            shift = np.multiply(fractions, taper.shape).astype(int)
            covered = (np.roll(outside, shift, (0, 1)) * taper**2).sum() / (taper**2).sum()
            sets.append(
                np.roll(slope * outside, shift, (2, 3)) * taper / np.sqrt(max(covered, 0.1))
            )
        maps = np.stack(sets)[..., :: self.stride, :: self.stride]
        slopes = features.project(self.standardisers[0].tensor(maps).flatten(0, 1))
        return maps[0], slopes.unflatten(0, (len(sets), 2)).mT.cpu().numpy()

    def _background_means(
        self, features: Sequence[Features], part: Part, block: int
    ) -> list[torch.Tensor]:
        sums, count = [torch.zeros((), device=self.device) for _ in features], 0
        for view, standardise in zip(self.views[1:], self.standardisers[1:], strict=True):
            for chunk in (c for run in self._runs(view, part, block) for c in view.chunks(run)):
                u, count = standardise(chunk), count + len(chunk)
                sums = [
                    total + sum_samples(f.maps(u)) for total, f in zip(sums, features, strict=True)
                ]
        return [total / max(1, count) for total in sums]

    @torch.no_grad()
    def collect(self, features: Sequence[Features], part: Part) -> Collected:
        ridge = np.concatenate([family.ridge for family in features])
        standardise, step = self.standardisers[0], self.stride
        motion = standardise.tensor(self.motion)
        scatters = np.zeros((self.blocks, len(ridge), len(ridge)))
        counts, centres = np.zeros(self.blocks), np.zeros((self.blocks, len(ridge)))
        slopes, slope_maps, series = [], 0, []
        segment = (
            self.segment
            if part == "all" or self._shortest(part) >= 3 * (self.segment or 0)
            else None
        )
        for block in track(range(self.blocks), STAGES[part]):
            sums: list[torch.Tensor] = [torch.zeros((), device=self.device) for _ in features]
            runs = []
            for run in self._runs(self.view, part, block):
                rows = []
                for chunk in self.view.chunks(run):
                    u, row = standardise(chunk), []
                    for index, family in enumerate(features):
                        maps, rate = family.maps.respond(u, motion)
                        sums[index] = sums[index] + torch.cat(
                            [sum_samples(maps)[None], len(u) * rate]
                        )
                        row.append(family.project(maps[..., ::step, ::step]))
                    rows.append(torch.cat(row, dim=1))
                values = torch.cat(rows).cpu().numpy()
                mean = values.mean(axis=0, dtype=float)
                runs.append((len(values), mean))
                spread = (
                    fast_scatter(values, segment) if segment else values - mean.astype(np.float32)
                )
                scatters[block] += spread.T @ spread
                series += [piece.mean(axis=0) for piece in np.array_split(values, 3)]
            counts[block] = sum(count for count, _ in runs)
            centres[block] = sum(count * mean for count, mean in runs) / counts[block]
            if not segment:
                for count, mean in runs:
                    scatters[block] += count * np.outer(
                        mean - centres[block], mean - centres[block]
                    )
            backgrounds = self._background_means(features, part, block)
            parts = []
            for family, total, background in zip(features, sums, backgrounds, strict=True):
                means = total / counts[block]
                mean_map, rate = (
                    (m.cpu().numpy().astype(float)) for m in (means[0] - background, means[1:])
                )
                parts.append(self._slopes(family, mean_map, rate))
            slope_maps = slope_maps + parts[0][0] / self.blocks
            slopes.append(np.concatenate([slope for _, slope in parts], axis=1))
        if not segment:
            between = centres - centres.mean(axis=0)
            scatters += counts[:, None, None] * between[:, :, None] * between[:, None, :]
        if part == "all":
            self.feature_series = series
        moments = Moments(np.stack(slopes).astype(float), scatters, counts, ridge)
        return Collected(moments, np.asarray(slope_maps))

    def _shortest(self, part: Part) -> int:
        return min(len(run) for run in self._runs(self.view, part, 0))

    def lessons(self) -> "_Lessons | None":
        if not self.learns or len(self.view) < 1000 * self.correlation_time:
            return None
        standardise = self.standardisers[0]
        runs = (
            run for block in range(self.blocks) for run in self._runs(self.view, "train", block)
        )
        u = torch.cat([standardise(chunk) for run in runs for chunk in self.view.chunks(run)])
        tensor = standardise.tensor
        rows, columns = (
            tensor(difference_matrix(s - 6 * self.stride).toarray()) for s in u.shape[1:]
        )
        return _Lessons(u, tensor(self.motion), tensor(self.taper), rows, columns, self.stride)


def _interplay(
    frames: Stream, background: Stream, window: tuple[slice, slice], support: np.ndarray
) -> Interplay | None:
    """None if the background has no pattern to speak of."""
    maps = background.survey.maps()[:, :2, *window]
    maps[:, 0] /= np.median(background.survey.deviation[window])
    variance = maps.mean(axis=0)[:, support].var(axis=1)
    noise = maps[:, :, support].var(axis=0, ddof=1).mean(axis=1) / len(maps)
    channel = int(np.argmax(variance / (noise + 1e-30)))
    if variance[channel] < 4 * noise[channel]:
        return None
    signal = (frames.survey.brightness - background.survey.brightness)[window]
    knee = max(np.abs(signal[support]).max() / 300, _brightness_noise(background, window))
    return Interplay(np.arcsinh(signal / knee), maps.mean(axis=0)[channel], support)


def _brightness_noise(stream: Stream, window: tuple[slice, slice]) -> float:
    return float(np.median(stream.view.crop(window).sample(100).std(axis=0))) * 2


@dataclass(frozen=True, eq=False)
class _Lessons:
    """Training leaves out the static background. The judging that follows takes it in."""

    u: torch.Tensor
    motion: torch.Tensor
    taper: torch.Tensor
    along_rows: torch.Tensor
    along_columns: torch.Tensor
    stride: int

    def teach(self, network: Network, index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps, rate = network.respond(self.u[index], self.motion)
        mean, step = sum_samples(maps) / len(maps), self.stride
        shift = -torch.stack([mean @ self.along_columns.T, self.along_rows @ mean])
        slopes = (shift + rate) * trim(self.taper, network.margin)
        return maps[..., ::step, ::step], slopes[..., ::step, ::step]

    def residual(self, values: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return values - values.mean(0)
