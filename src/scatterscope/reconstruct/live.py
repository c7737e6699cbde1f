"""Screening for frames that come one at a time, with no recording to compare them with.

Each is compared with the training's frames instead, through the two numbers of `UsualFrames`.
"""

from dataclasses import dataclass

import numpy as np

from scatterscope.frames.binning import bin_frames
from scatterscope.frames.preparation import Preparation
from scatterscope.frames.prepared import PreparedFrames

#: A frame with a larger share of NaN than this is broken. Fewer are repaired.
MOST_MISSING = 0.1
#: No grain of a laser's speckle reaches this height, in the unit of `_heights`.
HIGHEST_GRAIN = 7.0
#: The natural logarithm of the odds against two rows being flat by chance.
UNLIKELY = 25


def _heights(frame: np.ndarray) -> tuple[np.ndarray, float]:
    """Each pixel's distance from the median, over that of the 99th percentile; and the median."""
    middle, high = np.quantile(frame.ravel()[:: frame.size // 8192 | 1], [0.5, 0.99]).tolist()
    return np.abs(frame - middle) / (high - middle or np.inf), middle


def _unwritten_rows(frame: np.ndarray) -> int:
    """The flat rows at the frame's ends, where they begin too suddenly to be darkness."""
    equal, count = (frame[:, 1:] == frame[:, :-1]).mean(1), 0
    for shares in (equal, equal[::-1]):
        flat = int(np.argmax(shares < 1))
        if flat and -2 * frame.shape[1] * np.log(max(shares[flat], 0.01)) > UNLIKELY:
            count += flat
    return count


@dataclass(frozen=True)
class UsualFrames:
    """The greatest `height` of a pixel in training, and the `flat_rows` of a mask or of padding."""

    height: float
    flat_rows: int

    @classmethod
    def of(cls, frames: PreparedFrames) -> "UsualFrames":
        """From some of the screened `frames`."""
        height, flat_rows, region = 0.0, 0, frames.region
        for place in range(0, len(frames), -(-len(frames) // 8)):
            prepared = frames.read(place, place + 1, binned=False)[0]
            raw = frames.stack.read(number := int(frames.index[place]), number + 1)[0]
            height = max(height, float(_heights(prepared)[0].max()))
            flat_rows = max(flat_rows, _unwritten_rows(raw[region.rows, region.columns]))
        return cls(height, flat_rows)


def screen_live(raw: np.ndarray, steps: Preparation, usual: UsualFrames | None) -> np.ndarray:
    """Prepare camera frames. A broken one becomes zeros, and a bad pixel its frame's median.

    Without `usual`, which models of earlier formats lack, only NaN and infinity count as bad.
    """
    finite = np.isfinite(raw)
    prepared = np.array(
        steps.apply(raw if finite.all() else np.where(finite, raw, 0), binned=False)
    )
    inside = (slice(None), steps.region.rows, steps.region.columns)
    for frame, stored, missing in zip(prepared, raw[inside], ~finite[inside], strict=True):
        torn = usual is not None and _unwritten_rows(stored) > usual.flat_rows + 1
        if torn or missing.mean() > MOST_MISSING:
            frame[:] = 0
            continue
        if missing.any():
            frame[missing] = np.median(frame[~missing])
        if usual is not None:
            heights, middle = _heights(frame)
            # A blank frame has no heights, even if the camera has written its counter into it.
            blank = usual.height > 0 and not heights.any()
            frame[blank | (heights > max(HIGHEST_GRAIN, 2 * usual.height))] = middle
    return bin_frames(prepared, steps.bin)
