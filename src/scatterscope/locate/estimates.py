"""A table of estimates as numbers, and the bound that belongs to each of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.units import Scale
from scatterscope.frames.tables import MISSING, find_column, frame_numbers, numbers

Record = Mapping[str, Any]

_LENGTHS = {"pm": 1e-6, "nm": 1e-3, "um": 1.0, "µm": 1.0, "μm": 1.0, "mm": 1e3}
#: A bound's target is a table's if they lie within so many pixels.
_SAME_TARGET = 4
UNIT_ADVICE = "One unit of the labels must be --label-scale units of the estimates: check that."


@dataclass(frozen=True, eq=False)
class Estimates:
    """The rows that hold values, in the order of time. `values` and `sigma` are (row, parameter).

    `places` are the rows' x0 and y0. `source` is the record of the table's making, if it is known.
    """

    name: str
    parameters: list[str]
    frame: np.ndarray
    target: np.ndarray
    values: np.ndarray
    sigma: np.ndarray | None
    confident: np.ndarray
    places: np.ndarray | None
    #: The numbers of all frames in the table, and how many rows it has.
    frames: np.ndarray
    rows: int
    source: Record | None

    @classmethod
    def read(cls, table: pd.DataFrame, names: list[str], source: Record | None) -> "Estimates":
        """From a `read_table` table."""
        frame, target = np.arange(len(table)), np.zeros(len(table), int)
        if "target" in table:
            frame, target = numbers(table, ["frame", "target"]).astype(int).T
            if pd.MultiIndex.from_arrays([frame, target]).has_duplicates:
                raise InputError(f"{table.attrs['name']}: lists a target twice in one frame.")
        elif "frame" in table:
            frame = frame_numbers(table)
        columns = [find_column(table, name) for name in names]
        found = ~table[columns].apply(lambda cells: cells.str.lower().isin(MISSING)).any(axis=1)
        order = np.lexsort([target, frame])
        order = order[found.to_numpy()[order]]
        rows = table.iloc[order]

        def optional(columns: list[str]) -> np.ndarray | None:
            return numbers(rows, columns) if set(columns) <= set(table.columns) else None

        confident = np.ones(len(rows), bool)
        if "confident" in table:
            confident = ~rows["confident"].str.lower().isin(["false", "0", "0.0"]).to_numpy()
        values = numbers(rows, columns)
        if source and len(rows):
            means = dict(zip(source.get("parameters", "xy"), source["mean_position"], strict=False))
            stored = np.array([means.get(name, np.nan) for name in names], float)
            if not np.allclose(stored, values.mean(axis=0), 1e-9, 1e-3 * values.std()):
                source = None  # The table has been changed or replaced since.
        sigma, places = optional([f"sigma_{column}" for column in columns]), optional(["x0", "y0"])
        parts = frame[order], target[order], values, sigma, confident, places
        return cls(table.attrs["name"], names, *parts, np.unique(frame), len(table), source)

    @property
    def units(self) -> list[str | None]:
        if self.source is None:
            return [None] * len(self.parameters)
        units = self.source.get("units") or [self.source["unit"]] * 2
        known = dict(zip(self.source.get("parameters", "xy"), units, strict=True))
        return [known.get(name) for name in self.parameters]


def per_pixel(record: Record) -> float:
    """The length of a camera pixel in a result's unit."""
    settings = record["settings"]
    return Scale(settings.get("pixel_size"), settings.get("magnification", 1.0)).per_pixel


def _factor(name: str, ours: str | None, estimates: Estimates, bound: Record, index: int) -> float:
    """What turns the bound's unit into the table's."""
    theirs = (bound.get("units") or [bound["unit"]] * (index + 1))[index]
    if ours is None or ours == theirs:
        return 1.0
    if ours in _LENGTHS and theirs in _LENGTHS:
        return _LENGTHS[theirs] / _LENGTHS[ours]
    if estimates.source and name in ("x", "y") and {ours, theirs} == {"px", "um"}:
        return per_pixel(estimates.source) / per_pixel(bound)
    raise InputError(
        f"The bound on {name} is in {theirs} and the estimates in {ours}. Give both commands the "
        "same --unit."
    )


def _along(part: Record, index: int, values: np.ndarray) -> np.ndarray:
    """The bound of a result, or of one of its targets, at each of `values`."""
    if not part.get("curve"):
        return np.full(len(values), np.array(part["crb"], float)[index])
    at, crb = (np.array(part["curve"][key], float) for key in ("at", "crb"))
    return np.interp(values, at, crb, left=np.nan, right=np.nan)


def row_bounds(
    estimates: Estimates, true: np.ndarray, bound: Record
) -> tuple[np.ndarray, list[Finding]]:
    """The (row, parameter) bound at the `true` values, in the table's units. NaN where it has none.

    A row of one target among several gets that target's bound, not the whole frame's.
    """
    names, limits = [str(name).lower() for name in bound["parameters"]], np.full(true.shape, np.nan)
    if len(names) == len(estimates.parameters) == 1:
        names = [estimates.parameters[0].lower()]
    if not set(names) & set(map(str.lower, estimates.parameters)):
        raise InputError(
            f"The bound is on {', '.join(names)}, but one on {' or '.join(estimates.parameters)} "
            "is needed."
        )
    parts, findings = [(bound, np.ones(len(true), bool))], []
    several = estimates.places is not None and np.ptp(estimates.places, axis=0).any()
    if several and len(bound.get("targets") or []) < 2:
        message = (
            "The bound is for all targets together, which is lower than any one's own, so the "
            "estimates are not compared with it. Compute it for one target, with --region."
        )
        return limits, [Finding("no_target_bounds", message)]
    try:
        if estimates.places is not None and len(bound.get("targets") or []) > 1:
            places = estimates.places / (per_pixel(estimates.source) if estimates.source else 1)
            parts = [
                (target, np.linalg.norm(places - [target["x"], target["y"]], axis=1) < _SAME_TARGET)
                for target in bound["targets"]
            ]
        for column, (name, unit) in enumerate(
            zip(estimates.parameters, estimates.units, strict=True)
        ):
            if name.lower() in names:
                index = names.index(name.lower())
                factor = _factor(name, unit, estimates, bound, index)
                for part, rows in parts:
                    limits[rows, column] = factor * _along(part, index, true[rows, column] / factor)
    except (KeyError, TypeError, IndexError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            "The bound's curve or targets are malformed. Give the result.json as bound wrote it."
        ) from error
    if not any(part.get("curve") for part, _ in parts) and not {"x", "y"} >= set(names):
        message = (
            "The bound is for one value, and was taken to hold for all. Where the response changes "
            "along the range, so does the true bound."
        )
        findings.append(Finding("no_curve", message, "note" if len(names) > 1 else "caution"))
    return limits, findings
