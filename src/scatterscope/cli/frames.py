"""The commands `info` and `prepare`."""

from typing import Annotated, Any

import typer

from scatterscope.cli.common import Frames, Json, Overwrite, run
from scatterscope.cli.frame_options import with_frame_options

app = typer.Typer()


@app.command()
@with_frame_options
def info(frames: Frames, frame_options: dict[str, Any], as_json: Json = False) -> None:
    """Show what is read from FRAMES."""
    from scatterscope.api import frames as api

    run(lambda: api.info(frames, **frame_options), as_json)


@app.command()
@with_frame_options
def prepare(
    frames: Frames,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .npy, .tif or .h5 file.")],
    frame_options: dict[str, Any],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write FRAMES as the methods see them."""
    from scatterscope.api import frames as api

    run(lambda: api.prepare(frames, out, overwrite=overwrite, **frame_options), as_json, out)
