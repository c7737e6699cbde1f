"""Whether a frame resembles those that a model was trained on."""

import torch
import torch.nn.functional as F
from torch import nn

from scatterscope.reconstruct.features import Features, log_shape
from scatterscope.reconstruct.objects import resize, standardised

#: Frames remembered from one training.
REMEMBERED = 512


def pattern(features: Features) -> torch.Tensor:
    """The speckle less its envelope, at unit length. It changes with the medium."""
    side = min(64, features["small"].shape[1])
    small = resize(features["small"], (side, side))
    return standardised(small - F.avg_pool2d(small, 7, 1, 3, count_include_pad=False))


def statistics(features: Features) -> torch.Tensor:
    """The coarse shape of the spectra. It changes with the optics and the kind of object."""
    if "spectra" in features:
        power = features["spectra"].exp().mean(1)
    else:
        power = (
            torch.fft.rfft2(standardised(features["small"]).view_as(features["small"])).abs() ** 2
        )
    return log_shape(F.adaptive_avg_pool2d(torch.fft.fftshift(power, 1), (12, 6))).flatten(1)


class Familiarity(nn.Module):
    """Nearest neighbours among remembered frames, against limits set on held-out ones.

    `limits` holds the pattern correlation above which a medium counts as seen, the one below
    which a model that needs a seen medium is lost, and the largest usual distance in statistics.
    """

    patterns: torch.Tensor
    statistics: torch.Tensor
    limits: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("patterns", "statistics", "limits"):
            self.register_buffer(name, torch.empty(0))

    def remember(self, features: Features, keep: bool) -> None:
        """Add these frames, or replace the earlier ones. Synthetic ones have no pattern."""
        for name, describe in (("patterns", pattern), ("statistics", statistics)):
            if name == "statistics" or "small" in features:
                earlier = [getattr(self, name)[-4 * REMEMBERED :]] * keep
                setattr(self, name, torch.cat([*earlier, describe(features)]))

    def _measure(self, features: Features) -> tuple[torch.Tensor, torch.Tensor]:
        likeness = (pattern(features) @ self.patterns.T).amax(1)
        return likeness, torch.cdist(statistics(features), self.statistics).amin(1)

    def set_limits(self, held_out: Features, seen_medium: torch.Tensor, any_medium: bool) -> None:
        """`any_medium` says that the model is known to work through media that it has not seen."""
        likeness, distance = self._measure(held_out)
        likeness = likeness[seen_medium] if seen_medium.any() else likeness.new_ones(1)
        lost = -1.0 if any_medium else 0.6 * likeness.quantile(0.02)
        usual = max(1.5 * distance.quantile(0.98), 2.5 * distance.median())
        self.limits = distance.new_tensor([likeness.quantile(0.05), lost, usual])

    def forward(self, features: Features) -> tuple[torch.Tensor, torch.Tensor]:
        """For each frame: whether its medium was seen, and whether it is outside the training."""
        likeness, distance = self._measure(features)
        seen, lost, usual = self.limits
        return likeness >= seen, (likeness < lost) | (distance > usual)
