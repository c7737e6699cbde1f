"""A screened recording in which every frame keeps its place, as it must in the output."""

import numpy as np
import pandas as pd

from scatterscope.core.findings import Finding
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.screen import screen


class Screened:
    """Frames with their bad pixels repaired. A `broken` one reads as zeros."""

    def __init__(self, frames: PreparedFrames) -> None:
        self.clean = screen(frames, alike=False)
        shown = frames.index
        if frames.copies().any():
            # Each frame is reconstructed on its own, so a copy fares as its original does.
            contents = [hash(frames.stack.stored(number).tobytes()) for number in shown[:, None]]
            shown = pd.Series(shown).groupby(contents).transform("first").to_numpy()
        self._places = pd.Index(self.clean.index).get_indexer(pd.Index(shown))
        self.broken = self._places < 0

    def read(self, start: int, stop: int) -> np.ndarray:
        places = self._places[start:stop]
        if places[0] >= 0 and (np.diff(places) == 1).all():
            return self.clean.read(places[0], places[-1] + 1)
        chunk = np.zeros((len(places), *self.clean.shape[1:]), np.float32)
        for row in np.flatnonzero(places >= 0):
            chunk[row] = self.clean.read(places[row], places[row] + 1)[0]
        return chunk

    @property
    def findings(self) -> list[Finding]:
        return [finding for finding in self.clean.findings if finding.code != "repeated_frames"]
