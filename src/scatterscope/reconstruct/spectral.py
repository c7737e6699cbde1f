"""The spectrum model: a network inverts the forward model, and each answer is then refined."""

import torch
import torch.nn.functional as F
from torch import nn

from scatterscope.reconstruct.features import ENVELOPE, Features, Sensor
from scatterscope.reconstruct.objects import Shape
from scatterscope.reconstruct.optics import CHUNK, Optics

#: Objects are modelled with at most this many pixels along a side.
GRID = 32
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


def flatten(features: Features) -> torch.Tensor:
    """Spectra, less each tile's level, and the envelope, as one vector a frame."""
    spectra = features["spectra"]
    spectra = spectra - spectra.mean((2, 3), keepdim=True)
    return torch.cat([spectra.flatten(1), features["envelope"]], 1)


class SpectrumModel(nn.Module):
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
    pool: torch.Tensor

    def __init__(self, sensor: Sensor, shape: Shape, start: list[list[float]]) -> None:
        super().__init__()
        self.shape, self.design = shape, {"shape": shape, "start": start}
        self.optics = Optics(sensor, shape, start)
        self.network = Inverse(shape[0] * shape[1])
        for name in ("centre", "basis", "gain", "offset", "noise", "whitening", "zoom"):
            self.register_buffer(name, torch.empty(0))
        # The share of the refinement that validation found useful.
        self.register_buffer("refinement", torch.tensor(0.0))
        # The objects to synthesise from, kept so that a refresh does not forget them.
        self.register_buffer("pool", torch.empty(0, *shape, dtype=torch.uint8))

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
        chunks = zip(logits.sigmoid().split(CHUNK), log_zoom.split(CHUNK), strict=True)
        modelled = torch.cat([self.optics(*chunk)["spectra"] for chunk in chunks])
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
            modelled = self.code(self.optics(objects, log_zoom + 0.01 * trial[:, -1], weights))
            cost = ((modelled - code) @ self.whitening).square().sum() + trial.square().sum()
            (gradient,) = torch.autograd.grad(cost, trial)
            # Adam, written out: torch.optim takes a second to load, which a live frame would wait.
            mean, square = mean.lerp(gradient, 0.3), square.lerp(gradient**2, 1 / (step + 1))
            rate = 0.6 * (1 - step / REFINEMENT_STEPS) / (1 - 0.7 ** (step + 1))
            change = change - rate * mean / (square.sqrt() + 0.5)
        return change[:, :-1].view_as(logits)

    def forward(self, features: Features, blocked: str | None = None) -> torch.Tensor:
        """Blocking a branch also blocks the refinement, which would fit what was blocked."""
        logits, *rest = self.estimate(features, blocked)
        if blocked is None and self.refinement > 0:
            chunks = zip(*(part.split(2 * CHUNK) for part in (logits, *rest)), strict=True)
            logits = logits + self.refinement * torch.cat([self.correction(*c) for c in chunks])
        return logits.sigmoid()
