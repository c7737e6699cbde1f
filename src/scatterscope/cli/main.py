"""The `scatterscope` program.

Each command imports its function from `api` when it runs, which keeps `--help` quick.
"""

import signal
import sys
from typing import Annotated

import typer

from scatterscope.cli import (
    bound,
    demo,
    explain,
    frames,
    locate,
    reconstruct,
    simulate,
    speckle,
    study,
)
from scatterscope.core.console import spell_out_missing_symbols
from scatterscope.core.errors import InputError
from scatterscope.core.guard import one_run
from scatterscope.core.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for commands in (demo, frames, bound, speckle, explain, study):
    app.add_typer(commands.app)
app.add_typer(simulate.app, name="simulate", no_args_is_help=True)
app.add_typer(locate.app, name="locate", no_args_is_help=True)
app.add_typer(reconstruct.app, name="reconstruct", no_args_is_help=True)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Precision bounds, localisation and reconstruction through scattering media."""


def main(arguments: list[str] | None = None) -> None:
    """Run the program. Bad input exits with 2 and one message."""
    # A batch system's SIGTERM then unwinds like Ctrl-C, which removes partial outputs.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    spell_out_missing_symbols()
    try:
        with one_run():
            app(arguments, prog_name="scatterscope")
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
    finally:
        signal.signal(signal.SIGTERM, previous)
