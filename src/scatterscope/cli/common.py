"""The options that many commands share, and how a result is printed."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from scatterscope.core.progress import show_progress

if TYPE_CHECKING:
    from scatterscope.core.results import Result

Frames = Annotated[str, typer.Argument(metavar="FRAMES", help="A file, a folder or a glob.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed of every random choice.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")]
ReportFolder = Annotated[
    str | None,
    typer.Option("--out", metavar="DIR", help="Write result.json, report.html and figures here."),
]
PixelSize = Annotated[
    Any,
    typer.Option(
        metavar="UM",
        parser=lambda text: text if text == "file" else float(text),
        help="Camera pixel pitch in µm, or file for the stored one. Lengths become µm.",
    ),
]
Magnification = Annotated[float, typer.Option(help="Magnification from the target to the camera.")]


def run(work: Callable[[], "Result"], as_json: bool, out: str | None = None) -> None:
    """Do `work` under progress bars, and print its result."""
    with show_progress():
        result = work()
    if as_json:
        typer.echo(result.to_json())
        return
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="cyan")
    table.add_column(overflow="fold")
    for label, text in [*result.rows(), *([("Written to", out)] if out else [])]:
        table.add_row(Text(label), Text(text))
    console = Console(highlight=False)
    console.print(Text(result.title, "bold"), table)
    for finding in result.findings:
        console.print(Text.assemble("\n", (f"{finding.code}: ", "bold yellow"), finding.message))
