"""The reconstruct commands."""

import typer

app = typer.Typer()
