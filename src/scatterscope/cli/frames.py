"""The frames commands."""

import typer

app = typer.Typer()
