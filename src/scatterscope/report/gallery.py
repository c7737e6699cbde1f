"""Rows of small images in one figure."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes

from scatterscope.report.plot import Plot, literal

SIDE, GAP = 56, 4


def gallery_plot(
    name: str, title: str, caption: str, rows: Mapping[str, np.ndarray], columns: Sequence[str]
) -> Plot:
    """`rows` holds a stack of images from 0 to 1 for each row, and `columns` labels them."""
    pitch = SIDE + GAP
    mosaic = np.full((len(rows) * pitch - GAP, len(columns) * pitch - GAP), np.nan)
    for row, images in enumerate(rows.values()):
        height, width = (max(1, SIDE * n // max(images.shape[1:])) for n in images.shape[1:])
        shown = F.interpolate(torch.tensor(images)[:, None].float(), (height, width), mode="area")
        for column, image in enumerate(shown[:, 0].numpy()):
            mosaic[row * pitch :, column * pitch :][:height, :width] = image

    def paint(axes: Axes) -> None:
        axes.imshow(mosaic, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_xticks(np.arange(len(columns)) * pitch + SIDE / 2, map(literal, columns))
        axes.set_yticks(np.arange(len(rows)) * pitch + SIDE / 2, map(literal, rows))
        axes.tick_params(length=0, labelsize=8)
        axes.spines[:].set_visible(False)

    size = (max(7.5, 1.2 + 0.75 * len(columns)), 0.6 + 0.75 * len(rows))
    return Plot(name, title, caption, pd.DataFrame(mosaic.round(3)), paint, size)
