"""The statistics of a stack of speckle."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from scatterscope.core.digits import number, unit_symbol
from scatterscope.core.results import DETAIL, Result
from scatterscope.speckle.static import LEAST_SHARE


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Speckle(Result):
    """What cannot be measured is NaN, which is null in JSON."""

    kind = "speckle"
    title = "Speckle statistics"

    #: Standard deviation over mean, without the envelope, the offset and white camera noise.
    contrast: float
    #: The contrasts that an estimated offset leaves possible. A known one leaves `contrast`.
    contrast_range: tuple[float, float]
    #: Full width at half height of the intensity autocovariance along x and y, in `unit`.
    grain_size: tuple[float, float]
    unit: str
    #: N of the gamma law with this contrast, and the largest gap between the two distributions.
    gamma_order: float
    gamma_misfit: float
    #: The lag, in frames of the source, at which the correlation of what changes falls to 1/e.
    decorrelation_frames: float
    #: Of a z-stack, in µm: the full width at half height at the camera, and that over M².
    axial_size: float
    depth_of_field: float
    #: The share of the variance that never changes, and whether a fixed pattern was divided out.
    static_share: float
    fixed_pattern: bool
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

    def _length(self, value: float, unit: str, digits: int = 3) -> str:
        return "not measured" if math.isnan(value) else f"{number(value, digits=digits)} {unit}"

    def _decay(self) -> str:
        """Below the step between frames, the lag is only an extrapolation."""
        lag = self.decorrelation_frames
        if lag < self.lag_step:
            frames = "one frame" if self.lag_step == 1 else f"{self.lag_step} frames"
            return f"less than {frames}{self.in_seconds(self.lag_step)}"
        return self._length(lag, "frames", 2) + self.in_seconds(lag)

    def _answer(self) -> str:
        text = f"contrast {number(self.contrast, self.contrast / 3)}"
        if any(finding.code == "offset_uncertain" for finding in self.findings):
            text = "contrast {} to {}".format(
                *(number(end, digits=2) for end in self.contrast_range)
            )
        if math.isfinite(sum(self.grain_size)):
            sizes = dict.fromkeys(number(size, digits=2) for size in self.grain_size)
            text += f", with grains {' × '.join(sizes)} {unit_symbol(self.unit)} wide"
        if math.isfinite(self.axial_size):
            text += f". The depth of field is {self._length(self.depth_of_field, 'µm', 2)}"
        if math.isfinite(self.decorrelation_frames):
            text += f". It decorrelates in {self._decay()}"
        return f"{text}."

    def summary(self) -> list[tuple[str, str]]:
        x, y = (self._length(size, unit_symbol(self.unit)) for size in self.grain_size)
        rows = [
            ("Speckle", self._answer()),
            ("Contrast", f"{number(self.contrast)} (standard deviation over mean)"),
            (
                "Gamma order",
                f"{number(self.gamma_order, digits=2)} (the number of independent patterns that "
                "give this contrast)",
            ),
            ("Grain size", f"x: {x}, y: {y} (full width at half height)"),
        ]
        if self.settings.get("z_step") is not None:
            rows += [
                ("Axial size at the camera", self._length(self.axial_size, "µm")),
                ("Depth of field at the object", self._length(self.depth_of_field, "µm")),
            ]
        elif self.frames > 1:
            rows += [("Decorrelation to 1/e", self._decay())]
        if self.static_share > LEAST_SHARE:
            rows += [("Static part", f"{self.static_share:.0%} of the variance never changes")]
        if self.fixed_pattern:
            rows += [("Fixed pattern", "divided out, using each pixel's mean")]
        source = {"background": "removed with the background"}.get(
            self.offset_source, self.offset_source
        )
        return [
            *rows,
            ("Dark level (offset)", f"{self.offset:.4g} counts ({source})"),
            ("Frames", f"{self.frames:,}, with {self.lit_share:.0%} of their pixels lit"),
            ("Lengths", self.scale),
        ]
