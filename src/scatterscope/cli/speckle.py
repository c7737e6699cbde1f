"""The speckle command."""

from typing import Annotated, Any

import typer

from scatterscope.cli.common import (
    Device,
    Frames,
    Json,
    Magnification,
    Overwrite,
    PixelSize,
    ReportFolder,
    Seed,
    run,
)
from scatterscope.cli.frame_options import with_frame_options

app = typer.Typer()


@app.command()
@with_frame_options
def speckle(
    frames: Frames,
    frame_options: dict[str, Any],
    offset: Annotated[
        float | None, typer.Option(metavar="COUNTS", help="The dark level. Estimated if not given.")
    ] = None,
    z_step: Annotated[
        float | None,
        typer.Option(metavar="UM", help="The frames are a z-stack with this camera step."),
    ] = None,
    pixel_size: PixelSize = None,
    magnification: Magnification = 1.0,
    out: ReportFolder = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure contrast, grain size, intensity law and decorrelation."""
    from scatterscope.api.speckle import measure_speckle

    run(
        lambda: measure_speckle(
            frames,
            offset=offset,
            z_step=z_step,
            pixel_size=pixel_size,
            magnification=magnification,
            out=out,
            overwrite=overwrite,
            seed=seed,
            device=device,
            **frame_options,
        ),
        as_json,
        out,
    )
