"""A reflecting target behind a flowing medium, after Starshynov et al.

The field in the lens's pupil, at spatial frequency f and with the target at θ, is

    E(f) = P(f) [ exp(−2πi f·θ) (ballistic + scattered by the target) + backscatter + static ].

The pupil passes a few hundred modes, so the whole model lives on those. Positions are phase ramps,
which are exact at any fraction of a pixel, and pixels or bins integrate the intensity exactly.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.fft import next_fast_len

from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError, require_choice, require_range
from scatterscope.simulate.camera import Camera
from scatterscope.simulate.medium import STATIC_SHARE, Flow, Shares, paper_brightness

#: The pitch of the paper's micromirrors, in µm.
MIRROR = 13.7

_ARM = np.arange(16) // 5 == 1
_ARM[10] = True
#: Each built-in target's amplitude reflectance, and its width in the paper.
TARGETS = {
    "square": (np.ones((1, 1)), 5 * MIRROR),
    "cross": ((_ARM[:, None] | _ARM).astype(float), 8 * MIRROR),
}

#: The pupil 1 − (f/cutoff)² gives speckle whose grain is this over the cutoff.
_GRAIN_TIMES_CUTOFF = 0.7364
_MAX_MODES = 2049


@dataclass(frozen=True, eq=False)
class TargetBench:
    """The bench's settings. The defaults are the paper's, so a `thickness` alone is a preset.

    Attributes:
        thickness: The medium's optical thickness b: one pass leaves exp(−b) of the light
            unscattered. The paper's are 0, 1.7, 2.5, 3.3, 4.2 and 5.
        target: square, cross, or an image of the target's amplitude reflectance.
        target_size: The target's longer side in µm. Default: 68.5, or 109.6 for the cross.
        shape: The frame's rows and columns, in unbinned pixels.
        pixel_size: The camera's pixel pitch in µm.
        magnification: The magnification from the target to the camera.
        grain: The size of a speckle in pixels: the full width at half height of the
            autocovariance.
        brightness: The mean counts on a wide mirror, without halo and offset. Default: the paper's.
        vibration: The standard deviation of the target's position along x and y, in µm.
        correlation: How far the flowing speckle of one frame correlates with the next one's.
        static_share: The share of the medium's backscatter that does not flow.
        static_frames: The frames over which that static speckle's correlation falls to 1/e.
        static_seed: Chooses the static speckle, which is the same whatever the main seed.
    """

    thickness: float = 2.5
    target: str | np.ndarray = "square"
    target_size: float | None = None
    shape: tuple[int, int] = (128, 128)
    pixel_size: float = 6.5
    magnification: float = 2.9
    grain: float = 8.0
    brightness: float | None = None
    vibration: float = 0.5
    correlation: float = 0.16
    static_share: float = STATIC_SHARE
    static_frames: float = 100_000.0
    static_seed: int = 0
    camera: Camera = field(default_factory=Camera)

    def __post_init__(self) -> None:
        require_range("thickness", self.thickness, 0, 20)
        for length in self.shape:
            require_range("frame size", length, 4, 2048)
        require_range("pixel size", self.pixel_size, 0, exclusive=True)
        require_range("magnification", self.magnification, 0, exclusive=True)
        if isinstance(self.target, str):
            require_choice("target", self.target, TARGETS)
        elif not (self.target.ndim == 2 and 0 <= self.target.min() <= self.target.max() <= 1):
            raise InputError("The target must be one (row, column) image with values from 0 to 1.")
        field_of_view = max(self.shape) * self.pitch
        require_range("target size (µm)", self.width, 0, field_of_view, exclusive=True)
        finest = max(1, 2 * _GRAIN_TIMES_CUTOFF * self.period / (_MAX_MODES - 1))
        require_range("grain (px)", self.grain, finest, max(self.shape) / 2)
        if self.brightness is not None:
            require_range("brightness", self.brightness, 0, 1e9, exclusive=True)
        require_range("vibration (µm)", self.vibration, 0, field_of_view / 10)
        require_range("correlation", self.correlation, 0, 1)
        require_range("static share", self.static_share, 0, 1)
        require_range("static frames", self.static_frames, 1)
        require_range("static seed", self.static_seed, 0, 2**32 - 1)

    @property
    def pitch(self) -> float:
        """One unbinned pixel, in µm at the target."""
        return self.pixel_size / self.magnification

    @property
    def width(self) -> float:
        """The target's longer side in µm."""
        if self.target_size is not None:
            return self.target_size
        return TARGETS[self.target if isinstance(self.target, str) else "square"][1]

    @property
    def period(self) -> float:
        """The model repeats after this many pixels: enough to keep the copies' light away."""
        spread = (self.width / 2 + 2 * Shares.at(self.thickness).halo_width) / self.pitch
        # The least margin keeps the modes, and so the static speckle, alike for usual targets.
        return max(self.shape) + max(spread + self.grain, max(self.shape) * 0.6)

    def frames(
        self,
        positions: int | ArrayLike,
        *,
        bin: int = 1,
        times: ArrayLike | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
    ) -> np.ndarray:
        """Camera frames as (frame, row, column): uint16 counts, or float32 means of bins.

        Args:
            positions: One (x, y) for each frame, in unbinned pixels from the frame's centre.
                NaN hides the target. A number gives that many frames of a centred target.
            bin: Average bin × bin pixels, which is much faster than binning afterwards.
            times: The frames' rising indices in the acquisition; 0, 1, 2, … by default.
        """
        blocks = self.stream(positions, bin=bin, times=times, seed=seed, device=device)
        return np.concatenate(list(blocks))

    def stream(
        self,
        positions: int | ArrayLike,
        *,
        bin: int = 1,
        times: ArrayLike | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
    ) -> Iterator[np.ndarray]:
        """The frames of `frames`, a block at a time."""
        require_choice("bin", bin, [k for k in range(1, 65) if not np.mod(self.shape, k).any()])
        where = self._checked(positions)
        when = np.arange(len(where), dtype=float) if times is None else np.array(times, float)
        if when.shape != (len(where),) or not (np.diff(when) > 0).all():
            raise InputError(f"times must be {len(where)} rising numbers, one for each frame.")
        model = TargetModel(self, torch.Generator(resolve_device(device)).manual_seed(seed))
        blocks = (slice(start, start + model.block) for start in range(0, len(where), model.block))
        return (
            model.record(torch.tensor(where[part]), torch.tensor(when[part]), bin)
            for part in blocks
        )

    def _checked(self, positions: int | ArrayLike) -> np.ndarray:
        if isinstance(positions, int | np.integer):
            require_range("frames", int(positions), 1)
            return np.zeros((positions, 2))
        where = checked_positions(positions)
        for name, values, length in zip("xy", where.T, self.shape[::-1], strict=True):
            furthest = values[np.abs(np.nan_to_num(values)).argmax()]
            if not np.isnan(furthest):
                require_range(f"the target's {name} (px)", furthest, -length / 2, length / 2)
        return where


