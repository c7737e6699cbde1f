"""Studies: sweeps and searches from one TOML spec."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from scatterscope.core.csv import write_csv
from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError, require_range
from scatterscope.core.extras import import_extra
from scatterscope.core.output import PathLike, atomic_folder, check_output
from scatterscope.study.result import Study

#: The report shows this many rows. results.csv has them all.
REPORT_ROWS = 200


def run_study(
    spec: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    cache: PathLike | None = None,
    overwrite: bool = False,
    seed: int | None = None,
    device: str = "auto",
) -> Study:
    """Run the study in a spec. After an interruption, the same call resumes it.

    If `out` holds this study as another version finished it, that is returned whole, with the
    finding `stored_results`. Local workers are new processes, so call this from a script under
    `if __name__ == "__main__":`.

    Args:
        spec: A TOML file, or the same tables as a dictionary.
        out: A folder for results.csv, comparisons.csv, timings.csv, report.html and the figures.
        scheduler: The address of a Dask scheduler, whose workers share the cache's file system.
        workers: Local processes of one thread each. By default one a core, or one on a GPU.
        cache: Where finished tasks are kept. Studies may share one. By default, OUT.cache.
        seed: Replaces the spec's seed.
    """
    for module in ("distributed", "optuna", "pydantic"):
        import_extra(module, "study")
    from dask.system import CPU_COUNT

    from scatterscope.study.cluster import Pool
    from scatterscope.study.runner import check, execute
    from scatterscope.study.spec import read_spec
    from scatterscope.study.store import Store
    from scatterscope.study.stored import finished_record, reopen

    if scheduler is None:
        on_gpu = resolve_device(device).type == "cuda"
        workers = (1 if on_gpu else CPU_COUNT) if workers is None else workers
        require_range("--workers", workers, 1, 8 * CPU_COUNT)
    elif workers is not None:
        raise InputError("--workers counts local processes. Drop it, or drop --scheduler.")
    source = spec if isinstance(spec, Mapping) else Path(spec)
    try:
        checked = check(read_spec(source, seed), device)
    except InputError as error:
        raise InputError(f"{'The spec' if isinstance(spec, Mapping) else spec}: {error}") from error
    finished = False
    if out is not None:
        cache = cache or f"{os.fspath(Path(out).resolve())}.cache"
        if Path(cache).resolve().is_relative_to(Path(out).resolve()):
            raise InputError(f"{cache}: lies in --out, which is replaced whole. Put it elsewhere.")
        if not overwrite and (record := finished_record(Path(out))):
            finished = record["identity"] == checked.identity
            if not finished and (
                stored := reopen(
                    Path(out),
                    Path(cache),
                    record,
                    settings=checked.settings,
                    inputs=checked.input_hashes,
                    axes=checked.spec.axes,
                    texts=checked.spec.text_axes,
                    figures=checked.figures,
                )
            ):
                return stored
    if not finished:
        check_output(out, overwrite, [*checked.spec.files, *checked.inputs.paths], folder=True)

    with ExitStack() as stack:
        store = Store(Path(cache or stack.enter_context(tempfile.TemporaryDirectory())).resolve())
        store.create()
        result = execute(checked, stack.enter_context(Pool(store, scheduler, workers or 1)))
    if out is not None and not finished:
        _write(result, out, overwrite)
    return result


def _write(result: Study, out: PathLike, overwrite: bool) -> None:
    from scatterscope.report.page import write_report
    from scatterscope.report.study import plots

    table = result.table
    shown = {"Best settings": table[table["best"]]} if "best" in table else {}
    shown["Results" + f", first {REPORT_ROWS} rows" * (len(table) > REPORT_ROWS)] = table[
        :REPORT_ROWS
    ]
    if len(result.comparisons):
        title = "Second condition over first, the clearest differences first"
        shown[title] = result.comparisons.sort_values("p_value")[:REPORT_ROWS]
    with atomic_folder(out, overwrite) as folder:
        if len(result.comparisons):
            write_csv(result.comparisons, folder / "comparisons.csv")
        write_csv(table, folder / "results.csv")
        write_csv(result.timings, folder / "timings.csv")
        write_report(folder, result, plots(result), reading=[result.description], tables=shown)
