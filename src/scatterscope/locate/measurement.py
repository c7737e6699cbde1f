"""Grading estimates of any parameters against labels, beside the bound's curve."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import stats

from scatterscope.core.digits import listing
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.results import DETAIL, Result
from scatterscope.locate.accuracy import FEWEST_FRAMES, gross_count, gross_errors, gross_findings
from scatterscope.locate.estimates import UNIT_ADVICE, Estimates, Record, row_bounds
from scatterscope.locate.wording import beside_bound, listed, shares, with_intervals
from scatterscope.stats.blocks import BLOCKS
from scatterscope.stats.jackknife import standard_error

_MOST_STRETCHES = 25
#: Estimates that follow the labels with a slope beyond these are in another unit, or shrunk.
_SLOPES = (0.7, 1.5)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Measurement(Result):
    """Each figure has one value for each of the `parameters`, and `intervals` their 95% ranges.

    `rms` is over all rows with a value, and the rest over the confident ones. `spread` leaves out
    what the rows of one label share, and is corrected for the `slope`. The ratios to the bound take
    each row's own bound. `typical` is the rms without the `gross_errors`. `curve` has the figures
    along each parameter.
    """

    kind: ClassVar[str] = "measurement"
    title: ClassVar[str] = "Accuracy"

    parameters: list[str]
    units: list[str | None]
    frames: int
    confident_share: float
    rms: np.ndarray
    rms_confident: np.ndarray
    typical: np.ndarray
    gross_errors: int
    spread: np.ndarray
    bias: np.ndarray
    slope: np.ndarray
    coverage: np.ndarray | None
    crb: np.ndarray | None
    rms_over_crb: np.ndarray | None
    typical_over_crb: np.ndarray | None
    spread_over_crb: np.ndarray | None
    intervals: dict[str, np.ndarray]
    curve: list[dict[Any, Any]]
    #: For each confident row and parameter: the true value, the error, and σ.
    table: pd.DataFrame = field(metadata=DETAIL)

    def _row(self, name: str, with_units: bool = True) -> str:
        intervals: Any = self.intervals.get(name, np.full((len(self.parameters), 2), np.nan))
        units = self.units if with_units else None
        return with_intervals(self.parameters, getattr(self, name), intervals, units)

    def summary(self) -> list[tuple[str, str]]:
        error = listed(self.parameters, self.typical, self.units)
        ratio = beside_bound(self.typical_over_crb, "each row's own bound")
        if self.gross_errors:
            graded = len(self.table) // len(self.parameters)
            ratio += f", apart from {gross_count(self.gross_errors, graded)}"
        rows = [
            ("Error in one frame", f"{error}{ratio}."),
            ("Frames", f"{self.frames:,}; {self.confident_share:.1%} of the rows are confident"),
            *[("Without gross errors", self._row("typical"))] * bool(self.gross_errors),
            ("Rms error", self._row("rms_confident")),
            *[("With the other rows", self._row("rms"))] * (self.confident_share < 1),
            ("Spread at one value", self._row("spread")),
        ]
        if self.crb is not None:
            rows += [
                ("Bound", self._row("crb")),
                ("Rms error / bound", self._row("rms_over_crb", False)),
                ("Spread / bound", self._row("spread_over_crb", False)),
            ]
        rows += [
            ("Mean error", listed(self.parameters, self.bias, self.units)),
            ("Slope against the labels", listed(self.parameters, map("{:.3f}".format, self.slope))),
        ]
        if self.coverage is not None:
            rows.append(
                ("Within 1.96 σ", f"{shares(self.parameters, self.coverage)}; 95% is right")
            )
        return rows


def _scatter(
    values: np.ndarray, true: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slope of each estimate along its label, and the deviations from its mean, over that."""
    centred = true - true.mean(axis=0)
    slope = (centred * values).sum(axis=0) / np.where(
        np.ptp(true, axis=0), (centred**2).sum(axis=0), np.nan
    )
    residuals = pd.DataFrame(values - np.nan_to_num(slope) * centred)
    group = np.unique(np.column_stack([true, target]), axis=0, return_inverse=True)[1].ravel()
    group = (
        group if len(true) >= 2 * (group.max() + 1) else np.unique(target, return_inverse=True)[1]
    )
    sizes = np.bincount(group)[group, None]
    deviations = (residuals - residuals.groupby(group).transform("mean")).to_numpy()
    deviations = deviations * np.sqrt(sizes / np.where(sizes > 1, sizes - 1, np.nan))
    return slope, deviations / np.abs(np.nan_to_num(slope, nan=1.0)).clip(min=1e-12)