def checked_positions(positions: ArrayLike) -> np.ndarray:
    """Positions as a (frame, 2) array."""
    where = np.asarray(positions).astype(float)
    if where.ndim != 2 or where.shape[1] != 2 or not len(where):
        raise InputError(f"positions must have the shape (frame, 2), but has {where.shape}.")
    return where


class TargetModel:
    """The bench's fields on the pupil's modes, in √counts, and the state of its flow."""

    def __init__(self, bench: TargetBench, generator: torch.Generator) -> None:
        self.bench, self.generator = bench, generator
        cutoff = _GRAIN_TIMES_CUTOFF / bench.grain
        highest = math.floor(cutoff * bench.period)
        self.frequency = np.arange(-highest, highest + 1) / bench.period
        radius = np.hypot(self.frequency[:, None], self.frequency)
        pupil = np.clip(1 - (radius / cutoff) ** 2, 0, None)
        speckle = pupil / np.linalg.norm(pupil)

        shares = Shares.at(bench.thickness)
        brightness = bench.brightness or paper_brightness(bench.thickness)
        counts = brightness / (shares.ballistic + shares.speckled + shares.backscatter)
        image = TARGETS[bench.target][0] if isinstance(bench.target, str) else bench.target
        blur = np.exp(-2 * (np.pi * radius * shares.halo_width / bench.pitch) ** 2)
        taper = np.hanning(len(pupil) + 2)[1:-1]
        lit = self._spectrum(image**2) * (shares.speckled + shares.halo * blur)
        lit = np.fft.ifft2(np.fft.ifftshift(lit * np.outer(taper, taper)), norm="forward").real
        random = np.random.default_rng(bench.static_seed)
        static = random.normal(size=(*pupil.shape, 2)) @ [1, 1j] / math.sqrt(2)
        floor = counts * shares.backscatter

        self.ballistic = self._on(
            math.sqrt(counts * shares.ballistic) * pupil * self._spectrum(image)
        )
        #: The amplitude of the target's scattered light, as independent sources around it.
        self.sources = self._on(np.sqrt(counts * lit.clip(0)))
        self.speckle = self._on(speckle)
        self.backscatter = self._on(math.sqrt(floor * (1 - bench.static_share)) * speckle)
        self.static = self._on(math.sqrt(floor * bench.static_share) * speckle * static)
        #: Each static mode turns at a rate of its own, in radians per frame.
        self.static_rates = self._on(random.normal(size=pupil.shape) / bench.static_frames)
        # Of the correlation that the frames show, the static speckle gives its share squared.
        memory = math.sqrt(max(0, bench.correlation - bench.static_share**2))
        memory = min(1, memory / max(1 - bench.static_share, 1e-9))
        self.flow = Flow((2, *pupil.shape), memory, generator)
        #: Intensity has twice the field's bandwidth, and is held without loss on this grid.
        self.grid = next_fast_len(4 * highest + 1)
        self.block = min(64, max(1, 2**20 // max(self.grid, *bench.shape) ** 2))
        self._integrators: dict[int, list[torch.Tensor]] = {}

    def _on(self, values: np.ndarray) -> torch.Tensor:
        dtype = torch.complex64 if np.iscomplexobj(values) else torch.float32
        return torch.as_tensor(values, dtype=dtype, device=self.generator.device)

    def _spectrum(self, image: np.ndarray) -> np.ndarray:
        """The Fourier coefficients of a centred image of square tiles."""
        tile = self.bench.width / self.bench.pitch / max(image.shape)
        weight = np.sinc(self.frequency * tile)[:, None] * tile / self.bench.period
        rows, columns = (
            weight * np.exp(-2j * np.pi * np.outer(self.frequency, _centres(count) * tile))
            for count in image.shape
        )
        return rows @ image @ columns.T

    def intensity(self, positions: torch.Tensor, times: torch.Tensor) -> torch.Tensor:
        """The light on the model's grid, with the target at `positions` (NaN for none)."""
        noise = self.flow.advance(times)
        device = noise.device
        draws = torch.randn(len(times), 3, generator=self.generator, device=device)
        shown = ~positions.isnan().any(1).to(device)
        shaken = positions.nan_to_num().to(draws) + draws[:, :2] * (
            self.bench.vibration / self.bench.pitch
        )
        ramps = _phasor(shaken[..., None] * self._on(-2 * np.pi * self.frequency))
        scattered = torch.fft.fft2(noise[:, 0] * self.sources, norm="ortho")
        modes = torch.addcmul(self.ballistic, scattered, self.speckle)
        modes *= (ramps[:, 1] * shown[:, None])[:, :, None]
        modes *= ramps[:, 0, None, :]
        modes.addcmul_(noise[:, 1], self.backscatter)
        # Axial vibration of many wavelengths scrambles the phase between target and static light.
        phase = times.to(draws)[:, None, None] * self.static_rates + 10 * draws[:, 2, None, None]
        modes.addcmul_(_phasor(phase), self.static)
        field = torch.fft.ifft2(modes, s=(self.grid, self.grid), norm="forward")
        return torch.addcmul(field.real.square(), field.imag, field.imag)

    def integrate(self, intensity: torch.Tensor, bin: int) -> torch.Tensor:
        """The mean of `intensity` over each bin of the frame."""
        if bin not in self._integrators:
            frequency = np.fft.fftfreq(self.grid, self.bench.period / self.grid)
            waves = (
                np.exp(2j * np.pi * np.outer(_centres(length // bin) * bin, frequency))
                for length in self.bench.shape
            )
            self._integrators[bin] = [
                self._on(np.fft.fft(wave * np.sinc(frequency * bin), norm="forward").real.copy())
                for wave in waves
            ]
        rows, columns = self._integrators[bin]
        return rows @ (intensity @ columns.T)

    def record(self, positions: torch.Tensor, times: torch.Tensor, bin: int) -> np.ndarray:
        """One block of camera frames."""
        camera, intensity = self.bench.camera, self.intensity(positions, times)
        light = self.integrate(intensity, bin)
        if bin == 1:
            return camera.expose(light, self.generator).cpu().numpy().astype(np.uint16)
        frames = camera.expose_binned(light, bin**2, self.generator)
        # Pixels clip before they are binned. A peak between grid points is under 1.3 times higher.
        risky = camera.may_clip(1.3 * intensity.amax((1, 2)))
        if risky.any():
            pixels = camera.expose(self.integrate(intensity[risky], 1), self.generator)
            frames[risky] = torch.nn.functional.avg_pool2d(pixels, bin)
        return frames.cpu().numpy()


def _centres(count: int) -> np.ndarray:
    return np.arange(count) - (count - 1) / 2


def _phasor(phase: torch.Tensor) -> torch.Tensor:
    # Several times faster than torch.polar, which is not vectorised on CPUs.
    return torch.complex(phase.cos(), phase.sin())
