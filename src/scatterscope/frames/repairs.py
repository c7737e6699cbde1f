"""Values that stand in for pixels that do not show light."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Repairs:
    """Maps of the unbinned region. The `bad` pixels of every frame get their value from `fill`.

    `spoiled` holds, by frame number, the flat indices of further pixels that do.
    """

    bad: np.ndarray
    fill: np.ndarray
    spoiled: Mapping[int, np.ndarray] = field(default_factory=dict)

    def apply(self, frames: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        frames = frames.astype(np.float32, order="C")
        pixels, fill = frames.reshape(len(frames), -1), self.fill.ravel()
        bad = np.flatnonzero(self.bad)
        pixels[:, bad] = fill[bad]
        for place, number in enumerate(numbers.tolist() if self.spoiled else []):
            if (spoiled := self.spoiled.get(number)) is not None:
                pixels[place, spoiled] = fill[spoiled]
        return frames
