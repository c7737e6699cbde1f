"""The bound commands."""

import typer

app = typer.Typer()
