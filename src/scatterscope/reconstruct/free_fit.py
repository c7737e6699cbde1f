"""Refinement that owes nothing to the training objects' kind: every pixel fits every spectrum."""

import torch
import torch.nn.functional as F

from scatterscope.reconstruct.optics import Optics

STEPS = 40
#: Weights, against the misfit in units of its usual scatter, of: the total variation, grey in a
#: binary object, the distance from the start, and a zoom away from the training's.
VARIATION, GREY, ANCHOR, ZOOM = 1.0, 1.0, 1.5, 100.0
#: Differences between tiles count less than their mean, since each diffuser has its own.
TILES = 0.35


def _misfit(modelled: torch.Tensor, measured: torch.Tensor) -> torch.Tensor:
    """The squared residual of each frame's log spectra, whatever each tile's level."""
    residual = modelled - measured
    # Bright bins are the object's. Faint ones are more the floor's, and the diffuser's.
    weights = (0.12 * measured.mean(1, keepdim=True)).exp()
    residual = (
        (residual - residual.mean((2, 3), keepdim=True))
        * weights
        / weights.mean((2, 3), keepdim=True)
    )
    mean = residual.mean(1, keepdim=True)
    return mean.square().sum((1, 2, 3)) + TILES * (residual - mean).square().mean(1).sum((1, 2))


def _variation(objects: torch.Tensor) -> torch.Tensor:
    padded = F.pad(objects, (1, 1, 1, 1))
    down, right = padded.diff(dim=1)[:, :, :-1], padded.diff(dim=2)[:, :-1]
    return (down.square() + right.square() + 0.01).sqrt().sum((1, 2))


@torch.inference_mode(False)
def free_fit(
    optics: Optics,
    spectra: torch.Tensor,
    start: torch.Tensor,
    log_zoom: torch.Tensor,
    usual_zoom: torch.Tensor,
    scatter: torch.Tensor,
    binary: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The objects that fit `spectra`, from `start`, and the share of the misfit that they removed.

    `usual_zoom` is the mean and spread of the log zoom in training, and `scatter` the variance of
    a bin about the optics. Another diffuser tilts each tile's weights and moves the floor, so those
    are free.
    """
    weights = optics.weights().detach()
    down, right = (torch.linspace(-0.2, 0.2, n, device=start.device) for n in optics.shape)
    tilts = start.new_zeros(len(start), len(weights), 2, 1, 1)
    unknowns = [start.clone(), log_zoom.clone(), tilts, start.new_zeros(len(start), 1, 1, 1)]
    rates = (0.3, 0.004, 0.25, 0.12)
    means, squares = ([torch.zeros_like(u) for u in unknowns] for _ in range(2))
    misfits = []
    for step in range(STEPS):
        objects, zoom, tilts, floor = (u.requires_grad_() for u in unknowns)
        tilted = weights * (tilts[:, :, 0] * down[:, None]).exp() * (tilts[:, :, 1] * right).exp()
        correlation, log_floor = optics.correlate(optics.light(objects), tilted)
        misfit = _misfit(optics.spectra(correlation, log_floor + floor, zoom), spectra)
        prior = VARIATION * _variation(objects) + ANCHOR * (objects - start).square().sum((1, 2))
        prior = prior + binary * GREY * (objects * (1 - objects)).sum((1, 2))
        prior = prior + ZOOM * (((zoom - usual_zoom[0]) / usual_zoom[1]).square() / 2).log1p()
        cost = (misfit / scatter + prior).sum() + 0.6 * tilts.square().sum()
        gradients = torch.autograd.grad(cost, unknowns)
        misfits.append(misfit.detach())
        # Adam, written out: torch.optim takes a second to load, which a live frame would wait.
        for n, gradient in enumerate(gradients):
            square = gradient.square() if n else gradient.square().mean((1, 2), keepdim=True)
            means[n] = means[n].lerp(gradient, 0.3 if n else 0.15)
            squares[n] = squares[n].lerp(square.expand_as(gradient), 1 / (step + 1))
            rate = rates[n] * (1 - 0.85 * step / STEPS)
            unknowns[n] = unknowns[n].detach() - rate * means[n] / (squares[n].sqrt() + 1e-9)
        unknowns[0] = unknowns[0].clamp(0, 1)
    return unknowns[0], 1 - misfits[-1] / misfits[0].clamp(1e-9)
