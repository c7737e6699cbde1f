"""Frames that are broken: blank, half written, or hit by a cosmic ray."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import ndimage

#: An outlier lies this many times further out than the values' usual reach. Fully developed speckle
#: would need 50 times its mean, which one value in 10²² has.
OUTLIER = 12
#: The natural logarithm of the odds against rows being flat, or repeated, by chance.
UNLIKELY = 25


def _ceiling(sample: np.ndarray) -> tuple[np.ndarray, float]:
    """For each pixel, a value that its light does not reach, and one that no pixel's light does."""
    if len(sample) < 8:
        return np.array(np.inf), np.inf
    ordered = np.sort(sample, axis=0)
    middle, high = ordered[len(sample) // 2], ordered[-2 - len(sample) // 50]
    least = np.median(high - middle)
    if (high > middle).mean() < 0.9:
        # Where counts are rare, a pixel's own values do not show how large one can be.
        excess = (sample - middle).max(axis=(1, 2))
        least = np.median(excess[excess > 0]) / 3 if (excess > 0).sum() > 2 else np.inf
    reach = np.maximum(ndimage.maximum_filter(high - middle, 3), least)
    peaks = np.sort(sample.max(axis=(1, 2)))
    top = peaks[-2 - len(sample) // 10] + OUTLIER * (peaks[-2 - len(sample) // 10] - middle.min())
    return high + OUTLIER * reach, float(top)


@dataclass(eq=False)
class FrameCheck:
    """Judges frames, chunk after chunk, against a `sample` of them without bad pixels.

    Their pixels are summed on `device` if that is a GPU. On the CPU, this needs no PyTorch.
    """

    sample: np.ndarray
    count: int
    device: Any = None
    #: For each frame: the flat indices of the pixels that are NaN, or that a ray hit.
    missing: dict[int, np.ndarray] = field(default_factory=dict)
    hits: dict[int, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        sample, (_, height, width) = self.sample, self.sample.shape
        self.is_image = min(height, width) >= 5
        equal = sample[:, :, 1:] == sample[:, :, :-1]
        #: Of each row, −ln of the chance that it is flat.
        self.surprise = (
            -(width - 1) * np.log(equal.mean(axis=(0, 2)).clip(min=0.01))
            if width > 1
            else np.zeros(height)
        )
        self.has_flat_rows = bool(np.median(equal.all(axis=2).sum(axis=1)) > 0)
        self.ceiling, self.top = _ceiling(sample)
        self.probe = np.random.default_rng(0).standard_normal((width,), np.float32)
        self.probe -= self.probe.mean()
        self.previous = np.full((1, height), np.nan, np.float32)
        self.flat, self.torn = np.zeros((2, self.count), bool)
        self.light, self.contrast = np.zeros((2, self.count))
        #: The sum of the frames in which nothing is broken, and their number.
        self.total, self.clean = np.zeros((height, width)), 0
        self.on_gpu = self.device is not None and self.device.type != "cpu"
        ceiling = np.broadcast_to(self.ceiling, (height, width)).astype(np.float32).ravel()
        self._ceiling, self._probe = self._sent(ceiling), self._sent(self.probe)

    def _sent(self, values: np.ndarray) -> Any:
        if not self.on_gpu:
            return values
        import torch

        return torch.as_tensor(values, device=self.device)

    def _fetched(self, values: Any) -> np.ndarray:
        return values.cpu().numpy() if self.on_gpu else values

    def add(self, start: int, frames: np.ndarray) -> None:
        """Note the frames from position `start`. NaN in them becomes zero."""
        span, pixels = slice(start, start + len(frames)), frames.reshape(len(frames), -1)
        sent, fetch = self._sent(pixels), self._fetched
        for place in np.flatnonzero(np.isnan(fetch(sent.sum(1)))).tolist():
            self.missing[start + place] = np.flatnonzero(np.isnan(pixels[place]))
            sent[place] = self._sent(np.nan_to_num(pixels[place], copy=False))
        step = pixels.shape[1] // 4096 | 1
        few = sent[:, ::step].clip(max=self._ceiling[::step])
        few -= (light := few.mean(1))[:, None]
        few *= few
        self.light[span], self.contrast[span] = fetch(light), fetch(few.mean(1))
        rows = sent.reshape(-1, frames.shape[2])
        marks = rows @ self._probe
        flat = abs(marks) <= 1e-5 * len(self.probe) ** 0.5 * abs(rows[:, -1])
        marks, flat = (fetch(values).reshape(frames.shape[:2]) for values in (marks, flat))
        flat[flat] = np.ptp(frames[flat], axis=1) == 0
        stale = marks == np.concatenate([self.previous, marks[:-1]])
        self.previous = marks[-1:]
        self.flat[span] = flat.all(axis=1) & (self.surprise.sum() > UNLIKELY)
        if self.is_image and not self.has_flat_rows and (flat.any() or stale.any()):
            unwritten = flat | (stale & ~stale.all(axis=1, keepdims=True))
            ends = unwritten[:, -2:].all(axis=1) | unwritten[:, :2].all(axis=1)
            self.torn[span] = ends & (unwritten @ self.surprise > UNLIKELY)
        for place in np.flatnonzero(fetch((sent > self._ceiling).any(1))).tolist():
            if len(hit := self._ray(frames[place])):
                self.hits[start + place] = hit
        clean = ~(self.flat[span] | self.torn[span])
        for place in range(len(frames)) if self.hits or self.missing else []:
            clean[place] &= start + place not in self.hits and start + place not in self.missing
        self.total += fetch(self._sent(clean.astype(np.float32)) @ sent).reshape(self.total.shape)
        self.clean += int(clean.sum())

    def _ray(self, frame: np.ndarray) -> np.ndarray:
        """The pixels above the ceiling, if they are sharper or brighter than any image."""
        above = frame > self.ceiling
        if not self.is_image:
            return np.flatnonzero(above & (frame > self.top))
        rows, columns = np.nonzero(above)
        padded = np.pad(frame - np.median(frame), 1, "reflect")
        centre = padded[rows + 1, columns + 1]
        beside = [
            padded[rows + 1 + down, columns + 1 + across]
            + padded[rows + 1 - down, columns + 1 - across]
            for down, across in ((0, 1), (1, 0))
        ]
        # Across a spot of σ = 0.7 px, the two neighbours of any pixel hold 0.8 of its light.
        ray = (np.min(beside, axis=0) < 0.6 * centre) | (frame[rows, columns] > self.top)
        seeds = np.zeros_like(above)
        seeds[rows[ray], columns[ray]] = True
        return np.flatnonzero(ndimage.binary_propagation(seeds, np.ones((3, 3)), above))

    def blank(self) -> np.ndarray:
        """The frames that are flat, or that lack both the light and the structure of the rest."""
        lit = ~self.flat
        if lit.sum() < 8 or not self.is_image:
            return self.flat
        middle = np.median(self.light[lit])
        spread = 1.48 * np.median(np.abs(self.light[lit] - middle))
        dark = self.light < middle - OUTLIER / 2 * spread
        return self.flat | (dark & (self.contrast < np.median(self.contrast[lit]) / 4))
