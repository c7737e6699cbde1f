"""The paper's estimators, and their training on shifted frames."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from scatterscope.core.devices import seeded_weights
from scatterscope.core.errors import InputError, require_range
from scatterscope.core.findings import Finding
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.learn.precision import fast_precision
from scatterscope.learn.schedule import Schedule, Step, steps_for_epochs
from scatterscope.locate.estimator import Estimates, Estimator, Recipe, Run, Trained
from scatterscope.locate.examples import Examples, gather, stretches
from scatterscope.locate.maps import block_size, pooled
from scatterscope.locate.paper.bias import BiasSpline, scatter_about_bias
from scatterscope.locate.paper.classical import METHODS
from scatterscope.locate.paper.layers import BODIES
from scatterscope.locate.paper.shifts import default_range, normalised, pooling, shifted
from scatterscope.locate.presets import PRESETS

PAPER_EPOCHS = 50
MOST_GIGABYTES = 8
_BLOCK = 256
_VALIDATION_EXAMPLES = 1_500
_SPLINE_EXAMPLES = 10_000


class Classical(Estimator):
    """Maximum tracking or a Gaussian fit, less its reading on the training frames."""

    origin: torch.Tensor

    def __init__(self, family: str) -> None:
        super().__init__(family=family)
        self.method = METHODS[family]
        self.register_buffer("origin", torch.zeros(2))

    def forward(self, frames: torch.Tensor) -> Estimates:
        blocks = frames.split(max(1, block_size(2**17, frames) // frames[0].numel()))
        position = torch.cat([self.method(block) for block in blocks]) - self.origin
        return Estimates(position, self.sigma_scale.expand_as(position), _varied(frames))


class Network(Estimator):
    """A body and one linear layer, which gives a distribution over y and one over x.

    The estimate is each distribution's mean. The regression head gives the position itself.
    """

    classes: torch.Tensor

    def __init__(
        self, family: str, shape: Sequence[int], pool: int, reach: float, layers: dict[str, Any]
    ) -> None:
        super().__init__(family=family, shape=shape, pool=pool, reach=reach, layers=layers)
        sizes = dict(layers)
        self.pool, self.reach = pool, reach
        self.regression, out_size = sizes.pop("head") == "regression", sizes.pop("out_size")
        self.body = BODIES[family]((shape[0], shape[1]), **sizes)
        with torch.no_grad():
            features = self.body.eval()(torch.zeros(1, 1, *shape)).shape[1]
        self.head = nn.Linear(features, 2 if self.regression else 2 * out_size)
        # Adam moves all of a wide head's weights at once, which would swamp its output.
        self.rate_factors = {"head": min(1.0, (500 / features) ** 0.5)}
        self.spline = BiasSpline(reach)
        self.register_buffer("classes", torch.linspace(-reach, reach, out_size))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def outputs(self, maps: torch.Tensor) -> torch.Tensor:
        """(frame, axis, class) logits for x and y, or (frame, axis, 1) positions over the reach."""
        # On so few tokens, plain attention trains twice as fast on a CPU as the fused kernel.
        with fast_precision(maps.device), sdpa_kernel(SDPBackend.MATH):
            features = self.body(normalised(maps).contiguous(memory_format=torch.channels_last))
        return self.head(features.float()).unflatten(1, (2, -1)).flip(1)

    def loss(self, outputs: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Cross-entropy against the two-hot label, or the squared error."""
        if self.regression:
            return (outputs[..., 0] - positions / self.reach).square().mean()
        return cross_entropy(outputs.mT, (positions[..., None] - self.classes).abs().argmin(-1))

    def read_out(self, outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean and the standard deviation, in the maps' pixels."""
        if self.regression:
            return outputs[..., 0] * self.reach, torch.ones_like(outputs[..., 0])
        probability = outputs.softmax(-1)
        mean = probability @ self.classes
        variance = (probability * (self.classes - mean[..., None]).square()).sum(-1)
        return mean, (variance + (self.classes[1] - self.classes[0]) ** 2 / 12).sqrt()

    def uncorrected(self) -> "Network":
        network = copy.deepcopy(self)
        network.spline.table.zero_()
        return network

    def _frame_outputs(self, frames: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.outputs(b) for b in pooled(frames, self.pool).split(_BLOCK)])

    @torch.inference_mode()
    def probabilities(self, frames: np.ndarray) -> np.ndarray:
        """The (frame, axis, class) distributions of x and y over `classes`."""
        outputs = self._frame_outputs(torch.from_numpy(frames).to(self.classes.device))
        return outputs.softmax(-1).cpu().numpy()

    def forward(self, frames: torch.Tensor) -> Estimates:
        position, sigma = self.read_out(self._frame_outputs(frames))
        confident = _varied(frames) & (position.abs() + sigma < self.reach).all(1)
        position = self.spline(position)
        return Estimates(position * self.pool, sigma * self.sigma_scale * self.pool, confident)


