"""Grading estimates from any estimator: against labels and the bound, or for their stability."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from scatterscope.api.locate import (
    Values,
    as_table,
    listed_names,
    position_columns,
    read_record,
    write_folder,
)
from scatterscope.core.errors import InputError, require_choice, require_range
from scatterscope.core.output import PathLike, check_output
from scatterscope.core.results import Result, read_result
from scatterscope.frames.tables import matching_column, numbers, read_labels
from scatterscope.locate.estimates import Estimates, Record
from scatterscope.locate.evaluation import Evaluation, evaluate
from scatterscope.locate.measurement import Measurement, measure
from scatterscope.locate.stability import Stability, assess_stability

_POSITION = ["x", "y"]


def _bound(bound: PathLike | Result | None) -> Record | None:
    if isinstance(bound, Result):
        require_choice("The kind of the result given as bound", bound.kind, ["bound"])
        return bound.to_dict()
    if bound is None:
        return None
    return read_result(Path(bound) / "result.json" if Path(bound).is_dir() else bound, "bound")


def _parameters(table: pd.DataFrame, source: Record | None, labels: Values) -> list[str]:
    """The table's columns that have a σ, or else x and y. With labels, those that they hold."""
    names = [name for name in table.columns if f"sigma_{name}" in table.columns] or _POSITION
    spelling = {name.lower(): name for name in (source or {}).get("parameters", [])}
    if labels is not None and names != _POSITION:
        if isinstance(labels, str | Path | pd.DataFrame):
            held = as_table(labels, [])
            names = [name for name in names if matching_column(held, name)] or names
        elif np.shape(labels)[1:] != (len(names),):
            names = [name for name in names if name not in _POSITION] or names
    return [spelling.get(name, name) for name in names]


def _true_values(
    labels: pd.DataFrame, columns: Sequence[str], estimates: Estimates, several: bool
) -> np.ndarray:
    """Each row's labels: its frame's or, if the labels tell targets apart, its own."""
    if "target" not in labels.columns or not several:
        known = read_labels(labels, columns, estimates.frames)
        return known[np.searchsorted(estimates.frames, estimates.frame)]
    listed = pd.MultiIndex.from_arrays([*numbers(labels, ["frame", "target"]).astype(int).T])
    if listed.has_duplicates:
        raise InputError(f"{labels.attrs['name']}: lists a target twice in one frame.")
    rows = listed.get_indexer(pd.MultiIndex.from_arrays([estimates.frame, estimates.target]))
    if (rows < 0).any():
        raise InputError(
            f"{labels.attrs['name']}: has no row for target {estimates.target[rows.argmin()]} in "
            f"frame {estimates.frame[rows.argmin()]}. Add it, or drop the column named target."
        )
    return numbers(labels.iloc[rows], columns)


def evaluate_positions(
    predictions: Values,
    labels: Values = None,
    out: PathLike | None = None,
    *,
    bound: PathLike | Result | None = None,
    parameter: str | Sequence[str] | None = None,
    columns: Sequence[str] = ("x", "y"),
    label_scale: float = 1.0,
    frame_time: float | None = None,
    overwrite: bool = False,
) -> Evaluation | Measurement | Stability:
    """Grade estimates against `labels` or, without those, give their Allan deviation and MSD.

    Args:
        predictions: What `predict_positions` gave or wrote, or any table of estimates, optionally
            with frame, target, confident and each one's σ as sigma_NAME.
        bound: What `estimate_bound` gave, or the result.json that it wrote.
        parameter: The columns to grade. By default those that have a σ and labels, or x and y.
        columns: The labels' columns of x and y.
        label_scale: One unit of the labels, in the unit of the predictions.
        frame_time: Seconds from one frame number to the next, if the frames' file stored none.
    """
    check_output(out, overwrite, [predictions, labels, bound], folder=True)
    require_range("--label-scale", label_scale, 0, exclusive=True)
    if frame_time is not None:
        require_range("--frame-time", frame_time, 0, exclusive=True)
    source: Record | None
    source, names = None, listed_names(parameter)
    if isinstance(predictions, Result):
        source, predictions = predictions.to_dict(), predictions.table  # type: ignore[attr-defined]
    elif isinstance(predictions, str | Path):
        source = read_record(predictions)
    table = as_table(predictions, names or _POSITION)
    renamed = dict(zip(_POSITION, position_columns(columns), strict=True))
    names = names or (
        _parameters(table, source, labels) if list(columns) == _POSITION else _POSITION
    )
    estimates, limit = Estimates.read(table, names, source), _bound(bound)
    result: Evaluation | Measurement | Stability
    if labels is None:
        result = assess_stability(estimates, limit, frame_time)
    else:
        columns = [renamed.get(name, name) for name in names]
        known = _true_values(as_table(labels, columns), columns, estimates, "target" in table)
        known = known * label_scale
        source = estimates.source
        on_camera = source is None or estimates.units == [source["unit"]] * 2
        if names == _POSITION and on_camera and "target" not in table.columns:
            result = evaluate(
                estimates.values, known, estimates.sigma, source, limit, estimates.confident
            )
        else:
            result = measure(estimates, known, limit)
    settings = {"predictions": table.attrs["name"], "columns": columns, "label_scale": label_scale}
    result = dataclasses.replace(result, settings=settings)
    if out is not None:
        name = "positions" if isinstance(result, Evaluation) else "curve"
        write_folder(out, overwrite, result, **{name: pd.DataFrame(getattr(result, name))})
    return result
