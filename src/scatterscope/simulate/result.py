"""What a simulation made."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from scatterscope.core.findings import Finding
from scatterscope.core.results import DETAIL, Result

#: Clipping this share of developed speckle lowers its contrast by 0.1%.
NOTABLE_SHARE = 1e-4
_LABELS = {"Scale": "For µm, give later commands", "Order": "To split it, give them"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Simulation(Result):
    """Simulated frames, with the settings that repeat them.

    `files` maps each part to its path, relative to the output. Without an output, `arrays` holds
    the stacks under the same names instead. `table` is the label table or the manifest.
    """

    kind = "simulation"
    title = "Simulated frames"

    bench: str
    frames: int
    height: int
    width: int
    #: Remarks for the summary, such as the options with which to read the frames.
    usage: Mapping[str, str]
    files: Mapping[str, str]
    arrays: Mapping[str, np.ndarray] = field(metadata=DETAIL)
    table: pd.DataFrame = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        frames = f"{counted(self.frames, 'frame')} of {self.height} × {self.width} pixels"
        return [
            ("Simulated", f"{frames}: {self.bench}."),
            *((_LABELS.get(key, key), text) for key, text in self.usage.items()),
            ("Files", ", ".join(self.files.values()))
            if self.files
            else ("In memory", ", ".join(self.arrays)),
        ]


class Clipping:
    """Counts the pixels that a simulated camera saturated."""

    def __init__(self, saturation: int) -> None:
        self.saturation, self.clipped, self.pixels = saturation, 0, 0

    def seen(self, frames: np.ndarray) -> np.ndarray:
        self.clipped += int(np.count_nonzero(frames >= self.saturation))
        self.pixels += frames.size
        return frames

    def findings(self) -> tuple[Finding, ...]:
        share = self.clipped / self.pixels
        message = (
            f"{100 * share:.2g}% of the pixels are saturated at {self.saturation} counts, so their "
            "light is lost. Lower --brightness."
        )
        return (Finding("saturation", message),) if share > NOTABLE_SHARE else ()
