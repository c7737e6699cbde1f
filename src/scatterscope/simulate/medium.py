"""How a turbid medium divides the light of a target that is lit and seen through it."""

import math
from dataclasses import dataclass

import torch

#: The optical thicknesses of Starshynov et al., doi:10.1038/s41566-025-01657-6.
THICKNESSES = (0.0, 1.7, 2.5, 3.3, 4.2, 5.0)

# Fitted to the mean, floor and contrast of the frames that it shows, at b = 1.7 and 5.
SCATTERED_IN = 3.8e-4
SCATTERED_OUT = 1.02e-2
BACKSCATTER = 2.85e-5
BRIGHTNESS = (20_500.0, 3_100.0)

# Assumed: the paper gives no figure for these.
STATIC_SHARE = 0.15
HALO_STEP = 25.0


@dataclass(frozen=True)
class Shares:
    """Intensities in the image of a wide mirror, with 1 for the same mirror and no medium."""

    ballistic: float
    speckled: float
    halo: float
    backscatter: float
    halo_width: float

    @classmethod
    def at(cls, thickness: float) -> "Shares":
        """Each of the two passes leaves exp(−b) unscattered, so the ballistic share is exp(−2b).

        Light scattered on the way in lights the target with speckle. Light scattered on the way
        out forms a halo, whose width in µm grows as √b, like a random walk. The medium's own
        backscatter grows with the share that is scattered at all.
        """
        direct = math.exp(-thickness)
        diffuse = SCATTERED_IN * (1 - direct)
        return cls(
            ballistic=direct**2,
            speckled=diffuse * direct,
            halo=(direct + diffuse) * SCATTERED_OUT * (1 - direct),
            backscatter=BACKSCATTER * (1 - direct),
            halo_width=HALO_STEP * math.sqrt(thickness),
        )


def paper_brightness(thickness: float) -> float:
    """The paper's light level in counts: geometric from b = 1.7 to 5, and constant beyond."""
    thin, thick = BRIGHTNESS
    return thin * (thick / thin) ** min(max((thickness - 1.7) / (5 - 1.7), 0), 1)


class Flow:
    """Unit complex Gaussian noise whose correlation is `memory` to the power of the time lag."""

    def __init__(self, shape: tuple[int, ...], memory: float, generator: torch.Generator) -> None:
        self._shape, self._memory, self._generator = shape, memory, generator
        self._state = torch.zeros(2 * math.prod(shape), device=generator.device)
        self._time = torch.tensor([-math.inf], dtype=torch.float64)

    def advance(self, times: torch.Tensor) -> torch.Tensor:
        """The noise at `times`, which rise and follow those of the call before."""
        known = torch.cat([self._time, times])
        # The autoregression z(t) = ρ z(t−1) + √(1−ρ²) w(t), unrolled into one matrix product.
        weights = (self._memory ** (times[:, None] - known).clamp(min=0)).tril(1)
        weights[:, 1:] *= ((1 - self._memory ** (2 * known.diff())) / 2).sqrt()
        weights[weights < 1e-7] = 0  # Subnormal numbers would slow the product tenfold.
        noise = self._state.new_empty(len(known), len(self._state))
        noise[0] = self._state
        noise[1:].normal_(generator=self._generator)
        noise = weights.to(noise) @ noise
        self._state, self._time = noise[-1].clone(), times[-1:]
        return torch.view_as_complex(noise.view(len(times), *self._shape, 2))
