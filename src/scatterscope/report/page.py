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
from scatterscope.report.plot import Plot, Sheet

_templates = jinja2.Environment(loader=jinja2.PackageLoader("scatterscope.report"), autoescape=True)


def write_report(
    folder: Path,
    result: Result,
    plots: Sequence[Plot],
    *,
    reading: Sequence[str] = (),
    tables: Mapping[str, pd.DataFrame] | None = None,
) -> None:
    """Fill `folder`. `reading` holds paragraphs of plain text, and `tables` is keyed by title."""
    (folder / "result.json").write_text(result.to_json() + "\n", "utf-8")
    figures = folder / "figures"
    figures.mkdir(exist_ok=True)
    images = []
    for plot in track(plots, "Drawing figures", len(plots)):
        sheet = Sheet(plot)
        images.append(base64.b64encode(sheet.png()).decode("ascii"))
        (figures / f"{plot.name}.pdf").write_bytes(sheet.pdf())
        write_csv(plot.data, figures / f"{plot.name}.csv")
    record = {"preparation": result.preparation, "settings": result.settings, "seed": result.seed}
    page = _templates.get_template("report.html").render(
        result=result,
        reading=reading,
        tables={
            title: table.to_html(index=False, border=0, na_rep="–", float_format="{:.4g}".format)
            for title, table in (tables or {}).items()
        },
        figures=zip(plots, images, strict=True),
        record=json.dumps(plain(record), indent=2, ensure_ascii=False),
    )
    (folder / "report.html").write_text(page, "utf-8")
