"""A study's answer in words: its best condition, its worst, and what more frames bring."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from scatterscope.core.digits import listing, number, unit_symbol

#: The main result of each task: its column, its name, and whether the lowest value is the best.
MAIN_RESULTS = {
    "bound": ("crb", "Best precision from one frame", True),
    "locate": ("rms", "Rms error", True),
    "reconstruct": ("pcc", "Correlation with the true object", False),
}
#: The winners of so many searches are named.
MOST_SEARCHES = 6
#: The columns of data.frames_used and bench.frames.
COUNTS = ("frames_used", "frames")


def count_axes(table: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    """The axes that only say how many frames are used. They are no conditions of the bench."""
    return [axis for axis in axes if axis in COUNTS and table[axis].dtype.kind in "iu"]


def _condition(values: Mapping[Any, Any]) -> str:
    return listing(
        f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in values.items()
    )


def best_settings(table: pd.DataFrame, axes: Sequence[str], space: Sequence[str]) -> str:
    """The winner of each search over the columns `space`."""
    winners = table[table["best"]].to_dict("records")
    texts = [
        f"For {_condition({axis: row[axis] for axis in axes})}: " * bool(axes)
        + f"{_condition({name: row[name] for name in space})}, with a score of "
        + f"{number(row['score'])}."
        for row in winners[:MOST_SEARCHES]
    ]
    return " ".join(texts) + " results.csv has the others." * (len(winners) > MOST_SEARCHES)


def _hardest_test(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Of reconstructions, only what training has not seen tells how a model will do."""
    unseen: list[str] = []
    for column, name in (("medium", "media"), ("objects", "objects")):
        if column in table and (rows := table[column] == "unseen").any():
            table, unseen = table[rows], [*unseen, name]
    return table, f" for unseen {listing(unseen)}" * bool(unseen)


def _range(values: pd.Series, unit: str, lowest_is_best: bool) -> str:
    def text(place: int) -> str:
        return f"{number(ordered.iloc[place])} {unit}".strip()

    def condition(place: int) -> str:
        return _condition(ordered.index.to_frame().to_dict("records")[place])

    ordered = values.sort_values(ascending=lowest_is_best)
    if len(ordered) == 1:
        return f"{text(0)}."
    return f"{text(0)} at best, with {condition(0)}. At worst {text(-1)}, with {condition(-1)}."


def _by_count(rows: pd.DataFrame, axis: str, column: str, unit: str) -> tuple[str, str]:
    """What each number of frames gives for one condition: the bound's interval, or the error."""
    label, text = "Error by frames used", lambda value: f"{number(value)} {unit}".strip()
    values = rows[column]
    if column == "crb":
        label, text = "Interval by frames used", lambda value: f"±{value:.{int(value < 0.1)}%}"
        values = (rows["crb_high"] - rows["crb_low"]).astype(float) / (2 * values)
    return label, listing(
        f"{'none' if pd.isna(value) else text(value)} from {count:,} frames"
        for count, value in values.groupby(rows[axis]).median().items()
    )


def main_results(
    table: pd.DataFrame, task: str, axes: Sequence[str], unit: str | None
) -> Iterator[tuple[str, str]]:
    """A (label, text) row for each parameter. A condition with several rows gives their median.

    Conditions are ranked at the most frames. Of results from fewer, the lowest is the luckiest.
    """
    column, name, lowest_is_best = MAIN_RESULTS.get(task, ("", "", True))
    if column not in table:
        return
    table, tested = _hardest_test(table.astype({column: float}))
    parameters = table.groupby(table.get("parameter", pd.Series("", table.index)), sort=False)
    # Units are listed once each, so they can be told only if all are equal or all differ.
    units = (unit or "").split(", ")
    units = units * len(parameters) if len(units) == 1 else units
    units = units if len(units) == len(parameters) else [""] * len(parameters)
    counts = count_axes(table, axes)
    for own_unit, (parameter, every) in zip(map(unit_symbol, units), parameters, strict=True):
        of = f" in {parameter}" * bool(parameter)
        label, rows = name + tested + of, every.dropna(subset=column)
        if rows.empty:
            yield label, "None. The findings say why."
            continue
        swept = [axis for axis in counts if every[axis].nunique() > 1]
        for axis in swept:
            rows = rows[rows[axis] == rows[axis].max()]
        varied = [axis for axis in axes if rows[axis].nunique() > 1]
        groups = rows.groupby(varied or (lambda _: 0), sort=False)[column]
        label += " (median)" * bool(groups.size().max() > 1)
        used = "".join(f" Judged on {rows[axis].max():,} frames." for axis in swept)
        yield label, _range(groups.median(), own_unit, lowest_is_best) + used
        medians = groups.transform("median")
        best = rows.iloc[int(medians.argmin() if lowest_is_best else medians.argmax())]
        for axis in swept:
            others = [other for other in axes if other != axis and every[other].nunique() > 1]
            own = every[(every[others] == best[others]).all(axis=1)]
            heading, text = _by_count(own, axis, column, own_unit)
            yield (
                heading + of,
                text + f", with {_condition(dict(best[others]))}" * bool(others) + ".",
            )
