"""The statistics of a stack of speckle."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from scatterscope.core.results import DETAIL, Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Speckle(Result):
    """What cannot be measured is NaN, which is null in JSON."""

    kind = "speckle"
    title = "Speckle statistics"

    #: Standard deviation over mean, without the envelope, the offset and white camera noise.
    contrast: float
    #: Full width at half height of the intensity autocovariance along x and y, in `unit`.
    grain_size: tuple[float, float]
    unit: str
    #: N of the gamma law with this contrast, and the largest gap between the two distributions.
    gamma_order: float
    gamma_misfit: float
    #: The lag, in frames of the source, at which the intensity correlation falls to 1/e.
    decorrelation_frames: float
    #: Of a z-stack, in µm: the full width at half height at the camera, and that over M².
    axial_size: float
    depth_of_field: float
    #: In counts, and one of "given", "background" or "estimated".
    offset: float
    offset_source: str
    #: The share of the variance that was white noise, and of the pixels that were lit.
    noise_share: float
    lit_share: float
    frames: int
    scale: str

    #: The side of a pixel of the maps, in `unit`, and the step of `correlation` in frames.
    pixel: float = field(metadata=DETAIL)
    lag_step: int = field(metadata=DETAIL)
    contrast_map: np.ndarray = field(metadata=DETAIL)
    autocovariance: np.ndarray = field(metadata=DETAIL)
    spectrum: np.ndarray = field(metadata=DETAIL)
    histogram: Mapping[str, np.ndarray] = field(metadata=DETAIL)
    correlation: np.ndarray = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        def shown(value: float, unit: str = "") -> str:
            return "not measured" if math.isnan(value) else f"{value:.3g} {unit}".strip()

        unit = self.unit.replace("um", "µm")
        rows = [
            ("Contrast", shown(self.contrast)),
            ("Grain size", "x {}, y {}".format(*(shown(size, unit) for size in self.grain_size))),
            ("Gamma order", shown(self.gamma_order)),
        ]
        if self.settings.get("z_step") is None:
            lag = self.decorrelation_frames
            rows += [("Decorrelation (1/e)", shown(lag, "frames") + self.in_seconds(lag))]
        else:
            rows += [
                ("Axial size at the camera", shown(self.axial_size, "µm")),
                ("Depth of field at the object", shown(self.depth_of_field, "µm")),
            ]
        return [
            *rows,
            ("Offset", f"{self.offset:.4g} counts ({self.offset_source})"),
            ("Frames", f"{self.frames:,}, with {self.lit_share:.0%} of their pixels lit"),
            ("Lengths", self.scale),
        ]
