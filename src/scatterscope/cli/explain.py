"""The explain command."""

from typing import Any

import typer

from scatterscope.cli.common import Device, Json, Overwrite, ReportFolder, Seed, run
from scatterscope.cli.frame_options import with_frame_options
from scatterscope.cli.reconstruct import Manifest, Model, Objects, Table

app = typer.Typer()


@app.command()
@with_frame_options
def explain(
    model: Model,
    manifest: Manifest,
    frame_options: dict[str, Any],
    out: ReportFolder = None,
    objects: Objects = None,
    table: Table = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Show why a reconstruction model generalises: manifolds, path blocking and recall."""
    from scatterscope.api.explain import explain_model

    options = {"objects": objects, "table": table, "seed": seed, **frame_options}
    run(
        lambda: explain_model(model, manifest, out, overwrite=overwrite, device=device, **options),
        as_json,
        out,
    )
