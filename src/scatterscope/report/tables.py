"""A table for people: headings in words, and each number beside its uncertainty."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scatterscope.core.digits import number, with_interval
from scatterscope.core.results import Result
from scatterscope.report.headings import heading


@dataclass(frozen=True)
class Table:
    """Text only. `columns` holds each column's heading and its cells."""

    title: str
    columns: list[tuple[str, list[str]]]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(cells for _, cells in self.columns), strict=True))


def _text(cell: object) -> str:
    if isinstance(cell, bool | np.bool_):
        return "yes" if cell else "no"
    return f"{cell:g}" if isinstance(cell, float) else str(cell)


def _numbers(values: np.ndarray) -> list[str]:
    """The decimals of a column agree, and show its largest value and its range."""
    known = values[np.isfinite(values)]
    largest, span = np.abs(known).max(initial=0), np.ptp(known) if len(known) else 0
    if (known == known.round()).all() and largest < 1e7:
        return [number(value, 10) for value in values]
    if known.min() >= 0 and largest > 30 * known[known > 0].min():
        return [number(value) for value in values]
    error = min(largest / 10, max(span or largest, largest / 1e5))
    return [number(value, error) for value in values]


def _cells(column: pd.Series) -> list[str]:
    if column.dtype.kind in "iu" and not column.hasnans:
        return [f"{cell:,}" for cell in column]
    if column.dtype.kind in "iuf":
        return _numbers(column.to_numpy(float, na_value=np.nan))
    return [
        _text(cell) if known else "–" for cell, known in zip(column, column.notna(), strict=True)
    ]


def _uncertain(table: pd.DataFrame, name: str) -> tuple[list[str], str, list[str]]:
    """A column's cells with their uncertainty, what that is, and the columns that held it."""
    cells, (stem, _, axis) = _cells(table[name]), name.rpartition("_")
    forms = {
        "± standard deviation": [f"{name}_std"],
        "± 95% margin": [f"{stem}_margin_{axis}"],
        "with 95% interval": [f"{name}_low", f"{name}_high"],
    }
    for meaning, others in forms.items():
        if all(own in table and table[own].dtype.kind in "iuf" for own in [name, *others]):
            rows = table[[name, *others]].to_numpy(float)
            known = np.flatnonzero(np.isfinite(rows).all(axis=1))
            for place in known:
                value, *ends = rows[place]
                if len(ends) == 2:
                    cells[place] = "{} ({})".format(*with_interval(value, (ends[0], ends[1])))
                elif typical := np.median(rows[known, 1]) / 0.3:
                    cells[place] = f"{number(value, typical)} ± {number(ends[0], typical)}"
            return cells, f", {meaning}", others
    return cells, "", []


def _in_words(title: str, table: pd.DataFrame, kind: str, unit: str | None) -> Table:
    table = table.dropna(axis=1, how="all").rename(columns=str)
    if kind == "study" and "metric" in table:
        table = table.assign(metric=[heading(kind, name) for name in table["metric"]])
    parts = {name: _uncertain(table, name) for name in table.columns}
    joined = {other for _, _, others in parts.values() for other in others}
    columns = [
        (heading(kind, name, unit) + meaning, cells)
        for name, (cells, meaning, _) in parts.items()
        if name not in joined and any(cells)
    ]
    return Table(title, columns)


def readable(result: Result, tables: Mapping[str, pd.DataFrame]) -> Iterator[Table]:
    """`tables` by title. One with rows for parameters, whose units may differ, is split by them."""
    names, units = getattr(result, "parameters", ()), getattr(result, "units", ())
    for key, table in tables.items():
        title = heading(result.kind, key)
        if units and "parameter" in table and set(table["parameter"]) <= set(names):
            for name, unit in zip(names, units, strict=True):
                rows = table[table["parameter"] == name].drop(columns="parameter")
                yield _in_words(f"{title}: {name}", rows, result.kind, unit)
        elif len(table):
            yield _in_words(title, table, result.kind, getattr(result, "unit", None))
