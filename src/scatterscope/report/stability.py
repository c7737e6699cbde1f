"""The figures of estimates without labels: the track, the Allan deviation and the MSD."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scatterscope.locate.stability import Stability
from scatterscope.locate.wording import unit_text
from scatterscope.report.measurement import file_name, in_unit
from scatterscope.report.plot import Plot
from scatterscope.report.predictions import track_plots


def _pair(result: Stability, index: int) -> list[Plot]:
    name, unit = result.parameters[index], result.units[index]
    data = pd.DataFrame(result.curve).query("parameter == @name").drop(columns="parameter")
    lag, scale = (data["seconds"], "s") if result.seconds_per_frame else (data["lag"], "frames")
    fall, log = np.sqrt(lag.iloc[0] / lag), "log" if (data["allan"] > 0).all() else "linear"

    def allan(axes: Axes) -> None:
        axes.fill_between(lag, data["allan_low"], data["allan_high"], alpha=0.25, lw=0)
        axes.plot(lag, data["allan"], "o-", ms=3, label="measured")
        for values, style, label in (
            (result.median_sigma, "C2:", "reported σ"),
            (result.crb, "k--", "bound"),
        ):
            if values is not None and np.isfinite(values[index]):
                axes.plot(lag, values[index] * fall, style, label=f"{label} / √frames")
        axes.set(
            xscale="log",
            yscale=log,
            xlabel=f"averaging time ({scale})",
            ylabel=in_unit(f"Allan deviation of {name}", unit),
        )
        axes.legend(fontsize="small")

    def msd(axes: Axes) -> None:
        axes.plot(lag, data["msd"], "o-", ms=3, label="measured")
        if result.median_sigma is not None:
            axes.axhline(
                2 * result.median_sigma[index] ** 2, color="C2", ls=":", label="noise alone, 2σ²"
            )
        label = in_unit("mean squared displacement", unit and f"{unit_text(unit)}²")
        axes.set(xscale="log", yscale=log, xlabel=f"lag ({scale})", ylabel=label)
        axes.legend(fontsize="small")

    captions = (
        "The scatter left after averaging. It falls as 1/√time while noise dominates, and rises "
        "once drift does. The band is its "
        "95% interval.",
        "The mean square of the change over each lag. Noise alone is level. Diffusion adds a "
        "slope of 1, and steady drift one of "
        "2.",
    )
    return [
        Plot(
            file_name("allan", result.parameters, index),
            f"Allan deviation of {name}",
            captions[0],
            data,
            allan,
        ),
        Plot(
            file_name("msd", result.parameters, index),
            f"Mean squared displacement of {name}",
            captions[1],
            data,
            msd,
            check=True,
        ),
    ]


def plots(result: Stability) -> list[Plot]:
    """The tracks, and each parameter's Allan deviation and mean squared displacement."""
    pairs = [plot for index in range(len(result.parameters)) for plot in _pair(result, index)]
    return [*track_plots(result.table, result.parameters, result.units), *pairs]
