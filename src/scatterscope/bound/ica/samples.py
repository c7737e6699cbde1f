"""The two sources of histograms at θ ± Δθ: frames that are shifted, and samples that were stepped.

Both divide their samples into `GROUPS` runs in time. The start of each run fits the basis, its
rest is reserved for the test of dependence, and all of it fills the histograms.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property, reduce

import numpy as np
import torch
from scipy import ndimage

from scatterscope.bound.ica.components import Basis
from scatterscope.bound.ica.histograms import Bins
from scatterscope.core.errors import InputError
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.at_rest import Scene
from scatterscope.scene.baseline import Baseline
from scatterscope.scene.samples import Pair
from scatterscope.scene.targets import Target
from scatterscope.stats.blocks import BLOCKS

GROUPS = 8
#: The paper's numbers of frames for the basis and for the test of dependence.
FITTED, RESERVED = 50_000, 75_000
MOST_FEATURES = 48 * 48
#: Frames are shifted by up to this many binned pixels, in this many steps for each.
REACH, STEPS_PER_PIXEL = 2, 12
CHUNK_VALUES = 2**24
#: So many frames show whether J still changes while the basis is fitted.
PROBED = 8192

Reader = Callable[[int, int], torch.Tensor]


def _group(count: int, number: int) -> range:
    return range(number * count // GROUPS, (number + 1) * count // GROUPS)


def _pieces(run: range, features: int) -> list[tuple[int, int]]:
    edges = np.linspace(run.start, run.stop, -(-len(run) * features // CHUNK_VALUES) + 1)
    return list(zip(edges[:-1].astype(int).tolist(), edges[1:].astype(int).tolist(), strict=True))


def _part(read: Reader, count: int, features: int, sets: int, reserved: bool) -> torch.Tensor:
    """The (sample, feature) values that fit the basis, or the reserved ones, of one of `sets`."""
    fitted = min(FITTED / sets, max(0.4 * count, min(0.8 * count, 20 * features / sets)))
    start = int(fitted / GROUPS)
    part = slice(start, start + RESERVED // sets // GROUPS) if reserved else slice(start)
    runs = (_group(count, number)[part] for number in range(GROUPS))
    return torch.cat([read(*piece).flatten(1) for run in runs for piece in _pieces(run, features)])


def _check_size(name: str, count: int, features: int) -> None:
    remedy = "Use --bin or --region, or the default method."
    if features > MOST_FEATURES:
        raise InputError(
            f"{name}: the ICA method would need {features:,} components, and its limit is "
            f"{MOST_FEATURES:,}. {remedy}"
        )
    if count < max(4 * features, 50 * GROUPS):
        raise InputError(
            f"{name}: {count:,} frames are too few for the ICA method, which needs "
            f"{max(4 * features, 50 * GROUPS):,} to decorrelate {features:,} pixels. {remedy}"
        )


class Shifted:
    """Binned frames, shifted by linear interpolation and seen through a window on the target.

    The window keeps `REACH` pixels from the frame's edge, so no shift brings in a made-up value.
    Interpolation and projection are both linear, so only whole-pixel shifts are projected.
    """

    def __init__(self, scene: Scene, target: Target, device: torch.device) -> None:
        view, self.device = scene.frames.view, device
        stride, spans = view.stride, []
        for span, side in zip(target.window(stride), view.shape, strict=True):
            last = min(side - 1, span.stop - 1 + REACH * stride) // stride * stride
            spans.append(slice(max(0, span.start - REACH * stride), last + 1))
        window = (spans[0], spans[1])
        level = (
            0.0 if scene.background is None else scene.background.level - scene.background.static
        )
        self.view = dataclasses.replace(view.crop(window), level=level)
        # Vignetting stays where it is, so it must not be shifted along.
        static = np.zeros(view.shape)
        if target.degree and scene.plain is None:
            static += Baseline(target.clear, target.degree)(scene.frames.survey.brightness)
        self.static = static[window][::stride, ::stride].astype(np.float32)
        self.dead = ~scene.frames.survey.live[window][::stride, ::stride]
        nearest = ndimage.distance_transform_edt(self.dead, return_indices=True)[1]
        self.lenders = nearest[:, self.dead]
        self.shape = tuple(side - 2 * REACH for side in self.static.shape)
        self.name, self.frames, self.features = (
            view.frames.name,
            len(view),
            int(np.prod(self.shape)),
        )
        _check_size(self.name, self.frames, self.features)
        self.shares = np.arange(1, STEPS_PER_PIXEL + 1) / STEPS_PER_PIXEL
        steps = np.concatenate([whole + self.shares for whole in range(REACH)])
        #: (step, parameter), in binned pixels.
        self.steps = np.column_stack([steps, steps])

    def read(self, start: int, stop: int) -> torch.Tensor:
        """Frames of the window, with `REACH` pixels around it."""
        step, pieces = self.view.stride, []
        for block in map(self.view.block, range(BLOCKS)):
            run = range(max(start, block.start), min(stop, block.stop))
            pieces += [chunk[:, ::step, ::step] - self.static for chunk in self.view.chunks(run)]
        frames = np.concatenate(pieces)
        # A pixel without noise would mark its place exactly, so it borrows that of another frame.
        lent = frames[:, *self.lenders]
        frames[:, self.dead] += np.roll(lent - lent.mean(axis=0), len(lent) // 2, axis=0)
        return torch.as_tensor(frames, device=self.device)

    def _seen(self, frames: torch.Tensor, parameter: int = 0, shift: int = 0) -> torch.Tensor:
        """The window, with the scene moved by `shift` pixels along x or y."""
        left, top = (REACH - shift * (parameter == axis) for axis in (0, 1))
        return frames[:, top : top + self.shape[0], left : left + self.shape[1]]

    def part(self, reserved: bool) -> torch.Tensor:
        def read(start: int, stop: int) -> torch.Tensor:
            return self._seen(self.read(start, stop))

        return _part(read, self.frames, self.features, 1, reserved)

    def _count(
        self, frames: torch.Tensor, basis: Basis, bins: Bins, reach: int, shares: Sequence[float]
    ) -> np.ndarray:
        centre, lines = basis(self._seen(frames)), []
        for parameter, sign in [(0, -1), (0, 1), (1, -1), (1, 1)]:
            start, line = centre, []
            for whole in range(1, reach + 1):
                end = basis(self._seen(frames, parameter, sign * whole))
                line.append(bins.count(start, end, shares))
                start = end
            lines.append(torch.cat(line))
        return torch.stack(lines, dim=1).unflatten(1, (2, 2)).cpu().numpy()

    def counts(self, basis: Basis, bins: Bins, group: int) -> np.ndarray:
        """(step, parameter, [minus, plus], component, bin) fillings for one group of frames."""
        pieces = _pieces(_group(self.frames, group), self.features)
        shares = self.shares.tolist()
        return reduce(
            np.add, [self._count(self.read(*p), basis, bins, REACH, shares) for p in pieces]
        )

    @cached_property
    def _probed(self) -> torch.Tensor:
        return self.read(max(0, self.frames - PROBED), self.frames)

    def probe(self, basis: Basis, bins: Bins) -> tuple[np.ndarray, np.ndarray]:
        """Fillings and steps that are cheap enough to follow J while the basis is fitted."""
        counts = self._count(self._probed, basis, bins, 1, [0.25, 1])
        return counts, np.array([[0.25, 0.25], [1, 1]])


class Stepped:
    """Pairs of samples. Pairs with one name are that parameter at several steps.

    The basis is fitted on `centre` or, without that, on the pairs with the smallest steps.
    """

    def __init__(
        self, pairs: Sequence[Pair], centre: PreparedFrames | None, device: torch.device
    ) -> None:
        self.names = list(dict.fromkeys(pair.name for pair in pairs))
        ordered = sorted(pairs, key=lambda pair: pair.step)
        columns = [[pair for pair in ordered if pair.name == name] for name in self.names]
        for name, column in zip(self.names, columns, strict=True):
            if len({pair.step for pair in column}) != max(map(len, columns)):
                raise InputError(
                    f"Give each parameter equally many different steps; {name} has fewer."
                )
        self.grid = list(zip(*columns, strict=True))
        self.steps = np.array([[pair.step for pair in row] for row in self.grid])
        self.sets = [side for pair in self.grid[0] for side in (pair.minus, pair.plus)]
        self.frames = min(len(side) for pair in pairs for side in (pair.minus, pair.plus))
        if centre is not None and len(centre) >= self.frames:
            self.sets = [centre]
        self.name, self.device = pairs[0].minus.name, device
        _, height, width = pairs[0].minus.shape
        for frames in [*(side for pair in pairs for side in (pair.minus, pair.plus)), *self.sets]:
            if frames.shape[1:] != (height, width):
                raise InputError(
                    "{}: has frames of {}×{}, but {} has {}×{}. Give frames of one size.".format(
                        frames.name, *frames.shape[1:], self.name, height, width
                    )
                )
        self.features = height * width
        _check_size(self.name, self.frames, self.features)

    def _reader(self, frames: PreparedFrames) -> Reader:
        return lambda start, stop: torch.as_tensor(frames.read(start, stop), device=self.device)

    def part(self, reserved: bool) -> torch.Tensor:
        sets = len(self.sets)
        parts = [_part(self._reader(s), len(s), self.features, sets, reserved) for s in self.sets]
        # The step itself must not count as noise, nor as a second peak for ICA to find.
        means = torch.stack([part.mean(0) for part in parts])
        moves = means.mean(0) - means
        return torch.cat([part + move for part, move in zip(parts, moves, strict=True)])

    def _count(
        self, rows: Sequence[Sequence[Pair]], basis: Basis, bins: Bins, group: int
    ) -> np.ndarray:
        def count(frames: PreparedFrames) -> np.ndarray:
            pieces, read = _pieces(_group(len(frames), group), self.features), self._reader(frames)
            return reduce(np.add, [bins.count(basis(read(*p)))[0].cpu().numpy() for p in pieces])

        return np.array([[[count(pair.minus), count(pair.plus)] for pair in row] for row in rows])

    def counts(self, basis: Basis, bins: Bins, group: int) -> np.ndarray:
        """(step, parameter, [minus, plus], component, bin) fillings for one group of samples."""
        return self._count(self.grid, basis, bins, group)

    def probe(self, basis: Basis, bins: Bins) -> tuple[np.ndarray, np.ndarray]:
        """Fillings and steps that are cheap enough to follow J while the basis is fitted."""
        middle = slice(len(self.grid) // 2, len(self.grid) // 2 + 1)
        return self._count(self.grid[middle], basis, bins, 0), self.steps[middle]
