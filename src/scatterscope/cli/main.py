"""The `scatterscope` program: its commands, in the order of `--help`."""

import signal
import sys
from typing import Annotated

import typer

from scatterscope.cli import bound, demo, frames, locate, reconstruct, simulate, speckle, study
from scatterscope.core.console import spell_out_missing_symbols
from scatterscope.core.errors import InputError
from scatterscope.core.guard import one_run
from scatterscope.core.version import __version__

COMMANDS = {
    "Start here": [demo.DEMO],
    "Look at a recording": [frames.INFO, frames.PREPARE, speckle.SPECKLE],
    "Measure a position or a parameter": [
        bound.BOUND,
        locate.TRAIN,
        locate.PREDICT,
        locate.EVALUATE,
    ],
    "Recover an object": [
        reconstruct.BLIND,
        reconstruct.TRAIN,
        reconstruct.PREDICT,
        reconstruct.EVALUATE,
        reconstruct.EXPLAIN,
    ],
    "Plan an experiment": [simulate.TARGET, simulate.DIFFUSER, study.STUDY],
}
GROUPS = {
    "locate": "Measure a position or any parameter in each frame: train, predict and evaluate.",
    "reconstruct": "Recover objects from their speckle, with training pairs or without.",
    "simulate": "Make frames on a simulated bench, whose truth is known.",
}


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Precision bounds, localisation and reconstruction through scattering media.

    Add --help to a command for its options and an example.
    """


def application(with_help: bool) -> typer.Typer:
    """All commands. See `Command.add_to` for `with_help`."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    groups: dict[str, typer.Typer] = {}
    for panel, commands in COMMANDS.items():
        for command in commands:
            if (group := command.name.split()[0]) not in GROUPS:
                command.add_to(app, with_help, panel)
                continue
            if group not in groups:
                groups[group] = typer.Typer(help=GROUPS[group], no_args_is_help=True)
                app.add_typer(groups[group], name=group, rich_help_panel=panel)
            command.add_to(groups[group], with_help)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run the program. Bad input exits with 2 and one message."""
    # A batch system's SIGTERM then unwinds like Ctrl-C, which removes partial outputs.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    spell_out_missing_symbols()
    app = application("--help" in (sys.argv if arguments is None else arguments))
    try:
        with one_run():
            app(arguments, prog_name="scatterscope")
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
    finally:
        signal.signal(signal.SIGTERM, previous)
