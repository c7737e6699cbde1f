"""The spectrum model: a network inverts the forward model, and each answer is then refined."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import nn

from scatterscope.core.parallel import parallel_map
from scatterscope.reconstruct import place
from scatterscope.reconstruct.features import ENVELOPE, Features, Sensor
from scatterscope.reconstruct.free_fit import free_fit
from scatterscope.reconstruct.member import Member
from scatterscope.reconstruct.objects import Shape
from scatterscope.reconstruct.optics import Optics, chunks

CODE = 384
WIDTH = 512
REFINEMENT_STEPS = 10
#: The network's last output is the log zoom in this unit.
ZOOM_UNIT = 0.1


class Inverse(nn.Module):
    """A residual perceptron. Every lag bears on every pixel, so convolutions would gain little."""

    def __init__(self, pixels: int) -> None:
        super().__init__()
        self.first = nn.Linear(CODE, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH)
            )
            for _ in range(3)
        )
        self.last = nn.Linear(WIDTH, pixels + 1)

    def latent(self, code: torch.Tensor) -> torch.Tensor:
        hidden = self.first(code)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return F.layer_norm(hidden, (WIDTH,))

    def forward(self, code: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Flat logits of the object, and the log zoom."""
        output = self.last(self.latent(code)).float()
        return output[:, :-1], ZOOM_UNIT * output[:, -1]


def _side_by_side(work: Callable[..., Any], parts: Iterable[tuple[torch.Tensor, ...]]) -> list[Any]:
    """`work` on each of `parts`, one to a core. Its operations are too small to share out."""
    parts = list(parts)
    if len(parts) == 1:
        return [work(*parts[0])]
    with parallel_map(parts[0][0].device) as each:
        return list(each(lambda part: work(*part), parts))


def flatten(features: Features) -> torch.Tensor:
    """Spectra, less each tile's level, and the envelope, as one vector a frame."""
    spectra = features["spectra"]
    spectra = spectra - spectra.mean((2, 3), keepdim=True)
    return torch.cat([spectra.flatten(1), features["envelope"]], 1)


