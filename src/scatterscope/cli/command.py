"""A command as a table of options, and its translation for Typer.

A command passes on only the options that the user gave. Defaults therefore stand in one place,
the signature of its function in `api`, which is imported only when the command runs.
"""

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, get_origin, get_type_hints

import typer

from scatterscope.cli.stated import Stated, stated
from scatterscope.core.console import print_result
from scatterscope.core.progress import show_progress
from scatterscope.frames.formats import FORMATS
from scatterscope.frames.options import FrameOptions


@dataclass(frozen=True)
class Option:
    """A keyword of the command's function, as the command line takes it.

    Attributes:
        name: The keyword. The flag is the same with hyphens, unless `flag` gives another.
        kind: The type of its value. A `list` may be repeated, and a `bool` is a bare flag.
        placeholder: What stands for the value in the help. A bare flag has none.
        help: If empty, it is the keyword's entry in the docstring of the function or its settings.
        default: Words for the default, where the signature's value would not tell it.
        convert: Turns the typed value into the one that the function takes.
        ignored: The function has no use for it, but scripts may give it to every command.
    """

    name: str
    kind: Any = str
    placeholder: str = " "
    help: str = ""
    _: KW_ONLY
    flag: str | None = None
    default: str | None = None
    panel: str | None = None
    positional: bool = False
    required: bool = False
    convert: Callable[[Any], Any] | None = None
    ignored: bool = False


_JSON = Option("json", bool, help="Print the result as one JSON object, for a script to read.")


@dataclass(frozen=True)
class Command:
    """`function` and `settings` are "module:name" within scatterscope.

    Attributes:
        name: As it is typed, with its group, as in "locate train".
        help: Its first paragraph also stands in the list of commands.
        example: The arguments of a typical call.
        reads_frames: Whether it takes the options of `FrameOptions`.
        settings: The classes whose fields the function takes as further keywords.
        redirect: May change the given options, and name another function to call with them.
    """

    name: str
    function: str
    help: str
    example: str
    options: Sequence[Option]
    reads_frames: bool = False
    settings: Sequence[str] = ()
    redirect: Callable[[dict[str, Any]], str | None] | None = None

    def all_options(self) -> list[Option]:
        return [*self.options, *(_frame_options() if self.reads_frames else ())]

    def __call__(self, json: bool | None, **values: Any) -> None:
        given = {
            option.name: option.convert(value) if option.convert else value
            for option in self.all_options()
            if (value := values[option.name]) not in (None, [], ()) and not option.ignored
        }
        name = (self.redirect and self.redirect(given)) or self.function
        function = pkgutil.resolve_name(f"scatterscope.{name}")
        with show_progress():
            result = function(**given)
        if json:
            typer.echo(result.to_json())
        else:
            print_result(result, given.get("out"))

    def add_to(self, app: typer.Typer, with_help: bool, panel: str | None = None) -> None:
        """`with_help` looks up the defaults and the docstrings, which only `--help` shows."""
        found = stated([self.function, *self.settings] if with_help else [])
        parameters = [_parameter(option, found) for option in (*self.all_options(), _JSON)]

        def callback(**values: Any) -> None:
            self(**values)

        callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        callback.__annotations__ = {each.name: each.annotation for each in parameters}
        notes = [f"Example: scatterscope {self.name} {self.example}"]
        if self.reads_frames:
            names = ", ".join(known.name for known in FORMATS)
            notes.append(f"FRAMES is a file, a folder or a quoted glob, in any of: {names}.")
        word, text = self.name.split()[-1], "\n\n".join([self.help, *notes])
        app.command(word, help=text, rich_help_panel=panel)(callback)


def _frame_options() -> list[Option]:
    hints = get_type_hints(FrameOptions, include_extras=True)
    return [
        Option(name, typed.kind, typed.placeholder, typed.help, panel="Reading the frames")
        for name, hint in hints.items()
        for typed in hint.__metadata__
    ]


def _in_words(default: Any) -> str | None:
    """A default as the user would type it."""
    if isinstance(default, tuple):
        return ("," if isinstance(default[0], str) else " ").join(map(str, map(_in_words, default)))
    if default is None or isinstance(default, bool):
        return None
    return f"{default:g}" if isinstance(default, float) else str(default)


def _parameter(option: Option, found: Stated) -> inspect.Parameter:
    text = option.help or found.descriptions.get(option.name, "")
    if default := option.default or _in_words(found.defaults.get(option.name)):
        text += f" Default: {default}."
    text += " May be repeated." * (get_origin(option.kind) is list and "repeat" not in text.lower())
    about: dict[str, Any] = {"help": text, "show_default": False, "hidden": option.ignored}
    about |= {"rich_help_panel": option.panel, "metavar": option.placeholder}
    flag = option.flag or "--" + option.name.replace("_", "-")
    typed = typer.Argument(**about) if option.positional else typer.Option(flag, **about)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if option.required else None,
        annotation=Annotated[option.kind if option.required else option.kind | None, typed],
    )
