"""The equivariant network, as it is stored and applied."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from scipy.fft import next_fast_len
from torch.nn.functional import pad

from scatterscope.learn.precision import full_precision
from scatterscope.locate.equivariant.features import LEARNED_MAPS, MARGIN, Fixed, Learned
from scatterscope.locate.equivariant.posterior import Posterior
from scatterscope.locate.estimator import Estimates, Estimator
from scatterscope.locate.maps import block_size, pooled

#: Maps of this many pixels in all stay in the processor's cache.
_BLOCK_PIXELS = 2**17
#: The error, in pixels, that the band limit and single precision leave in the brightest frames.
_ARITHMETIC = 1.5e-3


class Equivariant(Estimator):
    """Feature maps, their correlation with one template, and the posterior's mean and spread.

    Args:
        shape: The (rows, columns) of prepared frames.
        pool: Their further binning. All that follows counts the pixels after that.
        box: The (start, stop) of the template along rows and columns, with the target at θ = 0.
        limits: The (low, high) of θ along x and y.
        fixed: The names of the fixed maps.
        channels: The width of the convolutions, or 0 for none.
        sigma: The typical error.
    """

    needs_usual_exposure = True
    #: Hot pixels and smooth background, which are subtracted.
    static: torch.Tensor
    template: torch.Tensor
    #: The mean maps under the template, about `level`.
    mean: torch.Tensor
    level: torch.Tensor
    #: Added to θ.
    offset: torch.Tensor
    #: The (low, high) of ℓ's peak about its usual value, and the largest σ, that are trusted.
    usual_height: torch.Tensor
    usual_sigma: torch.Tensor

    def __init__(
        self,
        family: str,
        shape: Sequence[int],
        pool: int,
        box: Sequence[Sequence[int]],
        limits: Sequence[Sequence[float]],
        fixed: Sequence[str],
        channels: int,
        sigma: float,
    ) -> None:
        super().__init__(
            family=family,
            shape=shape,
            pool=pool,
            box=box,
            limits=limits,
            fixed=fixed,
            channels=channels,
            sigma=sigma,
        )
        self.pool, self.fixed = pool, Fixed(fixed)
        self.convolutions = Learned(channels) if channels else None
        self.window, period = [], []
        self.margins: list[int] = []
        for size, (start, stop), (low, high) in zip(shape, box, limits[::-1], strict=True):
            first = max(0, min(start, math.floor(start + low)) - MARGIN)
            last = min(size // pool, max(stop, math.ceil(stop + high)) + MARGIN)
            # Long enough that the template never reaches the frame's next copy.
            reach = max(last - start - low, stop - first + high, last - first, high - low)
            period.append(2 * next_fast_len(math.ceil(reach / 2) + 1, real=True))
            self.window.append(slice(first, last))
            self.margins = [start - first, period[-1] - (stop - first), *self.margins]
        self.posterior = Posterior(period, limits, min(0.8 * sigma, 0.5))
        maps = (len(fixed) + LEARNED_MAPS * bool(channels), *(b - a for a, b in box))
        buffers = {
            "static": torch.zeros(*shape),
            "template": torch.zeros(maps),
            "mean": torch.zeros(maps),
            "level": torch.zeros(maps[0], 1, 1),
            "offset": torch.zeros(2),
            "usual_height": torch.tensor([-math.inf, math.inf]),
            "usual_sigma": torch.full((2,), math.inf),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values)
        self.register_buffer("limits", torch.tensor(limits).float(), persistent=False)
        self.register_load_state_dict_post_hook(Equivariant.derive_filters)

    def derive_filters(self, *_: Any) -> None:
        """Call this after changing the template or the mean."""
        template, mean = pad(self.template, self.margins), pad(self.mean, self.margins)
        shape = [part.stop - part.start for part in self.window]
        edge, expected = self.posterior.edge_terms(template, mean, shape)
        derived = {"filters": self.posterior.filters(template), "edge": edge, "expected": expected}
        for name, values in derived.items():
            self.register_buffer(name, values, persistent=False)

    def features(self, maps: torch.Tensor) -> torch.Tensor:
        """The fixed and the learned maps. The learned ones are continued out to the edge."""
        features = self.fixed(maps)
        if self.convolutions is not None:
            with full_precision(maps.device):
                learned = self.convolutions(features)
            features = torch.cat([features, pad(learned, (MARGIN,) * 4, "replicate")], 1)
        return features - self.level

    def read(self, maps: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """For pooled frames: θ's mean, deviation and peak, and ℓ there less its usual value."""
        maps = maps[..., self.window[0], self.window[1]]
        size = max(1, _BLOCK_PIXELS // math.prod(self.posterior.period))
        blocks = [
            self.posterior.moments(
                self.posterior.spectrum(self.features(block), self.get_buffer("filters"))
                - self.get_buffer("edge")
            )
            for block in maps.split(block_size(size, maps))
        ]
        mean, sigma, peak, height = (torch.cat(parts) for parts in zip(*blocks, strict=True))
        return mean, sigma, peak, height - self.posterior.value(self.get_buffer("expected"), peak)

    def forward(self, frames: torch.Tensor) -> Estimates:
        mean, sigma, peak, height = self.read(pooled(frames - self.static, self.pool))
        low, high = self.get_buffer("limits").T
        inside = (peak - low > sigma + 0.1) & (high - peak > sigma + 0.1)
        confident = (inside & (sigma < self.usual_sigma)).all(1)
        confident &= (self.usual_height[0] < height) & (height < self.usual_height[1])
        position = (mean + self.offset) * self.pool
        sigma = ((sigma * self.sigma_scale).square() + _ARITHMETIC**2).sqrt()
        return Estimates(position, sigma * self.pool, confident)
