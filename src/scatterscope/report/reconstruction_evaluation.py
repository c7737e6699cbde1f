"""The report on a reconstructor's scores."""

import re
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from scatterscope.core.csv import write_csv
from scatterscope.reconstruct.evaluation import Evaluation
from scatterscope.report.gallery import gallery_plot
from scatterscope.report.page import write_report
from scatterscope.report.plot import Plot, literal


def file_name(text: str) -> str:
    """A column's name, as part of a figure's file name."""
    return re.sub(r"\W+", "-", text).strip("-")[:40]


def _gallery(result: Evaluation) -> Plot:
    shown = result.table.iloc[result.gallery["place"]]
    labels = [
        f"row {row}\nPCC {pcc:.2f}" for row, pcc in zip(shown["row"], shown["pcc"], strict=True)
    ]
    rows = {name: result.gallery[name] for name in ("speckle", "object", "prediction")}
    caption = (
        f"Examples from the worst to the best, evenly spaced in rank ({result.headline}). PCC is "
        "the correlation of the prediction with the object, and the row is that of the manifest."
    )
    return gallery_plot("gallery", "Reconstructions", caption, rows, labels)


def _against(result: Evaluation, column: str, number: int) -> Plot:
    """As in the paper, one thing moves at a time: the others rest where this one moves most."""
    table, positions = result.table, result.training_positions
    values = pd.DataFrame(
        {name: pd.to_numeric(table.get(f"{name} (condition)", table[name])) for name in positions}
    )
    others, fixed = [name for name in positions if name != column], ""
    kept, trained = pd.Series(True, table.index), pd.DataFrame(positions)
    if others:
        counts = values.groupby(others)[column].transform("nunique")
        rest = values[others].iloc[int(counts.argmax())]
        kept = (values[others] == rest).all(axis=1)
        trained = trained[(trained[others] == rest).all(axis=1)]
        fixed = ", at " + ", ".join(f"{name} {value:g}" for name, value in rest.items())
    curve = table["group"].str.replace(r"(un)?seen (position|setting), ", "", regex=True)
    data = (
        table[kept]
        .groupby([curve[kept], values[column][kept].rename("position")])
        .agg(pcc=("pcc", "mean"), pcc_std=("pcc", "std"), baseline_pcc=("baseline_pcc", "mean"))
        .reset_index()
    )

    def paint(axes: Axes) -> None:
        for name, part in data.groupby("group"):
            spread = part["pcc_std"].fillna(0)
            axes.errorbar(
                part["position"], part["pcc"], spread, fmt="o-", ms=3, label=literal(name)
            )
        axes.plot(data.groupby("position")["baseline_pcc"].mean(), "k--", label="mean object")
        for place, value in enumerate(trained[column].dropna()):
            axes.axvline(value, color="0.6", ls=":", label=None if place else "in training")
        axes.set(
            xlabel=literal(column),
            ylabel="correlation with the object (PCC)",
            ylim=(min(0, data["pcc"].min()), 1),
        )
        axes.legend(fontsize=8, loc="lower left")

    caption = f"Mean and standard deviation over frames{fixed}."
    return Plot(f"pcc-{number}-{file_name(column)}", f"PCC against {column}", caption, data, paint)


def _reliability(result: Evaluation) -> Plot:
    pixels, predicted, observed = result.reliability[result.reliability[:, 0] > 0].T
    data = pd.DataFrame(
        {"predicted": predicted / pixels, "observed": observed / pixels, "pixels": pixels}
    )

    def paint(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], "k--", lw=1)
        axes.plot(data["predicted"], data["observed"], "o-")
        axes.set(xlabel="predicted pixel value", ylabel="mean true value", aspect="equal")

    caption = (
        "Pixels that were predicted at some value should have that value on average, which puts "
        f"the curve on the diagonal ({result.headline})."
    )
    return Plot("calibration", "Calibration of pixels", caption, data, paint, check=True)


def _confidence(result: Evaluation) -> Plot:
    data = result.table[["row", "group", "confidence", "pcc"]]

    def paint(axes: Axes) -> None:
        for name, part in data.groupby("group"):
            axes.scatter(part["confidence"], part["pcc"], 8, label=literal(name), rasterized=True)
        axes.axline((0.8, 0.8), slope=1, color="k", ls="--", lw=1)
        axes.set(xlabel="confidence", ylabel="correlation with the object (PCC)")
        axes.legend(fontsize=8, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)

    caption = (
        "The confidence is the PCC that the model expects, without knowing the object. Frames "
        "above the dashed line came out better than expected."
    )
    return Plot("confidence", "Confidence of frames", caption, data, paint, check=True)


def plots(result: Evaluation) -> list[Plot]:
    moved = [name for name in result.training_positions if len(result.conditions[name]) > 1]
    curves = [_against(result, name, number) for number, name in enumerate(moved, 1)]
    return [_gallery(result), *curves, _reliability(result), _confidence(result)]


def write(folder: Path, result: Evaluation) -> None:
    """The report, and each frame's scores as scores.csv."""
    tables = {"By group": pd.DataFrame(result.groups)}
    tables |= {f"By {name} ": pd.DataFrame(rows) for name, rows in result.conditions.items()}
    write_report(folder, result, plots(result), tables=tables)
    write_csv(result.table, folder / "scores.csv")
