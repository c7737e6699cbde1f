"""The command `bound`."""

from typing import Annotated, Any

import typer

from scatterscope.cli.common import (
    Device,
    Json,
    Magnification,
    Overwrite,
    PixelSize,
    ReportFolder,
    Seed,
    run,
)
from scatterscope.cli.frame_options import with_frame_options
from scatterscope.core.errors import InputError

app = typer.Typer()


def _known(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Known parameters")


def _ica(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Published method")


def _values(texts: list[str] | None) -> list[float] | None:
    try:
        return [float(value) for text in texts for value in text.split(",")] if texts else None
    except ValueError as error:
        raise InputError(
            f"--at must be numbers with commas between, as in 0,1.5: {error}."
        ) from error


@app.command()
@with_frame_options
def bound(
    frame_options: dict[str, Any],
    frames: Annotated[
        str | None,
        typer.Argument(
            metavar="[FRAMES]", help="A file, a folder or a glob. Alone: the bound is on x and y."
        ),
    ] = None,
    minus: Annotated[
        list[str] | None, _known("FRAMES", "Samples at θ − H. Repeat for each parameter.")
    ] = None,
    plus: Annotated[
        list[str] | None, _known("FRAMES", "Samples at θ + H. Repeat for each parameter.")
    ] = None,
    step: Annotated[
        list[float] | None, _known("H", "One for all parameters, or one for each.")
    ] = None,
    labels: Annotated[str | None, _known("TABLE", "A CSV file with θ for each frame.")] = None,
    parameter: Annotated[
        list[str] | None,
        _known("NAME", "A column of the labels, or a pair's name. Repeat for each."),
    ] = None,
    at: Annotated[
        list[str] | None,
        _known("VALUES", "Where to take the bound, as in 0,1.5. By default, the labels' medians."),
    ] = None,
    unit: Annotated[
        list[str] | None,
        _known(
            "NAME", "The unit of steps or labels that are not pixels. One for all, or one for each."
        ),
    ] = None,
    method: Annotated[
        str, typer.Option(help="score, ica (the published method) or both.")
    ] = "score",
    whole_scene: Annotated[
        bool, typer.Option("--whole-scene", help="Everything in the frames moves with the target.")
    ] = False,
    learn: Annotated[bool, typer.Option(help="Add learned features to the fixed ones.")] = True,
    ica_basis: Annotated[str, _ica("auto, pca or ica.")] = "auto",
    ica_bins: Annotated[int, _ica("The bins of each histogram.")] = 20,
    ica_step: Annotated[float | None, _ica("Overrides the automatic step.")] = None,
    pixel_size: PixelSize = None,
    magnification: Magnification = 1.0,
    out: ReportFolder = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """How precisely can it be measured? The Cramér–Rao bound, with no model of the medium."""
    from scatterscope.api.bound import estimate_bound

    def work() -> Any:
        return estimate_bound(
            frames,
            minus=minus,
            plus=plus,
            step=step,
            labels=labels,
            parameter=parameter,
            at=_values(at),
            method=method,
            whole_scene=whole_scene,
            learn=learn,
            pixel_size=pixel_size,
            magnification=magnification,
            unit=unit,
            ica_basis=ica_basis,
            ica_bins=ica_bins,
            ica_step=ica_step,
            out=out,
            overwrite=overwrite,
            seed=seed,
            device=device,
            **frame_options,
        )

    run(work, as_json, out)
