"""A result on disk: result.json, a self-contained report.html, and each figure with its data."""

import base64
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
import pandas as pd

from scatterscope.core.csv import write_csv
from scatterscope.core.progress import track
from scatterscope.core.results import Result, plain
from scatterscope.report.plot import Plot
from scatterscope.report.reading import READING
from scatterscope.report.sheet import DPI, Sheet
from scatterscope.report.tables import readable

_templates = jinja2.Environment(loader=jinja2.PackageLoader("scatterscope.report"), autoescape=True)


def _write_figure(folder: Path, plot: Plot) -> dict[str, object]:
    """Write the plot's files, and return what the page needs to show it."""
    sheet = Sheet(plot.draw, plot.size)
    (folder / f"{plot.name}.pdf").write_bytes(sheet.pdf())
    write_csv(plot.data, folder / f"{plot.name}.csv")
    image = base64.b64encode(sheet.png()).decode("ascii")
    return {"plot": plot, "image": image, "inches": sheet.pixels.shape[1] / DPI}


def write_report(
    folder: Path,
    result: Result,
    plots: Sequence[Plot],
    *,
    reading: Sequence[str] = (),
    tables: Mapping[str, pd.DataFrame] | None = None,
) -> None:
    """Fill `folder`. `reading` holds paragraphs of plain text, and `tables` is keyed by title.

    The page gives the answer and any warnings, the pictures, the other findings, the numbers, the
    figures that check the method, and the tables.
    """
    (folder / "result.json").write_text(result.to_json() + "\n", "utf-8")
    (folder / "figures").mkdir(exist_ok=True)
    figures = [
        _write_figure(folder / "figures", plot)
        for plot in track(plots, "Drawing figures", len(plots))
    ]
    record = {"preparation": result.preparation, "settings": result.settings, "seed": result.seed}
    answer, *rows = result.rows()
    urgent = [f for f in result.findings if f.rank == "warning" or f.code == "simulated"]
    page = _templates.get_template("report.html").render(
        result=result,
        answer=answer,
        rows=rows,
        urgent=urgent,
        findings=result.findings[len(urgent) :],
        reading=[*READING.get(result.kind, ()), *filter(None, reading)],
        tables=readable(result, tables or {}),
        figures=figures,
        record=json.dumps(plain(record), indent=2, ensure_ascii=False),
    )
    (folder / "report.html").write_text(page, "utf-8")
