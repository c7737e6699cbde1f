"""The frames that lack a target: it blinks, leaves, or they are another stream's."""

import numpy as np

from scatterscope.scene.targets import Target
from scatterscope.scene.view import View

#: Shares of a target's usual light. Below the first it is gone, provided that hardly any frames lie
#: between the other two. A target that only flickers, as in speckle, passes through all of them.
GONE, GAP = 0.25, (0.35, 0.6)
#: That many times more frames are gone than in the gap. Fully developed speckle gives 2.
EMPTIER = 6


def _gone(amounts: np.ndarray) -> np.ndarray:
    usual = np.average(amounts, weights=amounts.clip(min=1e-30))
    gone, between = amounts < GONE * usual, (amounts > GAP[0] * usual) & (amounts < GAP[1] * usual)
    return gone & (gone.sum() > EMPTIER * (between.sum() + 0.5))


def absent_frames(view: View, target: Target, mean: np.ndarray, light: np.ndarray) -> np.ndarray:
    """A mask of the frames of `view`, whose `mean` holds the target's mean `light`."""
    window = target.window(view.stride)
    view, cell, light = view.crop(window), target.cell[window], light[window]
    template = ((light - light[cell].mean()) * cell).astype(np.float32)
    template /= np.vdot(template, light) + 1e-30
    level = np.vdot(template, mean[window]) - 1

    def amounts(frames: np.ndarray) -> np.ndarray:
        return np.tensordot(frames, template) - level

    if not _gone(amounts(view.pilot())).any():
        return np.zeros(len(view), bool)
    return _gone(np.concatenate([amounts(chunk) for chunk in view.chunks(range(len(view)))]))
