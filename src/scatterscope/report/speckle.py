"""The figures of speckle statistics."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scatterscope.core.digits import unit_symbol
from scatterscope.frames.binning import bin_frames
from scatterscope.report.plot import Plot, map_plot
from scatterscope.speckle.result import Speckle
from scatterscope.speckle.static import LEAST_SHARE

#: Maps are averaged down to this many points a side, which keeps their CSV files small.
MAP_POINTS = 192


def plots(result: Speckle) -> list[Plot]:
    decay = [_decay(result)] if result.frames > 1 else []
    return [_contrast(result), _grain(result), _law(result), *decay, _spectrum(result)]


def _unit(result: Speckle) -> str:
    return unit_symbol(result.unit)


def _coarse(image: np.ndarray) -> np.ndarray:
    return bin_frames(image, min(math.ceil(max(image.shape) / MAP_POINTS), *image.shape))


def _contrast(result: Speckle) -> Plot:
    height, width = (length * result.pixel for length in result.contrast_map.shape)
    return map_plot(
        "contrast",
        "Contrast",
        "Standard deviation over mean around each place, camera noise included. Even speckle "
        "gives an even map. Unlit parts are blank.",
        _coarse(result.contrast_map),
        "contrast",
        extent=(0, width, height, 0),
        axis_labels=(f"x ({_unit(result)})", f"y ({_unit(result)})"),
    )


def _grain(result: Speckle) -> Plot:
    row, column = (length // 2 for length in result.autocovariance.shape)
    cuts = {"x": result.autocovariance[row], "y": result.autocovariance[:, column]}
    data = pd.concat(
        pd.DataFrame(
            {
                "axis": axis,
                "lag": (np.arange(len(cut)) - len(cut) // 2) * result.pixel,
                "autocovariance": cut,
            }
        )
        for axis, cut in cuts.items()
    )

    def paint(axes: Axes) -> None:
        for (axis, cut), size in zip(data.groupby("axis"), result.grain_size, strict=True):
            label = f"{axis}: {size:.3g} {_unit(result)}"
            axes.plot(cut["lag"], cut["autocovariance"], ".-", label=label)
        axes.axhline(0.5, color="grey", linestyle=":")
        axes.set(xlabel=f"distance ({_unit(result)})", ylabel="intensity correlation")
        axes.legend()

    caption = (
        "How alike the intensities of two points are, against their distance. The grain size is "
        "the full width at the dotted line."
    )
    return Plot("grain", "Grain size", caption, data, paint)


def _law(result: Speckle) -> Plot:
    data = pd.DataFrame(result.histogram)

    def paint(axes: Axes) -> None:
        axes.plot(data["intensity"], data["measured"], ".", label="measured")
        axes.set(yscale="log", xlabel="intensity / mean", ylabel="probability density")
        axes.set_ylim(auto=False)
        axes.plot(
            data["intensity"],
            data["gamma"].replace(0, np.nan),
            label=f"gamma law, N = {result.gamma_order:.3g}",
        )
        axes.legend()

    caption = (
        "The histogram of the intensity over its local mean. The line is that of a sum of N "
        "independent speckle patterns, with the same contrast."
    )
    return Plot("intensity-law", "Distribution of the intensity", caption, data, paint)


def _spectrum(result: Speckle) -> Plot:
    power, limit = _coarse(result.spectrum), 0.5 / result.pixel
    return map_plot(
        "spectrum",
        "Power spectrum",
        "The mean power spectrum of the intensity. Speckle that the pixels resolve fades out "
        "before the edges, and any level floor there is camera noise.",
        np.log10((power / power.max()).clip(1e-8)),
        "log10 power",
        extent=(-limit, limit, limit, -limit),
        axis_labels=(f"x frequency (1/{_unit(result)})", f"y frequency (1/{_unit(result)})"),
        check=True,
        bar_label="log₁₀ of power over its peak",
    )


def _decay(result: Speckle) -> Plot:
    z_step = result.settings["z_step"]
    lags = np.arange(len(result.correlation)) * result.lag_step * (z_step or 1)
    found = result.axial_size / 2 if z_step else result.decorrelation_frames
    data = pd.DataFrame({"lag": lags, "correlation": result.correlation}).dropna()
    if not math.isnan(found):
        data = data[data["lag"] <= max(8 * found, 10 * lags[1])]

    def paint(axes: Axes) -> None:
        axes.plot(data["lag"], data["correlation"], ".-")
        axes.axhline(0.5 if z_step else 1 / math.e, color="grey", linestyle=":")
        axes.set(
            xlabel="distance (µm)" if z_step else "lag (frames)", ylabel="intensity correlation"
        )

    caption = "How alike two frames are, against how far apart they are. " + (
        "The axial size is twice the distance at which the curve meets the dotted line."
        if z_step
        else "The decorrelation time is where the curve meets the dotted line, at 1/e."
    )
    caption += " The static part is left out." * (result.static_share > LEAST_SHARE)
    return Plot("decorrelation", "Decorrelation", caption, data, paint)
