"""A figure as the bytes of a PNG or PDF file, at the least cost."""

import io
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, FixedFormatter, FixedLocator, ScalarFormatter
from matplotlib.transforms import Bbox
from PIL import Image

DPI = 130
#: The inches of a plot's width and height that labels take, and the pixels left around its ink.
LABELS, PAD = (0.7, 0.6), 8
#: Blank pixels at the edge that show nothing to be cut off: more than any gap within a legend.
CLEAR = 40


class Sheet:
    """What `painter` draws, at about `size` inches.

    A layout engine would draw a figure three times to fit its labels. Here it is drawn once, with
    room on all sides, and then cut to its ink.
    """

    def __init__(self, painter: Callable[[Axes], object], size: tuple[float, float]) -> None:
        width, height = np.subtract(size, LABELS)
        for room in (1.4, 4.0, 12.0):
            across, up = width + 2 * room, height + 2 * room
            self.figure = Figure((across, up), DPI, facecolor="white", layout="none")  # type: ignore[arg-type]
            place = room / across, room / up, width / across, height / up
            painter(self.figure.add_axes(place))
            for axes in self.figure.axes:
                _fix_ticks(axes)
            canvas = FigureCanvasAgg(self.figure)
            canvas.draw()
            pixels = np.asarray(canvas.buffer_rgba())
            ink = pixels.view(np.uint32)[..., 0] != 0xFFFFFFFF
            rows, columns = np.flatnonzero(ink.any(axis=1)), np.flatnonzero(ink.any(axis=0))
            top, left = rows[0] - PAD, columns[0] - PAD
            bottom, right = rows[-1] + 1 + PAD, columns[-1] + 1 + PAD
            if min(top, left, len(ink) - bottom, ink.shape[1] - right) >= CLEAR:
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
