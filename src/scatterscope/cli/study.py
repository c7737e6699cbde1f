"""The study command."""

from typing import Annotated

import typer

from scatterscope.cli.common import Device, Json, Overwrite, run

app = typer.Typer()


@app.command()
def study(
    spec: Annotated[str, typer.Argument(metavar="SPEC.toml", help="What to sweep or search.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="For results.csv and report.html.")],
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Local processes. One a core by default.")
    ] = None,
    cache: Annotated[
        str | None, typer.Option(metavar="DIR", help="Keep finished tasks here, not in OUT.cache.")
    ] = None,
    overwrite: Overwrite = False,
    seed: Annotated[int | None, typer.Option(help="Replaces the spec's seed.")] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Run a sweep or a search. The same command resumes it after an interruption."""
    from scatterscope.api.study import run_study

    run(
        lambda: run_study(
            spec,
            out,
            scheduler=scheduler,
            workers=workers,
            cache=cache,
            overwrite=overwrite,
            seed=seed,
            device=device,
        ),
        as_json,
        out,
    )
