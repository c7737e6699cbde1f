"""The command `demo`."""

from typing import Annotated

import typer

from scatterscope.cli.common import Device, Json, Overwrite, Seed, run

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[
        str, typer.Option(metavar="DIR", help="Write report.html and the frames here.")
    ] = "scatterscope-demo",
    frames: Annotated[int, typer.Option(min=100, help="How many frames to simulate.")] = 20_000,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Start here: simulate a hidden target, and bound its position."""
    from scatterscope.api import demo as api

    run(
        lambda: api.demo(out, frames=frames, overwrite=overwrite, seed=seed, device=device),
        as_json,
        out,
    )
