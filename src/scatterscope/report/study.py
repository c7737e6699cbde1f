"""The figures that a study's spec asks for."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from scatterscope.core.digits import listing
from scatterscope.report.headings import heading
from scatterscope.report.plot import Plot, literal

#: A longer axis of a map gets ticks at round values, and not one for each cell.
MOST_TICKS = 12
#: The legend stands beside the axes, in columns of at most so many entries.
LEGEND_ROWS = 18

#: Gives the words for a column.
Words = Callable[[str], str]


def plots(result: Any) -> list[Plot]:
    figures, words = [], functools.partial(heading, result.kind, unit=result.unit)
    for number, figure in enumerate(result.figures, 1):
        table = result.table
        for name, value in figure.where.items():
            table = table[table[name] == value]
        keys = list(dict.fromkeys([*figure.columns("lines"), *figure.columns("rows"), figure.x]))
        metrics = figure.columns("y")
        if figure.kind == "histogram":
            data = table.reindex(columns=keys).dropna(subset=figure.x)
        else:
            data = table.reindex(columns=[*keys, *metrics]).melt(
                keys, var_name="metric", value_name="_value"
            )
            data = data.astype({"_value": float}).dropna(subset=[figure.x, "_value"])
        if not len(data):
            continue
        make = {"violin": _violins, "points": _points, "histogram": _histogram}.get(figure.kind)
        if make is None:
            data, make = _medians(data, keys, table), _lines if figure.rows is None else _map
        *shown, across = (heading(result.kind, column) for column in [*metrics, figure.x])
        across = listing([across, *(heading(result.kind, row) for row in figure.columns("rows"))])
        against = f"{listing(shown)} against {across}" if metrics else across
        where = "".join(f", {name} {value}" for name, value in figure.where.items())
        name, data = (
            f"{number}-{[*metrics, 'histogram'][0]}",
            data.rename(columns={"_value": "value"}),
        )
        figures.append(make(name, figure.title or against + where, data, figure, words))
    return figures


def _medians(values: pd.DataFrame, keys: list[str], table: pd.DataFrame) -> pd.DataFrame:
    """A point of one row also gets that row's interval, where its metric has one."""
    groups = values.groupby(["metric", *keys], sort=False, dropna=False)["_value"]
    data = pd.DataFrame(
        {
            "median": groups.median(),
            "lower_quartile": groups.quantile(0.25),
            "upper_quartile": groups.quantile(0.75),
            "count": groups.size(),
        }
    ).reset_index()
    for metric in data["metric"].unique():
        if f"{metric}_low" in table:
            rows = table.dropna(subset=metric).drop_duplicates(keys)
            matched = data[keys].merge(rows, how="left", on=keys)
            alone = (data["metric"] == metric) & (data["count"] == 1)
            for end in ("low", "high"):
                data.loc[alone, f"interval_{end}"] = matched[f"{metric}_{end}"].astype(float)
    return data


def _series(data: pd.DataFrame, figure: Any, words: Words) -> list[tuple[str, pd.DataFrame]]:
    """The label and the rows of each line, or of each colour."""
    lines, metrics = figure.columns("lines"), figure.columns("y")
    keys = ["metric"] * (len(metrics) > 1) + lines
    if not keys:
        return [("", data)]
    return [
        (
            ", ".join(
                f"{literal(words(key))} {_text(value)}" if key in lines else literal(words(value))
                for key, value in zip(keys, values, strict=True)
            ),
            rows,
        )
        for values, rows in data.groupby(keys, sort=False, dropna=False)
    ]


def _label(axes: Axes, figure: Any, series: int, words: Words) -> None:
    metrics = figure.columns("y")
    axes.set_xlabel(literal(words(figure.x)))
    axes.set_ylabel(literal(words(metrics[0])) if len(metrics) == 1 else "")
    if series > 1:
        columns = math.ceil(series / LEGEND_ROWS)
        axes.legend(fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)


def _name_places(axes: Axes, places: dict[Any, int]) -> None:
    crowded = sum(len(_text(place)) for place in places) > 30
    axes.set_xticks(range(len(places)), map(_text, places), rotation=20 * crowded)
    axes.set_xlim(-0.5, len(places) - 0.5)


def _text(value: object) -> str:
    return literal(f"{value:.4g}" if isinstance(value, float) else value)


