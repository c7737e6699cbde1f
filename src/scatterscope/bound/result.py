"""What every method of estimating the bound returns."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from scatterscope.core.results import DETAIL, Result


@dataclass(frozen=True, eq=False)
class Picture:
    """A (row, column) map, and its (left, right, bottom, top) in unbinned camera pixels."""

    values: np.ndarray
    extent: tuple[float, float, float, float]


Bounds = tuple[float | None, ...]
Intervals = tuple[tuple[float, float] | None, ...]


@dataclass(frozen=True)
class Curve:
    """The bound and its 95% interval at each of the parameter's values `at`."""

    at: tuple[float, ...]
    crb: Bounds
    crb_interval: Intervals


@dataclass(frozen=True)
class TargetBound:
    """One target, at (`x`, `y`) in unbinned camera pixels. The other fields are as the result's."""

    x: float
    y: float
    crb: Bounds
    crb_interval: Intervals
    motion: tuple[float, float] | None = None
    curve: Curve | None = None


def unit_symbol(unit: str) -> str:
    return "µm" if unit == "um" else unit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BoundResult(Result):
    """The Cramér–Rao bound for one frame. A parameter without a bound has None.

    `crb` is √diag(J⁻¹) for the `fisher` matrix J, in `units`, and `crb_interval` its 95% interval.
    It is for the value in that frame. `motion` is the rms by which the target itself moves, or None
    if that cannot be told from noise, and `crb_with_motion` is against its mean position.
    `crb_attained` is the precision that a locally unbiased estimator reached on held-out frames.
    `diagnostics` holds the method's own figures, and `comparison` another method's result.
    """

    kind = "bound"
    title = "Cramér–Rao bound"

    parameters: tuple[str, ...]
    unit: str = field(init=False)
    units: tuple[str, ...]
    method: str
    fisher: np.ndarray
    crb: tuple[float | None, ...]
    crb_interval: tuple[tuple[float, float] | None, ...]
    crb_attained: tuple[float | None, ...]
    motion: tuple[float, float] | None = None
    crb_with_motion: Bounds = ()
    targets: tuple[TargetBound, ...] = ()
    curve: Curve | None = None
    frames: int
    effective_frames: float
    scale: str
    diagnostics: dict[str, Any] = field(default_factory=dict)
    comparison: "BoundResult | None" = None
    #: The maps and the tables behind the figures, by name.
    pictures: dict[str, Picture] = field(default_factory=dict, metadata=DETAIL)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict, metadata=DETAIL)

    def __post_init__(self) -> None:
        object.__setattr__(self, "unit", ", ".join(dict.fromkeys(self.units)))
        object.__setattr__(self, "crb_with_motion", self.crb_with_motion or self.crb)

    def _describe(self, index: int) -> str:
        crb, interval = self.crb[index], self.crb_interval[index]
        if crb is None:
            return "no bound: see the findings"
        unit = unit_symbol(self.units[index])
        kind = "range" if self.method == "ica" else "95%"
        notes = [] if interval is None else ["{}: {:#.3g} to {:#.3g}".format(kind, *interval)]
        if (attained := self.crb_attained[index]) is not None:
            notes.append(f"attained: {attained:#.3g}")
        return f"{crb:#.3g} {unit}" + (f"  ({'; '.join(notes)})" if notes else "")

    def summary(self) -> list[tuple[str, str]]:
        results = [self] if self.comparison is None else [self, self.comparison]
        rows = [
            (f"Bound on {name}" + f" ({result.method})" * (len(results) > 1), result._describe(i))
            for i, name in enumerate(self.parameters)
            for result in results
        ]
        unit = unit_symbol(self.unit)
        if self.motion is not None and any(self.motion):
            for label, pair in (
                ("Motion (rms)", self.motion),
                ("With motion", self.crb_with_motion),
            ):
                named = zip(self.parameters, pair, strict=False)
                rows.append((label, ", ".join(f"{n}: {v:#.3g} {unit}" for n, v in named if v)))
        if self.curve is not None and (known := [crb for crb in self.curve.crb if crb]):
            ends = f"from {self.curve.at[0]:.4g} to {self.curve.at[-1]:.4g} {unit}"
            rows.append(
                ("Along the scan", f"{min(known):#.3g} to {max(known):#.3g} {unit}, {ends}")
            )
        if len(self.targets) > 1:
            firsts = [target.crb[0] for target in self.targets if target.crb[0]] or [float("nan")]
            spread = f"{min(firsts):#.3g} to {max(firsts):#.3g} {unit_symbol(self.units[0])}"
            rows.append(
                ("Targets", f"{len(self.targets)}, with bounds on {self.parameters[0]} of {spread}")
            )
        frames = f"{self.frames:,}, worth about {self.effective_frames:,.0f} independent ones"
        if seconds := self.in_seconds(self.diagnostics.get("correlation_time", math.nan)):
            frames += f", one for each correlation time{seconds}"
        methods = " and ".join(result.method for result in results)
        return [*rows, ("Frames", frames), ("Scale", self.scale), ("Method", methods)]
