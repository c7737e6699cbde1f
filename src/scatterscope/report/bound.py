"""The figures and the report of a bound."""

import dataclasses
import importlib
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scatterscope.bound.result import BoundResult, unit_symbol
from scatterscope.report.page import write_report
from scatterscope.report.plot import Plot, literal, map_plot

READING = (
    "No unbiased estimator that is given one frame has a smaller standard deviation than the "
    "Cramér–Rao bound. N independent frames lower it by √N.",
    "The score method finds information in the mean image and in features of the noise. Richer "
    "features could find more, so the true bound can lie below the estimate, and the interval's "
    "low end allows for that. “Attained” is what its estimator reached on held-out frames.",
)


def _unit(result: BoundResult, index: int = 0) -> str:
    return literal(unit_symbol(result.units[index]))


def _curve(result: BoundResult) -> list[Plot]:
    curves = [("whole frame", result.curve)]
    if len(result.targets) > 1:
        curves += [(f"x = {t.x:.0f}, y = {t.y:.0f}", t.curve) for t in result.targets]
    name, nothing = result.parameters[0], (np.nan, np.nan)
    tables = [
        pd.DataFrame({"target": label, "at": curve.at, "crb": np.array(curve.crb, float)}).join(
            pd.DataFrame([ends or nothing for ends in curve.crb_interval], columns=["low", "high"])
        )
        for label, curve in curves
        if curve is not None and any(curve.crb)
    ]

    def paint(axes: Axes) -> None:
        first, *others = tables
        for place, rows in enumerate(others):
            label = None if place else "single targets"
            axes.plot(rows["at"], rows["crb"], color="0.6", linewidth=0.7, label=label)
        axes.fill_between(first["at"], first["low"], first["high"], color="C0", alpha=0.25)
        axes.plot(first["at"], first["crb"], ".-", color="C0", label=first["target"][0])
        every = pd.concat(tables)["crb"]
        axes.set(xlabel=f"{literal(name)} ({_unit(result)})", ylabel=f"bound ({_unit(result)})")
        if every.max() > 5 * every.min():
            axes.set(yscale="log", ylim=(every.min() / 1.5, every.max() * 1.5))
        else:
            axes.set_ylim(0, 1.3 * every.max())
        axes.legend(fontsize="small")

    caption = "The precision that one frame allows at each value. The band is the 95% interval."
    return (
        [Plot("curve", "Bound along the scan", caption, pd.concat(tables), paint)] if tables else []
    )


def _target_table(result: BoundResult) -> pd.DataFrame:
    rows = []
    for target in result.targets:
        row: dict[str, float | None] = {"x (px)": target.x, "y (px)": target.y}
        for index, name in enumerate(result.parameters):
            unit = unit_symbol(result.units[index])
            row[f"bound on {name} ({unit})"] = target.crb[index]
            if target.motion is not None:
                row[f"motion in {name} ({unit})"] = target.motion[index]
        rows.append(row)
    return pd.DataFrame(rows, dtype=float)


def _numbered(plot: Plot, result: BoundResult) -> Plot:
    """The mean frame, with each target's row in the table of targets."""

    def paint(axes: Axes) -> None:
        plot.painter(axes)
        for number, target in enumerate(result.targets, 1):
            place = target.x, target.y
            axes.annotate(str(number), place, (4, 4), textcoords="offset points", color="w", size=7)

    return dataclasses.replace(plot, painter=paint)


def _ellipse(result: BoundResult) -> list[Plot]:
    known = [index for index, crb in enumerate(result.crb) if crb is not None]
    if len(known) < 2:
        return []
    covariance = np.linalg.inv(result.fisher[np.ix_(known, known)])[:2, :2]
    angles = np.linspace(0, 2 * np.pi, 121)
    first, second = np.linalg.cholesky(covariance) @ [np.cos(angles), np.sin(angles)]
    names = [result.parameters[index] for index in known[:2]]

    def paint(axes: Axes) -> None:
        axes.fill(first, second, color="C0", alpha=0.25)
        axes.plot(first, second, color="C0", label="1 σ (39% of estimates)")
        axes.plot(2.448 * first, 2.448 * second, "--", color="C0", label="95% of estimates")
        xlabel, ylabel = (
            f"error in {literal(result.parameters[i])} ({_unit(result, i)})" for i in known[:2]
        )
        axes.set(xlabel=xlabel, ylabel=ylabel)
        if names == ["x", "y"]:
            axes.set_aspect("equal", adjustable="datalim")
            axes.invert_yaxis()
        axes.margins(0.15)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, fontsize="small")

    caption = "The scatter of an unbiased estimator that reaches the bound, from one frame."
    data = pd.DataFrame(np.column_stack([first, second]), columns=names)
    return [Plot("error_ellipse", "Error ellipse", caption, data, paint)]


