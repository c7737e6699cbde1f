"""A multimode fibre as a random transmission matrix."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch

from scatterscope.core.errors import InputError, require_range
from scatterscope.simulate.camera import Camera
from scatterscope.simulate.relay import centred

_MAX_ELEMENTS = 2**27


@dataclass(frozen=True)
class FibreBench:
    """A complex Gaussian matrix couples each object pixel to each mode of a round core.

    Attributes:
        modes: The number of guided modes in one polarisation, and so of speckle grains.
        object_pixels: The side of the object.
        pixels: The side of the frame, which the core just fills.
        diffuser_seed: Chooses the set of fibres. A diffuser's number chooses one of the set.
        brightness: The mean counts in the core for an all-white object.
    """

    modes: int = 1000
    object_pixels: int = 28
    pixels: int = 128
    diffuser_seed: int = 0
    brightness: float = 10_000.0
    camera: Camera = field(default_factory=Camera)

    def __post_init__(self) -> None:
        require_range("pixels", self.pixels, 8, 2048)
        require_range("object pixels", self.object_pixels, 2, 1024)
        most = min((np.pi * (self.pixels - 2) / 8) ** 2, _MAX_ELEMENTS / self.object_pixels**2)
        require_range(f"modes (on {self.pixels} pixels)", self.modes, 4, math.floor(most))
        require_range("diffuser seed", self.diffuser_seed, 0, 2**32 - 1)
        require_range("brightness", self.brightness, 0, 1e9, exclusive=True)

    def light(
        self, objects: torch.Tensor, shots: pd.DataFrame
    ) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Yield rows of `shots` and their noiseless frames. Each diffuser number is a fibre."""
        if shots[["displacement", "defocus"]].any(axis=None) or not shots["diffuser"].all():
            raise InputError("A fibre takes no displacement, no defocus and no diffuser number 0.")
        # A core of radius a that guides frequencies up to f has (π a f)² modes.
        cutoff = 2 * math.sqrt(self.modes) / math.pi
        order = centred(2 * math.floor(cutoff) + 1, 1)
        guided = torch.as_tensor(np.hypot(order[:, None], order) <= cutoff, device=objects.device)
        x = centred(self.pixels, 1)
        core = torch.as_tensor(np.hypot(x[:, None], x) <= self.pixels / 2, device=objects.device)
        size = (self.object_pixels**2, int(guided.sum()), 2)
        for fibre in shots["diffuser"].unique():
            through = shots[shots["diffuser"] == fibre]
            random = np.random.default_rng([self.diffuser_seed, fibre])
            matrix = torch.from_numpy(random.standard_normal(size, np.float32)).to(objects.device)
            matrix *= math.sqrt(self.brightness / math.prod(size))
            for _, batch in through.groupby(np.arange(len(through)) // (2**22 // self.pixels**2)):
                inputs = objects[batch["object"].to_list()].flatten(1)
                modes = inputs.new_zeros((len(batch), *guided.shape), dtype=torch.complex64)
                modes[:, guided] = torch.view_as_complex(torch.tensordot(inputs, matrix, 1))
                field = torch.fft.ifft2(modes, s=core.shape, norm="forward")
                yield batch.index.to_numpy(), (field.real**2 + field.imag**2) * core
