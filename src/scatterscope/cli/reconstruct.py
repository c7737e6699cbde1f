"""The reconstruct commands."""

from typing import Annotated, Any

import typer

from scatterscope.cli.common import Device, Frames, Json, Overwrite, ReportFolder, Seed, run
from scatterscope.cli.frame_options import with_frame_options

app = typer.Typer(help="Reconstruct objects from their speckle.")

Model = Annotated[str, typer.Argument(metavar="MODEL", help="What `reconstruct train` wrote.")]
Manifest = Annotated[
    str,
    typer.Argument(
        metavar="MANIFEST", help="A CSV of speckle and object paths or, with --objects, FRAMES."
    ),
]
Objects = Annotated[
    str | None, typer.Option(metavar="FRAMES", help="One object for each frame, in their order.")
]
Table = Annotated[
    str | None,
    typer.Option(metavar="CSV", help="With --objects: each frame's split, label and conditions."),
]


@app.command()
@with_frame_options
def blind(
    frames: Frames,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .npy, .tif or .h5 file.")],
    frame_options: dict[str, Any],
    geometry: Annotated[
        str,
        typer.Option(metavar="NAME", help="auto, coherent (a laser) or memory (incoherent light)."),
    ] = "auto",
    report: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write report.html and frames.csv here.")
    ] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write the object of each frame from its speckle alone, with no training."""
    from scatterscope.api.blind import reconstruct_blind

    options = {"geometry": geometry, "report": report, **frame_options}
    run(
        lambda: reconstruct_blind(
            frames, out, overwrite=overwrite, seed=seed, device=device, **options
        ),
        as_json,
        out,
    )


@app.command()
@with_frame_options
def train(
    manifest: Manifest,
    out: Annotated[str, typer.Option(metavar="MODEL", help="The model file to write.")],
    frame_options: dict[str, Any],
    objects: Objects = None,
    table: Table = None,
    arch: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="spectrum (the default), unet, unet-paper or ridge."),
    ] = None,
    extra_objects: Annotated[
        str | None,
        typer.Option(metavar="FRAMES", help="More objects of the same kind. They need no frames."),
    ] = None,
    holdout: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Names the medium: diffuser by default, or none."),
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Refresh this model.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="Optimiser steps. By default they follow the data.")
    ] = None,
    epochs: Annotated[float | None, typer.Option(help="A U-net's passes over the pairs.")] = None,
    binary: Annotated[
        bool | None,
        typer.Option("--binary/--grey", help="The kind of object. By default it is detected."),
    ] = None,
    bottleneck: Annotated[bool, typer.Option(help="A U-net's fully connected layers.")] = True,
    skips: Annotated[bool, typer.Option(help="A U-net's skip connections.")] = True,
    devices: Annotated[int, typer.Option(help="GPUs, or CPU processes, to train on.")] = 1,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train a model on pairs of speckle and object. Rows marked test are left out."""
    from scatterscope.api.reconstruct import train_reconstructor

    run(
        lambda: train_reconstructor(
            manifest,
            out,
            objects=objects,
            table=table,
            arch=arch,
            extra_objects=extra_objects,
            holdout=holdout,
            start=start,
            steps=steps,
            epochs=epochs,
            binary=binary,
            bottleneck=bottleneck,
            skips=skips,
            overwrite=overwrite,
            seed=seed,
            device=device,
            devices=devices,
            **frame_options,
        ),
        as_json,
        out,
    )


@app.command()
@with_frame_options
def predict(
    model: Model,
    frames: Frames,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .npy, .tif or .h5 file.")],
    frame_options: dict[str, Any],
    confidence: Annotated[
        str | None, typer.Option(metavar="CSV", help="Write each frame's expected PCC here.")
    ] = None,
    threshold: Annotated[
        bool, typer.Option("--threshold", help="Write 0 or 1 in place of probabilities.")
    ] = False,
    refine: Annotated[bool, typer.Option(help="Fit each answer to its frame's spectra.")] = True,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write the object of each frame. Nothing here is random."""
    from scatterscope.api.reconstruct import reconstruct_objects

    options = {"confidence": confidence, "threshold": threshold, "refine": refine, **frame_options}
    run(
        lambda: reconstruct_objects(
            model, frames, out, overwrite=overwrite, device=device, **options
        ),
        as_json,
        out,
    )


@app.command()
@with_frame_options
def evaluate(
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
    """Score a model on the rows marked test, or on all if none is. Nothing here is random."""
    from scatterscope.api.reconstruct import evaluate_reconstructor

    options = {"objects": objects, "table": table, **frame_options}
    run(
        lambda: evaluate_reconstructor(
            model, manifest, out, overwrite=overwrite, device=device, **options
        ),
        as_json,
        out,
    )
