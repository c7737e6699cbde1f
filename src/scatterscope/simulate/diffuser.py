"""An amplitude object, a thin diffuser and a 4f relay with an iris, after Li et al."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch

from scatterscope.core.errors import require_range
from scatterscope.simulate.camera import Camera
from scatterscope.simulate.relay import Grid, Relay, plan


@dataclass(frozen=True)
class DiffuserBench:
    """The bench, with lengths in µm. The defaults are those of doi:10.48550/arXiv.2005.07318.

    Attributes:
        wavelength: Of the laser.
        object_width: The side of the square object.
        object_pixels: Samples along that side. The amplitude is smooth between them.
        distance: From the object to the diffuser, before any displacement.
        facet: The diffuser is a mosaic of squares of this side, each with a random phase. It
            spreads light over about wavelength / facet radians.
        diffuser_seed: Chooses the set of diffusers. A diffuser's number chooses one of the set.
        focal_lengths: Of the relay's first and second lens.
        iris: The diameter of the iris between them.
        pixel_size: The camera's pixel pitch.
        pixels: The side of the frame.
        brightness: Roughly the mean counts for an all-white object. The exposure is fixed.
        spacing: Of the grid at the diffuser. By default the coarsest that does not alias.
    """

    wavelength: float = 0.632
    object_width: float = 4096.0
    object_pixels: int = 28
    distance: float = 100_000.0
    facet: float = 4.0
    diffuser_seed: int = 0
    focal_lengths: tuple[float, float] = (200_000.0, 125_000.0)
    iris: float = 14_000.0
    pixel_size: float = 5.04
    pixels: int = 512
    brightness: float = 10_000.0
    spacing: float | None = None
    camera: Camera = field(default_factory=Camera)

    def __post_init__(self) -> None:
        require_range("wavelength (µm)", self.wavelength, 0.01, 100)
        require_range("object pixels", self.object_pixels, 2, 1024)
        require_range(
            "object width (µm)", self.object_width, 3 * self.wavelength * self.object_pixels
        )
        for length in self.focal_lengths:
            require_range("focal length (µm)", length, 1000)
        require_range("distance (µm)", self.distance, 0, self.focal_lengths[0])
        require_range("facet (µm)", self.facet, self.wavelength, self.object_width)
        require_range("diffuser seed", self.diffuser_seed, 0, 2**32 - 1)
        # The model is paraxial, so the numerical aperture stays at or under 0.25 on both sides.
        require_range("iris (µm)", self.iris, 100 * self.wavelength, min(self.focal_lengths) / 2)
        require_range("pixel size (µm)", self.pixel_size, 0, exclusive=True)
        require_range("pixels", self.pixels, 4, 4096)
        require_range("brightness", self.brightness, 0, 1e9, exclusive=True)
        if self.spacing is not None:
            name = "spacing (µm; a coarser grid would alias)"
            require_range(name, self.spacing, 0, self.coarsest_spacing, exclusive=True)

    @property
    def magnification(self) -> float:
        return self.focal_lengths[1] / self.focal_lengths[0]

    @property
    def cutoff(self) -> float:
        """The highest spatial frequency that passes the iris, per µm on the object's side."""
        return self.iris / (2 * self.wavelength * self.focal_lengths[0])

    @property
    def object_band(self) -> float:
        """The object's highest spatial frequency, per µm."""
        return 0.7 * self.object_pixels / self.object_width

    @property
    def coarsest_spacing(self) -> float:
        """Object times diffuser may fold at the grid's limit, but not back into the iris."""
        return 1 / (2 * (self.cutoff + self.object_band))

    @property
    def speckle_size(self) -> tuple[float, float]:
        """Lateral and axial size at the camera, 1.0 λz/D and 7.1 λ(z/D)², in µm."""
        f_number = self.focal_lengths[1] / self.iris
        return self.wavelength * f_number, 7.1 * self.wavelength * f_number**2

    def exposure(self, diffuser: int) -> float:
        """Counts for the intensity of the illumination. The iris and the spread dim a diffuser."""
        if diffuser == 0:
            return self.brightness
        passed = min(1, math.pi * (self.cutoff * self.facet) ** 2)
        halo = passed * (self.wavelength * self.distance / self.facet) ** 2
        return self.brightness / passed * max(1, halo / self.object_width**2)

    def grids(self, shots: pd.DataFrame) -> dict[float, Grid]:
        """The sampling at each displacement. A geometry that would alias is refused."""
        places = shots["displacement"]
        return {z: plan(self, z, shots["defocus"][places == z].unique()) for z in places.unique()}

    def light(
        self, objects: torch.Tensor, shots: pd.DataFrame
    ) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Yield rows of `shots` and their noiseless frames, in the order that shares most work.

        The propagation to the diffuser is built once for each displacement, a diffuser is sampled
        once for all objects, and the pupil field serves every camera position.
        """
        for displacement, grid in self.grids(shots).items():
            relay, placed = (
                Relay(self, grid, objects.device),
                shots[shots["displacement"] == displacement],
            )
            for diffuser in placed["diffuser"].unique():
                through = placed[placed["diffuser"] == diffuser]
                screen = relay.screen(diffuser) * math.sqrt(self.exposure(diffuser))
                number = through["object"].rank(method="dense") - 1
                for _, batch in through.groupby(number // relay.batch):
                    shown, slot = np.unique(batch["object"], return_inverse=True)
                    pupil = relay.pupil(objects[shown], screen)
                    rows, defoci = batch.index.to_numpy(), batch["defocus"].to_numpy()
                    for defocus in np.unique(defoci):
                        here = defoci == defocus
                        whole = np.array_equal(slot[here], np.arange(len(shown)))
                        yield (
                            rows[here],
                            relay.image(pupil if whole else pupil[slot[here]], defocus),
                        )
