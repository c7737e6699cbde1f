"""Dividing the light of a calibration among targets that each move by themselves.

A neighbour that is taken off at its mean place leaves its motion behind, which would pass for
noise. Here each is taken off where its own calibration found it in that frame.
"""

import dataclasses

import numpy as np

from scatterscope.locate.fit.crowd import summed
from scatterscope.locate.fit.newton import Fits, corners, fitted_mean
from scatterscope.locate.fit.response import Response
from scatterscope.locate.fit.splitting import fading, window_of
from scatterscope.scene.noise_law import NoiseLaw, fit_noise_law

_LAW_PIXELS = 400_000


class Neighbours:
    """The light of all targets in each of the `frames`, from the calibration of each one's window.

    `faint` is the claim on what the models miss that a window has where its target is dark.
    `start` gets the noise law of what they miss, which was seen between the two `levels`.
    """

    def __init__(
        self,
        start: Response,
        frames: np.ndarray,
        found: list[tuple[Response, Fits]],
        faint: np.ndarray,
    ) -> None:
        self.start, self.found, self.faint = start, found, faint
        self.total = start.cut(np.broadcast_to(np.float32(0), frames.shape))
        for target, (x, y) in enumerate(start.corners + self.total.margin[::-1]):
            self.total.views[:, y, x] += self._light(target)
        self.claims = summed(start, start.corners, np.tile(faint, (len(found), 1)))
        law, self.levels = self._law(frames)
        self.start = dataclasses.replace(start, law=law)

    def _light(self, target: int) -> np.ndarray:
        """A target's fitted light, in its window of each frame."""
        response, fits = self.found[target]
        canvas = response.cut(np.zeros((len(fits), *response.window), np.float32))
        for block in response.blocks(len(fits)):
            some = fits[rows := np.arange(len(fits))[block]]
            some.values[:, response.brightness + 1 :] = 0
            x, y = (corners(response, some) + canvas.margin[::-1]).T
            light = fitted_mean(response, some)[0].reshape(-1, *response.window)
            canvas.views[rows, y, x] = light * fading(response.window)
        return canvas.inner

    def _parts(self, target: int, frames: np.ndarray, step: int = 1) -> tuple[np.ndarray, ...]:
        """In a target's window: each frame's floor, all targets' light, and what those miss."""
        start, (x, y) = self.start, self.start.corners[target] + self.total.margin[::-1]
        floor = self.found[target][1].values[::step, start.brightness + 1, None, None].astype("f4")
        total = self.total.views[::step, y, x]
        missed = window_of(start, target, frames[::step]) - total - floor
        return floor, total, missed * self.found[target][0].live

    def frames_of(self, target: int, frames: np.ndarray, whole: bool = False) -> np.ndarray:
        """As `Split.frames_of`."""
        start, own = self.start, self._light(target)
        floor, total, missed = self._parts(target, frames)
        if whole:
            part = np.sqrt(start.variance(own + floor) / start.variance(total + floor))
        else:
            claims = self.claims(0, start.corners[[target]]) + 1e-30
            part = np.abs(own) + self.faint.reshape(start.window)
            part /= np.abs(own) + np.abs(total - own) + claims.reshape(start.window)
        return own + floor + part * missed

    def _law(self, frames: np.ndarray) -> tuple[NoiseLaw, np.ndarray]:
        """That of what the models miss, and a dark and a bright level at which it holds."""
        step = max(1, len(self.found) * len(frames) * self.start.pixels // _LAW_PIXELS)
        means, squares = [], []
        for target, (response, _) in enumerate(self.found):
            floor, total, missed = self._parts(target, frames, step)
            means.append((floor + total)[:, response.live].ravel())
            squares.append(np.square(missed[:, response.live]).ravel())
        mean, square = np.concatenate(means), np.concatenate(squares)
        levels = np.quantile(mean[::7], [0.01, 0.99])
        # The darkest of many fitted means is an accident, which the law must not start from.
        mean = mean.clip(min=levels[0])
        return fit_noise_law(mean[:, None, None], square[:, None, None], len(frames)), levels
