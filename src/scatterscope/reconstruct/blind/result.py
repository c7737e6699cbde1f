"""What a blind reconstruction found, and what it could not."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd

from scatterscope.core.findings import Finding
from scatterscope.core.results import DETAIL, Result

GEOMETRIES = {
    "coherent": "laser light; the object is the light on the diffuser",
    "memory": "incoherent light within the memory effect",
}
UNITS = {"coherent": "cycles per camera pixel", "memory": "camera pixels"}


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
        rows = [("Recovered", f"{count:,} of {self.frames:,} frames")]
        if count:
            known = self.confidence[self.recovered]
            spread = f"median {np.median(known):.2f}, lowest {known.min():.2f}"
            rows += [
                ("Confidence", f"{spread if count > 1 else f'{known[0]:.2f}'} (the expected PCC)"),
                ("Geometry", f"{self.geometry}: {GEOMETRIES[self.geometry]}"),
                ("Images", f"{self.height}×{self.width}"),
                ("Image pixel", f"{self.scale:.3g} {self.scale_unit}"),
                ("Way up", f"settled in {self.upright.sum():,} of {count:,}"),
            ]
        return rows


def _named(numbers: pd.Series, total: int) -> str:
    if total == 1:
        return "The frame"
    listed = ", ".join(map(str, numbers[:5])) + (", ..." if len(numbers) > 5 else "")
    return f"Each of {len(numbers):,} frames ({listed})" if len(numbers) > 1 else f"Frame {listed}"


def findings_of(table: pd.DataFrame, geometry: str) -> list[Finding]:
    """What the user must know of the frames in `table`."""
    consequences = {
        "not_speckle": (
            "does not look like speckle: it has too few grains, or they are not distributed as "
            "speckle's are. Its image is black. Choose an area of even speckle with --region."
        ),
        "no_object": (
            "shows no more than a point, a plain patch of light or noise would. Either there is no "
            "object, or it is too fine, too complex or too large to leave a trace. Its image is "
            "black. Check that the camera resolves the grains and is not saturated, or show a "
            "smaller or sparser object."
        ),
        "not_recovered": (
            "holds structure, but no one object explains it reliably, so its image is black. The "
            "object may be too large or too complex for the frame, or wider than the memory "
            "effect. Record more grains or more light, or show a smaller or sparser object."
        ),
    }
    findings = [
        Finding(code, f"{_named(numbers, len(table))} {text}")
        for code, text in consequences.items()
        if len(numbers := table["frame"][table["outcome"] == code])
    ]
    recovered = table[table["outcome"] == "recovered"]
    if len(recovered):
        seen = {
            "memory": "a lens in place of the diffuser would image it",
            "coherent": "its shadow would fall",
        }
        message = (
            "Speckle does not tell where an object is, so each is centred. Each is drawn as "
            f"{seen[geometry]} on the camera: the bench may mirror or turn them all alike."
        )
        findings.append(Finding("place_and_mirror_unknown", message))
    if len(unsettled := recovered["frame"][~recovered["upright"]]):
        message = (
            f"{_named(unsettled, len(table))} fits its object's half turn about as well, so the "
            "image may be upside down. For a symmetric object that makes no difference."
        )
        findings.append(Finding("half_turn_unknown", message))
    return findings
