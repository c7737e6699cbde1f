"""The options of every command that reads frames."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

#: The type, the placeholder and the help of each option.
OPTIONS: dict[str, tuple[Any, str, str]] = {
    "background": (str, "FRAMES", "Frames without the target, to subtract."),
    "flat": (str, "FRAMES", "Frames of even light, less the dark level, to divide by."),
    "bin": (int, "K", "Average over K×K pixels."),
    "region": (str, "X,Y,W,H", "Keep this rectangle, in unbinned pixels."),
    "slice": (str, "START:STOP:STEP", "Keep these frames, by their numbers in the file."),
    "sequence": (str, "NAMES", "Interleaved streams, as in background,static,background,moving."),
    "stream": (str, "NAME", "The stream of the sequence to use."),
    "background_method": (str, "NAME", "mean, or savgol (the default in a sequence)."),
    "background_window": (int, "N", "Savitzky–Golay window, in camera frames."),
    "variable": (str, "NAME", "The array to read from a file that holds several."),
    "frame_axis": (int, "AXIS", "The axis that counts frames, from 0."),
    "raw": (str, "WxH:DTYPE", "Read a file without a header, as in 640x480:uint16:OFFSET."),
    "channel": (str, "NAME", "A number, a name, red, green or blue. Colours are averaged without."),
    "select": (list[str], "NAME=VALUE", "Keep this time, z or position. May be repeated."),
}


def with_frame_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the frame options to a command, below `@app.command()`.

    The command's parameter `frame_options` receives a dictionary of those that were given.
    """

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in OPTIONS}
        given = {name: value for name, value in values.items() if value is not None}
        command(**arguments, frame_options=given)

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = inspect.signature(command, eval_str=True).parameters
    parameters = [p.replace(kind=keyword) for name, p in own.items() if name != "frame_options"]
    for name, (kind, placeholder, text) in OPTIONS.items():
        flag = "--" + name.replace("_", "-")
        option = typer.Option(flag, metavar=placeholder, help=text, rich_help_panel="Frames")
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
