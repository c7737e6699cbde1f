"""The loss curves of any training."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes

from scatterscope.report.plot import Plot


def loss_plot(records: Sequence[Mapping[str, float]]) -> Plot:
    """Training and validation loss against time, from `History.records`."""
    data = pd.DataFrame(records)

    def paint(axes: Axes) -> None:
        for name in ("training", "validation"):
            axes.plot(data["seconds"], data[f"{name}_loss"], marker=".", label=name)
        kept = data.iloc[data["validation_loss"].argmin()]
        axes.plot(kept["seconds"], kept["validation_loss"], "ko", mfc="none", ms=9, label="kept")
        axes.set(xlabel="training time (s)", ylabel="loss")
        axes.legend()

    caption = (
        "The loss is the error that training lowers. Validation measures it on frames that were "
        "kept from training, and the network is kept as it was where that is lowest."
    )
    return Plot("losses", "Loss curves", caption, data, paint)
