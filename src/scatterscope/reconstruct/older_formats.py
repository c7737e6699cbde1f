"""Models in earlier file formats.

Format 1 held training objects, frames and conditions. Formats 1 and 2 held each blend's shares by
position, for exactly three members, and nothing by which to screen a live frame.
"""

from typing import Any

import torch

from scatterscope.reconstruct import familiarity
from scatterscope.reconstruct.conditions import concealed
from scatterscope.reconstruct.familiarity import Familiarity
from scatterscope.reconstruct.features import ENVELOPE

_SHARE_ORDER = ("spectrum", "unet", "ridge")


class RememberedFrames(Familiarity):
    """Likeness is the correlation with the nearest of the training's frames themselves."""

    def __init__(self, has_optics: bool) -> None:
        super().__init__()
        self.has_optics = has_optics

    def likeness(self, small: torch.Tensor) -> torch.Tensor:
        return (familiarity.pattern(small) @ self.patterns.T).amax(1)

    def shareable(self) -> Familiarity:
        """A summary of the frames, with limits from the fifth of them that it first leaves out."""
        summary, held_out = Familiarity(), torch.arange(len(self.patterns)) % 5 == 0
        rows = min(familiarity.ROWS, max(1, len(self.patterns) // 8))
        basis = familiarity.principal_patterns(self.patterns[~held_out], rows)
        likeness = (self.patterns[held_out] @ basis.T).square().sum(1)
        limits = familiarity.likeness_limits(likeness, any_medium=bool(self.limits[1] == -1))
        summary.patterns = familiarity.principal_patterns(self.patterns, rows)
        summary.textures = familiarity.typical_textures(self.textures, rows)
        distances = torch.cdist(self.textures, summary.textures).amin(1)
        usual = familiarity.strangeness_limits(distances)
        limits += self.limits[3:].tolist() if self.has_optics else usual
        summary.limits = self.limits.new_tensor(limits)
        return summary


def migrate(
    version: int, settings: dict[str, Any], weights: dict[str, torch.Tensor]
) -> Familiarity:
    """Bring a file's contents to today's layout, in place. Its answers stay as they were."""
    if version < 3:
        if "spectrum" in settings["members"]:
            weights["members.spectrum.usual_envelope"] = torch.zeros(ENVELOPE**2)
            weights["members.spectrum.tilt_rate"] = torch.zeros(2, 2)
        settings["usual_frames"], settings["shares"] = None, {}
        for blend in ("seen", "unseen"):
            shares = zip(_SHARE_ORDER, weights.pop(f"{blend}.shares").tolist(), strict=True)
            settings["shares"][blend] = {name: share for name, share in shares if share > 0}
    return _from_first_format(settings, weights) if version == 1 else Familiarity()


def _from_first_format(settings: dict[str, Any], weights: dict[str, torch.Tensor]) -> Familiarity:
    experience, has_optics = settings["experience"], "spectrum" in settings["members"]
    experience["conditions"] = [
        {name: concealed(value) for name, value in row.items()} for row in experience["conditions"]
    ]
    limits = weights["familiarity.limits"]
    weights["familiarity.limits"] = torch.cat([limits[:2], torch.zeros(1), limits[2:]])
    weights |= {f"{blend}.blur": torch.tensor(0.0) for blend in ("seen", "unseen")}
    if has_optics:
        del weights["members.spectrum.pool"]
        added = {
            "freedom": torch.empty(0),
            "place_error": torch.empty(0),
            "scatter": torch.tensor(1.0),
        }
        weights |= {f"members.spectrum.{name}": value for name, value in added.items()}
    return RememberedFrames(has_optics)
