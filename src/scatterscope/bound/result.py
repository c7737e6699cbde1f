"""What every method of estimating the bound returns."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from scatterscope.core.digits import listing, number, unit_symbol, with_interval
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
        super().__post_init__()
        object.__setattr__(self, "unit", ", ".join(dict.fromkeys(self.units)))
        object.__setattr__(self, "crb_with_motion", self.crb_with_motion or self.crb)

    def bound_text(self, index: int) -> tuple[str, str]:
        """One parameter's bound and its interval, to the digits that the interval leaves."""
        crb, interval = self.crb[index], self.crb_interval[index]
        return with_interval(crb, interval) if crb and interval else (number(crb), "")

    def _each(self, texts: Iterable[str | None]) -> str:
        """As in "0.2 px in x and 0.3 px in y", for the parameters that have a text."""
        named = zip(texts, self.units, self.parameters, strict=False)
        return listing(
            f"{text} {unit_symbol(unit)} in {name}" for text, unit, name in named if text
        )

    def _answer(self) -> tuple[str, str]:
        if not any(self.crb):
            return "No bound", "these frames give none. The findings say why, and what to do."
        text = self._each(self.bound_text(i)[0] if crb else None for i, crb in enumerate(self.crb))
        if (point := self.settings.get("at")) is not None:
            places = zip(self.parameters, point, self.crb, self.units, strict=True)
            text += ", at " + listing(
                f"{name} = {number(value, crb and 10 * crb)} {unit_symbol(unit)}"
                for name, value, crb, unit in places
            )
        if (count := len(self.targets)) > 1:
            alone = point is None and "steps" not in self.settings
            text += (
                f", for the strongest of {count} targets"
                if alone
                else f", from all {count} targets together"
            )
        text += ", by the published ICA method" * (self.method == "ica")
        named = zip(self.parameters, self.crb, strict=True)
        if missing := [name for name, crb in named if crb is None]:
            text += f". There is no bound on {listing(missing)}"
        return "Best precision from one frame", f"{text}."

    def _describe(self, index: int) -> str:
        if self.crb[index] is None:
            return "none: see the findings"
        unit, (crb, interval) = unit_symbol(self.units[index]), self.bound_text(index)
        kind = "likely range" if self.method == "ica" else "95% interval"
        return f"{crb} {unit}" + f" ({kind}: {interval})" * bool(interval)

    def _ranges(self) -> Iterator[tuple[str, str]]:
        """How the bound on the first parameter varies along the scan, and among the targets."""
        name, unit = self.parameters[0], unit_symbol(self.units[0])

        def span(bounds: Iterable[float | None]) -> str:
            known = [crb for crb in bounds if crb]
            ends = (number(end(known), digits=2) for end in (min, max) if known)
            return " to ".join(dict.fromkeys(ends))

        if self.curve is not None and (bounds := span(self.curve.crb)):
            first, last = self.curve.at[0], self.curve.at[-1]
            ends = f"{number(first, last - first)} to {number(last, last - first)} {unit}"
            yield "Along the scan", f"{bounds} {unit}, for {name} from {ends}"
        singles = [crb for target in self.targets if (crb := target.crb[0])]
        if len(singles) > 1:
            typical = number(float(np.median(singles)), digits=2)
            yield "One target alone", f"typically {typical} {unit} in {name} ({span(singles)})"

    def summary(self) -> list[tuple[str, str]]:
        results = [self] if self.comparison is None else [self, self.comparison]
        rows = [self._answer()]
        rows += [
            (f"Bound on {name}" + f" ({result.method})" * (len(results) > 1), result._describe(i))
            for i, name in enumerate(self.parameters)
            for result in results
            if any(result.crb) or len(results) > 1
        ]
        pairs: dict[str, Bounds] = {"Reached by a test estimator": self.crb_attained}
        if self.motion is not None and any(self.motion):
            pairs["Target's own motion (rms)"] = self.motion
            pairs["Bound with that motion"] = self.crb_with_motion
        for label, values in pairs.items():
            if any(values):
                rows.append((label, self._each(number(v, digits=2) if v else None for v in values)))
        frames = f"{self.frames:,}"
        if self.effective_frames < 0.9 * self.frames:
            frames += f", worth about {number(self.effective_frames, digits=2)} independent ones"
            if seconds := self.in_seconds(self.diagnostics.get("correlation_time", math.nan)):
                frames += f", one for each correlation time{seconds}"
        rows += [*self._ranges(), ("Frames", frames)]
        # Labels and steps that bring their own unit leave nothing to say of the scale.
        return rows + [("Lengths", self.scale)] * ("pixel" in self.scale)
