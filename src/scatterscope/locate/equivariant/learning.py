"""Tuning the template and learning further features, by cross-entropy against the position."""

from dataclasses import dataclass

import torch
from torch import nn

from scatterscope.learn.precision import fast_precision
from scatterscope.learn.schedule import Step
from scatterscope.locate.equivariant.features import LEARNED_MAPS, Learned, inner
from scatterscope.locate.equivariant.matched import Matched, training_posterior
from scatterscope.locate.examples import Examples, spread_out
from scatterscope.locate.maps import block_size

_VALIDATION_EXAMPLES = 2_000


class Learner(nn.Module):
    """Starts as the closed-form template, to which the learned maps at first add nothing.

    With no `channels` there are no learned maps.
    """

    start: torch.Tensor
    steps: torch.Tensor
    static: torch.Tensor
    shapes: torch.Tensor
    sizes: torch.Tensor

    def __init__(self, matched: Matched, channels: int) -> None:
        super().__init__()
        shapes, self.fixed, self.channels = matched.shapes, matched.fixed, channels
        self.convolutions = Learned(channels) if channels else None
        self.change = nn.Parameter(torch.zeros_like(matched.coefficients))
        self.mixture = nn.Parameter(torch.zeros(LEARNED_MAPS * bool(channels), len(shapes.weights)))
        self.rate_factors = {"change": 0.3}
        self.posterior = training_posterior(tuple(shapes.templates.shape[1:]), matched.sigma)
        buffers = {
            "start": matched.coefficients,
            "steps": matched.steps,
            "static": matched.static * matched.sigma**2 / 2,
            "shapes": shapes.templates,
            "sizes": shapes.weights**0.25 / matched.sigma,
        }
        for name, values in buffers.items():
            self.register_buffer(name, values)

    def coefficients(self) -> torch.Tensor:
        """Those of the fixed maps' template."""
        return self.start + self.steps @ self.change

    def template(self) -> torch.Tensor:
        """The (channel, row, column) template, of the fixed maps and then of the learned ones."""
        fixed = self.coefficients().view(-1, len(self.shapes))
        return torch.tensordot(torch.cat([fixed, self.mixture * self.sizes]), self.shapes, 1)

    def penalty(self) -> torch.Tensor:
        """What the static pattern adds to the loss of a target that has moved, weighted."""
        coefficients = self.coefficients().double()
        return (coefficients @ self.static @ coefficients).float()

    def forward(self, frames: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """−ln p(position | frame), for each frame."""
        fixed = self.fixed(frames)
        maps = inner(fixed)
        if self.convolutions is not None:
            with fast_precision(fixed.device, self.training):
                learned = self.convolutions(fixed)
            maps = torch.cat([maps, learned.float()], 1)
        spectrum = self.posterior.spectrum(maps, self.posterior.filters(self.template()))
        return self.posterior.surprise(spectrum, positions)


@dataclass(frozen=True, eq=False)
class Lessons:
    """The task for `learn.loop.fit`. Each frame is contrasted with all its shifts at once."""

    examples: Examples
    training: torch.Tensor
    held_out: torch.Tensor
    batch_size: int

    def _surprise(self, model: Learner, chosen: torch.Tensor, device: torch.device) -> torch.Tensor:
        batch = self.examples.on(device)[chosen.to(device)]
        return model(batch.maps, batch.positions)

    def loss(self, model: Learner, step: Step) -> torch.Tensor:
        chosen = self.training[step.indices(len(self.training), self.batch_size)]
        return self._surprise(model, chosen, step.device).mean() + model.penalty()

    def validate(self, model: Learner, device: torch.device) -> dict[str, float]:
        blocks = spread_out(self.held_out, _VALIDATION_EXAMPLES).split(block_size(128, model.start))
        surprise = torch.cat([self._surprise(model, block, device) for block in blocks]).mean()
        return {"validation_loss": (surprise + model.penalty()).item()}
