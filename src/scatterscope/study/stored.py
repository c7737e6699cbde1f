"""A finished study's folder, read back as it was written, whichever version wrote it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.results import read_result
from scatterscope.study.result import Study
from scatterscope.study.store import RECORD

TABLES = ("results.csv", "timings.csv")


def _hashes(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        # The simulator's own objects are part of the code.
        built_in = "bench" in settings and "images" not in settings["bench"]
        if isinstance(value, Mapping):
            yield from _hashes(value)
        elif value and (name == "image" or (name == "contents" and not built_in)):
            yield value
        elif value and name == "extra":
            yield value[1]


def input_hashes(settings: Iterable[Mapping[str, Any]]) -> list[str]:
    """The hashes of the user's files in the settings of these tasks, in the order of first use."""
    return list(dict.fromkeys(found for own in settings for found in _hashes(own)))


def finished_record(out: Path) -> dict[str, Any] | None:
    """The result.json of a study whose folder is whole."""
    if not all((out / name).exists() for name in (*TABLES, "report.html")):
        return None
    try:
        return read_result(out / "result.json", Study.kind)
    except InputError:
        return None


def _asked(settings: Mapping[str, Any]) -> str:
    """A spec's meaning. The order of its axes is that of the rows, and does not change them."""
    return json.dumps(settings, sort_keys=True, default=str)


def _inputs_in_cache(out: Path, cache: Path) -> list[str] | None:
    """Version 0.1.0 kept the hashes of its input only with its tasks."""
    try:
        tasks = pd.read_csv(out / "timings.csv")["task"]
        return input_hashes(
            json.loads((cache / key / RECORD).read_bytes())["settings"] for key in tasks
        )
    except (OSError, ValueError, KeyError):
        return None


def _table(path: Path, texts: Iterable[str] = ()) -> pd.DataFrame:
    """What `write_csv` wrote. The columns `texts` stay text, even if they look like numbers."""
    try:
        table = pd.read_csv(
            path,
            dtype=dict.fromkeys([*texts, "findings"], str),
            keep_default_na=False,
            na_values=[""],
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Add --overwrite.") from error
    table = table.replace(r"^'(?=\s*[-=+@])", "", regex=True)
    return table.fillna({"findings": ""})


def reopen(
    out: Path,
    cache: Path,
    record: Mapping[str, Any],
    *,
    settings: Mapping[str, Any],
    inputs: list[str],
    axes: tuple[str, ...],
    texts: Iterable[str],
    figures: tuple[Any, ...],
) -> Study | None:
    """The study in `out`, if it answers the spec `settings` on files with the hashes `inputs`.

    Other code may have computed it. It then stays whole: no row is added or computed again.
    """
    if _asked(record["settings"]) != _asked(settings):
        return None
    then = record.get("inputs", _inputs_in_cache(out, cache) if inputs else [])
    if then not in (None, inputs):
        raise InputError(
            f"{out}: holds this study, but its input files have changed since, or are now read "
            "differently. Add --overwrite to compute it again, or choose another --out."
        )
    message = (
        f"These are the stored results of scatterscope {record['version']}, from other code, "
        "another device or another folder. Nothing was computed now. "
        + "Without its cache, whether the input files have changed since is unknown. "
        * (then is None)
        + "Add --overwrite to compute all of them again."
    )
    same = ["name", "description", "task", "simulated", "unit", "runs", "tasks", "identity"]
    same += ["preparation", "settings", "seed", "version"]
    compared = out / "comparisons.csv"
    return Study(
        **{name: record[name] for name in same},
        inputs=then or [],
        axes=axes,
        table=_table(out / "results.csv", texts),
        comparisons=_table(compared, ("first", "second")) if compared.exists() else pd.DataFrame(),
        timings=_table(out / "timings.csv").assign(cached=True),
        figures=figures,
        findings=(
            Finding("stored_results", message),
            *(Finding(**finding) for finding in record["findings"]),
        ),
    )
