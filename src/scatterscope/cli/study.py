"""The study commands."""

import typer

app = typer.Typer()
