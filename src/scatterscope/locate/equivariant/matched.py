"""The template of the fixed features, in closed form.

ℓ is linear in the template's coefficients a. Of the estimators that maximise it, the most precise
has a = C⁻¹h, with C the second moment of ∇ℓ's terms and h the mean of those of −∇²ℓ, at the true
position (score matching: Hyvärinen, JMLR 6, 695, 2005). That also makes the posterior as wide as
the errors, however small they are.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from scatterscope.core.errors import InputError
from scatterscope.locate.equivariant.features import Fixed, inner
from scatterscope.locate.equivariant.posterior import Posterior, band
from scatterscope.locate.equivariant.shapes import Shapes
from scatterscope.locate.examples import Examples, spread_out
from scatterscope.locate.maps import block_size, moved_spectra

#: How many times its true weight the static pattern counts as noise. Matching it gains in
#: proportion to the overlap, while its noise grows only with the square, so 1 would not deter.
#: The pattern's estimate has noise of its own, so few frames get the lower weight.
_STATIC_WEIGHTS = (300, 2500)
_RIDGES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
_BLOCK = 128
_MOST_EXAMPLES = 12_000

ToMaps = Callable[[torch.Tensor], torch.Tensor]


def _aligned(examples: Examples, chosen: torch.Tensor, to_maps: ToMaps) -> Iterator[torch.Tensor]:
    for block in chosen.split(block_size(_BLOCK, examples.maps)):
        yield moved_spectra(to_maps(examples.maps[block]), -examples.positions[block])


def aligned_mean(examples: Examples, chosen: torch.Tensor, to_maps: ToMaps) -> torch.Tensor:
    """The mean maps about the target."""
    total = sum(spectra.sum(0) for spectra in _aligned(examples, chosen, to_maps))
    return torch.fft.irfft2(total) / len(chosen)


def _wavenumbers(period: tuple[int, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    """The (axis, row, column) k of a real FFT, and the weights that sum it like a whole one."""
    y, x = torch.fft.fftfreq(period[0])[:, None], torch.fft.rfftfreq(period[1])
    return 2 * math.pi * torch.stack(torch.broadcast_tensors(x, y)), (1 + (x > 0)) / math.prod(
        period
    )


@dataclass(frozen=True, eq=False)
class Matched:
    """A template of the `fixed` maps: (channel × shape) `coefficients` on the `shapes`.

    `sigma` is its precision on held-out frames, for small errors. `steps` turns unit vectors into
    changes of the coefficients that matter as much as the template itself. `static` is the static
    pattern's weighted counterpart of C. `sharp` is the share of the information that lies near the
    Nyquist frequency.
    """

    fixed: Fixed
    shapes: Shapes
    coefficients: torch.Tensor
    steps: torch.Tensor
    static: torch.Tensor
    sigma: float
    sharp: float

    @property
    def template(self) -> torch.Tensor:
        return _template(self.coefficients, self.shapes)


def _template(coefficients: torch.Tensor, shapes: Shapes) -> torch.Tensor:
    return torch.tensordot(coefficients.view(-1, len(shapes.templates)), shapes.templates, 1)


def training_posterior(period: tuple[int, ...], sigma: float) -> Posterior:
    """In training the maps wrap around, so that no position is marked by an edge."""
    limits = [(-size / 2, size / 2) for size in period[::-1]]
    return Posterior(period, limits, min(0.8 * sigma, 0.5))


def match(
    examples: Examples, split: tuple[torch.Tensor, ...], fixed: Fixed, shapes: Shapes
) -> Matched:
    """Fit on the first part of `split`, and choose the ridge on the second."""
    period = tuple(shapes.templates.shape[1:])
    device = examples.maps.device
    k, weights = (constant.to(device) for constant in _wavenumbers(period))
    filters = (torch.fft.rfft2(shapes.templates) * band(period).to(device)).conj()
    slopes = torch.view_as_real((1j * k[:, None] * filters * weights).conj().resolve_conj())

    def moments(chosen: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """C, h, and the mean spectra."""
        terms, mean = [], torch.zeros(())
        for spectra in _aligned(examples, chosen, lambda maps: inner(fixed(maps))):
            products = torch.view_as_real(spectra).flatten(2) @ slopes.flatten(0, 1).flatten(1).T
            terms.append(products.unflatten(2, (2, -1)).transpose(1, 2).flatten(2).flatten(0, 1))
            mean = mean + spectra.sum(0) / len(chosen)
        score = torch.cat(terms).double()
        curvature = (mean[:, None] * filters * k.square().sum(0) * weights).real.sum((2, 3))
        return score.T @ score / len(chosen), curvature.flatten().double(), mean

    training, held_out = (spread_out(part, _MOST_EXAMPLES) for part in split)
    (noise, curvature, mean), (held_noise, held_curvature, _) = moments(training), moments(held_out)
    # The mean of |∇ℓ|² that the static pattern causes, over all positions.
    pattern = torch.fft.rfft2(shapes.static_part(torch.fft.irfft2(mean)))[:, None] * filters
    pattern = pattern * (k.square().sum(0) * weights / math.prod(period)).sqrt()
    pattern = torch.view_as_real(pattern).flatten(0, 1).flatten(1).double()
    static = pattern @ pattern.T
    frames = len(examples.time[training].unique())
    deterrent = static * min(max(frames / 4, _STATIC_WEIGHTS[0]), _STATIC_WEIGHTS[1])
    ridge = torch.diag(noise.diagonal() / shapes.weights.repeat(len(mean)) ** 2)

    trial = examples[spread_out(held_out, 200)]
    trial_maps = inner(fixed(trial.maps))
    candidates = []
    for strength in _RIDGES:
        root = torch.linalg.cholesky(noise + deterrent + strength * ridge)
        solution = torch.cholesky_solve(curvature[:, None], root)[:, 0]
        variance, slope = solution @ (held_noise + static) @ solution, held_curvature @ solution
        if slope > 0:
            sigma, scaled = (
                float((2 * variance).sqrt() / slope),
                (solution * slope / variance).float(),
            )
            # A template may be fine for small errors, and yet prefer some far position.
            posterior = training_posterior(period, sigma).to(device)
            spectrum = posterior.spectrum(trial_maps, posterior.filters(_template(scaled, shapes)))
            surprise = posterior.surprise(spectrum, trial.positions).mean().item()
            candidates.append((surprise, sigma, scaled, root))
    if not candidates:
        raise InputError(
            "The frames show too little of a target to locate it. Record more frames, and check "
            "that any labels belong to them."
        )
    sound = [c for c in candidates if c[0] < min(other[0] for other in candidates) + 0.1]
    _, sigma, scaled, root = next(c for c in sound if c[1] <= 1.003 * min(o[1] for o in sound))

    steps = torch.linalg.inv(root).T.float().contiguous() / sigma
    information = (mean * torch.tensordot(scaled.view(len(mean), -1) + 0j, filters, 1)).sum(0).real
    information = information * k.square().sum(0) * weights
    sharp = information[k.abs().amax(0) > 0.7 * math.pi].sum().abs() / information.sum()
    return Matched(fixed, shapes, scaled, steps, deterrent, sigma, float(sharp))
