"""A figure as a value: how to draw it, and the numbers that it shows."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, FixedFormatter, FixedLocator, ScalarFormatter
from matplotlib.transforms import Bbox
from PIL import Image

DPI = 130
#: The inches of a plot's width and height that labels take, and the pixels left around its ink.
LABELS, PAD = (0.7, 0.6), 8


@dataclass(frozen=True, eq=False)
class Plot:
    """One figure of a result. `name` is its file name, and `data` goes beside it as CSV."""

    name: str
    title: str
    caption: str
    data: pd.DataFrame = field(repr=False)
    painter: Callable[[Axes], object] = field(repr=False)
    size: tuple[float, float] = (5.0, 3.8)

    def draw(self, axes: Axes | None = None) -> Axes:
        """Draw on `axes`, or on a new figure that pyplot does not hold."""
        if axes is None:
            axes = Figure(figsize=self.size, layout="constrained").add_subplot()
        self.painter(axes)
        return axes

    def _repr_png_(self) -> bytes:
        return Sheet(self).png()


class Sheet:
    """A plot, drawn for files.

    A layout engine would draw a figure three times to fit its labels. Here it is drawn once, with
    room on all sides, and then cut to its ink.
    """

    def __init__(self, plot: Plot) -> None:
        width, height = np.subtract(plot.size, LABELS)
        for room in (1.3, 4.0, 12.0):
            across, up = width + 2 * room, height + 2 * room
            self.figure = Figure((across, up), DPI, facecolor="white", layout="none")
            place = room / across, room / up, width / across, height / up
            plot.draw(self.figure.add_axes(place))
            for axes in self.figure.axes:
                _fix_ticks(axes)
            canvas = FigureCanvasAgg(self.figure)
            canvas.draw()
            pixels = np.asarray(canvas.buffer_rgba())
            ink = pixels.view(np.uint32)[..., 0] != 0xFFFFFFFF
            rows, columns = np.flatnonzero(ink.any(axis=1)), np.flatnonzero(ink.any(axis=0))
            top, left = rows[0] - PAD, columns[0] - PAD
            bottom, right = rows[-1] + 1 + PAD, columns[-1] + 1 + PAD
            if min(top, left) >= 0 and bottom <= len(ink) and right <= ink.shape[1]:
                break
        self.pixels = pixels[max(top, 0) : bottom, max(left, 0) : right]
        self.box = Bbox(np.array([[left, len(ink) - bottom], [right, len(ink) - top]]) / DPI)

    def png(self) -> bytes:
        buffer = io.BytesIO()
        Image.fromarray(self.pixels).convert("RGB").save(buffer, "png", compress_level=1)
        return buffer.getvalue()

    def pdf(self) -> bytes:
        for axes in self.figure.axes:
            _fix_labels(axes)
        buffer = io.BytesIO()
        undated = {"CreationDate": None}
        self.figure.savefig(buffer, format="pdf", dpi=DPI, bbox_inches=self.box, metadata=undated)
        return buffer.getvalue()


def _fix_ticks(axes: Axes) -> None:
    """Choose automatic ticks once. Matplotlib would choose them several times in each drawing."""
    axes.apply_aspect()
    for axis in (axes.xaxis, axes.yaxis):
        locator, formatter = axis.get_major_locator(), axis.get_major_formatter()
        if type(locator) is AutoLocator and type(formatter) is ScalarFormatter:
            locator.set_params(nbins=min(6, max(2, axis.get_tick_space())))
            low, high = sorted(axis.get_view_interval())
            slack = 1e-9 * (high - low)
            ticks = [tick for tick in locator() if low - slack <= tick <= high + slack]
            fixed = FixedFormatter(formatter.format_ticks(ticks))
            fixed.set_offset_string(formatter.get_offset())
            axis.set_major_locator(FixedLocator(ticks))
            axis.set_major_formatter(fixed)


def _fix_labels(axes: Axes) -> None:
    """Keep the axis labels where they were drawn, so that no ticks are measured again."""
    for axis in (axes.xaxis, axes.yaxis):
        place = axis.label.get_transform().transform(axis.label.get_position())
        axis.set_label_coords(*axes.transAxes.inverted().transform(place))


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
) -> Plot:
    """A (row, column) map with a colour bar. `extent` is (left, right, bottom, top)."""
    rows, columns = image.shape
    left, right, bottom, top = extent or (-0.5, columns - 0.5, rows - 0.5, -0.5)
    x = left + (np.arange(columns) + 0.5) * (right - left) / columns
    y = top + (np.arange(rows) + 0.5) * (bottom - top) / rows
    data = pd.DataFrame({"x": np.tile(x, rows), "y": np.repeat(y, columns), label: image.ravel()})

    def paint(axes: Axes) -> None:
        shown = axes.imshow(
            image,
            extent=(left, right, bottom, top),
            cmap="RdBu_r" if signed else "viridis",
            norm=CenteredNorm() if signed else None,
            aspect="equal" if max(rows, columns) < 8 * min(rows, columns) else "auto",
        )
        axes.figure.colorbar(shown, ax=axes, label=literal(label))
        axes.set(xlabel=axis_labels[0], ylabel=axis_labels[1])

    return Plot(name, title, caption, data, paint)
