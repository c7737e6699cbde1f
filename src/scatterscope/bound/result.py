"""What every method of estimating the bound returns."""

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


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BoundResult(Result):
    """The Cramér–Rao bound for one frame. A parameter without a bound has None.

    `fisher` is in `unit`⁻², `crb` is √diag(J⁻¹), and `crb_interval` its 95% interval.
    `crb_attained` is the precision that a locally unbiased estimator reached on held-out frames.
    `diagnostics` holds the method's own figures, and `comparison` another method's result.
    """

    kind = "bound"
    title = "Cramér–Rao bound"

    parameters: tuple[str, ...]
    unit: str
    method: str
    fisher: np.ndarray
    crb: tuple[float | None, ...]
    crb_interval: tuple[tuple[float, float] | None, ...]
    crb_attained: tuple[float | None, ...]
    frames: int
    effective_frames: float
    scale: str
    diagnostics: dict[str, Any] = field(default_factory=dict)
    comparison: "BoundResult | None" = None
    #: The maps and the tables behind the figures, by name.
    pictures: dict[str, Picture] = field(default_factory=dict, metadata=DETAIL)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict, metadata=DETAIL)

    def _describe(self, index: int) -> str:
        crb, interval = self.crb[index], self.crb_interval[index]
        if crb is None:
            return "no bound: see the findings"
        unit = "µm" if self.unit == "um" else self.unit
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
        frames = f"{self.frames:,}, worth about {self.effective_frames:,.0f} independent ones"
        methods = " and ".join(result.method for result in results)
        return [*rows, ("Frames", frames), ("Scale", self.scale), ("Method", methods)]