def _rms(values: np.ndarray, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rms of each column without its NaN, and its 95% interval, from blocks of time."""
    squares, rank = pd.DataFrame(values**2), np.unique(frame, return_inverse=True)[1]
    # Dealt in short runs, so that every block sees all of an ordered scan.
    block = rank // max(1, (rank.max() + 1) // (5 * BLOCKS)) % BLOCKS
    mean = squares.mean().to_numpy()
    blocks = squares.groupby(block).mean().fillna(squares.mean()).to_numpy()
    margin = (
        stats.t.ppf(0.975, len(blocks) - 1) * standard_error(blocks) if len(blocks) > 1 else np.nan
    )
    return np.sqrt(mean), np.sqrt(np.column_stack([mean - margin, mean + margin]).clip(min=0))


def _curve(table: pd.DataFrame) -> pd.DataFrame:
    """The figures of one parameter's rows, at each label or in stretches of its range."""
    levels, member = np.unique(table["true"], return_inverse=True)
    count = int(np.clip(len(table) // FEWEST_FRAMES, 1, _MOST_STRETCHES))
    groups = table.groupby(member * min(count, len(levels)) // len(levels))
    squared = {"rms": "error", "spread": "deviation", "sigma": "sigma", "crb": "crb"}
    return pd.DataFrame(
        {"at": groups["true"].mean(), "rows": groups.size(), "bias": groups["error"].mean()}
        | {
            name: groups[column].agg(lambda v: np.sqrt((v**2).mean()))
            for name, column in squared.items()
        }
    )


def _findings(estimates: Estimates, slope: np.ndarray, ratios: np.ndarray | None) -> list[Finding]:
    findings, sure = [], int(estimates.confident.sum())
    if sure < 0.99 * estimates.rows:
        message = (
            f"{estimates.rows - sure:,} of {estimates.rows:,} rows are empty or not confident. "
            "They were left out, except from the rms error with the other rows."
        )
        findings.append(Finding("not_confident", message))
    if fixed := listing(np.array(estimates.parameters)[np.isnan(slope)]):
        message = f"The labels do not vary in {fixed}, so any shrinkage is hidden."
        findings.append(Finding("slope_unknown", message))
    for index, name in enumerate(estimates.parameters):
        if slope[index] <= _SLOPES[0] or slope[index] >= _SLOPES[1]:
            message = (
                f"The estimates of {name} move {slope[index]:.3g} times as far as its labels. "
                "Check that the tables belong together. " + UNIT_ADVICE
            )
            findings.append(Finding("label_unit", message))
        if ratios is not None and ratios[index, 1] < 0.85:
            message = (
                f"The spread of {name} lies well below the bound. Either these frames are brighter "
                "than the bound's, they were trained on, or the bound is too high."
            )
            findings.append(Finding("beats_bound", message))
    return findings


def measure(estimates: Estimates, labels: np.ndarray, bound: Record | None) -> Measurement:
    """Grade `estimates` against the (row, parameter) `labels`."""
    sure = estimates.confident
    if sure.sum() < FEWEST_FRAMES:
        raise InputError(
            f"{estimates.name}: {sure.sum()} confident rows are too few to grade. Give at least "
            f"{FEWEST_FRAMES}."
        )
    true, frame, errors = labels[sure], estimates.frame[sure], (estimates.values - labels)[sure]
    slope, deviations = _scatter(estimates.values[sure], true, estimates.target[sure])
    sigma = np.nan * errors if estimates.sigma is None else estimates.sigma[sure]
    limits, findings = (
        (np.nan * labels, []) if bound is None else row_bounds(estimates, labels, bound)
    )
    limits = limits[sure]
    gross = gross_errors(errors, sigma)
    typical = np.where(gross[:, None], np.nan, errors)
    series = {"rms_confident": errors, "typical": typical, "spread": deviations}
    bound = bound if np.isfinite(limits).any() else None
    if bound is not None:
        series |= {"rms_over_crb": errors / limits, "spread_over_crb": deviations / limits}
        series["typical_over_crb"] = typical / limits
    pairs = {name: _rms(values, frame) for name, values in series.items()}
    pairs["rms"] = _rms(estimates.values - labels, estimates.frame)
    figures: dict[str, Any] = dict.fromkeys(["rms_over_crb", "typical_over_crb", "spread_over_crb"])
    figures |= {name: pair[0] for name, pair in pairs.items()}
    intervals = {name: pair[1] for name, pair in pairs.items()}
    columns = {
        "true": true,
        "error": errors,
        "deviation": deviations,
        "sigma": sigma,
        "crb": limits,
    }
    tables = {
        name: pd.DataFrame({key: values[:, index] for key, values in columns.items()})
        for index, name in enumerate(estimates.parameters)
    }

    def stacked(parts: dict[str, pd.DataFrame]) -> pd.DataFrame:
        return (
            pd.concat(parts, names=["parameter", None]).reset_index(level=0).reset_index(drop=True)
        )

    return Measurement(
        parameters=estimates.parameters,
        units=estimates.units,
        frames=len(estimates.frames),
        confident_share=float(sure.sum() / estimates.rows),
        **figures,
        gross_errors=int(gross.sum()),
        bias=errors.mean(axis=0),
        slope=slope,
        coverage=None if estimates.sigma is None else (np.abs(errors) <= 1.96 * sigma).mean(axis=0),
        crb=None if bound is None else _rms(limits, frame)[0],
        intervals=intervals,
        curve=stacked({name: _curve(table) for name, table in tables.items()}).to_dict("records"),
        table=stacked(tables),
        findings=(
            *findings,
            *gross_findings(gross, frame),
            *_findings(estimates, slope, intervals.get("spread_over_crb")),
        ),
        preparation=estimates.source["preparation"] if estimates.source else {},
    )
