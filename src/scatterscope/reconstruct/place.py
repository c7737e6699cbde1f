"""Where a frame says that its object lies, relative to where the network has drawn it.

Each tile of the camera sees the object under its own weighting. So a shift changes how the tiles'
spectra differ, which is precise through a known diffuser, and which tiles are bright, which
holds through any.
"""

import torch

from scatterscope.reconstruct.features import ENVELOPE
from scatterscope.reconstruct.objects import blurred, shifted
from scatterscope.reconstruct.optics import Optics
from scatterscope.reconstruct.scores import pcc


def by_tiles(
    optics: Optics, spectra: torch.Tensor, objects: torch.Tensor, log_zoom: torch.Tensor
) -> torch.Tensor:
    """(x, y) in object pixels: how far from `objects` the tiles' differences place them."""

    def differences(spectra: torch.Tensor) -> torch.Tensor:
        spectra = spectra - spectra.mean((2, 3), keepdim=True)
        return (spectra - spectra.mean(1, keepdim=True)).flatten(1)

    # Moving the weights the other way moves the object, and cuts nothing off it.
    light, logarithm = optics.light(objects), optics.weights().log()
    down, right = torch.gradient(logarithm, dim=(1, 2))
    here, *moved = (
        differences(optics.spectra(*optics.correlate(light, (logarithm + step).exp()), log_zoom))
        for step in (0, right, down)
    )
    slopes = torch.stack(moved, 1) - here[:, None]
    residual = differences(spectra) - here
    # Where the tiles tell nothing of the place, this prior of four pixels keeps the answer at zero.
    prior = (10 * residual.var(1) / 4**2 + 1e-9)[:, None, None] * torch.eye(2, device=here.device)
    return torch.linalg.solve(slopes @ slopes.mT + prior, slopes @ residual[..., None])[..., 0]


def _tilt(maps: torch.Tensor) -> torch.Tensor:
    """The (x, y) slopes of planes fitted to maps of the frame, per width and height of it."""
    slopes = []
    for profile in (maps.mean(-2), maps.mean(-1)):
        count = profile.shape[-1]
        places = (torch.arange(count, device=maps.device) - (count - 1) / 2) / count
        slopes.append(profile @ places / places.square().sum().clamp(1e-9))
    return torch.stack(slopes, -1)


def tilt_rate(optics: Optics, objects: torch.Tensor, tiles: tuple[int, int]) -> torch.Tensor:
    """(shift, tilt): how a shift of one pixel tilts the tiles' log brightness, for such `objects`.

    It is their mean. The fitted weights are rough, so one object's own rate can be near zero by
    chance, and would make any tilt a large shift.
    """
    weights, light = optics.weights(), blurred(objects, max(objects.shape[1:]) / 8).flatten(1)
    down, right = torch.gradient(weights, dim=(1, 2))
    seen, *changes = (light @ part.flatten(1).T for part in (weights, right, down))
    return _tilt((torch.stack(changes, 1) / seen[:, None]).unflatten(2, tiles)).mean(0)


def by_envelope(envelope: torch.Tensor, rate: torch.Tensor) -> torch.Tensor:
    """As `by_tiles`, from the side that the light leans to. `envelope` is less its usual value."""
    tilt = _tilt(envelope.unflatten(1, (ENVELOPE, ENVELOPE)))
    # Where all tiles see the object alike, this keeps the answer at zero.
    prior = 1e-5 * torch.eye(2, device=rate.device)
    return torch.linalg.solve(rate @ rate.T + prior, rate @ tilt.T).T


def overlap(objects: torch.Tensor, offsets: torch.Tensor, error: torch.Tensor) -> torch.Tensor:
    """The PCC of `objects` with themselves under as much of `offsets` as exceeds their `error`."""
    if error > max(objects.shape[1:]) / 3:
        # So rough a clue says nothing of the place, however large it is.
        return objects.new_ones(len(objects))
    # An offset within its error counts for nothing. A large one is if anything too small, since
    # the network has bent the object to meet it.
    errors = offsets.norm(dim=1, keepdim=True) / error
    believed = 1.25 * offsets * ((errors - 1) / 0.7).clamp(0, 1)
    return pcc(shifted(objects, believed), objects).clamp(0, 1)