def _varied(frames: torch.Tensor) -> torch.Tensor:
    return frames.amax((1, 2)) > frames.amin((1, 2))


@dataclass(frozen=True, eq=False)
class _Shifting:
    examples: Examples
    training: torch.Tensor
    held_out: torch.Tensor
    reach: float
    batch_size: int
    interpolate: bool

    def draw(
        self, chosen: torch.Tensor, rng: np.random.Generator, device: torch.device
    ) -> tuple[torch.Tensor, ...]:
        wanted = torch.from_numpy(rng.uniform(-self.reach, self.reach, (len(chosen), 2))).float()
        batch = self.examples.on(device)[chosen.to(device)]
        return shifted(batch, wanted.to(device), self.interpolate)

    def loss(self, model: Network, step: Step) -> torch.Tensor:
        chosen = self.training[step.indices(len(self.training), self.batch_size)]
        maps, positions = self.draw(chosen, step.rng, step.device)
        return model.loss(model.outputs(maps), positions)

    def test(self, model: Network, count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs for `count` shifted copies of held-out frames, and their positions."""
        chosen = self.held_out[torch.arange(count) * len(self.held_out) // count]
        maps, positions = self.draw(chosen, np.random.default_rng(seed), model.classes.device)
        return torch.cat([model.outputs(block) for block in maps.split(_BLOCK)]), positions

    def validate(self, model: Network, device: torch.device) -> dict[str, float]:
        outputs, positions = self.test(model, _VALIDATION_EXAMPLES, 0)
        errors = (model.read_out(outputs)[0] - positions) * model.pool
        loss, rms = model.loss(outputs, positions), errors.square().mean().sqrt()
        return {
            "validation_loss": loss.item(),
            "rms": rms.item(),
            "sigma": scatter_about_bias(positions.cpu() / self.reach, errors.cpu()),
            "parameters": sum(parameter.numel() for parameter in model.parameters()),
        }


def train_classical(
    frames: PreparedFrames, positions: np.ndarray | None, recipe: Recipe, fit: Run, seed: int
) -> Trained:
    """Find the origin and the spread, on at most 2,000 frames."""
    estimator = Classical(family := PRESETS[recipe.arch].family)
    index, sample = stretches(frames, 2000)
    errors = estimator.to(fit.target)(torch.from_numpy(sample).to(fit.target)).position.cpu()
    estimator.cpu()
    if positions is not None:
        errors -= torch.from_numpy(positions[index] / frames.bin).float()
    # The mean of those near the median: whole-pixel readings have no useful median themselves.
    distance = (errors - errors.median(0).values).norm(dim=1)
    estimator.origin = errors[distance <= 1.5 + 3 * distance.median()].mean(0)
    errors -= estimator.origin
    # A reading in whole pixels errs by up to half of one, even if it never varies at rest.
    rounding = (torch.rand(errors.shape, generator=torch.Generator()) - 0.5) * (family == "maximum")
    estimator.calibrate(errors + rounding, torch.ones_like(errors))
    (x, y), (_, height, width) = estimator.origin.tolist(), frames.shape
    return Trained(estimator, errors, ((-x, width - 1 - x), (-y, height - 1 - y)))


def _check_size(family: str, shape: Sequence[int], layers: dict[str, Any], batch: int) -> None:
    """Refuse a network too large to train, by its shapes alone, before any of it is allocated."""
    sizes = {name: size for name, size in layers.items() if name not in ("head", "out_size")}
    outputs: list[int] = []
    with torch.device("meta"):
        body = BODIES[family](shape, **sizes).eval()
        for layer in body.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_hook(lambda _, __, maps: outputs.append(maps.numel()))
        features = body(torch.zeros(1, 1, *shape)).shape[1]
    weights = sum(p.numel() for p in body.parameters()) + 2 * layers["out_size"] * features
    # Each weight has a gradient, two moments and a best copy, and each output a gradient.
    gigabytes = 4 * (5 * weights + 2 * batch * sum(outputs)) / 1e9
    if gigabytes > MOST_GIGABYTES:
        raise InputError(
            f"This {family} network would need {gigabytes:,.0f} GB to train, and the limit is "
            f"{MOST_GIGABYTES} GB. Lower the sizes that --set gives, or the batch_size."
        )
    if sizes.get("kernel", 0) > max(*shape, 32):
        raise InputError(
            f"The kernel of {sizes['kernel']} is wider than the network's {shape[0]}×{shape[1]} "
            "input. Lower it with --set."
        )


def train_network(
    frames: PreparedFrames, positions: np.ndarray | None, recipe: Recipe, fit: Run, seed: int
) -> Trained:
    """Train on shifted frames, then fit the bias spline on frames that were kept from training."""
    pool, layers = pooling(frames.shape), recipe.values
    batch_size, learning_rate = layers.pop("batch_size"), layers.pop("learning_rate")
    reach = default_range(frames.shape) if recipe.range is None else recipe.range / frames.bin
    require_range("--range", reach * frames.bin, 0, min(frames.shape[1:]) * frames.bin / 2)
    examples = gather(frames, positions, pool)
    training, held_out = examples.split()
    task = _Shifting(examples, training, held_out, reach / pool, batch_size, examples.spacing == 1)
    family = PRESETS[recipe.arch].family
    _check_size(family, tuple(examples.maps.shape[2:]), layers, batch_size)
    with seeded_weights(seed):
        network = Network(family, tuple(examples.maps.shape[2:]), pool, reach / pool, layers)
    epochs = recipe.epochs or (None if recipe.minutes else PAPER_EPOCHS)
    count = len(examples.time[training].unique())
    schedule = Schedule(
        steps=steps_for_epochs(epochs, count, batch_size) if epochs else None,
        minutes=recipe.minutes,
        learning_rate=learning_rate,
        max_gradient_norm=5.0,
        validations=recipe.validations,
        clock=recipe.clock,
    )
    history = fit(network, task, schedule)
    with torch.no_grad():
        outputs, true = task.test(network, min(_SPLINE_EXAMPLES, 10 * len(held_out)), 1)
        (estimated, sigma), true = (part.cpu() for part in network.read_out(outputs)), true.cpu()
        network.cpu().spline.fit(true, estimated)
        errors = network.spline(estimated) - true
    network.calibrate(errors, sigma)
    parameters = sum(parameter.numel() for parameter in network.parameters())
    message = (
        "No background was removed. This network shifts whole frames, so it learns any static "
        "pattern as part of the target. Give --background, or use the default --arch."
    )
    unchecked = frames.background is None and not recipe.whole_scene
    findings = (Finding("no_background", message),) * unchecked
    return Trained(network, errors * pool, [(-reach, reach)] * 2, parameters, history, findings)
