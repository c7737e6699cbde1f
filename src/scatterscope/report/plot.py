"""A figure as a value: how to draw it, and the numbers that it shows."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure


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
        return render(self.draw(), "png")


def render(axes: Axes, file_format: str) -> bytes:
    """The figure that holds `axes`, as the bytes of a PNG or PDF file."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    buffer = io.BytesIO()
    undated = {"CreationDate": None} if file_format == "pdf" else None
    figure.savefig(buffer, format=file_format, dpi=130, metadata=undated)
    return buffer.getvalue()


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