class SpectrumModel(Member):
    """Spectra and envelope -> a short code -> an object.

    The code is `basis` applied to a frame's features less `centre`. The forward model misses the
    measured code by `offset`, and by Gaussian noise with the Cholesky factor `noise`.
    """

    paths = ("refinement", "spectrum", "tiles", "envelope")

    centre: torch.Tensor
    basis: torch.Tensor
    gain: torch.Tensor
    offset: torch.Tensor
    noise: torch.Tensor
    whitening: torch.Tensor
    zoom: torch.Tensor
    refinement: torch.Tensor
    freedom: torch.Tensor
    usual_envelope: torch.Tensor
    tilt_rate: torch.Tensor
    scatter: torch.Tensor
    place_error: torch.Tensor

    def __init__(
        self, sensor: Sensor, shape: Shape, start: list[list[float]], binary: bool
    ) -> None:
        super().__init__(shape)
        self.binary, self.design["start"] = binary, start
        self.tiles = sensor.tiles
        self.optics = Optics(sensor, shape, start)
        self.network = Inverse(shape[0] * shape[1])
        for name in ("centre", "basis", "gain", "offset", "noise", "whitening", "zoom"):
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("usual_envelope", torch.zeros(ENVELOPE**2))
        self.register_buffer("tilt_rate", torch.zeros(2, 2))
        # The share of the refinement that validation found useful.
        self.register_buffer("refinement", torch.tensor(0.0))
        # The same for the free fit, and the share of the misfit that it seldom removes there.
        self.register_buffer("freedom", torch.empty(0))
        # The variance of a bin about the optics, and the rms of `offsets` on held-out frames.
        self.register_buffer("scatter", torch.tensor(1.0))
        self.register_buffer("place_error", torch.empty(0))

    @classmethod
    def restore(cls, design: dict[str, Any], sensor: Sensor, binary: bool) -> Self:
        return cls(sensor, design["shape"], design["start"], binary)

    def code(self, features: Features, blocked: str | None = None) -> torch.Tensor:
        """A blocked branch is held at its mean over the training objects."""
        deviation = flatten(features) - self.centre
        if blocked is not None:
            spectra = deviation[:, : -(ENVELOPE**2)].unflatten(1, (len(self.optics.reach), -1))
            mean = spectra.mean(1, keepdim=True)
            if blocked == "spectrum":
                spectra -= mean
            elif blocked == "tiles":
                spectra[:] = mean
            elif blocked == "envelope":
                deviation[:, -(ENVELOPE**2) :] = 0
        return deviation @ self.basis

    def latent(self, features: Features) -> torch.Tensor:
        return self.network.latent((self.code(features) - self.offset) * self.gain)

    def estimate(self, features: Features, blocked: str | None = None) -> tuple[torch.Tensor, ...]:
        """The network's logits, the code that they should explain, and the log zoom."""
        code = self.code(features, blocked) - self.offset
        logits, log_zoom = self.network(code * self.gain)
        return logits.view(-1, *self.shape), code, log_zoom

    def misfit(self, features: Features) -> torch.Tensor:
        """The root mean square by which a frame's mean log spectrum differs from its answer's."""
        logits, _, log_zoom = self.estimate(features)
        parts = chunks(logits.sigmoid(), log_zoom)
        modelled = torch.cat([self.optics(*part)["spectra"] for part in parts])
        return (features["spectra"] - modelled).mean(1).std((1, 2))

    @torch.inference_mode(False)
    def correction(
        self, logits: torch.Tensor, code: torch.Tensor, log_zoom: torch.Tensor
    ) -> torch.Tensor:
        """The change of logits that best explains the measured code, under a unit Gaussian prior.

        The zoom may change too, in units of 1%, and is the last column of `change`.
        """
        weights = self.optics.weights().detach()
        change, mean, square = logits.new_zeros(3, len(logits), logits[0].numel() + 1).unbind()
        for step in range(REFINEMENT_STEPS):
            trial = change.detach().requires_grad_()
            objects = (logits + trial[:, :-1].view_as(logits)).sigmoid()
            # The optics take a few objects at a time, but the large basis is read once for all.
            parts = chunks(objects, log_zoom + 0.01 * trial[:, -1])
            flat = torch.cat([flatten(self.optics(*part, weights)) for part in parts])
            modelled = (flat - self.centre) @ self.basis
            cost = ((modelled - code) @ self.whitening).square().sum() + trial.square().sum()
            (gradient,) = torch.autograd.grad(cost, trial)
            # Adam, written out: torch.optim takes a second to load, which a live frame would wait.
            mean, square = mean.lerp(gradient, 0.3), square.lerp(gradient**2, 1 / (step + 1))
            rate = 0.6 * (1 - step / REFINEMENT_STEPS) / (1 - 0.7 ** (step + 1))
            change = change - rate * mean / (square.sqrt() + 0.5)
        return change[:, :-1].view_as(logits)

    def refined(self, features: Features) -> tuple[torch.Tensor, torch.Tensor]:
        """Objects that stay near the network's, and the log zoom."""
        logits, code, log_zoom = self.estimate(features)
        if self.refinement > 0:
            parts = chunks(logits, code, log_zoom, times=2)
            logits = logits + self.refinement * torch.cat(_side_by_side(self.correction, parts))
        return logits.sigmoid(), log_zoom

    def freed(
        self, features: Features, objects: torch.Tensor, log_zoom: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The free fit from `objects`, and the share of their misfit that it removed."""
        fits = _side_by_side(
            partial(
                free_fit,
                self.optics,
                usual_zoom=self.zoom,
                scatter=self.scatter,
                binary=self.binary,
            ),
            chunks(features["spectra"], objects, log_zoom),
        )
        freed, gain = map(torch.cat, zip(*fits, strict=True))
        return freed, gain

    def mixed(self, objects: torch.Tensor, freed: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        """Validation's share of the free fit, and all of it where the spectra call for it."""
        share, usual = self.freedom
        called_for = (2 * (gain / usual - 1)).clamp(0, 1)
        return objects.lerp(freed, (share + (1 - share) * called_for)[:, None, None])

    def offsets(self, features: Features) -> tuple[torch.Tensor, torch.Tensor]:
        """The network's objects, and the (clue, frame, xy) by which two clues would move them."""
        logits, _, log_zoom = self.estimate(features)
        objects = logits.sigmoid()
        parts = chunks(features["spectra"], objects, log_zoom)
        by_tiles = torch.cat([place.by_tiles(self.optics, *part) for part in parts])
        by_envelope = place.by_envelope(features["envelope"] - self.usual_envelope, self.tilt_rate)
        return objects, torch.stack([by_tiles, by_envelope])

    def in_place(self, features: Features, seen: torch.Tensor) -> torch.Tensor:
        """The PCC that is left of a perfect answer if the object is where the frame puts it.

        The network learns where the training objects lay, and draws every object there. Through
        a medium that was `seen`, the tiles tell the place better than the envelope does.
        """
        if not len(self.place_error):
            return features["spectra"].new_ones(len(features["spectra"]))
        objects, offsets = self.offsets(features)
        offsets[1] *= ~seen[:, None]
        # Models of earlier formats know the error of the first clue only.
        clues = zip(offsets, self.place_error, strict=False)
        return torch.stack([place.overlap(objects, *clue) for clue in clues]).amin(0)

    def forward(self, features: Features, blocked: str | None = None) -> torch.Tensor:
        """Blocking a branch also blocks the refinement, which would fit what was blocked."""
        if blocked is not None:
            return self.estimate(features, blocked)[0].sigmoid()
        objects, log_zoom = self.refined(features)
        if not len(self.freedom):
            return objects
        return self.mixed(objects, *self.freed(features, objects, log_zoom))
