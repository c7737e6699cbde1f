"""Rows of small images in one figure."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes

from scatterscope.report.plot import Plot, literal

GAP = 4


def gallery_plot(
    name: str,
    title: str,
    caption: str,
    rows: Mapping[str, np.ndarray],
    columns: Sequence[str],
    side: int = 56,
) -> Plot:
    """`rows` holds a stack of images from 0 to 1 for each row, and `columns` labels them."""
    pitch = side + GAP
    mosaic = np.full((len(rows) * pitch - GAP, len(columns) * pitch - GAP), np.nan)
    for row, images in enumerate(rows.values()):
        height, width = (max(1, side * n // max(images.shape[1:])) for n in images.shape[1:])
        shown = F.interpolate(torch.tensor(images)[:, None].float(), (height, width), mode="area")
        for column, image in enumerate(shown[:, 0].numpy()):
            mosaic[row * pitch :, column * pitch :][:height, :width] = image

    def paint(axes: Axes) -> None:
        axes.imshow(mosaic, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_xticks(np.arange(len(columns)) * pitch + side / 2, map(literal, columns))
        axes.set_yticks(np.arange(len(rows)) * pitch + side / 2, map(literal, rows))
        axes.tick_params(length=0, labelsize=8)
        axes.spines[:].set_visible(False)

    inches = 0.75 * (side / 56) ** 0.5
    size = (max(7.5, 1.6 + inches * len(columns)), 0.6 + inches * len(rows))
    return Plot(name, title, caption, pd.DataFrame(mosaic.round(3)), paint, size)
