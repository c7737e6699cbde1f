"""The settings of the diffuser bench, and the lengths and frequencies that follow from them."""

import math
from dataclasses import dataclass, field

from scatterscope.core.errors import require_range
from scatterscope.simulate.camera import Camera


@dataclass(frozen=True)
class Optics:
    """The bench, with lengths in µm. The defaults are those of doi:10.48550/arXiv.2005.07318.

    Attributes:
        wavelength: The laser's wavelength.
        object_width: The side of the square object.
        object_pixels: How many samples the object has along a side.
        distance: The distance from the object to the diffuser, before any displacement.
        facet: The diffuser is a mosaic of squares of this side, each with a random phase. It
            spreads light over about wavelength / facet radians.
        diffuser_seed: Chooses another set of diffusers.
        focal_lengths: The focal lengths of the relay's first and second lens.
        iris: The diameter of the iris between the lenses.
        pixel_size: The camera's pixel pitch in µm.
        pixels: The side of the square frame, in pixels.
        brightness: Roughly the mean counts for an all-white object. The exposure is fixed.
        spacing: The spacing of the grid at the diffuser. Default: the coarsest that does not alias.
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
