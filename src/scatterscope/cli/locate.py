"""The locate commands."""

import typer

app = typer.Typer()