def _inverse_square(result: BoundResult) -> str:
    return ", ".join(f"{unit_symbol(unit)}⁻²" for unit in dict.fromkeys(result.units))


def _growth(result: BoundResult, against: str, caption: str) -> Plot:
    data = result.tables[f"by_{against}"]

    def paint(axes: Axes) -> None:
        for colour, (name, rows) in enumerate(data.groupby("parameter", sort=False)):
            axes.errorbar(
                rows[against],
                rows["fisher"],
                rows["error"],
                fmt="none",
                color=f"C{colour}",
                alpha=0.6,
            )
            learned = rows["kind"] == "learned" if "kind" in rows else np.zeros(len(rows), bool)
            for chosen, marker, suffix in ((~learned, "o-", ""), (learned, "s:", ", with learned")):
                if chosen.any():
                    label = f" {literal(name)}{suffix}"
                    axes.plot(
                        rows[against][chosen],
                        rows["fisher"][chosen],
                        marker,
                        color=f"C{colour}",
                        markersize=4,
                        label=label,
                    )
        if against == "features":
            axes.axvline(result.diagnostics["features"], color="0.6", linewidth=1, label="used")
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
        else:
            axes.set_xlim(left=0)
        axes.set(xlabel=against, ylabel=f"Fisher information ({literal(_inverse_square(result))})")
        axes.set_ylim(0, 1.15 * max((data["fisher"] + data["error"]).max(), 1e-30))
        axes.legend(fontsize="small", loc="lower right")

    return Plot(f"by_{against}", f"Estimate against the number of {against}", caption, data, paint)


def _drift(result: BoundResult) -> Plot:
    data = result.tables["drift"]

    def paint(axes: Axes) -> None:
        for name in ("x", "y"):
            axes.plot(data["frame"], data[name], label=name)
        axes.set(xlabel="frame", ylabel=f"position ({_unit(result)})")
        axes.legend(fontsize="small")

    caption = "The estimated position, averaged over stretches of the recording. A trend is drift."
    return Plot("drift", "Position over time", caption, data, paint)


def plots(result: BoundResult) -> list[Plot]:
    figures = _curve(result)
    maps = {
        "mean_frame": ("Mean frame", "The mean of the prepared frames.", "mean value"),
        "information": (
            "Where the information lies",
            "Each pixel's share of the information. It can be negative where a pixel "
            "serves to cancel noise in others.",
            "share of the information",
        ),
    }
    for name, (title, caption, label) in maps.items():
        if picture := result.pictures.get(name):
            signed = name == "information"
            figures.append(
                map_plot(
                    name,
                    title,
                    caption,
                    picture.values,
                    label,
                    extent=picture.extent,
                    signed=signed,
                )
            )
            if name == "mean_frame" and len(result.targets) > 1:
                figures[-1] = _numbered(figures[-1], result)
    figures += _ellipse(result)
    if "by_features" in result.tables:
        errors = "Bars are one standard error."
        reading = "A curve that still rises means that the true bound is lower."
        if result.diagnostics["estimate"] != "features":
            reading = "The information in ever finer detail of the mean. The last point has all."
        figures += [
            _growth(
                result,
                "features",
                f"{reading} {errors}",
            ),
            _growth(
                result,
                "frames",
                f"The estimate from part of the frames. The curve should be level. {errors}",
            ),
        ]
    if "drift" in result.tables:
        figures.append(_drift(result))
    for published in (result, result.comparison):
        if published is not None and published.method == "ica":
            figures += importlib.import_module("scatterscope.report.ica").plots(published)
    return figures


def write(folder: Path, result: BoundResult) -> None:
    fisher = pd.DataFrame(result.fisher, columns=list(result.parameters))
    fisher.insert(0, " ", result.parameters)
    tables = {f"Fisher information ({_inverse_square(result)})": fisher}
    if len(result.targets) > 1:
        targets = _target_table(result)
        targets.insert(0, "target", range(1, len(targets) + 1))
        tables = {"Targets": targets, **tables}
    reading = READING if result.method == "score" else READING[:1]
    write_report(folder, result, plots(result), reading=reading, tables=tables)
