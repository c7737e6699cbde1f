"""The figures of the ICA method: J against the step and the sample size, and the dependence."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from scatterscope.bound.result import BoundResult
from scatterscope.core.digits import unit_symbol
from scatterscope.report.plot import Plot, literal, map_plot

#: A larger dependence matrix is shown by the maxima of its blocks.
MOST_CELLS = 200


def _label(axes: Axes, result: BoundResult, rows: pd.DataFrame) -> None:
    unit = literal(unit_symbol(result.unit))
    axes.set(xlabel=f"step ({unit})", ylabel=f"Fisher information ({unit}⁻²)")
    # The noise at the smallest steps would flatten all else.
    top = min(rows["fisher"].max(), 3 * rows.loc[rows["chosen"], "fisher"].max())
    axes.set_ylim(0, 1.08 * top or None)
    axes.set_xlim(left=0)
    axes.legend(frameon=False)


def _line(axes: Axes, rows: pd.DataFrame, label: str) -> ColorType:
    (line,) = axes.plot(rows["step"], rows["fisher"], ".-", label=literal(label))
    chosen, colour = rows[rows["chosen"]], line.get_color()
    axes.plot(chosen["step"], chosen["fisher"], "o", markersize=10, color=colour, fillstyle="none")
    return colour


def _step_curve(result: BoundResult, table: pd.DataFrame) -> Plot:
    rows = table[table["frames"] == table["frames"].max()]

    def paint(axes: Axes) -> None:
        for name, part in rows.groupby("parameter", sort=False):
            colour = _line(axes, part, str(name))
            marker = "x" if len(part) == 1 else ""
            axes.plot(part["step"], part["noise_floor"], ":", marker=marker, color=colour)
        axes.plot([], [], ":", color="grey", label="noise floor")
        _label(axes, result, rows)

    caption = (
        "The ICA estimate from each size of step. Noise raises it at small steps, by the dotted "
        "noise floor, and at large ones the difference is no longer a slope. Rings mark the step "
        f"that was used ({result.diagnostics['regime']})."
    )
    return Plot("ica_step", "ICA: information against the step", caption, rows, paint)


def _sample_sizes(result: BoundResult, table: pd.DataFrame) -> Plot:
    name = result.parameters[0]
    rows = table[table["parameter"] == name]

    def paint(axes: Axes) -> None:
        for frames, part in rows.groupby("frames"):
            _line(axes, part, f"{frames:,} frames")
        _label(axes, result, rows)

    caption = (
        f"The curve for {name} from a quarter, half and all of the frames. With "
        "frames enough, the ringed values agree."
    )
    title = "ICA: information from fewer frames"
    return Plot("ica_sample_size", title, caption, table, paint, check=True)


def _dependence(result: BoundResult) -> Plot:
    picture, record = result.pictures["dependence"], result.diagnostics
    ratios = picture.values * (1 - np.eye(len(picture.values)))
    block = math.ceil(len(ratios) / MOST_CELLS)
    starts = np.arange(0, len(ratios), block)
    shown = np.maximum.reduceat(np.maximum.reduceat(ratios, starts), starts, axis=1)
    caption = (
        "The method needs independent components, so this map should be near zero. It shows the "
        "mutual information of each pair of components over the entropy of the first, on "
        f"{record['reserved_frames']:,} reserved frames, with the diagonal left out"
        + (f" and the largest of each {block}×{block} block shown" if block > 1 else "")
        + f". The largest row sums to {record['largest_dependence']:.2g}; independent components "
        f"would give about {record['chance_dependence']:.2g}."
    )
    return map_plot(
        "ica_dependence",
        "ICA: dependence between components",
        caption,
        shown,
        "g",
        extent=picture.extent,
        axis_labels=("component j", "component i"),
        check=True,
        bar_label="shared part of the entropy",
    )


def plots(result: BoundResult) -> list[Plot]:
    """The figures of an ICA result. It has none where there was no target to analyse."""
    if (table := result.tables.get("by_step")) is None:
        return []
    return [_step_curve(result, table), _sample_sizes(result, table), _dependence(result)]
