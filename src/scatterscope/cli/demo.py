"""The command `demo`."""

from typing import Annotated

import typer

from scatterscope.cli.common import Device, Json, Overwrite, Seed, run

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="For report.html and the frames (scatterscope-demo)."),
    ] = None,
    frames: Annotated[int, typer.Option(min=100, help="How many frames of the target.")] = 20_000,
    blind: Annotated[
        bool, typer.Option("--blind", help="Recover letters from their speckle instead.")
    ] = False,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Start here: simulate a hidden target, and bound its position. Then try --blind."""
    if blind:
        from scatterscope.api.blind import demo_blind

        out = out or "scatterscope-demo-blind"
        run(lambda: demo_blind(out, overwrite=overwrite, seed=seed, device=device), as_json, out)
        return
    from scatterscope.api import demo as api

    out = out or "scatterscope-demo"
    run(
        lambda: api.demo(out, frames=frames, overwrite=overwrite, seed=seed, device=device),
        as_json,
        out,
    )
