"""The figures of a table of estimates."""

from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.axes import Axes

from scatterscope.report.measurement import file_name, in_unit
from scatterscope.report.plot import Plot, literal

if TYPE_CHECKING:
    from scatterscope.locate.prediction import Predictions


def track_plots(table: pd.DataFrame, names: list[str], units: list[str | None]) -> list[Plot]:
    """Each parameter against the frame's number. x and y share a figure."""
    several = "target" in table and table["target"].nunique() > 1

    def plot(file: str, shown: list[str], unit: str | None) -> Plot:
        def paint(axes: Axes) -> None:
            for name in shown:
                for _, rows in table.groupby("target") if several else [(0, table)]:
                    style = (
                        {"ls": "-", "lw": 0.5} if several else {"ls": "", "label": literal(name)}
                    )
                    axes.plot(rows["frame"], rows[name], marker=".", ms=2, rasterized=True, **style)
            if "confident" in table and len(doubtful := table[~table["confident"]]):
                axes.plot(doubtful["frame"], doubtful[shown], "kx", ms=3, rasterized=True)
            axes.set(
                xlabel="frame", ylabel=in_unit(shown[0] if len(shown) == 1 else "position", unit)
            )
            if len(shown) > 1:
                axes.legend(markerscale=4)

        caption = "The estimate from each frame."
        if "confident" not in table:
            caption = "The estimate from each frame in which the model is confident."
        elif not table["confident"].all():
            caption += " Black crosses mark those in which the model is not confident."
        caption += " Each target has its own colour." * several
        return Plot(file, f"Track of {' and '.join(shown)}", caption, table, paint)

    joined = names[-2:] == ["x", "y"] and units[-1] == units[-2] and not several
    own = range(len(names) - 2 * joined)
    plots = [plot(file_name("track", names, i), [names[i]], units[i]) for i in own]
    return plots + [plot("track", ["x", "y"], units[-1])] * joined


def plots(result: "Predictions") -> list[Plot]:
    """The tracks."""
    return track_plots(result.table, result.parameters, result.units)
