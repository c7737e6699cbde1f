"""The experiment of a target at rest: when it moves, each feature's mean map moves with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, repeat
from operator import add
from typing import Any

import numpy as np
import torch

from scatterscope.bound.features.experiment import (
    FEWEST_SAMPLES,
    RUN,
    STAGES,
    TEMPLATE_SCALES,
    Collected,
    Part,
    most_features,
    share_of,
)
from scatterscope.bound.features.local_maps import MARGIN, LocalMaps, sum_samples
from scatterscope.bound.features.maps import Features, Pointwise, trim
from scatterscope.bound.information import Fit, Moments
from scatterscope.bound.slopes.drift import Noise, drift_segment
from scatterscope.bound.slopes.moving import MovingPart
from scatterscope.bound.slopes.stencil_error import MOST_DOUBT, slope_doubt
from scatterscope.core.parallel import Map, parallel_map
from scatterscope.core.progress import track
from scatterscope.scene.at_rest import Scene
from scatterscope.scene.derivative import difference_matrix
from scatterscope.scene.modes import smooth_modes
from scatterscope.scene.noise import GRAIN_CORRELATION
from scatterscope.scene.shares import FAINT_STATIC, SHARPEST
from scatterscope.scene.targets import Target
from scatterscope.scene.transforms import Standardiser, varied
from scatterscope.scene.view import View
from scatterscope.stats.blocks import BLOCKS, block_count

LARGEST_WINDOW = 1024**2
SMALLEST_SIDE = 10


class AtRest:
    """Its parameters are x and y, in pixels of its view."""

    rim = MARGIN

    @staticmethod
    def accepts(scene: Scene, target: Target) -> bool:
        view = scene.frames.view.crop(target.window(scene.frames.view.stride))
        fits = min(view.shape) >= SMALLEST_SIDE and view.shape[0] * view.shape[1] <= LARGEST_WINDOW
        return fits and len(view) >= FEWEST_SAMPLES

    def __init__(
        self, scene: Scene, target: Target, correlation_time: float, device: torch.device
    ) -> None:
        self.stride = step = scene.frames.view.stride
        self.device, window = device, target.window(step)
        #: The frames and then, if it has maps of its own, the background.
        self.streams = [
            (
                stream.view.crop(window),
                Standardiser(
                    scene.transform,
                    stream.survey.mean[window],
                    stream.survey.deviation[window],
                    device,
                ),
            )
            for stream in (scene.frames, scene.plain)
            if stream is not None
        ]
        self.view, self.standardise = self.streams[0]
        self.pixels = self.view.shape[0] * self.view.shape[1]
        self.moving = MovingPart(scene, target, window)
        self.motion = self.standardise.tensor(self.moving.motion)

        often = varied(self.view.pilot())[::step, ::step]
        trusted = self.moving.trusted[::step, ::step] & trim(often, MARGIN)
        self.varied = self.standardise.tensor(often)
        self.trusted: torch.Tensor | None = self.standardise.tensor(trusted)

        count = len(self.view)
        self.correlation_time = correlation_time
        self.blocks = block_count(count, self.correlation_time)
        self.segment = drift_segment(count, self.correlation_time)

        assert scene.shares.disagreement is not None
        self.disagreement = scene.shares.disagreement[..., *window]
        sharp = scene.shares.sharp > SHARPEST
        shape = self.moving.taper[::step, ::step].shape
        self.focus = None if target.steepness is None else target.steepness[window][::step, ::step]
        self.modes = smooth_modes(
            shape,
            most_features(count, self.correlation_time, 800),
            Pointwise.shares,
            # The chain rule errs by the maps' squared noise, which collinear channels amplify.
            np.add(
                Pointwise.ridges, 30 * scene.frames.survey.roughness * (np.arange(4) > 0)
            ).tolist(),
            self.focus,
            highest=np.pi / 2 if sharp else np.inf,
        )
        scales = TEMPLATE_SCALES[2:] if sharp else TEMPLATE_SCALES
        self.template_scales: Sequence[float] = (
            [] if scene.shares.fine_static > FAINT_STATIC else scales
        )
        neighbours = scene.frames.survey.correlations[:, target.support].mean()
        self.hides = bool(abs(neighbours) > GRAIN_CORRELATION)
        # A pattern that shows through the target leaves false slopes in maps between pixels.
        self.learnable = scene.shares.learnable and self.moving.interplay is None
        self.learns = self.learnable and trusted.sum() >= 16 and count >= 1000 * correlation_time

    def count(self, part: Part) -> int:
        runs = (self._runs(self.view, part, block) for block in range(self.blocks))
        return sum(len(run) for block in runs for run in block)

    def _runs(self, view: View, part: Part, block: int) -> Iterator[range]:
        """The frames of `part` in a block, in pieces that lie within one block of the view."""
        low, high = share_of(part, len(view), self.pixels / self.stride)
        for index in range(block * BLOCKS // self.blocks, (block + 1) * BLOCKS // self.blocks):
            frames = view.block(index)
            frames = frames[round(low * len(frames)) : round(high * len(frames))]
            edges = np.linspace(frames.start, frames.stop, -(-len(frames) // RUN) + 1).astype(int)
            yield from map(range, edges[:-1], edges[1:])

    def _chunks(self, view: View, part: Part) -> Iterator[np.ndarray]:
        for block in range(self.blocks):
            for run in self._runs(view, part, block):
                yield from view.chunks(run)

    def _respond(
        self, features: Sequence[Features], chunk: np.ndarray
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """A chunk's features, and each family's summed maps and their rates along x and y."""
        u, step, values, sums = self.standardise(chunk), self.stride, [], []
        for family in features:
            maps, rate = family.maps.respond(u, self.motion)
            sums.append(torch.cat([sum_samples(maps)[None], len(u) * rate]))
            values.append(family.project(maps[..., ::step, ::step]))
        return torch.cat(values, dim=1), sums

    def _means(
        self, features: Sequence[Features], part: Part, noise: Noise, spread: Map
    ) -> Iterator[list[torch.Tensor]]:
        """For each block, the means of `_respond`'s sums. Its features are added to `noise`."""
        responses = spread(partial(self._respond, features), self._chunks(self.view, part))
        for block in range(self.blocks):
            runs, totals = list(self._runs(self.view, part, block)), [0] * len(features)
            for run in runs:
                rows = []
                for values, sums in islice(responses, self.view.chunk_count(run)):
                    rows.append(values)
                    totals = list(map(add, totals, sums))
                noise.add(block, torch.cat(rows))
            yield [torch.div(total, sum(map(len, runs))) for total in totals]

    def _static_means(
        self, features: Sequence[Features], part: Part, spread: Map
    ) -> Iterator[list[torch.Tensor]]:
        """For each block, each family's mean maps of the background."""
        view, standardise = self.streams[1]

        def summed(chunk: np.ndarray) -> list[torch.Tensor]:
            u = standardise(chunk)
            return [sum_samples(family.maps(u)) for family in features]

        responses = spread(summed, self._chunks(view, part))
        for block in range(self.blocks):
            runs, totals = list(self._runs(view, part, block)), [0] * len(features)
            for sums in islice(responses, sum(map(view.chunk_count, runs))):
                totals = list(map(add, totals, sums))
            yield [torch.div(total, max(1, sum(map(len, runs)))) for total in totals]

    def _slope_maps(self, family: Features, means: torch.Tensor, static: Any) -> np.ndarray:
        means[0] -= static
        stack, step = means.cpu().numpy().astype(float), self.stride
        return self.moving.slopes(stack[0], stack[1:], family.maps.margin)[..., ::step, ::step]

    @torch.no_grad()
    def collect(self, features: Sequence[Features], part: Part) -> Collected:
        ridge = np.concatenate([family.ridge for family in features])
        shortest = min(map(len, self._runs(self.view, part, 0)))
        segment = self.segment if self.segment and shortest > 3 * self.segment else None
        noise = Noise(self.blocks, len(ridge), segment, self.device)
        slopes, slope_maps = [], np.zeros(())
        with parallel_map(self.device) as spread:
            statics: Iterator[Any] = repeat([0] * len(features))
            if len(self.streams) > 1:
                statics = self._static_means(features, part, spread)
            for means in track(
                self._means(features, part, noise, spread), STAGES[part], self.blocks
            ):
                families = list(map(self._slope_maps, features, means, next(statics)))
                slope_maps = slope_maps + families[0][0] / self.blocks
                projected = [
                    family.project(self.standardise.tensor(maps).flatten(0, 1))
                    for family, maps in zip(features, families, strict=True)
                ]
                slopes.append(torch.cat(projected, dim=1).unflatten(0, (-1, 2)).mT)
        moments = Moments(torch.stack(slopes).double(), noise.scatters(), noise.counts, ridge)
        return Collected(moments, slope_maps)

    def reliable(self, features: Sequence[Features], fits: Sequence[Fit]) -> int:
        pilot, step = self.view.pilot(), self.stride
        count = 2 * int(np.clip(1e5 // self.pixels, 8, min(100, len(pilot) // 2)))
        u = self.standardise(pilot[:: len(pilot) // count][:count]).requires_grad_()
        values = torch.cat([f.project(f.maps(u)[..., ::step, ::step]) for f in features], dim=1)
        for place, fit in enumerate(fits[1:], 1):
            score = values @ self.standardise.tensor(fit.weights)
            # A fit that has found nothing yet has no slope to doubt.
            found = np.diag(fit.fisher) * (np.diag(fit.fisher) > 3 * fit.error())
            if slope_doubt(score, u, self.disagreement, found) > MOST_DOUBT:
                return place
        return len(fits)

    def training_set(self) -> "_TrainingSet":
        u = torch.cat([self.standardise(chunk) for chunk in self._chunks(self.view, "train")])
        tensor, shape = self.standardise.tensor, self.moving.trusted.shape
        rows, columns = (tensor(difference_matrix(side).toarray()) for side in shape)
        return _TrainingSet(u, self.motion, rows, columns, self.stride)


@dataclass(frozen=True, eq=False)
class _TrainingSet:
    """Training leaves out the static background. The judging that follows takes it in."""

    u: torch.Tensor
    motion: torch.Tensor
    along_rows: torch.Tensor
    along_columns: torch.Tensor
    stride: int

    def teach(self, network: LocalMaps, index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps, rate = network.respond(self.u[index], self.motion)
        mean, step = sum_samples(maps) / len(maps), self.stride
        shift = -torch.stack([mean @ self.along_columns.T, self.along_rows @ mean])
        return maps[..., ::step, ::step], (shift + rate)[..., ::step, ::step]

    def residual(self, values: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return values - values.mean(0)
