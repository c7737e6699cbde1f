"""The figures and the report of a bound."""

import dataclasses
import importlib
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scatterscope.bound.result import BoundResult
from scatterscope.core.digits import name_with_unit, number, unit_symbol, with_interval
from scatterscope.report.page import write_report
from scatterscope.report.plot import Plot, literal, map_plot

METHODS = {
    "score": (
        "The score method looks for information in the mean image and in features of the noise, "
        "such as its local variance. Other features could hold more, so the true bound can lie "
        "below the estimate, and the low end of the interval allows for that. As a check, the "
        "method's own estimator is run on held-out frames, which it was not fitted to."
    ),
    "ica": (
        "The ICA method (independent component analysis) is that of Starshynov et al., "
        "doi:10.1038/s41566-025-01657-6. It splits the frames into components, and compares their "
        "histograms at two values of the parameter, a step to either side."
    ),
}


def _unit(result: BoundResult) -> str:
    return literal(unit_symbol(result.units[0]))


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
        axes.set(
            xlabel=literal(name_with_unit(name, result.units[0])), ylabel=f"bound ({_unit(result)})"
        )
        if every.max() > 5 * every.min():
            axes.set(yscale="log", ylim=(every.min() / 1.5, every.max() * 1.5))
        else:
            axes.set_ylim(0, 1.3 * every.max())
        if others:
            axes.legend(fontsize="small")

    caption = (
        f"The precision that one frame allows at each value of {name}: lower is better. The band "
        "is the 95% interval."
    )
    return (
        [Plot("curve", "Bound along the scan", caption, pd.concat(tables), paint)] if tables else []
    )


def _target_table(result: BoundResult) -> pd.DataFrame:
    rows = []
    for place, target in enumerate(result.targets):
        row = {"Target": str(place), "x (px)": f"{target.x:.1f}", "y (px)": f"{target.y:.1f}"}
        for index, name in enumerate(result.parameters):
            label, crb = name_with_unit(name, result.units[index]), target.crb[index]
            ends = target.crb_interval[index]
            text = "{} ({})".format(*with_interval(crb, ends)) if crb and ends else number(crb)
            row[f"Bound on {label}, with 95% interval"] = text
            if target.motion is not None:
                row[f"Rms motion in {label}"] = number(target.motion[index], digits=2)
        rows.append(row)
    return pd.DataFrame(rows)


def _fisher_table(result: BoundResult) -> pd.DataFrame:
    """Each entry to the digits of its row's and its column's diagonal."""
    names, roots = result.parameters, np.sqrt(np.abs(np.diag(result.fisher)))
    cells = np.vectorize(number)(result.fisher, np.outer(roots, roots) / 10)
    table = pd.DataFrame(cells, columns=list(names))
    table.insert(0, " ", names)
    return table


def _numbered(plot: Plot, result: BoundResult) -> Plot:
    """The mean frame, with each target's row in the table of targets."""

    def paint(axes: Axes) -> None:
        plot.painter(axes)
        for row, target in enumerate(result.targets):
            place = target.x, target.y
            axes.annotate(str(row), place, (4, 4), textcoords="offset points", color="w", size=8)

    caption = f"{plot.caption} The numbers are those of the table of targets."
    return dataclasses.replace(plot, painter=paint, caption=caption)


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
        axes.plot(first, second, color="C0", label="39% of estimates")
        axes.plot(2.448 * first, 2.448 * second, "--", color="C0", label="95% of estimates")
        xlabel, ylabel = (
            literal(f"error in {name_with_unit(result.parameters[i], result.units[i])}")
            for i in known[:2]
        )
        axes.set(xlabel=xlabel, ylabel=ylabel)
        if names == ["x", "y"]:
            axes.set_aspect("equal", adjustable="datalim")
            axes.invert_yaxis()
        axes.margins(0.15)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, fontsize="small")

    caption = (
        "Where the estimates from single frames would fall, for an unbiased estimator that reaches "
        "the bound. The inner ellipse reaches out to the bound along each axis."
    )
    data = pd.DataFrame(np.column_stack([first, second]), columns=names)
    return [Plot("error_ellipse", "The smallest possible scatter", caption, data, paint)]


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
            axes.set_xscale("log")
        else:
            axes.set_xlim(left=0)
        axes.set_xlabel(f"number of {against}")
        axes.set_ylabel(f"Fisher information ({literal(_inverse_square(result))})")
        axes.set_ylim(0, 1.15 * max((data["fisher"] + data["error"]).max(), 1e-30))
        axes.legend(fontsize="small", loc="lower right")

    title = f"Information against the number of {against}"
    return Plot(f"by_{against}", title, caption, data, paint, check=True)


def _drift(result: BoundResult) -> Plot:
    data = result.tables["drift"]

    def paint(axes: Axes) -> None:
        for name in ("x", "y"):
            axes.plot(data["frame"], data[name], label=name)
        axes.set(xlabel="frame", ylabel=f"position ({_unit(result)})")
        axes.legend(fontsize="small")

    caption = (
        "The estimated position about its mean, averaged over stretches of the recording. A trend "
        "is drift, and mere scatter is noise or vibration."
    )
    return Plot("drift", "Position over time", caption, data, paint, check=True)


def _maps(result: BoundResult) -> list[Plot]:
    figures = []
    if mean := result.pictures.get("mean_frame"):
        caption = "The mean of the frames, after any background, flat field and binning."
        plot = map_plot(
            "mean_frame", "Mean frame", caption, mean.values, "mean value", extent=mean.extent
        )
        figures.append(_numbered(plot, result) if len(result.targets) > 1 else plot)
    if shares := result.pictures.get("information"):
        caption = (
            "Each pixel's share of the information, which should lie where the light responds. A "
            "pixel with a negative share serves to cancel noise in others."
        )
        title, label = "Where the information lies", "share of the information"
        figures.append(
            map_plot(
                "information",
                title,
                caption,
                shares.values,
                label,
                extent=shares.extent,
                signed=True,
            )
        )
    return figures


def _checks(result: BoundResult) -> list[Plot]:
    figures = []
    if "by_features" in result.tables:
        errors = "Bars are one standard error."
        features = (
            "A feature is a number computed from each frame, and more of them see finer detail. "
            "If the curve still rises at its end, the true bound is lower."
            if result.diagnostics["estimate"] == "features"
            else "The information in ever finer detail of the mean image. The last point has all "
            "of it, and gives the bound."
        )
        frames = "The estimate from a part of the frames. With frames enough, the curve is level."
        figures.append(_growth(result, "features", f"{features} {errors}"))
        figures.append(_growth(result, "frames", f"{frames} {errors}"))
    return [*figures, _drift(result)] if "drift" in result.tables else figures


def plots(result: BoundResult) -> list[Plot]:
    figures = [*_curve(result), *_maps(result), *_ellipse(result), *_checks(result)]
    for published in (result, result.comparison):
        if published is not None and published.method == "ica":
            figures += importlib.import_module("scatterscope.report.ica").plots(published)
    return figures


def write(folder: Path, result: BoundResult) -> None:
    tables = {"Targets": _target_table(result)} if len(result.targets) > 1 else {}
    reading = []
    if result.fisher.any():
        unit = _inverse_square(result)
        if len(set(result.units)) > 1:
            unit = "per unit of the row and of the column"
        tables[f"Fisher information ({unit})"] = _fisher_table(result)
        reading = [METHODS[own.method] for own in (result, result.comparison) if own is not None]
    write_report(folder, result, plots(result), reading=reading, tables=tables)
