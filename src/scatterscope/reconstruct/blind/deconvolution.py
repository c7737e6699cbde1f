"""Incoherent light within the memory effect: the frame is the object convolved with one speckle.

The frame's spectrum gives the modulus of the object's. The phase comes from the speckle's own
statistics: its grains are bright and rare, so it is skewed, and any wrong phase blurs that skewness
away. The phase that restores the most is found by iterating

    s = the whitened frame with the phase taken out,    phase ← that of (whitened frame ⋆ s²).

Unlike the autocorrelation, this tells which way up the object is.
"""

import math
from functools import cached_property

import torch

from scatterscope.reconstruct.blind.images import framed
from scatterscope.reconstruct.blind.speckle import (
    Pair,
    Speckle,
    fast_size,
    frequencies,
    middle,
    nearby,
    offsets,
    taper,
)
from scatterscope.reconstruct.objects import Shape, power_of

#: The grid's side over the object's, which leaves room for the autocorrelation and a taper.
ROOM = 2.4
MOST_CELLS = 128
#: A frame of more cells than this, and of over ten grids a side, is cropped: more adds little.
ENOUGH_CELLS = 700**2
#: A GPU must stop to tell whether the iteration has settled, so it is asked this seldom.
STEPS_BETWEEN_LOOKS = 8


def unit(modes: torch.Tensor) -> torch.Tensor:
    """The phases alone, as numbers of modulus 1."""
    return modes * power_of(modes).add_(1e-30).rsqrt_()


