"""A network for any parameters, where the response fit does not reach: few detectors with noise of
their own kind, or labels that lie on a curved surface.

It sees each sample over its own brightness. Beside the estimate it learns σ, and the way back from
the parameters to the sample, by which it knows a sample that is unlike its calibration.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from scatterscope.core.devices import seeded_weights
from scatterscope.learn.schedule import Schedule, Step, steps_for_epochs
from scatterscope.locate.estimator import Recipe, Run, sigma_factor
from scatterscope.locate.fit.response import FEWEST_FOR_FLOOR
from scatterscope.locate.maps import Resident
from scatterscope.locate.readings import Reader, Readings
from scatterscope.scene.spline import principal_series

if TYPE_CHECKING:
    from scatterscope.learn.loop import History

FEWEST_SAMPLES = 60
_MOST_FEATURES, _STEPS, _DEFAULT_EPOCHS = 32, (600, 6000), 80
#: Errors beyond this share of the labels' spread count by their size and not by their square.
_GROSS = 0.05


def _layers(inputs: int, width: int, depth: int, outputs: int) -> nn.Sequential:
    sizes = [inputs, *[width] * depth]
    hidden = [m for pair in pairwise(sizes) for m in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


class Regressor(nn.Module):
    """Samples of so many `pixels` become `features`, and those the `parameters`."""

    #: A sample's brightness is its product with `weights`, or 1 if those are zero.
    weights: torch.Tensor
    projection: torch.Tensor
    centre: torch.Tensor
    #: The mean and the spread of the labels.
    labels: torch.Tensor
    sigma_scale: torch.Tensor
    #: The lowest brightness of the calibration, and the largest misfit that is trusted.
    dimmest: torch.Tensor
    worst: torch.Tensor

    def __init__(self, pixels: int, features: int, parameters: int, width: int, depth: int) -> None:
        super().__init__()
        self.settings = {"pixels": pixels, "features": features, "parameters": parameters}
        self.settings |= {"width": width, "depth": depth}
        self.estimate = _layers(features, width, depth, parameters)
        self.spread = _layers(features, 24, 2, parameters)
        self.back = _layers(parameters, 48, 2, features)
        buffers = {
            "weights": torch.zeros(pixels),
            "projection": torch.zeros(pixels, features),
            "centre": torch.zeros(features),
            "labels": torch.zeros(2, parameters, dtype=torch.float64),
            "sigma_scale": torch.ones(parameters),
            "dimmest": torch.ones(()),
            "worst": torch.full((), torch.inf),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values)

    def features(self, samples: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The whitened features of (sample, pixel) `samples`, and their brightness."""
        brightness = samples @ self.weights + ~self.weights.any()
        return samples @ self.projection / brightness.clamp(min=1e-3)[
            :, None
        ] - self.centre, brightness

    def loss(
        self, features: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """That of the estimates, and that of σ and the way back."""
        squares, spread = (self.estimate(features) - labels).square(), self.spread(features) - 2
        rest = (spread + (squares.detach() + 1e-12).sqrt() * (-spread).exp()).mean()
        rest = rest + (self.back(labels) - features).square().mean()
        return (squares.sum(1) + _GROSS**2).sqrt().mean(), rest

    def forward(self, samples: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The parameters, their σ, each sample's misfit, and its brightness."""
        features, brightness = self.features(samples)
        estimate = self.estimate(features)
        # Dimmer samples are taken to be noisier, as photon counts are.
        noise = (self.dimmest / brightness.clamp(min=1e-3)).clamp(min=1)
        sigma = (self.spread(features) - 2).exp() * self.sigma_scale * noise.sqrt()[:, None]
        misfit = (self.back(estimate) - features).square().mean(1) / noise
        return (
            estimate * self.labels[1] + self.labels[0],
            sigma * self.labels[1],
            misfit,
            brightness,
        )

    @property
    def size(self) -> int:
        return sum(weights.numel() for weights in self.parameters())

    def reader(self) -> Reader:
        def read(frames: np.ndarray) -> Readings:
            samples = torch.from_numpy(frames.reshape(len(frames), -1)).to(self.centre.device)
            with torch.inference_mode():
                values, sigma, misfit, brightness = self(samples)
            confident = (misfit < self.worst) & (brightness > self.dimmest / 10)
            index = np.arange(len(frames))
            return Readings(
                index, 0 * index, *(v.cpu().numpy() for v in (values, sigma, confident))
            )

        return read

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self.settings, {name: t.cpu().numpy() for name, t in self.state_dict().items()}

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Regressor":
        with seeded_weights(0):
            network = cls(**settings)
        network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        return network.eval()


@dataclass(frozen=True, eq=False)
class _Task(Resident):
    features: torch.Tensor
    labels: torch.Tensor
    training: torch.Tensor
    held_out: torch.Tensor
    batch_size: int

    def _losses(
        self, model: Regressor, rows: torch.Tensor, device: torch.device
    ) -> tuple[torch.Tensor, ...]:
        data, rows = self.on(device), rows.to(device)
        return model.loss(data.features[rows], data.labels[rows])

    def loss(self, model: Regressor, step: Step) -> torch.Tensor:
        rows = self.training[step.indices(len(self.training), self.batch_size)]
        own, rest = self._losses(model, rows, step.device)
        return own + rest

    def validate(self, model: Regressor, device: torch.device) -> dict[str, float]:
        return {"validation_loss": self._losses(model, self.held_out, device)[0].item()}


def _brightness_weights(samples: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, bool]:
    """Weights that give a sample's brightness, and whether they ignore its floor."""
    mean = samples.mean(axis=0)
    pattern = (mean - mean[live].mean()) * live * (live.sum() >= FEWEST_FOR_FLOOR)
    for weights, floorless in ((pattern, True), (live.astype(np.float32), False)):
        brightness = samples @ weights
        if np.quantile(brightness, 0.005) > 0.4 * np.median(brightness) > 0:
            return weights / np.median(brightness), floorless
    return 0 * mean, False


def _features(samples: np.ndarray, live: np.ndarray, relative: bool) -> tuple[np.ndarray, ...]:
    """The weights of the brightness, and the projection and the centre of the features."""
    weights, floorless = _brightness_weights(samples, live) if relative else (0.0 * live, False)
    values = samples / (samples @ weights + (not weights.any())).clip(min=1e-3)[:, None]
    values = (values - floorless * values[:, live].mean(axis=1, keepdims=True)) * live
    mean, scale = values.mean(axis=0), np.ones(len(live))
    if len(live) <= _MOST_FEATURES:
        # A few detectors may each have a unit of their own.
        scale = 1 / np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    centred = ((values - mean) * scale).astype(np.float32)
    scores, patterns = principal_series(centred, min(_MOST_FEATURES, *values.shape))
    spread = scores.std(axis=0)
    used = spread > 1e-4 * spread[0]
    # Of many, the weak ones are mostly noise, and are not raised to the size of the first.
    sizes = spread if len(live) <= _MOST_FEATURES else np.sqrt(spread * spread[0])
    projection = patterns[:, used] * scale[:, None] / sizes[used] * live[:, None]
    centre = mean @ projection
    return weights, (projection - floorless * projection[live].mean(axis=0)) * live[:, None], centre


def train_regressor(
    samples: np.ndarray,
    live: np.ndarray,
    labels: np.ndarray,
    held: np.ndarray,
    values: Mapping[str, Any],
    recipe: Recipe,
    fit: Run,
    seed: int,
    relative: bool = True,
) -> tuple[Regressor, "History"]:
    """Train on the (sample, pixel) `samples` outside the mask `held`, which calibrates σ.

    Without `relative`, the network also sees how bright a sample is.
    """
    training = np.flatnonzero(~held)
    some = training[:: max(1, len(training) * len(live) >> 24)]
    weights, projection, centre = _features(samples[some], live, relative)
    with seeded_weights(seed):
        network = Regressor(
            len(live), len(centre), labels.shape[1], values["width"], values["depth"]
        )
    moments = np.stack([labels.mean(axis=0), labels.std(axis=0)])
    buffers = {"weights": weights, "projection": projection, "centre": centre, "labels": moments}
    for name, array in buffers.items():
        network.get_buffer(name).copy_(torch.from_numpy(array))
    features, brightness = network.features(torch.from_numpy(samples))
    network.dimmest.copy_(brightness[:: len(brightness) // 2**20 + 1].quantile(0.02))
    scaled = torch.from_numpy((labels - moments[0]) / moments[1]).float()
    split = torch.from_numpy(training), torch.from_numpy(np.flatnonzero(held))
    task = _Task(features, scaled, *split, min(values["batch_size"], len(training)))
    steps = steps_for_epochs(recipe.epochs or _DEFAULT_EPOCHS, len(training), task.batch_size)
    schedule = Schedule(
        steps=steps if recipe.epochs else None if recipe.minutes else int(np.clip(steps, *_STEPS)),
        minutes=recipe.minutes,
        learning_rate=values["learning_rate"],
        weight_decay=0.02,
        validations=recipe.validations,
        clock=recipe.clock,
    )
    history = fit(network, task, schedule, description="Training a network")
    with torch.no_grad():
        found, sigma, misfit, _ = network.cpu()(torch.from_numpy(samples[held]))
        network.sigma_scale *= sigma_factor(found - torch.from_numpy(labels[held]), sigma).float()
        network.worst.copy_(3 * misfit.quantile(0.99))
    return network, history
