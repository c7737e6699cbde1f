"""Whether a frame resembles those that a model was trained on."""

import torch
import torch.nn.functional as F
from torch import nn

from scatterscope.reconstruct.features import log_shape
from scatterscope.reconstruct.objects import resize, standardised

#: Frames remembered from one training, and from all refreshes together.
REMEMBERED, MOST_REMEMBERED = 512, 2048


def _pattern(small: torch.Tensor) -> torch.Tensor:
    """The speckle less its envelope, at unit length. It changes with the medium."""
    small = resize(small, (min(64, small.shape[1]),) * 2)
    return standardised(small - F.avg_pool2d(small, 7, 1, 3, count_include_pad=False))


def _texture(small: torch.Tensor) -> torch.Tensor:
    """The coarse shape of the spectrum. It changes with the optics, and little with the medium."""
    power = torch.fft.rfft2(standardised(small).view_as(small)).abs().square()
    return log_shape(F.adaptive_avg_pool2d(torch.fft.fftshift(power, 1), (12, 6))).flatten(1)


class Familiarity(nn.Module):
    """Nearest neighbours among remembered small frames, against limits set on held-out ones.

    `limits` holds the pattern correlation above which a medium counts as seen, the one below
    which a model that needs a seen medium is lost, the largest usual strangeness, and the
    strangeness that few frames exceed.
    """

    patterns: torch.Tensor
    textures: torch.Tensor
    limits: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("patterns", "textures", "limits"):
            self.register_buffer(name, torch.empty(0))

    def remember(self, small: torch.Tensor, earlier: "Familiarity | None") -> None:
        """Remember these frames, and those that `earlier` does."""
        for name, describe in (("patterns", _pattern), ("textures", _texture)):
            kept = [] if earlier is None else [getattr(earlier, name).to(small)]
            setattr(self, name, torch.cat([*kept, describe(small)])[-MOST_REMEMBERED:])

    def strangeness(self, small: torch.Tensor) -> torch.Tensor:
        """For a model with no forward model to ask: the distance to the nearest texture."""
        return torch.cdist(_texture(small), self.textures).amin(1)

    def set_limits(
        self, small: torch.Tensor, strangeness: torch.Tensor, seen: torch.Tensor, any_medium: bool
    ) -> None:
        """From held-out frames. `any_medium` says that the model works through unseen media."""
        likeness = self._likeness(small[seen]) if seen.any() else small.new_ones(1)
        lost = -1.0 if any_medium else 0.6 * likeness.quantile(0.02)
        usual = max(1.5 * strangeness.quantile(0.98), 2.5 * strangeness.median())
        rare = max(strangeness.quantile(0.95), 1.3 * strangeness.median())
        self.limits = small.new_tensor([likeness.quantile(0.05), lost, usual, rare])

    def _likeness(self, small: torch.Tensor) -> torch.Tensor:
        return (_pattern(small) @ self.patterns.T).amax(1)

    def forward(self, small: torch.Tensor, strangeness: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """For each frame: whether its medium was seen, and whether it is outside or unusual."""
        likeness, (seen, lost, usual, rare) = self._likeness(small), self.limits
        return likeness >= seen, (likeness < lost) | (strangeness > usual), strangeness > rare
