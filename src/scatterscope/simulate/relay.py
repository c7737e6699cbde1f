"""Fresnel propagation from an object, through a diffuser and an iris, onto camera pixels.

An ideal 4f relay images the plane at defocus/M² behind the object, and its iris is a low-pass
filter. So, on the object's side and with H(z) = exp(−iπλz f²), the camera sees

    | F⁻¹{ iris · H(defocus/M² − z) · F{ diffuser · F⁻¹{ H(z) · F{object} } } } |²

for a diffuser at z. The camera is mounted so that the image is upright. A transfer function is
free of aliasing where no ray leaves the period and returns into the frame, and `plan`
chooses the period by that rule.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.fft import next_fast_len
from scipy.special import sici

from scatterscope.core.errors import InputError, require_range
from scatterscope.simulate.optics import Optics

MAX_GRID = 8192

#: Samples on each side of a pixel that enter its integral.
_MARGIN = 3


@dataclass(frozen=True)
class Grid:
    """The sampling for a diffuser at `distance`. Grids span `period` µm on the object's side."""

    distance: float
    period: float
    #: Samples of the field at the diffuser: in the period, and in the part that light reaches.
    field: int
    window: int
    #: Samples of the intensity at the camera: in the period, and in one pixel.
    image: int
    per_pixel: int


def plan(bench: Optics, displacement: float, defoci: Iterable[float]) -> Grid:
    """The smallest grid that does not alias at any of these camera positions."""
    first, second = bench.focal_lengths
    require_range("displacement (µm)", displacement, -bench.distance, first - bench.distance)
    distance = bench.distance + displacement
    travel = 0.0
    for defocus in defoci:
        require_range("defocus (µm)", defocus, -second, second)
        travel = max(travel, abs(distance - defocus / bench.magnification**2))

    pixel = bench.pixel_size / bench.magnification
    lit = bench.object_width / 2 + bench.wavelength * distance * bench.object_band
    lit += 1 / bench.object_band
    # The iris's sharp edge throws some light a Fresnel zone or a few Airy rings beyond the rays.
    reach = bench.wavelength * bench.cutoff * travel
    reach += max(math.sqrt(bench.wavelength * travel), 8 / bench.cutoff)
    half_frame = (bench.pixels / 2 + _MARGIN) * pixel
    pixels = max(lit + reach + half_frame, 2 * lit, 2 * half_frame) / pixel
    spacing = bench.spacing or bench.coarsest_spacing
    # Intensity has twice the field's bandwidth, and a tenth more keeps the pixel's filter short.
    per_pixel = math.ceil(pixel * 4.4 * bench.cutoff * bench.coarsest_spacing / spacing)
    needed = max(pixels * per_pixel, pixels * pixel / spacing, 2 * lit / bench.facet)
    if needed > MAX_GRID:
        raise InputError(
            f"This geometry would alias on any grid under {needed:,.0f} samples a side, and at "
            f"most {MAX_GRID:,} are allowed. Reduce the iris, distance, defocus, object width, "
            "object pixels or camera pixels, or enlarge the facet or spacing."
        )
    pixels = next_fast_len(math.ceil(pixels), real=True)
    field = next_fast_len(math.ceil(pixels * pixel / spacing), real=True)
    window = min(field, math.ceil(2 * lit * field / (pixels * pixel)))
    return Grid(distance, pixels * pixel, field, window, pixels * per_pixel, per_pixel)


def centred(count: int, spacing: float) -> np.ndarray:
    """The coordinates of `count` samples around zero."""
    return (np.arange(count) - (count - 1) / 2) * spacing


def object_spectrum(bench: Optics, frequency: np.ndarray) -> np.ndarray:
    """The matrix from a line of object pixels to the Fourier transform of their amplitude.

    Pixels are joined by a raised-cosine filter, so the amplitude passes through every sample and
    has no frequency above `bench.object_band`.
    """
    pitch = bench.object_width / bench.object_pixels
    roll_off = ((np.abs(frequency) * pitch - 0.3) / 0.4).clip(0, 1)
    waves = np.exp(-2j * np.pi * np.outer(frequency, centred(bench.object_pixels, pitch)))
    return pitch * np.cos(np.pi / 2 * roll_off)[:, None] ** 2 * waves


def facet_phases(seed: int, diffuser: int, half: int) -> np.ndarray:
    """The central 2·half × 2·half facets of a diffuser, which do not depend on `half`."""
    outwards = np.r_[2 * half - 1 : 0 : -2, 0 : 2 * half : 2]
    rows = (np.random.default_rng([seed, diffuser, row]) for row in outwards)
    return 2 * np.pi * np.array([row.random(2 * half, np.float32)[outwards] for row in rows])


def pixel_filter(per_pixel: int, band: float) -> np.ndarray:
    """Weights that turn samples into a pixel's mean, for up to `band` cycles a pixel."""
    frequency = np.linspace(0, band, 200)
    weight = (1.05 - frequency / band)[:, None]
    response = np.cos(
        2 * np.pi * np.outer(frequency, centred(per_pixel + 2 * _MARGIN, 1 / per_pixel))
    )
    taps = np.linalg.lstsq(weight * response, weight[:, 0] * np.sinc(frequency), rcond=1e-4)[0]
    return taps / taps.sum()


