"""The locate commands."""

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
from scatterscope.locate.presets import AUTO, FIT, NETWORK, PRESETS

app = typer.Typer(help="Measure a position or any parameter, and compare it with the bound.")

Columns = Annotated[str, typer.Option(metavar="X,Y", help="The labels' two columns of a position.")]
Parameter = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A column of the labels to measure. Repeatable."),
]


@app.command()
@with_frame_options
def train(
    frames: Frames,
    out: Annotated[str, typer.Option(metavar="MODEL", help="The model file to write.")],
    frame_options: dict[str, Any],
    parameter: Parameter = None,
    unit: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The parameters' unit. Repeat it for one each."),
    ] = None,
    arch: Annotated[
        str, typer.Option(metavar="NAME", help=", ".join([AUTO, FIT, NETWORK, *PRESETS]) + ".")
    ] = AUTO,
    reach: Annotated[
        float | None,
        typer.Option("--range", metavar="PX", help="How far the target may move, unbinned."),
    ] = None,
    labels: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Each frame's parameters or position.")
    ] = None,
    columns: Columns = "x,y",
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Replace a hyperparameter. Repeatable."),
    ] = None,
    epochs: Annotated[
        float | None, typer.Option(help="Passes over the frames, per device.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="A limit on the training time.")] = None,
    whole_scene: Annotated[
        bool, typer.Option("--whole-scene", help="All that the frames show moves together.")
    ] = False,
    pixel_size: PixelSize = None,
    magnification: Magnification = 1.0,
    report: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write the loss curves here.")
    ] = None,
    devices: Annotated[int, typer.Option(help="GPUs, or CPU processes, to train on.")] = 1,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train on FRAMES of targets at rest, or of a scan. The same command resumes a network."""
    from scatterscope.api.locate import train_localiser

    pairs = (change.partition("=") for change in changes or [])
    run(
        lambda: train_localiser(
            frames,
            out,
            parameter=parameter,
            unit=unit,
            arch=arch,
            range=reach,
            labels=labels,
            columns=columns.split(","),
            hyperparameters={name.strip(): value.strip() for name, _, value in pairs},
            epochs=epochs,
            minutes=minutes,
            whole_scene=whole_scene,
            pixel_size=pixel_size,
            magnification=magnification,
            report=report,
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
    model: Annotated[str, typer.Argument(metavar="MODEL", help="What locate train wrote.")],
    frames: Frames,
    out: Annotated[str, typer.Option(metavar="TABLE.csv", help="The table to write.")],
    frame_options: dict[str, Any],
    uncorrected: Annotated[
        bool,
        typer.Option("--uncorrected", help="Leave out the bias spline of the paper's networks."),
    ] = False,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure FRAMES. The model prepares them as it did in training."""
    from scatterscope.api.locate import predict_positions

    run(
        lambda: predict_positions(
            model,
            frames,
            out,
            correct_bias=not uncorrected,
            overwrite=overwrite,
            device=device,
            **frame_options,
        ),
        as_json,
        out,
    )


@app.command()
def evaluate(
    table: Annotated[
        str, typer.Argument(metavar="TABLE.csv", help="What predict wrote, or any estimates.")
    ],
    labels: Annotated[
        str | None, typer.Option(metavar="TABLE", help="The true values in each frame.")
    ] = None,
    parameter: Parameter = None,
    bound: Annotated[
        str | None, typer.Option(metavar="result.json", help="What bound --out wrote.")
    ] = None,
    out: ReportFolder = None,
    columns: Columns = "x,y",
    label_scale: Annotated[
        float, typer.Option(help="One unit of the labels, in the unit of the estimates.")
    ] = 1.0,
    frame_time: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds from one frame to the next.")
    ] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Grade estimates against labels and the bound. Without labels, show how stable they are."""
    from scatterscope.api.evaluate import evaluate_positions

    run(
        lambda: evaluate_positions(
            table,
            labels,
            out,
            bound=bound,
            columns=columns.split(","),
            parameter=parameter,
            label_scale=label_scale,
            frame_time=frame_time,
            overwrite=overwrite,
        ),
        as_json,
        out,
    )
