"""An incoherent object behind a scattering layer, within a finite memory effect."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from scatterscope.core.errors import InputError, require_range
from scatterscope.simulate.camera import Camera


@dataclass(frozen=True)
class MemoryBench:
    """Each point of the object casts a speckle on the camera, and their intensities add.

    Nearby points cast shifted copies of one speckle. The correlation of two that are Δ apart is
    exp(−Δ² / `memory_range`²). Lengths are in camera pixels.

    Attributes:
        object_size: The side of the square object, as a lens at the diffuser would image it.
        grain: The size of a speckle, which is the resolution.
        memory_range: Points this far apart cast speckles that correlate at 1/e.
        object_pixels: Samples along the object's side.
        pixels: The side of the frame.
        diffuser_seed: Chooses the set of diffusers. A diffuser's number chooses one of the set.
        brightness: The mean counts in the middle of the frame for an all-white object.
        vignetting: The light falls by exp(−vignetting) from the middle to a corner.
    """

    object_size: float = 64.0
    grain: float = 3.0
    memory_range: float = 100.0
    object_pixels: int = 28
    pixels: int = 768
    diffuser_seed: int = 0
    brightness: float = 30_000.0
    vignetting: float = 1.0
    camera: Camera = field(default_factory=Camera)

    def __post_init__(self) -> None:
        require_range("pixels", self.pixels, 32, 4096)
        require_range("object pixels", self.object_pixels, 2, 1024)
        require_range("object size (px)", self.object_size, 1, self.pixels / 2)
        require_range("grain (px; a finer one would alias)", self.grain, 2, self.pixels / 8)
        require_range("memory range (px)", self.memory_range, self.object_size / 8)
        require_range("diffuser seed", self.diffuser_seed, 0, 2**32 - 1)
        require_range("brightness", self.brightness, 0, 1e9, exclusive=True)
        require_range("vignetting", self.vignetting, 0, 20)

    def _shares(self, side: int) -> torch.Tensor:
        """(speckle, place): how much of each independent speckle a place along a side casts.

        The squares sum to 1, and the products of two places to their correlation. The shares are
        positive, so the sum is skewed as a speckle is.
        """
        if self.memory_range > 20 * side:
            return torch.ones(1, side)
        spacing = self.memory_range / 1.5
        count = math.ceil(side / spacing) + 2
        centres = (torch.arange(count) - (count - 1) / 2) * spacing + (side - 1) / 2
        distance = (torch.arange(side) - centres[:, None]) / self.memory_range
        return F.normalize((-2 * distance.square()).exp(), dim=0)

    def light(
        self, objects: torch.Tensor, shots: pd.DataFrame
    ) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Yield rows of `shots` and their noiseless frames. The objects are intensities."""
        if shots[["displacement", "defocus"]].any(axis=None) or not shots["diffuser"].all():
            raise InputError("This bench takes no displacement, no defocus and no diffuser 0.")
        side, device = round(self.object_size), objects.device
        shape = (self.pixels + side,) * 2
        frequency = torch.fft.fftfreq(shape[0], device=device)
        pupil = torch.hypot(frequency[:, None], frequency) < 0.5 / self.grain
        place = torch.linspace(-1, 1, self.pixels, device=device).square()
        envelope = (
            self.brightness / side**2 * (-self.vignetting / 2 * (place[:, None] + place)).exp()
        )
        shares = self._shares(side).to(device)
        most = max(1, 2**23 // shape[0] ** 2)
        for diffuser in shots["diffuser"].unique():
            through = shots[shots["diffuser"] == diffuser]
            for _, batch in through.groupby(np.arange(len(through)) // most):
                shown = objects[batch["object"].to_list()][:, None]
                shown = F.interpolate(shown, (side, side), mode="bilinear", antialias=True)[:, 0]
                random = np.random.default_rng([self.diffuser_seed, diffuser])
                modes = torch.zeros(1, device=device)
                for share in torch.einsum("ay,bx->abyx", shares, shares).flatten(0, 1):
                    phases = torch.from_numpy(random.random(int(pupil.sum()), np.float32))
                    screen = torch.zeros(shape, dtype=torch.complex64, device=device)
                    screen[pupil] = torch.exp(2j * math.pi * phases.to(device))
                    speckle = torch.fft.fft2(screen).abs().square() / len(phases) - 1
                    modes = modes + torch.fft.rfft2(shown * share, shape) * torch.fft.rfft2(speckle)
                frames = torch.fft.irfft2(modes, shape)[:, side:, side:] + shown.sum(
                    (1, 2), keepdim=True
                )
                yield batch.index.to_numpy(), frames.clamp(0) * envelope
