"""Whether a frame resembles those that a model was trained on."""

import torch
import torch.nn.functional as F
from torch import nn

from scatterscope.reconstruct.features import log_shape
from scatterscope.reconstruct.objects import resize, standardised

#: Frames that one training summarises.
SUMMARISED = 1024
#: Rows of a summary from one training, and from all refreshes together.
ROWS, MOST_ROWS = 128, 512
#: Different objects to each row, so that no frame can be read back from a summary.
OBJECTS_A_ROW = 4


def pattern(small: torch.Tensor) -> torch.Tensor:
    """The speckle less its envelope, at unit length. It changes with the medium."""
    small = resize(small, (min(64, small.shape[1]),) * 2)
    return standardised(small - F.avg_pool2d(small, 7, 1, 3, count_include_pad=False))


def texture(small: torch.Tensor) -> torch.Tensor:
    """The coarse shape of the spectrum. It changes with the optics, and little with the medium."""
    power = torch.fft.rfft2(standardised(small).view_as(small)).abs().square()
    return log_shape(F.adaptive_avg_pool2d(torch.fft.fftshift(power, 1), (12, 6))).flatten(1)


def principal_patterns(patterns: torch.Tensor, rows: int) -> torch.Tensor:
    """The `rows` orthonormal directions that hold the most of `patterns`."""
    mixtures = torch.linalg.eigh(patterns @ patterns.T).eigenvectors[:, -rows:]
    return torch.linalg.qr(patterns.T @ mixtures).Q.T.contiguous()


def typical_textures(textures: torch.Tensor, rows: int) -> torch.Tensor:
    """The means of `rows` groups of like textures."""
    axis = principal_patterns(textures - textures.mean(0), 1)[0]
    return torch.stack(
        [g.mean(0) for g in textures[(textures @ axis).argsort()].tensor_split(rows)]
    )


def likeness_limits(likeness: torch.Tensor, any_medium: bool) -> list[float]:
    """From held-out frames of a seen medium: the limits "seen", "lost" and "doubted"."""
    low, seen, doubted = likeness.quantile(likeness.new_tensor([0.02, 0.05, 0.2])).tolist()
    # A model that reads the pattern itself is lost about where ordinary frames end.
    mean, spread = float(likeness.mean()), float(likeness.std(correction=0))
    lost = min(low, mean - (2.2 + 8 / len(likeness)) * spread, 0.99 * mean)
    return [seen, -1.0, 0.0] if any_medium else [seen, lost, doubted]


def strangeness_limits(strangeness: torch.Tensor) -> list[float]:
    """From held-out frames: the largest usual strangeness, and one that few frames exceed."""
    median, high, highest = strangeness.quantile(strangeness.new_tensor([0.5, 0.95, 0.98])).tolist()
    return [max(1.5 * highest, 2.5 * median), max(high, 1.3 * median)]


class Familiarity(nn.Module):
    """Summaries of the training's small frames, and limits set on held-out ones.

    A frame's likeness is the share of its pattern that the training's principal `patterns` hold.
    It falls when the medium changes, and when the object lights what no training object did.
    `limits` holds `likeness_limits` and then `strangeness_limits`.
    """

    patterns: torch.Tensor
    textures: torch.Tensor
    limits: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("patterns", "textures", "limits"):
            self.register_buffer(name, torch.empty(0))

    def shareable(self) -> "Familiarity":
        """The same, if it holds no frame."""
        return self

    def summarise(self, small: torch.Tensor, objects: int, earlier: "Familiarity | None") -> None:
        """Summarise these frames of so many different `objects`, beside those of `earlier`."""
        rows = min(ROWS, max(1, objects // OBJECTS_A_ROW))
        self.patterns = principal_patterns(pattern(small), rows)
        self.textures = typical_textures(texture(small), rows)
        if earlier is not None:
            joined = torch.cat([self.patterns, earlier.patterns.to(small)])
            self.patterns = torch.linalg.qr(joined[: min(MOST_ROWS, joined.shape[1] // 2)].T).Q.T
            self.textures = torch.cat([self.textures, earlier.textures.to(small)])[:MOST_ROWS]

    def strangeness(self, small: torch.Tensor) -> torch.Tensor:
        """For a model with no forward model to ask: the distance to the nearest texture."""
        return torch.cdist(texture(small), self.textures).amin(1)

    def likeness(self, small: torch.Tensor) -> torch.Tensor:
        return (pattern(small) @ self.patterns.T).square().sum(1)

    def set_limits(
        self, small: torch.Tensor, strangeness: torch.Tensor, seen: torch.Tensor, any_medium: bool
    ) -> None:
        """From held-out frames. `any_medium` says that the model works through unseen media."""
        likeness = self.likeness(small[seen]) if seen.any() else small.new_ones(1)
        limits = likeness_limits(likeness, any_medium) + strangeness_limits(strangeness)
        self.limits = small.new_tensor(limits)

    def admit(self, small: torch.Tensor) -> None:
        """After a refresh, widen the limits on likeness to its held-out frames."""
        new = likeness_limits(self.likeness(small), any_medium=bool(self.limits[1] == -1))
        self.limits[:3] = self.limits[:3].minimum(small.new_tensor(new))

    def trust(self, small: torch.Tensor) -> torch.Tensor:
        """The factor on each frame's confidence: an answer has only what the patterns hold."""
        if self.limits[2] <= 0:
            return small.new_ones(len(small))
        return (self.likeness(small) / self.limits[2]).clamp(max=1).sqrt()

    def forward(self, small: torch.Tensor, strangeness: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """For each frame: whether its medium was seen, and whether it is outside or unusual."""
        likeness, (seen, lost, _, usual, rare) = self.likeness(small), self.limits
        return likeness >= seen, (likeness < lost) | (strangeness > usual), strangeness > rare
