"""The speckle commands."""

import typer

app = typer.Typer()
