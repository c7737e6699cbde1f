"""The report on objects recovered from speckle alone."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scatterscope.core.csv import write_csv
from scatterscope.reconstruct.blind.images import BELIEVABLE
from scatterscope.reconstruct.blind.result import BlindReconstruction
from scatterscope.report.gallery import gallery_plot
from scatterscope.report.page import write_report
from scatterscope.report.plot import Plot

TABLE_ROWS = 500
#: Up to this many recovered objects get a large picture each.
LARGE_PICTURES = 4


def _outcome(code: object) -> str:
    return str(code).replace("_", " ")


def _stretched(image: np.ndarray) -> np.ndarray:
    low, high = np.quantile(image, [0.002, 0.998])
    return ((image - low) / max(high - low, 1e-30)).clip(0, 1)


def _object(result: BlindReconstruction, place: int) -> Plot:
    image, row = result.objects[place], result.table.iloc[place]
    y, x = np.array(image.shape) * result.scale / 2

    def paint(axes: Axes) -> None:
        axes.imshow(image, "gray", vmin=0, vmax=1, extent=(-x, x, y, -y), interpolation="nearest")
        axes.set(xlabel=f"x ({result.scale_unit})", ylabel=f"y ({result.scale_unit})")

    caption = (
        f"Its confidence is {row['confidence']:.2f}. It is centred, since speckle does not tell "
        "where the object is."
    )
    if not result.upright[place]:
        caption += " It may be upside down, which is to say turned by 180°."
    title = "The recovered object" + f" of frame {row['frame']}" * (result.frames > 1)
    data = pd.DataFrame(image.round(3))
    return Plot(f"object_{row['frame']}", title, caption, data, paint, (5.6, 5.4))


def _steps(result: BlindReconstruction, truths: np.ndarray | None) -> Plot:
    places, examples = list(result.examples), result.examples.values()
    rows = {"frame": np.stack([_stretched(example["frame"]) for example in examples])}
    for name in ("autocorrelation", "fit"):
        rows[name] = np.sqrt([example[name] for example in examples])
    rows["answer"] = result.objects[places]
    if truths is not None:
        rows["true object"] = truths[places]
    labels = [
        f"frame {row.frame}\n"
        + (
            f"confidence {row.confidence:.2f}"
            if row.outcome == "recovered"
            else _outcome(row.outcome)
        )
        for row in result.table.iloc[places].itertuples()
    ]
    caption = (
        "From the top: the middle of the frame; the object's autocorrelation (its overlap with "
        "shifted copies of itself) as the frame shows it; the fit, which is the answer's "
        "autocorrelation and should match; and the answer. Autocorrelations are drawn as square "
        "roots, to show their faint parts."
    )
    return gallery_plot("steps", "From speckle to object", caption, rows, labels, side=128)


def _confidence(result: BlindReconstruction) -> Plot:
    data = result.table[["frame", "confidence"]]

    def paint(axes: Axes) -> None:
        axes.plot(data["frame"], data["confidence"], ".")
        axes.axhline(BELIEVABLE, color="k", ls="--", lw=1)
        axes.set(xlabel="frame", ylabel="confidence", ylim=(-0.02, 1))

    caption = "A frame under the dashed line gets a black image."
    return Plot("confidence", "Confidence of frames", caption, data, paint)


def plots(result: BlindReconstruction, truths: np.ndarray | None = None) -> list[Plot]:
    many = result.frames > len(result.examples)
    steps = [_steps(result, truths)] if result.examples else []
    found = np.flatnonzero(result.recovered).tolist()
    large = [_object(result, place) for place in found] if len(found) <= LARGE_PICTURES else []
    return [*large, *steps, *[_confidence(result)] * many]


def write(folder: Path, result: BlindReconstruction, truths: np.ndarray | None = None) -> None:
    """The report, and each frame's row as frames.csv. A simulation can show its `truths`."""
    reading = [f"The objects' widths and heights are in {result.scale_unit}."]
    if result.geometry == "coherent":
        reading[0] += " That is because a larger object on the diffuser makes finer speckle."
    shown = result.table[:TABLE_ROWS]
    title = "Frames" if len(shown) == result.frames else f"The first {TABLE_ROWS} frames"
    tables = {title: shown.assign(outcome=shown["outcome"].map(_outcome))}
    write_report(folder, result, plots(result, truths), reading=reading, tables=tables)
    write_csv(result.table, folder / "frames.csv")