def _lines(name: str, title: str, data: pd.DataFrame, figure: Any, words: Words) -> Plot:
    numeric, series = data[figure.x].dtype.kind in "iuf", _series(data, figure, words)
    places = {value: place for place, value in enumerate(data[figure.x].unique())}

    def paint(axes: Axes) -> None:
        for number, (label, line) in enumerate(series):
            line = line.sort_values(figure.x) if numeric else line
            aside = 0.3 * (number - (len(series) - 1) / 2) / len(series)
            x = line[figure.x] if numeric else line[figure.x].map(places) + aside
            ends = line.reindex(columns=["interval_low", "interval_high"]).to_numpy(float)
            ends = np.where(np.isnan(ends), line[["lower_quartile", "upper_quartile"]], ends)
            spread = np.abs(ends.T - line["median"].to_numpy())
            style = "osD^v"[number // 10 % 5] + "-" * numeric
            axes.errorbar(x, line["median"], spread, fmt=style, markersize=4, label=label)
        if not numeric:
            _name_places(axes, places)
        _label(axes, figure, len(series), words)

    caption = "Medians, with bars from quartile to quartile where there are several rows."
    caption += " A single row's bar is its interval." * ("interval_low" in data)
    return Plot(name, title, caption, data, paint)


def _violins(name: str, title: str, data: pd.DataFrame, figure: Any, words: Words) -> Plot:
    series = _series(data, figure, words)
    places = {value: place for place, value in enumerate(data[figure.x].unique())}

    def paint(axes: Axes) -> None:
        width = 0.9 / len(series)
        for number, (label, rows) in enumerate(series):
            colour = f"C{number % 10}"
            for first, (value, part) in enumerate(rows.groupby(figure.x)["value"]):
                x = places[value] + width * (number - (len(series) - 1) / 2)
                if part.nunique() > 1:
                    shape: Any = axes.violinplot([part], [x], widths=width, showextrema=False)
                    shape["bodies"][0].set(facecolor=colour, alpha=0.4)
                axes.vlines(x, part.quantile(0.25), part.quantile(0.75), colour)
                axes.plot(x, part.median(), "o", color=colour, ms=4, label="" if first else label)
        _name_places(axes, places)
        _label(axes, figure, len(series), words)

    caption = "The distribution over all rows, with its median and a bar between its quartiles."
    return Plot(name, title, caption, data, paint)


def _points(name: str, title: str, data: pd.DataFrame, figure: Any, words: Words) -> Plot:
    def paint(axes: Axes) -> None:
        series, size = _series(data, figure, words), 1.5 if len(data) > 500 else 6
        for label, rows in series:
            axes.plot(rows[figure.x], rows["value"], ".", ms=size, label=label, rasterized=True)
        _label(axes, figure, len(series), words)

    return Plot(name, title, "A point for each row.", data, paint)


def _histogram(name: str, title: str, data: pd.DataFrame, figure: Any, words: Words) -> Plot:
    def paint(axes: Axes) -> None:
        series = _series(data, figure, words)
        numeric = data[figure.x].dtype.kind in "iuf"
        edges = np.histogram_bin_edges(data[figure.x], 60).tolist() if numeric else None
        for label, rows in series:
            axes.hist(rows[figure.x], edges, density=True, histtype="step", log=True, label=label)
        _label(axes, figure, len(series), words)
        axes.set_ylabel("probability density")

    return Plot(name, title, "The distribution over all rows.", data, paint)


def _ticks(axis: Axis, values: pd.Index) -> None:
    if len(values) <= MOST_TICKS or values.dtype.kind not in "iuf":
        axis.set_ticks(range(len(values)), map(_text, values))
        return
    ticks = MaxNLocator(6).tick_values(values.min(), values.max())
    ticks = [tick for tick in ticks if values.min() <= tick <= values.max()]
    order = values.argsort()
    axis.set_ticks(np.interp(ticks, values[order], order), map(_text, ticks))


def _map(name: str, title: str, data: pd.DataFrame, figure: Any, words: Words) -> Plot:
    metric = figure.columns("y")[0]
    grid = data[data["metric"] == metric].pivot_table(
        "median", figure.rows, figure.x, "median", sort=False
    )

    def paint(axes: Axes) -> None:
        shown = axes.imshow(grid, aspect="auto")
        axes.figure.colorbar(shown, ax=axes, label=literal(words(metric)))
        for (row, column), value in np.ndenumerate(grid if grid.size <= 100 else np.empty((0, 0))):
            colour = "white" if value < sum(shown.get_clim()) / 2 else "black"
            axes.text(column, row, f"{value:.3g}", ha="center", va="center", color=colour, size=8)
        _ticks(axes.xaxis, grid.columns)
        _ticks(axes.yaxis, grid.index)
        axes.set(xlabel=literal(words(figure.x)), ylabel=literal(words(figure.rows)))

    return Plot(name, title, "Medians over the rows of each cell.", data, paint)
