"""The options that several commands share."""

from dataclasses import replace

from scatterscope.cli.command import Option
from scatterscope.core.errors import InputError, require_range


def argument(name: str, placeholder: str, text: str) -> Option:
    return Option(name, str, placeholder, text, positional=True, required=True)


def output(placeholder: str, text: str) -> Option:
    return Option("out", str, placeholder, text, required=True)


def in_panel(panel: str, *options: Option) -> list[Option]:
    """The options, under a heading of their own in the help."""
    return [replace(option, panel=panel) for option in options]


def numbers(flag: str, text: str, example: str) -> list[float]:
    try:
        return [float(value) for value in text.split(",")]
    except ValueError as error:
        raise InputError(f"{flag} is {text!r}, but must be numbers, as in {example}.") from error


def _seed(seed: int) -> int:
    require_range("--seed", seed, 0, 2**32 - 1)
    return seed


def _pixel_size(text: str) -> float | str:
    try:
        return text if text == "file" else float(text)
    except ValueError as error:
        raise InputError(f"--pixel-size is {text!r}, but must be a number or file.") from error


FRAMES = argument("frames", "FRAMES", "The recording's frames.")
STACK_OUT = output("FILE", "The stack to write: a .npy, .tif or .h5 file.")
MODEL_OUT = output("MODEL", "The model file to write, such as model.safetensors.")
REPORT_OUT = Option("out", str, "DIR", "Write report.html, result.json and figures to this folder.")
REPORT = Option("report", str, "DIR", "Write report.html and its figures to this folder.")

OVERWRITE = Option("overwrite", bool, help="Replace the output if it exists.")
SEED = Option("seed", int, "N", "The seed of every random choice.", convert=_seed)
DEVICE = Option("device", str, "NAME", "cpu, cuda or cuda:N. With auto, a GPU if there is one.")
DEVICES = Option("devices", int, "N", "How many GPUs, or CPU processes, share the training.")
RUNNING = (OVERWRITE, SEED, DEVICE)
#: For a command in which nothing is random.
RUNNING_UNSEEDED = (OVERWRITE, replace(SEED, ignored=True), DEVICE)

SCALE = in_panel(
    "Lengths in µm instead of pixels",
    Option(
        "pixel_size",
        str,
        "UM",
        "The camera's pixel pitch in µm, or the word file for the one that the file stores.",
        convert=_pixel_size,
    ),
    Option("magnification", float, "M", "The magnification from the target to the camera."),
)
WHOLE_SCENE = Option(
    "whole_scene", bool, help="Take all that the frames show for one target that moves as a whole."
)
LABELS = Option("labels", str, "TABLE", "A CSV file with the true values in each frame.")
PARAMETER = Option("parameter", list[str], "NAME", "A column of the labels to measure.")
UNIT = Option(
    "unit", list[str], "NAME", "The unit of the parameters, such as nm. Repeat it for one each."
)
