"""The least that a new estimator must provide: one of a position, and one of any parameters."""

from dataclasses import dataclass

import numpy as np
import torch

from scatterscope.locate.estimator import Estimates, Estimator, Trained
from scatterscope.locate.readings import Readings


class Centroid(Estimator):
    def __init__(self, family, threshold):
        super().__init__(family=family, threshold=threshold)
        self.register_buffer("origin", torch.zeros(2))

    def forward(self, frames):
        light = (frames - self.settings["threshold"] * frames.amax((1, 2), True)).clamp(min=0)
        profiles = light.sum(1), light.sum(2)
        x, y = (p @ torch.arange(p.shape[1]).to(p) / p.sum(1) for p in profiles)
        position = torch.stack([x, y], 1) - self.origin
        return Estimates(position, self.sigma_scale.expand_as(position), position.isfinite().all(1))


def train_centroid(frames, positions, recipe, fit, seed):
    centroid = Centroid("centroid", **recipe.values)
    found = centroid(torch.from_numpy(frames.to_array())).position
    if positions is not None:
        found -= torch.from_numpy(positions / frames.bin)
    centroid.origin = found.mean(0)
    centroid.calibrate(errors := found - centroid.origin, torch.ones(2))
    return Trained(centroid, errors, limits=[(-4, 4), (-4, 4)])


@dataclass
class Linear:
    weights: np.ndarray
    sigma: np.ndarray

    @property
    def size(self):
        return self.weights.size

    def reader(self):
        def read(frames):
            values, index = frames.reshape(len(frames), -1) @ self.weights, np.arange(len(frames))
            return Readings(index, 0 * index, values, self.sigma + 0 * values, index >= 0)

        return read

    def stored(self):
        return {}, vars(self)

    @classmethod
    def restore(cls, settings, arrays):
        return cls(**arrays)

    def to(self, device):
        return self


def train_linear(samples, live, labels, held, values, recipe, fit, seed, relative):
    weights = np.linalg.lstsq(samples[~held], labels[~held])[0]
    return Linear(weights, (samples[held] @ weights - labels[held]).std(axis=0)), None
