"""Training the network's features. As J ≥ 2 ∂θE f − Var f for any f, that is what it raises.

It is trained on the whole score, not on what the fixed features s leave: the remainder is too faint
to learn from at the start. Validation asks what it adds to s.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from scatterscope.bound.choice import WORTHWHILE
from scatterscope.bound.features.experiment import Experiment, TrainingSet, fitted_to
from scatterscope.bound.features.local_maps import LocalMaps, Network
from scatterscope.bound.features.maps import Features, Templates, project
from scatterscope.core.devices import seeded_weights
from scatterscope.learn.loop import fit
from scatterscope.learn.schedule import Schedule, Step
from scatterscope.scene.modes import Modes

STEPS = 400
BATCH_PIXELS = 32_000


class _Model(nn.Module):
    """The network, and for each parameter a template made of smooth modes and of `guides`."""

    rate_factors: ClassVar = {"smooth": 0.15, "guided": 0.4}

    def __init__(
        self, network: LocalMaps, modes: Modes, guides: torch.Tensor, mask: torch.Tensor | None
    ) -> None:
        super().__init__()
        self.network, self.modes, self.guides, self.mask = network, modes, guides, mask
        self.smooth = nn.Parameter(torch.zeros(len(modes.index), len(guides)))
        self.guided = nn.Parameter(torch.zeros(len(guides), Network.CHANNELS, guides.shape[1]))

    def templates(self) -> torch.Tensor:
        guided = torch.einsum("pcg,pghw->pchw", self.guided, self.guides)
        templates = self.modes.expand(self.smooth, Network.CHANNELS) + guided
        return templates if self.mask is None else templates * self.mask


@dataclass(frozen=True, eq=False)
class _Task:
    """`scores` hold the information `known`, and f is in units of √`scale`.

    The samples from `split` on are for validation.
    """

    training_set: TrainingSet
    scores: torch.Tensor
    known: torch.Tensor
    scale: torch.Tensor
    split: int
    batch: int

    def measure(self, model: _Model, index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """∂θE f as (parameter,), and the noise of f as (sample, parameter)."""
        maps, slopes = self.training_set.teach(model.network, index)
        templates = model.templates()
        slope = (slopes * templates).sum((1, 2, 3)) / self.scale.sqrt()
        return slope, self.training_set.residual(project(maps, templates), index)

    def loss(self, model: _Model, step: Step) -> torch.Tensor:
        slope, noise = self.measure(model, step.indices(self.split, self.batch))
        return ((noise * noise).mean(0) - 2 * slope).mean()

    def validate(self, model: _Model, device: torch.device) -> Mapping[str, float]:
        held_out = torch.arange(self.split, len(self.scores), device=device)
        count, rows = max(6, len(held_out) // (4 * self.batch)), []
        for index in (held_out[part::count] for part in range(count)):
            slope, f = self.measure(model, index)
            s = self.training_set.residual(self.scores[index], index) / self.scale.sqrt()
            rows.append(torch.stack([slope, (f * f).mean(0), (f * s).mean(0), (s * s).mean(0)]))
        parts = torch.stack(rows)
        slope, variance, shared, fixed = parts.mean(0)
        along = shared / (fixed + 1e-12)
        # Only a slope beyond that of f's part along s, and well above its noise, is new.
        fresh = (slope - along * self.known / self.scale) ** 2 - 4 * parts[:, 0].var(0) / count
        gain = fresh / (variance - along * shared + 1e-12)
        share = gain / (fixed + gain.abs() + 1e-12)
        return {
            "validation_loss": float((variance - 2 * slope).mean()),
            "share": float(share.max()),
        }


def _guides(slope_maps: np.ndarray) -> np.ndarray:
    """Unit (parameter, guide, row, column) maps from which the templates start."""
    smooth, wide = (ndimage.gaussian_filter(slope_maps, scale, axes=(2, 3)) for scale in (0.6, 2))
    strength = ndimage.gaussian_filter((smooth**2).sum(axis=0), 2.5, axes=(1, 2))
    guides = np.concatenate([smooth, wide, smooth * strength], axis=1)
    return guides / (np.sqrt((guides**2).sum(axis=(2, 3), keepdims=True)) + 1e-30)


def learn_features(
    training_set: TrainingSet,
    scores: torch.Tensor,
    known: np.ndarray,
    scale: np.ndarray,
    modes: Modes,
    slope_maps: np.ndarray,
    experiment: Experiment,
    seed: int,
) -> Features | None:
    """Train a network, and return its features unless they add nothing on held-out samples.

    `scores` are the fixed features' (sample, parameter) scores and `known` their information.
    `scale` is the rough size of J's diagonal, and `slope_maps` are the probe's, cut to the
    network's maps.
    """
    u = training_set.u
    with seeded_weights(seed):
        network = fitted_to(experiment, Network(u.shape[1:], experiment.stride))
    model = _Model(network, modes, u.new_tensor(_guides(slope_maps)), experiment.trusted)
    batch = int(np.clip(BATCH_PIXELS // u[0].numel(), 16, 256))
    held_out = min(len(u) // 4, 48 * batch)
    task = _Task(
        training_set, scores, u.new_tensor(known), u.new_tensor(scale), len(u) - held_out, batch
    )
    affordable = STEPS * min(1, 4 * BATCH_PIXELS / (batch * u[0].numel()))
    steps = int(max(40, min(affordable, 12 * task.split / batch)))
    shares: list[float] = []

    def fruitless(record: Mapping[str, float]) -> bool:
        shares.append(record["share"])
        return max(shares) < WORTHWHILE

    schedule = Schedule(steps=steps, learning_rate=0.02, max_gradient_norm=1, validations=3)
    fit(
        model,
        task,
        schedule,
        seed=seed,
        device=u.device,
        on_validation=fruitless,
        description="Learning features",
    )
    if max(shares) < WORTHWHILE:
        return None
    model.requires_grad_(False)
    return Features(model.network, [Templates(model.templates()), modes], experiment.trusted)
