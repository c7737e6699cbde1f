"""The demo commands."""

import typer

app = typer.Typer()
