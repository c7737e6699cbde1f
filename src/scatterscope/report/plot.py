"""A figure as a value: how to draw it, and the numbers that it shows."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, LogLocator, NullLocator, ScalarFormatter

from scatterscope.report.sheet import Sheet


@dataclass(frozen=True, eq=False)
class Plot:
    """One figure of a result. `name` is its file name, and `data` goes beside it as CSV.

    A `check` is about the method rather than the answer, and comes later in the report.
    """

    name: str
    title: str
    caption: str
    data: pd.DataFrame = field(repr=False)
    painter: Callable[[Axes], object] = field(repr=False)
    size: tuple[float, float] = (5.0, 3.8)
    check: bool = False

    def draw(self, axes: Axes | None = None) -> Axes:
        """Draw on `axes`, or on a new figure that pyplot does not hold."""
        if axes is None:
            axes = Figure(figsize=self.size, layout="constrained").add_subplot()
        self.painter(axes)
        for axis in (axes.xaxis, axes.yaxis):
            _plain_logarithms(axis)
            _whole_values(axis)
        return axes

    def _repr_png_(self) -> bytes:
        return Sheet(self.draw, self.size).png()


def _plain_logarithms(axis: Axis) -> None:
    """Ticks such as 0.02 and 0.05 read better than powers, and need no slow typesetting."""
    if axis.get_scale() == "log":
        decades = np.ptp(np.log10(axis.get_view_interval()))
        steps = (1,) if decades > 3 else (1, 3) if decades > 2 else (1, 2, 5)
        axis.set_major_locator(
            LogLocator(subs=steps if decades > 0.8 else range(1, 10), numticks=9)
        )
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())


def _whole_values(axis: Axis) -> None:
    """Ticks such as 780.245, and not 0.045 with an offset in the corner. Long ones get room."""
    formatter, locator = axis.get_major_formatter(), axis.get_major_locator()
    if isinstance(formatter, ScalarFormatter):
        formatter.set_useOffset(False)
        ends = axis.get_view_interval()
        if isinstance(locator, AutoLocator) and np.abs(ends).max() > 100 * np.ptp(ends):
            locator.set_params(nbins=5)


def literal(text: object) -> str:
    """Users' text for a label, so that Matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def map_plot(
    name: str,
    title: str,
    caption: str,
    image: np.ndarray,
    label: str,
    *,
    extent: tuple[float, float, float, float] | None = None,
    axis_labels: tuple[str, str] = ("x (px)", "y (px)"),
    signed: bool = False,
    check: bool = False,
    bar_label: str | None = None,
) -> Plot:
    """A (row, column) map with a colour bar. `extent` is (left, right, bottom, top).

    `label` names the values in the CSV file, and on the bar unless there is a `bar_label`.
    """
    rows, columns = image.shape
    left, right, bottom, top = extent or (-0.5, columns - 0.5, rows - 0.5, -0.5)
    x = left + (np.arange(columns) + 0.5) * (right - left) / columns
    y = top + (np.arange(rows) + 0.5) * (bottom - top) / rows
    data = pd.DataFrame({"x": np.tile(x, rows), "y": np.repeat(y, columns), label: image.ravel()})

    def paint(axes: Axes) -> None:
        if rows == 1:
            axes.bar(x, image[0], 0.8 * (right - left) / columns)
            axes.set(xlabel="pixel or detector", ylabel=literal(bar_label or label))
            return
        shown = axes.imshow(
            image,
            extent=(left, right, bottom, top),
            cmap="RdBu_r" if signed else "viridis",
            norm=CenteredNorm() if signed else None,
            aspect="equal" if max(rows, columns) < 8 * min(rows, columns) else "auto",
        )
        axes.figure.colorbar(shown, ax=axes, label=literal(bar_label or label))
        axes.set(xlabel=axis_labels[0], ylabel=axis_labels[1])

    return Plot(name, title, caption, data, paint, check=check)
