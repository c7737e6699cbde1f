"""How a result is printed."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from scatterscope.core.progress import show_progress

if TYPE_CHECKING:
    from scatterscope.core.results import Result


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
