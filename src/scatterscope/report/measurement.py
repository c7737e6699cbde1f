"""The figures of graded parameters: the error along each one's range, beside the bound."""

import re

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scatterscope.core.digits import name_with_unit
from scatterscope.locate.measurement import Measurement
from scatterscope.report.plot import Plot, literal

_MOST_POINTS, _MOST_STRETCHES = 20_000, 25


def in_unit(name: str, unit: str | None) -> str:
    """An axis label."""
    return literal(name_with_unit(name, unit))


def file_name(kind: str, names: list[str], index: int) -> str:
    """The name of one parameter's figure. Users' names need not suit a file."""
    plain = re.fullmatch(r"[A-Za-z_]\w{0,40}", names[index], re.ASCII)
    return f"{kind}-{names[index] if plain else index}"


def _precision(result: Measurement, index: int) -> Plot:
    name, unit = result.parameters[index], result.units[index]
    data = pd.DataFrame(result.curve).query("parameter == @name").drop(columns="parameter")

    def paint(axes: Axes) -> None:
        styles = {"rms": "C0o", "spread": "C1x", "sigma": "C2-", "crb": "k--"}
        labels = {"rms": "rms error", "sigma": "reported σ", "crb": "bound"}
        for column, style in styles.items():
            if data[column].notna().any():
                axes.plot(data["at"], data[column], style, ms=4, label=labels.get(column, column))
        axes.set(xlabel=in_unit(name, unit), ylabel=in_unit("error", unit), ylim=(0, None))
        axes.legend(fontsize="small")

    caption = (
        f"The error at each true value of {name}. The spread leaves out what the frames of one "
        "label share, such as an error of the stage, and the rms error includes it."
    )
    return Plot(
        file_name("precision", result.parameters, index),
        f"Precision of {name}",
        caption,
        data,
        paint,
    )


def error_plot(
    rows: pd.DataFrame, names: list[str], units: list[str | None], index: int, caption: str
) -> Plot:
    """One parameter's errors along its range, from `rows` of parameter, true, error and sigma."""
    name, unit = names[index], units[index]
    rows = rows[rows["parameter"] == name][["true", "error", "sigma"]]
    data = rows.iloc[:: len(rows) // _MOST_POINTS + 1]
    levels, member = np.unique(rows["true"], return_inverse=True)
    stretches = rows.groupby(member * min(_MOST_STRETCHES, len(levels)) // max(1, len(levels)))
    means, sigma = stretches.mean(), stretches["sigma"].median()

    def paint(axes: Axes) -> None:
        axes.plot(data["true"], data["error"], ".", ms=2, alpha=0.5, rasterized=True)
        axes.plot(means["true"], means["error"], "C3-", label="mean error")
        if sigma.notna().any():
            band = means["true"], -1.96 * sigma, 1.96 * sigma
            axes.fill_between(*band, color="C2", alpha=0.2, lw=0, label="± 1.96 reported σ")
        axes.axhline(0, color="k", lw=0.5)
        axes.set(xlabel=in_unit(name, unit), ylabel=in_unit("estimate − label", unit))
        axes.legend(fontsize="small")

    caption += " Where the mean leaves zero, the estimates or the labels are biased."
    return Plot(file_name("errors", names, index), f"Errors of {name}", caption, data, paint)


def _errors(result: Measurement, index: int) -> Plot:
    caption = "A dot for each confident estimate."
    return error_plot(result.table, result.parameters, result.units, index, caption)


def plots(result: Measurement) -> list[Plot]:
    """For each parameter, its precision and its errors along its range."""
    each = range(len(result.parameters))
    return [draw(result, index) for index in each for draw in (_precision, _errors)]
