"""The report on why a model generalises."""

from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scatterscope.core.csv import write_csv
from scatterscope.explain.explanation import Explanation
from scatterscope.explain.sample import STAGES, TRAINING
from scatterscope.reconstruct.evaluation import beside, in_order
from scatterscope.report.gallery import gallery_plot
from scatterscope.report.headings import heading
from scatterscope.report.page import write_report
from scatterscope.report.plot import Plot, literal

NAMES = {"objects": "Objects", "speckle": "Raw speckle", "latent": "Latent codes"}
#: The maps on which the paper's claims can be seen.
CLAIMED = {("speckle", "condition"), ("latent", "label")}


def _map(result: Explanation, stage: str, by: str, classes: pd.Series) -> Plot:
    """One panel for the training frames, and one for each test group on the same map."""
    table = result.coordinates
    data = table[["row", "group"]].assign(
        x=table[f"{stage}_x"], y=table[f"{stage}_y"], colour=classes
    )
    levels, groups = in_order(classes), [TRAINING, *sorted(set(table["group"]) - {TRAINING})]
    palette = mpl.colormaps["tab10" if len(levels) <= 10 else "turbo"]
    shades = palette(np.arange(10) if len(levels) <= 10 else np.linspace(0, 1, len(levels)))
    colours = shades[pd.Index(levels).get_indexer(pd.Index(classes))]
    points = data[["x", "y"]].to_numpy()
    points = 0.04 + 0.92 * (points - points.min(0)) / np.ptp(points, axis=0).clip(1e-9)
    rows = -(-len(groups) // 4)
    columns, lists = -(-len(groups) // rows), min(2, -(-len(levels) // (12 * rows)))
    training = (data["group"] == TRAINING).to_numpy()

    def paint(axes: Axes) -> None:
        def dots(places: np.ndarray, size: int, colour: np.ndarray | str) -> None:
            axes.scatter(places[:, 0], places[:, 1], size, colour, linewidths=0, rasterized=True)

        for place, group in enumerate(groups):
            corner = np.array([1.05 * (place % columns), -1.3 * (place // columns)])
            # In the manifest's order, the last condition would hide the others.
            own = np.random.default_rng(0).permutation(np.flatnonzero(data["group"] == group))
            if place:
                dots(points[training] + corner, 4, "0.88")
            dots(points[own] + corner, 9 if place else 5, colours[own])
            axes.add_patch(mpl.patches.Rectangle(tuple(corner), 1, 1, fill=False, ec="0.7"))
            title = literal(group).replace(", ", ",\n")
            axes.text(corner[0] + 0.5, corner[1] + 1.02, title, ha="center", va="bottom", size=8)
        if len(levels) <= 24 * rows:
            for level, shade in zip(levels, shades, strict=False):
                axes.plot([], [], "o", color=shade, label=" " + literal(level))
            axes.legend(
                loc="center left", bbox_to_anchor=(1, 0.5), ncols=lists, fontsize=7, frameon=False
            )
        axes.set(xlim=(-0.02, 1.05 * columns), ylim=(1.28 - 1.3 * rows, 1.28), aspect="equal")
        axes.set_axis_off()

    names = [name for name in result.classes.columns[:-1] if name != "label"]
    key = " / ".join(names) if classes.name == "all conditions" else classes.name
    caption = (
        f"Each dot is a frame, coloured by its {key}, and similar ones lie together (a UMAP map). "
        "Test frames are placed on the map of the training frames, which shows in grey. Distances "
        "on such a map mean little: the tables give the real ones."
    )
    size = (1.4 * lists + 2.3 * columns, 2.9 * rows)
    title, main = f"{NAMES[stage]} by {by}", (stage, by) in CLAIMED
    return Plot(f"{stage}-by-{by}", title, caption, data, paint, size, check=not main)


def _bars(axes: Axes, table: pd.DataFrame, label: str) -> None:
    """Groups of horizontal bars: one group for each row, one bar for each column."""
    height = 0.8 / table.shape[1]
    for place, (name, values) in enumerate(table.items()):
        offsets = np.arange(len(table)) - 0.4 + (place + 0.5) * height
        axes.barh(offsets, values, height, label=" " + literal(name))
    axes.set_yticks(range(len(table)), [literal(name).replace(", ", ",\n") for name in table.index])
    axes.tick_params(labelsize=8)
    axes.set(xlabel=label, ylim=(len(table) - 0.5, -0.5))


def _marked_bars(
    name: str, title: str, caption: str, data: pd.DataFrame, axis: tuple[str, str, str, str]
) -> Plot:
    """`axis` names the columns of the groups, the bars, their lengths, and the level to beat."""
    groups, bars, value, level = axis
    table = data.pivot(index=groups, columns=bars, values=value)[data[bars].unique()]

    def paint(axes: Axes) -> None:
        _bars(axes, table, heading(Explanation.kind, value))
        marks, places = data.groupby(groups)[level].first()[table.index], np.arange(len(table))
        axes.vlines(marks, places - 0.45, places + 0.45, "k", "--")
        axes.legend(title=bars, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)

    size = (7.1 if value == "pcc" else 3.8, max(3.0, 1.2 + 0.8 * len(table)))
    return Plot(name, title, caption, data, paint, size, check=value != "pcc")


def plots(result: Explanation) -> list[Plot]:
    conditions = [name for name in result.classes if name != "label"]
    colourings = {"condition": result.classes[conditions[-1]]} if conditions else {}
    colourings |= {"label": result.classes["label"]} if "label" in result.classes else {}
    figures = [
        _map(result, stage, by, classes)
        for stage in STAGES
        for by, classes in (colourings or {"group": result.coordinates["group"]}).items()
        # An object is one point, under whichever conditions it was shown.
        if (stage, by) != ("objects", "condition") or len(colourings) == 1
    ]
    if result.clusters:
        data = pd.DataFrame(result.clusters).query("group == @TRAINING")
        caption = (
            "How well the training frames are sorted into classes at each stage. The dashed line "
            "is chance."
        )
        for value, title in (("purity", "Neighbour purity"), ("probe", "Linear-probe accuracy")):
            axis = ("column", "stage", value, f"{value}_chance")
            figures += [_marked_bars(value, title, caption, data, axis)] if len(data) else []
    caption = (
        "The score with one path through the model blocked, without retraining. The shorter the "
        "bar, the more the model needs that path. The dashed line is the mean training object."
    )
    axis = ("group", "blocked", "pcc", "baseline_pcc")
    labels = [f"row {row}" for row in result.gallery["rows"]]
    about = f"The first frames of the group “{result.headline}”."
    nearest = (
        f"{about} Neighbours are the objects of the training frames with the nearest latent codes. "
        "A model that only recalled would draw one of them."
    )
    return [
        *figures,
        _marked_bars("blocking", "Path blocking", caption, pd.DataFrame(result.blocking), axis),
        gallery_plot("blocked", "With a path blocked", about, result.gallery["blocked"], labels),
        gallery_plot(
            "recall", "Recall or reconstruction", nearest, result.gallery["recall"], labels
        ),
    ]


def write(folder: Path, result: Explanation) -> None:
    """The report, with coordinates.csv and neighbours.csv."""
    distances = pd.DataFrame(result.distances).pivot(
        index="group", columns="stage", values="distance"
    )
    tables = {
        "Distance from the training set (training = 1)": distances[list(STAGES)]
        .rename_axis(columns=None)
        .reset_index(),
        "Path blocking": pd.DataFrame(result.blocking),
        "Recall": pd.DataFrame(result.recall),
        "Purity and linear probes, in the original spaces": pd.DataFrame(result.clusters),
    }
    tables = {title: table for title, table in tables.items() if len(table)}
    write_report(folder, result, plots(result), reading=result.reading, tables=tables)
    coordinates = beside(result.coordinates, result.classes)
    write_csv(coordinates, folder / "coordinates.csv")
    write_csv(result.neighbours, folder / "neighbours.csv")
