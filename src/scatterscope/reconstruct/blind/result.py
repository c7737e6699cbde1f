"""What a blind reconstruction found."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd

from scatterscope.core.results import DETAIL, Result
from scatterscope.reconstruct.scores import expectation

GEOMETRIES = {
    "coherent": "laser light; the object is the light on the diffuser",
    "memory": "incoherent light within the memory effect",
}
UNITS = {"coherent": "cycles per camera pixel", "memory": "camera pixels"}
_TO_LENGTH = {
    "coherent": "wavelength × distance to the camera ÷ pixel pitch",
    "memory": "pixel pitch × distance to the object ÷ distance to the camera",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BlindReconstruction(Result):
    """One image for each frame, from 0 to 1. That of a frame not `recovered` is black.

    `scale` is the side of the images' pixels, in `scale_unit`. `upright` says where the data chose
    the way up. `transfer` holds the coefficients of the camera's log transfer function.
    """

    kind: ClassVar[str] = "blind_reconstruction"
    title: ClassVar[str] = "Objects from speckle alone"

    frames: int
    height: int
    width: int
    geometry: str
    skewness: float
    scale: float
    scale_unit: str
    transfer: list[float] | None
    confidence: np.ndarray
    recovered: np.ndarray
    upright: np.ndarray
    #: A row for each frame: its number, confidence, outcome, way up, and its object's size.
    table: pd.DataFrame = field(metadata=DETAIL)
    objects: np.ndarray = field(metadata=DETAIL)
    #: For some places in `table`: a piece of the "frame", its "autocorrelation" and the "fit".
    examples: dict[int, dict[str, np.ndarray]] = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        count = int(self.recovered.sum())
        if not count:
            which = "the frame" if self.frames == 1 else f"any of {self.frames:,} frames"
            return [("Recovered", f"no object from {which}")]
        which = f"{count:,} of {self.frames:,} frames" if self.frames > 1 else "the frame"
        objects = "object" if count == 1 else "objects"
        pixel = f"{self.scale:.3g} {self.scale_unit}; for a length at the object, multiply by "
        return [
            (
                "Recovered",
                f"the {objects} of {which}, {expectation(self.confidence[self.recovered])}",
            ),
            ("Geometry", f"{self.geometry}: {GEOMETRIES[self.geometry]}"),
            ("Images", f"{self.height}×{self.width} pixels"),
            ("One image pixel", pixel + _TO_LENGTH[self.geometry]),
            ("Way up", f"settled for {self.upright.sum():,} of {count:,}"),
            ("Not in the speckle", "the object's place, and whether the bench mirrors every image"),
        ]