class Relay:
    """The operators of one grid, built once and applied to many objects and diffusers."""

    def __init__(self, bench: Optics, grid: Grid, device: torch.device) -> None:
        self.bench, self.grid, self.device = bench, grid, device
        self.x = centred(grid.window, grid.period / grid.field)
        highest = math.floor(bench.cutoff * grid.period)
        self.frequency = np.arange(-highest, highest + 1) / grid.period
        self.iris = self._on(np.hypot(self.frequency[:, None], self.frequency) <= bench.cutoff)
        self.taps = pixel_filter(
            grid.per_pixel, 2 * bench.cutoff * bench.pixel_size / bench.magnification
        ).tolist()
        self.samples = bench.pixels * grid.per_pixel + 2 * _MARGIN
        self.batch = max(1, (2**20 if device.type == "cpu" else 2**26) // grid.image**2)
        self._buffers: dict[tuple[int, int, int], torch.Tensor] = {}

        # Propagation separates in x and y, so the field at the diffuser is P · object · Pᵀ.
        highest_of_object = math.floor(bench.object_band * grid.period)
        band = np.arange(-highest_of_object, highest_of_object + 1) / grid.period
        waves = np.exp(2j * np.pi * np.outer(self.x, band)) * self._transfer(band, grid.distance)
        # This tilt puts the pupil's modes first in the FFT, so they are a slice of it.
        tilt = np.exp(-2j * np.pi * self.frequency[0] * (self.x - self.x[0]))[:, None]
        self.to_diffuser = self._on(tilt * waves @ object_spectrum(bench, band) / grid.period)

    def _on(self, values: np.ndarray) -> torch.Tensor:
        dtype = torch.complex64 if np.iscomplexobj(values) else torch.float32
        return torch.as_tensor(values, dtype=dtype, device=self.device)

    def _transfer(self, frequency: np.ndarray, distance: float) -> np.ndarray:
        return np.exp(-1j * np.pi * self.bench.wavelength * distance * frequency**2)

    def screen(self, diffuser: int) -> torch.Tensor:
        """A diffuser's transmission, without the detail whose light misses the iris anyway.

        Diffuser 0 is clear glass.
        """
        if diffuser == 0:
            return torch.ones((), device=self.device)
        half = math.ceil(self.x[-1] / self.bench.facet)
        edges = centred(2 * half + 1, self.bench.facet)
        # An ideal low-pass filter, integrated over each facet.
        steps = sici(np.pi * (edges - self.x[:, None]) * self.grid.field / self.grid.period)[0]
        smooth = self._on(np.diff(steps) / np.pi)
        phase = self._on(facet_phases(self.bench.diffuser_seed, diffuser, half))
        return torch.complex(smooth @ phase.cos() @ smooth.T, smooth @ phase.sin() @ smooth.T)

    def pupil(self, objects: torch.Tensor, screen: torch.Tensor) -> torch.Tensor:
        """The modes that pass the iris, for (object, row, column) amplitudes."""
        field = self.to_diffuser @ objects.to(self.to_diffuser) @ self.to_diffuser.T
        field *= screen
        for _ in "yx":
            field = torch.fft.fft(self._turned(field, self.grid.field))[..., : len(self.frequency)]
        return field * self.iris

    def _turned(self, field: torch.Tensor, length: int) -> torch.Tensor:
        """The transpose, padded with zeros in a buffer that is kept.

        Transforming only along rows, with no fresh padding, halves the time.
        """
        count, rows, columns = field.shape
        key = (rows, columns, length)
        if key not in self._buffers:
            self._buffers[key] = field.new_zeros(self.batch, columns, length)
        padded = self._buffers[key][:count]
        padded[..., :rows] = field.mT
        return padded

    def image(self, pupil: torch.Tensor, defocus: float) -> torch.Tensor:
        """The mean intensity in each camera pixel."""
        grid = self.grid
        travel = defocus / self.bench.magnification**2 - grid.distance
        corner = centred(self.samples, grid.period / grid.image)[0] - self.x[0]
        shift = np.exp(2j * np.pi * self.frequency * corner) / grid.field
        transfer = self._on(self._transfer(self.frequency, travel) * shift)
        field = pupil * torch.outer(transfer, transfer)
        # Each transform is cut to the frame at once, which spares most of the second one.
        for _ in "yx":
            field = torch.fft.ifft(self._turned(field, grid.image), norm="forward")
            field = field[..., : self.samples]
        intensity = torch.addcmul(field.real.square(), field.imag, field.imag)
        for axis in (-2, -1):
            windows = intensity.unfold(axis, len(self.taps), grid.per_pixel)
            intensity = windows[..., 0] * self.taps[0]
            for index, tap in enumerate(self.taps[1:], 1):
                intensity.add_(windows[..., index], alpha=tap)
        return intensity.contiguous()
