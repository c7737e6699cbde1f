"""A camera: light in, noisy counts out."""

from dataclasses import dataclass

import torch

from scatterscope.core.errors import require_range

#: Above this many electrons the Poisson law's skewness is under 0.08, and a Gaussian stands in.
_GAUSSIAN_ABOVE = 200.0


@dataclass(frozen=True)
class Camera:
    """The defaults are those of a typical 16-bit scientific CMOS camera.

    Attributes:
        gain: The electrons in one count.
        read_noise: The rms noise of reading a pixel, in electrons.
        offset: The counts in the dark.
        bits: The converter's depth. Counts saturate at 2^bits − 1.
    """

    gain: float = 0.5
    read_noise: float = 1.2
    offset: float = 100.0
    bits: int = 16

    def __post_init__(self) -> None:
        require_range("gain", self.gain, 1e-3, 1e6)
        require_range("read noise", self.read_noise, 0, 1e6)
        require_range("bits", self.bits, 1, 16)
        require_range("offset", self.offset, 0, self.saturation - 1)

    @property
    def saturation(self) -> int:
        """The highest count."""
        return 2**self.bits - 1

    def expose(self, light: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """Whole counts, from the mean `light` of each pixel in counts above the offset."""
        counts = self._noisy(light, 1, self.read_noise**2, generator)
        return counts.round_().clamp_(0, self.saturation)

    def expose_binned(
        self, light: torch.Tensor, pixels: int, generator: torch.Generator
    ) -> torch.Tensor:
        """The mean count of bins of `pixels` pixels, none of which clips, from their mean light."""
        rounding = self.gain**2 / 12
        return self._noisy(light, pixels, self.read_noise**2 + rounding, generator)

    def may_clip(self, brightest: torch.Tensor) -> torch.Tensor:
        """Whether a frame whose `brightest` pixel has this light can reach either end."""
        noise = (brightest / self.gain + (self.read_noise / self.gain) ** 2).sqrt()
        dark = self.offset * self.gain < 4 * self.read_noise
        return (self.offset + brightest + 5 * noise > self.saturation) | dark

    def _noisy(
        self, light: torch.Tensor, pixels: int, read_variance: float, generator: torch.Generator
    ) -> torch.Tensor:
        electrons = (light * (self.gain * pixels)).clamp_(min=0)
        variance = electrons + read_variance * pixels
        faint = (electrons.view(-1) < _GAUSSIAN_ABOVE).nonzero().view(-1)
        electrons.view(-1)[faint] = torch.poisson(electrons.view(-1)[faint], generator)
        variance.view(-1)[faint] = read_variance * pixels
        noise = torch.randn(light.shape, generator=generator, device=light.device)
        electrons.addcmul_(noise, variance.sqrt_())
        return electrons.div_(self.gain * pixels).add_(self.offset)
