"""The figures that a study's spec asks for."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scatterscope.report.plot import Plot, literal


def plots(result: Any) -> list[Plot]:
    figures = []
    for number, figure in enumerate(result.figures, 1):
        table = result.table
        for name, value in figure.where.items():
            table = table[table[name] == value]
        keys = list(dict.fromkeys([*figure.columns("lines"), *figure.columns("rows"), figure.x]))
        metrics = figure.columns("y")
        values = table.reindex(columns=[*keys, *metrics]).melt(
            keys, var_name="metric", value_name="_value"
        )
        values = values.astype({"_value": float}).dropna(subset=[figure.x, "_value"])
        groups = values.groupby(["metric", *keys], sort=False, dropna=False)["_value"]
        data = pd.DataFrame(
            {
                "median": groups.median(),
                "lower_quartile": groups.quantile(0.25),
                "upper_quartile": groups.quantile(0.75),
                "count": groups.size(),
            }
        ).reset_index()
        if len(data):
            title = figure.title or f"{', '.join(metrics)} against {figure.x}"
            make = _lines if figure.rows is None else _map
            figures.append(make(f"{number}-{metrics[0]}", title, data, figure))
    return figures


def _text(value: object) -> str:
    return literal(f"{value:.4g}" if isinstance(value, float) else value)


def _lines(name: str, title: str, data: pd.DataFrame, figure: Any) -> Plot:
    lines, metrics = figure.columns("lines"), figure.columns("y")
    numeric = data[figure.x].dtype.kind in "iuf"
    places = {value: place for place, value in enumerate(data[figure.x].unique())}

    def paint(axes: Axes) -> None:
        groups = data.groupby(["metric", *lines], sort=False, dropna=False)
        for number, ((metric, *values), line) in enumerate(groups):
            label = [str(metric)] * (len(metrics) > 1)
            label += [f"{key} {_text(value)}" for key, value in zip(lines, values, strict=True)]
            line = line.sort_values(figure.x) if numeric else line
            aside = 0.3 * (number - (len(groups) - 1) / 2) / len(groups)
            x = line[figure.x] if numeric else line[figure.x].map(places) + aside
            spread = line[["lower_quartile", "upper_quartile"]].sub(line["median"], axis=0).abs().T
            style = "osD^v"[number // 10 % 5] + "-" * numeric
            axes.errorbar(
                x, line["median"], spread, fmt=style, markersize=4, label=literal(", ".join(label))
            )
        if not numeric:
            axes.set_xticks(range(len(places)), map(_text, places), rotation=20 * (len(places) > 3))
            axes.set_xlim(-0.5, len(places) - 0.5)
        axes.set(xlabel=literal(figure.x), ylabel=metrics[0] if len(metrics) == 1 else None)
        if len(groups) > 1:
            axes.legend(fontsize="x-small")

    caption = "Medians, with bars from quartile to quartile where there are several rows."
    return Plot(name, title, caption, data, paint)


def _map(name: str, title: str, data: pd.DataFrame, figure: Any) -> Plot:
    metric = figure.columns("y")[0]
    grid = data[data["metric"] == metric].pivot_table(
        "median", figure.rows, figure.x, "median", sort=False
    )

    def paint(axes: Axes) -> None:
        shown = axes.imshow(grid, aspect="auto")
        axes.figure.colorbar(shown, ax=axes, label=metric)
        for (row, column), value in np.ndenumerate(grid if grid.size <= 100 else np.empty((0, 0))):
            colour = "white" if value < sum(shown.get_clim()) / 2 else "black"
            axes.text(column, row, f"{value:.3g}", ha="center", va="center", color=colour, size=8)
        axes.set_xticks(range(grid.shape[1]), map(_text, grid.columns))
        axes.set_yticks(range(grid.shape[0]), map(_text, grid.index))
        axes.set(xlabel=literal(figure.x), ylabel=literal(figure.rows))

    return Plot(name, title, "Medians over the rows of each cell.", data, paint)
