"""Samples whose parameter values are known: sets taken at steps, or frames with labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from scatterscope.core.devices import CPU, chunk_pixels
from scatterscope.core.errors import InputError
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.policy import misfit_findings
from scatterscope.scene.scan import Recording, far_labels
from scatterscope.scene.unknowns import SMALLEST_IMAGE
from scatterscope.scene.view import Window
from scatterscope.stats.blocks import dealt


@dataclass(frozen=True, eq=False)
class Samples:
    """`sets`, one after another. `offsets` is (sample, parameter): θ less its value of interest."""

    sets: Sequence[PreparedFrames]
    offsets: np.ndarray
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def name(self) -> str:
        return self.sets[0].name

    @property
    def image(self) -> bool:
        return min(self.sets[0].shape[1:]) >= SMALLEST_IMAGE

    @property
    def shape(self) -> tuple[int, int]:
        _, rows, columns = self.sets[0].shape
        return (rows, columns) if self.image else (1, rows * columns)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.sets)])

    def chunks(
        self, index: np.ndarray, device: torch.device = CPU
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The samples of a sorted `index`, a few at a time, each time with their own index."""
        size = max(1, chunk_pixels(device) // (self.shape[0] * self.shape[1]))
        for piece in np.array_split(index, -(-len(index) // size)) if len(index) else []:
            owners = np.searchsorted(self.starts, piece, side="right") - 1
            breaks = np.flatnonzero((np.diff(piece) > 32) | (np.diff(owners) > 0)) + 1
            parts = []
            for span, owner in zip(np.split(piece, breaks), owners[[0, *breaks]], strict=True):
                local = span - self.starts[owner]
                frames = self.sets[owner].read(local[0], local[-1] + 1)
                parts.append(frames if len(frames) == len(local) else frames[local - local[0]])
            yield piece, np.concatenate(parts).reshape(-1, *self.shape)

    def read(self, index: np.ndarray) -> np.ndarray:
        return np.concatenate([frames for _, frames in self.chunks(index)])

    @cached_property
    def levels(self) -> np.ndarray:
        """A number for each distinct θ, or zeros if θ varies continuously."""
        values, levels = np.unique(self.offsets, axis=0, return_inverse=True)
        return levels.ravel() * (100 * len(values) <= len(self))

    def places(
        self, blocks: int, correlation_time: float, near: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's block, and how far it lies through its run of time: see `dealt`."""
        return dealt(2 * self.levels + near, blocks, max(10 * correlation_time, 25))

    def without(self, places: np.ndarray) -> "Samples":
        kept = ~np.isin(np.arange(len(self)), places)
        masks = np.split(kept, self.starts[1:-1])
        sets = [s if mask.all() else s.only(mask) for s, mask in zip(self.sets, masks, strict=True)]
        return Samples(sets, self.offsets[kept], self.names)

    def background(self) -> np.ndarray | None:
        """The mean of the background that the frames have had taken off."""
        frames = self.sets[0]
        if frames.background is None:
            return None
        return bin_frames(frames.background.unbinned_mean, frames.bin).reshape(self.shape)

    def recording(self, index: np.ndarray, spread: np.ndarray, window: Window) -> Recording:
        """The samples of `index` with their background in, and offsets in units of `spread`."""
        frames = np.empty((len(index), *np.empty(self.shape, bool)[window].shape), np.float32)
        for piece, chunk in self.chunks(index):
            frames[np.searchsorted(index, piece)] = chunk[:, *window]
        if (background := self.background()) is not None:
            frames += background[window]
        places = np.concatenate([frames.times for frames in self.sets])
        ends = np.cumsum([0, *(frames.times[-1] + 1 for frames in self.sets)])
        times = places + np.repeat(ends[:-1], np.diff(self.starts))
        live = np.ptp(frames[:: len(frames) // 300 + 1], axis=0) > 0
        live &= ~self.sets[0].bad_pixels.reshape(self.shape)[window]
        return Recording(frames, self.offsets[index] / spread, times[index], places[index], live)


class Pair(NamedTuple):
    """Samples taken with the parameter `name` lowered, and raised, by `step`."""

    name: str
    step: float
    minus: PreparedFrames
    plus: PreparedFrames


def stepped(pairs: Sequence[Pair], centre: PreparedFrames | None) -> Samples:
    """Pairs that share a name are one parameter at several steps."""
    names = list(dict.fromkeys(pair.name for pair in pairs))
    sets = [] if centre is None else [(centre, np.zeros(len(names)))]
    for pair in pairs:
        offset = pair.step * np.eye(len(names))[names.index(pair.name)]
        sets += [(pair.minus, -offset), (pair.plus, offset)]
    offsets = np.concatenate([np.tile(offset, (len(frames), 1)) for frames, offset in sets])
    return Samples([frames for frames, _ in sets], offsets, names)


def labelled(
    frames: PreparedFrames, labels: np.ndarray, names: Sequence[str], at: np.ndarray | None
) -> tuple[Samples, np.ndarray]:
    """The samples about the point `at`, by default the labels' median, and that point."""
    if (far := far_labels(labels)).any():
        frames = frames.only(~far, misfit_findings(frames, np.flatnonzero(far), labelled=True))
        labels = labels[~far]
    point = np.median(labels, axis=0) if at is None else at
    if point.shape != (len(names),):
        raise InputError(
            f"--at needs one value for each of {', '.join(names)}, but has {point.size}."
        )
    for name, value, low, high in zip(names, point, labels.min(0), labels.max(0), strict=True):
        if low == high:
            raise InputError(
                f"The label {name} is {low:g} in every frame, so it gives no slope. Vary it, or "
                "leave out --labels for a target at rest."
            )
        if not low <= value <= high:
            raise InputError(
                f"--at puts {name} at {value:g}, outside its labels, {low:g} to {high:g}."
            )
    return Samples([frames], labels - point, names), point
