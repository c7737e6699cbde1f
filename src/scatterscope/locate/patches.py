"""The pixels that training found not to show light. New frames get the same stand-ins for them."""

from dataclasses import dataclass

import numpy as np
import torch

from scatterscope.frames.preparation import Preparation
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.repairs import Repairs


def raw_frames(frames: np.ndarray | torch.Tensor) -> np.ndarray:
    return np.asarray(frames.detach().cpu().numpy() if isinstance(frames, torch.Tensor) else frames)


@dataclass(frozen=True, eq=False)
class Patches:
    """The `bad` pixels of the unbinned region, and their `values` after the flat field."""

    bad: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, screened: PreparedFrames) -> "Patches | None":
        repairs = screened.repairs
        if repairs is None or not repairs.bad.any():
            return None
        return cls(repairs.bad, repairs.fill[repairs.bad])

    def applied(self, raw: np.ndarray, steps: Preparation) -> np.ndarray:
        """A copy of whole camera frames, with the stand-ins."""
        if raw.shape[-2:] != steps.frame_shape:
            return raw
        frames = raw.astype(np.float32)
        gain = 1 if steps.gain is None else steps.gain[self.bad]
        frames[..., steps.region.rows, steps.region.columns][..., self.bad] = self.values / gain
        return frames

    def onto(self, frames: PreparedFrames) -> PreparedFrames:
        """Prepared `frames` of the model's region, with the stand-ins."""
        fill = np.zeros(self.bad.shape, np.float32)
        fill[self.bad] = self.values
        background = frames.background and self.onto(frames.background)
        return frames.cleaned(np.ones(len(frames), bool), (), Repairs(self.bad, fill), background)