class Deconvolution:
    """One frame on the grid of an object of `extent` pixels. A phase is a half spectrum on it."""

    def __init__(self, speckle: Speckle, extent: Pair, most_cells: int = MOST_CELLS) -> None:
        self.extent, self.device, band = extent, speckle.device, speckle.band(2e-4)
        self.band = max(speckle.band(4e-3))
        self.coarsened = most_cells < min(MOST_CELLS, 2 * max(band) * max(extent))
        band = (
            min(band[0], most_cells / max(extent) / 2),
            min(band[1], most_cells / max(extent) / 2),
        )
        reach = [min(math.ceil(ROOM / 2 * extent[n]), speckle.shape[n] // 4) for n in (0, 1)]
        rows, columns = (
            min(2 * lags, fast_size(max(16, 4.2 * lags * limit)))
            for lags, limit in zip(reach, band, strict=True)
        )
        self.grid: Shape = (rows, columns)
        self.cell: Pair = (2 * reach[0] / rows, 2 * reach[1] / columns)
        sharp, smooth = (speckle.spectrum((reach[0], reach[1]), flat) for flat in (0.75, 0.0))
        # The taper's side lobes dig false holes beside bright bins.
        smooth = torch.maximum(smooth, 0.25 * nearby(smooth.abs(), 3))
        sharp, smooth = (middle(p, *self.grid)[:, : columns // 2 + 1] for p in (sharp, smooth))
        down, right = frequencies(rows, columns, self.device)
        self.squared = down**2 + right**2
        radius = torch.hypot(down / self.cell[0], right / self.cell[1])
        self.modulus = (sharp - speckle.floor).clamp(0).sqrt()
        signal = (smooth - speckle.floor).clamp(0)
        self.clear = clear = signal / (signal + speckle.floor)
        # A speckle's spectrum falls about linearly to its band's edge.
        self.speckle_spectrum = (1 - radius / max(band)).clamp(0)
        # The envelope may have taken or added light at the lowest frequencies.
        self.trust = clear * (1 - torch.exp(-((4 * speckle.envelope_width * radius) ** 2)))
        self.trust[0, 0] = 0
        self.amplitude = clear * self.speckle_spectrum**0.7
        self._speckle, self._power = speckle, smooth + 0.1 * speckle.floor
        self._known_cells: dict[tuple[int, ...], tuple[torch.Tensor, torch.Tensor]] = {}

    @cached_property
    def image(self) -> torch.Tensor:
        """The whitened frame, in cells: it has the spectrum `amplitude`² in place of its own."""
        speckle, power = self._speckle, self._power
        rows, columns = (
            2 * round(n / c / 2) for n, c in zip(speckle.shape, self.cell, strict=True)
        )
        modes = speckle.modes[offsets(rows, self.device) % speckle.shape[0], : columns // 2 + 1]
        image = torch.fft.irfft2(modes, (rows, columns))
        keep = math.sqrt(ENOUGH_CELLS / image.numel())
        for axis, cells in enumerate(self.grid):
            if (length := max(round(keep * image.shape[axis]), 10 * cells)) < image.shape[axis]:
                image = image.narrow(axis, (image.shape[axis] - length) // 2, length)
        shape = (fast_size(image.shape[0]), fast_size(image.shape[1]))
        gain = self._spread(self.amplitude + 0j, shape).real
        gain *= self._spread(power.clamp(1e-30).log() + 0j, shape).real.mul(-0.5).exp()
        image = torch.fft.irfft2(torch.fft.rfft2(image, shape) * gain, shape)
        # One outlier would outweigh the skewness of all the rest.
        return (image / image.std().clamp(1e-30)).clamp(-5, 7)

    def _cells(self, shape: tuple[int, ...]) -> tuple[torch.Tensor, torch.Tensor]:
        """Where the grid's cells lie in an image of `shape`."""
        if shape not in self._known_cells:
            sides = zip(self.grid, shape, strict=True)
            rows, columns = (offsets(n, self.device) % m for n, m in sides)
            self._known_cells[shape] = rows[:, None], columns
        return self._known_cells[shape]

    def _spread(self, modes: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
        """A half spectrum of the grid, at the finer frequencies of an image of `shape`."""
        kernel = self.modulus.new_zeros(shape)
        kernel[self._cells(shape)] = torch.fft.irfft2(modes, self.grid)
        return torch.fft.rfft2(kernel)

    def window(self, width: float, flat: float = 0.7) -> torch.Tensor:
        """About the origin, reaching `width` times the object's extent to either side."""
        rows, columns = (
            taper(offsets(n, self.device) * ROOM / (width * n), flat) for n in self.grid
        )
        return torch.outer(rows, columns)

    def phase_of(self, image: torch.Tensor, cell: Pair) -> torch.Tensor:
        """The phase of an object whose pixels have the size `cell`."""
        return unit(torch.fft.rfft2(torch.fft.ifftshift(framed(image, cell, self.cell, self.grid))))

    def picture(self, phase: torch.Tensor) -> torch.Tensor:
        return torch.fft.irfft2(phase * self.modulus, self.grid)

    @cached_property
    def _catchment(self) -> torch.Tensor:
        return torch.fft.rfft2(self.window(0.65, 0).sqrt())

    def _centred(self, kernel: torch.Tensor, phase: torch.Tensor) -> torch.Tensor:
        """`kernel` under the shift that brings the most of the object's light into the window."""
        energy = torch.fft.rfft2(self.picture(phase).clamp(0).square())
        best = torch.fft.irfft2(energy * self._catchment, self.grid).argmax()
        for axis, shift in enumerate((best // self.grid[1], best % self.grid[1])):
            places = torch.arange(self.grid[axis], device=self.device) + shift
            kernel = kernel.index_select(axis, places % self.grid[axis])
        return kernel

    def iterate(
        self,
        phase: torch.Tensor,
        steps: int,
        width: float,
        *,
        ceiling: float = math.inf,
        positive: bool = False,
        part: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, float]:
        """The phase after up to `steps`, and the skewness that it restores.

        One bright spot with a faint rest is a false optimum, so the kernel can be cut at `ceiling`
        times its noise. `positive` drops the object's negative values at each step. With a `part`
        of the whitened image, the object stays where it is.
        """
        image = self.image if part is None else part
        shape, window = image.shape, self.window(width)
        modes, cells = torch.fft.rfft2(image), self._cells(shape)
        blur = torch.exp(-2 * math.pi**2 * self.squared)
        history, between = [], 1 if self.device.type == "cpu" else STEPS_BETWEEN_LOOKS
        for step in range(steps):
            speckle = torch.fft.irfft2(self._spread(phase, shape).conj() * modes, shape)
            squared = speckle.square()
            history.append((squared * speckle).mean() / squared.mean().clamp(1e-20) ** 1.5)
            kernel = torch.fft.irfft2(torch.fft.rfft2(squared).conj() * modes, shape)[cells]
            kernel /= 1.48 * kernel.abs().median().clamp(1e-30)
            if part is None and step % 2 == 0:
                kernel = self._centred(kernel, phase)
            # Parts of the kernel that do not stand out of its noise would only feed that noise.
            energy = torch.fft.irfft2(torch.fft.rfft2(kernel.square()) * blur, self.grid).square()
            kernel *= energy / (energy + 16)
            limit = kernel.max().mul(0.2).clamp(min=ceiling)
            phase = unit(torch.fft.rfft2(kernel.clamp(-limit, limit) * window))
            if positive:
                phase = unit(torch.fft.rfft2(self.picture(phase).clamp(0) * window))
            if step > 5 and (step + 1) % between == 0:
                last = torch.stack(history[-4:]).tolist()
                if max(last) - min(last) < 0.004 * last[-1]:
                    break
        return phase, float(history[-1])

    @cached_property
    def bare_skewness(self) -> float:
        """The skewness that a point's phases restore."""
        return float(self.image.pow(3).mean() / self.image.square().mean().clamp(1e-20) ** 1.5)

    def halves(self, phase: torch.Tensor, width: float) -> list[torch.Tensor]:
        """The phase as each half of the frame has it. What fitted only noise does not last."""
        axis = int(self.image.shape[1] / self.grid[1] > self.image.shape[0] / self.grid[0])
        return [self.iterate(phase, 8, width, part=h)[0] for h in self.image.chunk(2, axis)]

    def like_a_point(self, phase: torch.Tensor) -> float:
        """1 if the phases are a shifted point's."""
        fine = (2 * self.grid[0], 2 * self.grid[1])
        peaks = []
        for modes in (self.amplitude**2 * phase, self.amplitude**2 + 0j):
            padded = modes.new_zeros(fine[0], fine[1] // 2 + 1)
            padded[offsets(self.grid[0], self.device) % fine[0], : modes.shape[1]] = modes
            peaks.append(torch.fft.irfft2(padded, fine).max())
        return float(peaks[0] / peaks[1].clamp(1e-30))

    def finished(self, phase: torch.Tensor, width: float) -> torch.Tensor:
        """The centred object. Positivity fills in frequencies that the frame says little of."""
        measured = phase * self.modulus / (0.5 + 0.5 * self.speckle_spectrum).sqrt()
        window, image = self.window(width), torch.zeros(self.grid, device=self.device)
        for _ in range(30):
            modes = torch.fft.rfft2(image)
            image = torch.fft.irfft2(modes + self.trust * (measured - modes), self.grid)
            noise = 1.48 * torch.where(image < 0, -image, math.nan).nanmedian().nan_to_num()
            image = (image - noise).clamp_(0).mul_(window)
        return torch.fft.fftshift(image)

    def projected(self, generator: torch.Generator, count: int = 8) -> torch.Tensor:
        """Phases that suit the modulus and positivity, by hybrid input–output, the best first."""
        inside, steps, trust = self.window(0.5, 0.99) > 0, 250, self.trust.sqrt()
        guess = torch.rand(count, *self.grid, generator=generator, device=self.device) * inside
        for step in range(steps):
            modes = torch.fft.rfft2(guess)
            fitted = modes + trust * (unit(modes) * self.modulus - modes)
            fitted = torch.fft.irfft2(fitted, self.grid)
            outside = guess - (0.9 - 0.5 * step / steps) * fitted if step < steps - 10 else 0.0
            guess = torch.where(inside & (fitted > 0), fitted, outside)
        modes = torch.fft.rfft2(guess)
        misfit = (self.trust * (modes.abs() - self.modulus).square()).sum((1, 2))
        return unit(modes)[misfit.argsort()]
