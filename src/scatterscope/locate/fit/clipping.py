"""Pixels at the camera's full scale. They say only that the light was at least that bright."""

import numpy as np

from scatterscope.frames.binning import bin_frames
from scatterscope.frames.preparation import Preparation
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.raw_counts import FULL_SCALES

#: So many equal highest values are a plateau. One that is chance costs the fit nothing, as it
#: leaves out only those pixels which it expects to be brighter still.
_PLATEAU = 3
#: Clipping shapes a response if it is in this share of the frames, and is not most of the scene.
_OFTEN, _MOST_PIXELS = 0.05, 0.2


def clipped_pixels(unbinned: np.ndarray, steps: Preparation) -> np.ndarray | None:
    """A mask of the prepared pixels, if any are clipped. `unbinned` is flat-fielded."""
    counts = unbinned if steps.gain is None else unbinned / steps.gain
    top = float(counts.max())
    plateau = counts >= top - 1e-6 * abs(top)
    if np.count_nonzero(plateau) < _PLATEAU and round(top, 1) not in FULL_SCALES:
        return None
    return plateau if steps.bin == 1 else bin_frames(plateau, steps.bin) > 0


def usual_ceiling(frames: PreparedFrames, rows: np.ndarray) -> float | None:
    """The prepared light at which the frames `rows` are clipped, if they often are."""
    sample = [frames.read(row, row + 1, binned=False, subtract=False) for row in rows.tolist()]
    clipped = clipped_pixels(unbinned := np.concatenate(sample), frames.preparation)
    if clipped is None or clipped.mean() > _MOST_PIXELS:
        return None
    if np.count_nonzero(clipped.any(axis=(1, 2))) < max(_PLATEAU, _OFTEN * len(rows)):
        return None
    return float(np.median(bin_frames(unbinned, frames.bin)[clipped]))
