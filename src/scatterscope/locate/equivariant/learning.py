"""Learning further features, by cross-entropy against the known position."""

from dataclasses import dataclass

import torch
from torch import nn

from scatterscope.learn.precision import fast_precision
from scatterscope.learn.schedule import Step
from scatterscope.locate.equivariant.features import LEARNED_MAPS, convolutions, inner
from scatterscope.locate.equivariant.matched import (
    STATIC_WEIGHT,
    Matched,
    static_spectra,
    training_posterior,
)
from scatterscope.locate.examples import Examples, spread_out
from scatterscope.locate.maps import interpolated

_VALIDATION_EXAMPLES = 2_000
_MEMORY = 0.9


class Learner(nn.Module):
    """Starts as the closed-form template, to which the learned maps at first add nothing."""

    start: torch.Tensor
    steps: torch.Tensor
    shapes: torch.Tensor
    sizes: torch.Tensor
    target: torch.Tensor
    recent_mean: torch.Tensor

    def __init__(self, matched: Matched, channels: int) -> None:
        super().__init__()
        shapes, inputs = matched.shapes, len(matched.fixed.names)
        period = tuple(shapes.templates.shape[1:])
        self.fixed, self.sigma = matched.fixed, matched.sigma
        self.convolutions = convolutions(inputs, channels)
        self.change = nn.Parameter(torch.zeros_like(matched.coefficients))
        self.mixture = nn.Parameter(torch.zeros(LEARNED_MAPS, len(shapes.templates)))
        self.rate_factors = {"change": 0.1}
        self.posterior = training_posterior(period, matched.sigma)
        buffers = {
            "start": matched.coefficients,
            "steps": matched.steps,
            "shapes": shapes.templates,
            "sizes": shapes.weights**0.25 / matched.sigma,
            "target": shapes.target,
            "recent_mean": torch.zeros(inputs + LEARNED_MAPS, *period),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values)

    def template(self) -> torch.Tensor:
        """The (channel, row, column) template, of the fixed maps and then of the learned ones."""
        fixed = (self.start + self.steps @ self.change).view(-1, len(self.shapes))
        return torch.tensordot(torch.cat([fixed, self.mixture * self.sizes]), self.shapes, 1)

    def forward(self, frames: torch.Tensor, shift: torch.Tensor | None) -> torch.Tensor:
        """All maps, after moving the fixed ones by `shift`."""
        fixed = self.fixed(frames) if shift is None else interpolated(self.fixed(frames), shift)
        with fast_precision(frames.device, self.training):
            learned = self.convolutions(fixed.contiguous(memory_format=torch.channels_last))
        return torch.cat([inner(fixed), learned.float()], 1)

    def static(
        self, first: torch.Tensor, second: torch.Tensor, filters: torch.Tensor
    ) -> torch.Tensor:
        """What static pattern adds to the loss of a moved target, from two independent means."""
        one, other = ((static_spectra(m, self.target) * filters).sum(0) for m in (first, second))
        return self.sigma**2 / 2 * (one * other.conj()).real.sum()


@dataclass(frozen=True, eq=False)
class Lessons:
    """The task for `learn.loop.fit`.

    If every target sits at one fraction of a pixel, features could learn to round to it. The
    fixed maps are then moved by random fractions, which is exact for the template itself.
    """

    examples: Examples
    training: torch.Tensor
    held_out: torch.Tensor
    batch_size: int
    interpolate: bool

    def _surprise(
        self,
        model: Learner,
        chosen: torch.Tensor,
        generator: torch.Generator,
        filters: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        batch, shift = self.examples[chosen], None
        positions = batch.positions.to(generator.device)
        if self.interpolate:
            shift = torch.rand(positions.shape, generator=generator, device=generator.device) - 0.5
            positions = positions + shift
        maps = model(batch.maps.to(generator.device), shift)
        spectrum = model.posterior.spectrum(maps, filters)
        return model.posterior.surprise(spectrum, positions), maps.mean(0)

    def loss(self, model: Learner, step: Step) -> torch.Tensor:
        chosen = self.training[step.indices(len(self.training), self.batch_size)]
        filters = model.posterior.filters(model.template())
        surprise, mean = self._surprise(model, chosen, step.generator, filters)
        # The running mean stands in for a second batch, and its share of the gradient is doubled.
        static = model.static(model.recent_mean.clone(), 2 * mean - mean.detach(), filters)
        model.recent_mean.lerp_(mean.detach(), 1 - _MEMORY)
        return surprise.mean() + STATIC_WEIGHT * static

    def validate(self, model: Learner, device: torch.device) -> dict[str, float]:
        generator = torch.Generator(device).manual_seed(0)
        filters = model.posterior.filters(model.template())
        halves = spread_out(self.held_out, _VALIDATION_EXAMPLES).chunk(2)
        surprises, means = [], []
        for half in halves:
            results = [self._surprise(model, part, generator, filters) for part in half.split(64)]
            surprises += [surprise for surprise, _ in results]
            means.append(sum(len(each) * mean for each, mean in results) / len(half))
        surprise, static = torch.cat(surprises).mean().item(), model.static(*means, filters).item()
        return {"validation_loss": surprise + STATIC_WEIGHT * max(static, 0), "surprise": surprise}
