"""A target that moves from frame to frame in training, which must not pass for the network's error.

The slope of ℓ along x, at the position that a frame is taken to have, scatters with noise and with
motion. Its parts from the target's upper and lower half move alike, so their difference holds the
noise alone. Where motion shows, each position is redrawn from what its frame then says of it
(stochastic EM), which leaves the estimates as far from the positions as from the truth.
"""

import math

import torch

from scatterscope.locate.equivariant.features import inner
from scatterscope.locate.equivariant.matched import Matched, training_posterior
from scatterscope.locate.equivariant.posterior import band
from scatterscope.locate.examples import Examples, spread_out
from scatterscope.locate.maps import block_size, moved_spectra

#: Noise that is correlated between pixels may be this many times the variance that the halves show.
_MOST_SHARED = 9.0
#: The correlation of neighbouring pixels, summed over x and y, at which that is allowed in full.
_CORRELATED = 0.3
#: A variance must exceed the noise's by so many standard errors to show motion, or more of it.
_SIGNIFICANT, _REMAINING = 4.0, 1.0
_MOST_VALUES, _BLOCK = 2**22, 256


def _slope_terms(examples: Examples, matched: Matched) -> torch.Tensor:
    """Each pixel's (axis, example, row, column) part of ∇ℓ, for a sample of the examples."""
    template = matched.template
    period, device = template.shape[1:], template.device
    y, x = torch.fft.fftfreq(period[0])[:, None], torch.fft.rfftfreq(period[1])
    waves = 1j * torch.stack(torch.broadcast_tensors(x, y)) * band(period)
    slopes = torch.fft.irfft2(waves[:, None].to(device) * torch.fft.rfft2(template), period)
    # Binning a frame at several phases gives examples that share its noise, so each counts once.
    counts = examples.time.unique_consecutive(return_counts=True)[1]
    chosen = spread_out(counts.cumsum(0).cpu() - 1, max(1000, _MOST_VALUES // math.prod(period)))
    terms = []
    for block in chosen.split(block_size(_BLOCK, examples.maps)):
        batch = examples[block]
        spectra = moved_spectra(inner(matched.fixed(batch.maps)), -batch.positions)
        terms.append(torch.einsum("acyx,ncyx->anyx", slopes, torch.fft.irfft2(spectra, period)))
    return torch.cat(terms, 1)


def _unexplained(values: torch.Tensor, causes: torch.Tensor) -> torch.Tensor:
    """(example, value) deviations, less what follows the (example, cause) deviations."""
    return values - causes @ (torch.linalg.pinv(causes.T @ causes) @ (causes.T @ values))


def _correlation(terms: torch.Tensor, causes: torch.Tensor) -> torch.Tensor:
    """How much neighbouring pixels' `terms` are correlated, apart from their common `causes`."""

    def neighbours(maps: torch.Tensor) -> torch.Tensor:
        pairs = (maps[:, 1:] * maps[:, :-1]).sum(), (maps[..., 1:] * maps[..., :-1]).sum()
        return torch.stack(pairs) / maps.square().sum()

    rest = _unexplained(terms.flatten(1), causes)
    # Taking out the causes correlates the pixels too, by what it takes from independent ones.
    taken = causes.T @ terms.flatten(1)
    variance = rest.square().sum(0)
    loadings = torch.linalg.svd(taken / variance.clamp(min=1e-30).sqrt(), full_matrices=False)[2]
    lost = (loadings * variance.sqrt()).view(-1, *terms.shape[1:])
    expected = -neighbours(lost) * lost.square().sum() / variance.sum()
    return (neighbours(rest.view_as(terms)) - expected).abs().sum()


def motion_share(examples: Examples, matched: Matched, moves: bool) -> torch.Tensor:
    """The share of the estimates' variance along x and y that is motion, if that is sure.

    It takes less to be sure of a target that is already known to move.
    """
    terms = _slope_terms(examples, matched)
    usual = terms.mean(1, keepdim=True)
    terms -= usual
    totals, shares = terms.sum((2, 3)).T, []
    for axis, (own, mean) in enumerate(zip(terms, usual, strict=True)):
        brightness = (own * mean).sum((1, 2))[:, None]
        correlation = _correlation(own, torch.cat([brightness, totals], 1))
        own = _unexplained(own.flatten(1), brightness).view_as(own)
        # Lines that run along the axis, which are divided into halves of equal variance.
        lines, variance = own.sum(2 - axis), own.var(0).sum(1 - axis)
        white = variance.sum()
        sides = (variance.cumsum(0) - variance / 2 - white / 2).sign()
        sides -= (sides * variance).sum() / white
        sides *= (white / (sides**2 * variance).sum()).sqrt()
        halves = _unexplained((lines @ sides)[:, None], totals).var()
        # Independent pixels give `white`. The further from that, the more the halves may share.
        shared = (halves / white).log().abs().mul(2).exp()
        shared = (shared * _MOST_SHARED ** (correlation / _CORRELATED) ** 2).clamp(max=_MOST_SHARED)
        shares.append(1 - halves * shared / totals[:, axis].var())
    share = torch.stack(shares).nan_to_num()
    return share * (share > (_REMAINING if moves else _SIGNIFICANT) * 2 / math.sqrt(len(totals)))


def vibration(examples: Examples, matched: Matched, moves: bool, seed: int) -> torch.Tensor | None:
    """Each example's offset, drawn from what its frame says of it, if the target moves."""
    if not (share := motion_share(examples, matched, moves)).any():
        return None
    posterior = training_posterior(tuple(matched.template.shape[1:]), matched.sigma)
    filters = posterior.to(examples.maps.device).filters(matched.template)
    found = [
        posterior.moments(posterior.spectrum(inner(matched.fixed(maps)), filters))[0]
        for maps in examples.maps.split(block_size(_BLOCK, examples.maps))
    ]
    offsets = torch.cat(found) - examples.positions
    offsets -= offsets.median(0).values
    spread = 1.48 * offsets.abs().median(0).values
    # An estimate far beyond the rest is a gross error, and stays one.
    offsets *= (offsets.abs() < 5 * spread).all(1, keepdim=True)
    noise = torch.randn(offsets.shape, generator=torch.Generator().manual_seed(seed)).to(offsets)
    offsets = share * offsets + (share * (1 - share)).sqrt() * offsets.std(0) * noise
    return offsets - offsets.mean(0)
