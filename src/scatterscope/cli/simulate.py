"""The simulate commands."""

from typing import Annotated, Any

import typer

from scatterscope.cli.common import Device, Json, Overwrite, Seed, run
from scatterscope.core.errors import InputError

app = typer.Typer(help="Make frames on a simulated bench.")


def _bench(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Bench")


def _camera(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Camera")


Gain = Annotated[float | None, _camera("Electrons per count (0.5).")]
ReadNoise = Annotated[float | None, _camera("In electrons (1.2).")]
Offset = Annotated[float | None, _camera("Counts in the dark (100).")]
Bits = Annotated[int | None, _camera("Counts saturate at 2^bits − 1 (16).")]
Pitch = Annotated[float | None, _camera("Pixel pitch in µm.")]


@app.command()
def target(
    out: Annotated[
        str,
        typer.Option(metavar="PATH", help="A folder, or a .npy, .tif or .h5 file for one stack."),
    ],
    thickness: Annotated[
        float, typer.Option(help="Optical thickness b. The paper's: 0, 1.7, 2.5, 3.3, 4.2, 5.")
    ] = 2.5,
    frames: Annotated[int | None, typer.Option(help="Frames in each stack (4,000).")] = None,
    acquisition: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="separate (background, static and moving stacks; the default for a "
            "folder), paper (interleaved), or background, static or moving alone.",
        ),
    ] = None,
    positions: Annotated[
        str | None,
        typer.Option(metavar="TABLE", help="Columns x and y in pixels, in place of the 5×5 grid."),
    ] = None,
    grid_step: Annotated[float, typer.Option(metavar="UM", help="Step of the 5×5 grid.")] = 27.4,
    bin: Annotated[
        int, typer.Option(metavar="K", help="Use pixels K times as wide, in frames and labels.")
    ] = 1,
    format: Annotated[
        str, typer.Option(help="npy, tif or h5, for the stacks in a folder.")
    ] = "npy",
    target: Annotated[str, _bench("square, cross or an image file.")] = "square",
    target_size: Annotated[float | None, _bench("The target's longer side (68.5).", "UM")] = None,
    shape: Annotated[
        tuple[int, int] | None, _bench("Frame size (128 128).", "ROWS COLUMNS")
    ] = None,
    magnification: Annotated[float | None, _bench("From target to camera (2.9).")] = None,
    grain: Annotated[float | None, _bench("Speckle grain (8).", "PX")] = None,
    brightness: Annotated[float | None, _bench("Mean counts on a wide mirror.")] = None,
    vibration: Annotated[float | None, _bench("Of the target, rms (0.5).", "UM")] = None,
    correlation: Annotated[float | None, _bench("Of successive frames' speckle (0.16).")] = None,
    static_share: Annotated[float | None, _bench("Static share of the backscatter (0.15).")] = None,
    static_frames: Annotated[float | None, _bench("Life of the static speckle (100,000).")] = None,
    static_seed: Annotated[int | None, _bench("Chooses the static speckle (0).")] = None,
    pixel_size: Pitch = None,
    gain: Gain = None,
    read_noise: ReadNoise = None,
    offset: Offset = None,
    bits: Bits = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """A reflecting target behind a flowing medium, with a table of its positions."""
    options = {name: value for name, value in locals().items() if name != "as_json"}
    from scatterscope.api.simulate import simulate_target

    run(lambda: simulate_target(**options), as_json, out)


def _position(text: str) -> tuple[float, float]:
    try:
        displacement, defocus = map(float, text.split(","))
    except ValueError as error:
        raise InputError(
            f"--train-at is {text!r}, but must be two numbers, as in 5000,0."
        ) from error
    return displacement, defocus


@app.command()
def diffuser(
    out: Annotated[str, typer.Option(metavar="DIR", help="For frames, objects and manifest.csv.")],
    preset: Annotated[
        str,
        typer.Option(
            help="reduced (128×128), half, paper (512×512, 33 GB), fibre, or memory (incoherent)."
        ),
    ] = "reduced",
    images: Annotated[
        str | None, typer.Option(metavar="FRAMES", help="Your own objects, in place of digits.")
    ] = None,
    objects: Annotated[
        int | None, typer.Option(help="How many objects (400, or all yours).")
    ] = None,
    unseen_objects: Annotated[int | None, typer.Option(help="How many are only tested.")] = None,
    diffusers: Annotated[int | None, typer.Option(help="How many diffusers or fibres.")] = None,
    unseen_diffusers: Annotated[int | None, typer.Option(help="How many are only tested.")] = None,
    displacements: Annotated[
        list[float] | None,
        typer.Option("--displacement", metavar="UM", help="Of the diffuser. May be repeated."),
    ] = None,
    defoci: Annotated[
        list[float] | None,
        typer.Option("--defocus", metavar="UM", help="Of the camera. May be repeated."),
    ] = None,
    train_at: Annotated[
        list[str] | None,
        typer.Option(
            metavar="UM,UM", help="Displacement,defocus of training rows. May be repeated."
        ),
    ] = None,
    wavelength: Annotated[float | None, _bench("Of the laser (0.632).", "UM")] = None,
    object_width: Annotated[float | None, _bench("The object's side.", "UM")] = None,
    object_pixels: Annotated[int | None, _bench("Samples along that side.")] = None,
    distance: Annotated[float | None, _bench("From object to diffuser.", "UM")] = None,
    facet: Annotated[float | None, _bench("The diffuser's grain (4).", "UM")] = None,
    focal_lengths: Annotated[
        tuple[float, float] | None, _bench("Of the relay (200000 125000).", "UM UM")
    ] = None,
    iris: Annotated[float | None, _bench("Its diameter (14000).", "UM")] = None,
    spacing: Annotated[float | None, _bench("A finer grid than the chosen one.", "UM")] = None,
    modes: Annotated[int | None, _bench("Of the fibre (1,000).")] = None,
    object_size: Annotated[float | None, _bench("Memory: the object's side (64).", "PX")] = None,
    grain: Annotated[float | None, _bench("Memory: the speckle's grain (3).", "PX")] = None,
    memory_range: Annotated[float | None, _bench("Memory: the effect's reach (100).", "PX")] = None,
    vignetting: Annotated[float | None, _bench("Memory: log(middle / corner) (1).")] = None,
    diffuser_seed: Annotated[int | None, _bench("Chooses the set of diffusers (0).")] = None,
    brightness: Annotated[float | None, _bench("Mean counts for a white object (10,000).")] = None,
    pixels: Annotated[int | None, _camera("The frame's side.")] = None,
    pixel_size: Pitch = None,
    gain: Gain = None,
    read_noise: ReadNoise = None,
    offset: Offset = None,
    bits: Bits = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Objects seen through diffusers or a fibre, in laser or incoherent light, with a manifest."""
    options = {name: value for name, value in locals().items() if name != "as_json"}
    options["train_at"] = [_position(text) for text in train_at or []]
    from scatterscope.api.simulate import simulate_diffuser

    run(lambda: simulate_diffuser(**options), as_json, out)
