"""The figures of an evaluation: where the estimates fall, their bias, spread and errors."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from scatterscope.core.digits import number, unit_symbol
from scatterscope.locate.evaluation import Evaluation
from scatterscope.report.plot import Plot, literal


def _camera_axes(axes: Axes, unit: str) -> None:
    axes.set(xlabel=f"x{unit}", ylabel=f"y{unit}")
    axes.set_aspect("equal", adjustable="datalim")
    axes.yaxis.set_inverted(True)


def _histogram(result: Evaluation, places: pd.DataFrame, unit: str) -> Plot:
    table = result.table
    low, high = table[["x", "y"]].quantile([0.001, 0.999]).to_numpy()
    low, high = (
        np.minimum(low, places[["x", "y"]].min()),
        np.maximum(high, places[["x", "y"]].max()),
    )
    half = 0.55 * max(high - low) or 1.0
    limits = [(middle - half, middle + half) for middle in (low + high) / 2]
    counts, x, y = np.histogram2d(table["x"], table["y"], 100, limits)
    centres = np.meshgrid((x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2, indexing="ij")
    data = pd.DataFrame(
        {"x": centres[0].ravel(), "y": centres[1].ravel(), "frames": counts.ravel()}
    )

    def paint(axes: Axes) -> None:
        shown = axes.pcolormesh(x, y, counts.T, cmap="Blues", norm=PowerNorm(0.5), rasterized=True)
        axes.plot(places["x"], places["y"], "+", color="C3", mew=0.7)
        axes.figure.colorbar(shown, ax=axes, label="frames")
        _camera_axes(axes, unit)

    caption = "How many estimates fell at each place. Red crosses mark the true positions."
    return Plot("positions", "Estimated positions", caption, data, paint)


def _bias_map(result: Evaluation, places: pd.DataFrame, unit: str) -> Plot:
    data = places[["x", "y", "bias_x", "bias_y", "bias_margin_x", "bias_margin_y"]]
    longest = float(np.hypot(data["bias_x"], data["bias_y"]).max())
    key = float(f"{max(longest, result.uncorrected_spread.mean() / 2) or 1:.1g}")

    def paint(axes: Axes) -> None:
        axes.plot(data["x"], data["y"], "k.", ms=3)
        arrows = axes.quiver(
            *data.to_numpy()[:, :4].T, color="C3", angles="xy", scale=9 * key, width=0.006
        )
        axes.quiverkey(arrows, 0.85, 1.04, key, f"{key:g} {unit[2:-1]}", labelpos="W")
        axes.set_title(" ")
        axes.margins(0.15)
        _camera_axes(axes, unit)

    chance = number(data[["bias_margin_x", "bias_margin_y"]].median().mean(), digits=1)
    caption = (
        "The mean error at each position, on the scale of the arrow at the top. Chance alone gives "
        f"arrows of up to about {chance}{unit and ' ' + unit[2:-1]}, so look for a pattern."
    )
    return Plot("bias", "Bias", caption, data, paint)


def _precision_map(result: Evaluation, places: pd.DataFrame, unit: str) -> Plot:
    data = places[["x", "y", "spread_x", "spread_y", "spread_margin_x", "spread_margin_y"]]
    spread, label = np.hypot(data["spread_x"], data["spread_y"]) / np.sqrt(2), f"spread{unit}"
    if result.spread_over_crb is not None and np.isfinite(result.spread_over_crb).all():
        spread, label = spread / np.sqrt(np.mean(np.square(result.crb))), "spread / bound"  # type: ignore[arg-type]

    def paint(axes: Axes) -> None:
        size = min(600, 15_000 / len(data))
        shown = axes.scatter(data["x"], data["y"], size, spread, marker="s", cmap="viridis")
        axes.figure.colorbar(shown, ax=axes, label=label)
        axes.margins(0.15)
        _camera_axes(axes, unit)

    chance = (data["spread_margin_x"] / data["spread_x"]).median() / np.sqrt(2)
    caption = "The spread at each position, averaged over x and y."
    if np.isfinite(chance):
        caption += f" Chance alone moves each square by up to about {chance:.0%}."
    return Plot("precision", "Precision", caption, data, paint)


def _errors(result: Evaluation, unit: str) -> Plot:
    reach = 6 * np.nan_to_num(result.spread, posinf=0).max() or 1.0
    edges = np.linspace(-reach, reach, 62)
    data = pd.DataFrame({"error": (edges[1:] + edges[:-1]) / 2})
    per_frame = 1 / (result.frames * (edges[1] - edges[0]))
    for axis in "xy":
        data[axis] = np.histogram(result.table[f"residual_{axis}"], edges)[0] * per_frame
    if result.crb is not None and np.isfinite(result.crb).all():
        variance = np.mean(result.crb**2)
        data["bound"] = np.exp(-(data["error"] ** 2) / (2 * variance)) / np.sqrt(
            2 * np.pi * variance
        )

    def paint(axes: Axes) -> None:
        for axis in "xy":
            axes.stairs(data[axis], edges, label=axis)
        if "bound" in data:
            axes.plot(data["error"], data["bound"], "k--", lw=1, label="Gaussian at the bound")
        top = 10 * max(data.iloc[:, 1:].max().max(), per_frame)
        axes.set(
            xlabel=f"error{unit}",
            ylabel="probability density",
            ylim=(per_frame / 2, top),
            yscale="log",
        )
        axes.legend(ncols=3, fontsize="small", loc="upper center")

    caption = (
        "Each estimate's deviation from the mean at its position. On this logarithmic scale a "
        "Gaussian is a parabola, and outliers show as wings."
    )
    return Plot("errors", "Error distribution", caption, data, paint)


def plots(result: Evaluation) -> list[Plot]:
    """The position histogram, the bias and precision maps, and the error distribution."""
    places = pd.DataFrame(result.positions)
    unit = f" ({literal(unit_symbol(result.unit))})" if result.unit else ""
    maps = [draw(result, places, unit) for draw in (_histogram, _bias_map, _precision_map)]
    return [*maps, _errors(result, unit)]
