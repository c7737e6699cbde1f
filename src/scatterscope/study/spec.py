"""A study's TOML file, and the runs of its sweep. A spec is data: none of it is run."""

# Pydantic copies mutable defaults.
# ruff: noqa: RUF012

import itertools
import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from scatterscope.core.errors import InputError, require_range
from scatterscope.study.sections import Section, read, unknown_key

MAX_BYTES = 2**20
MAX_RUNS = 20_000

Table = dict[str, Any]
Scalar = str | int | float | bool


class Run(Section):
    """What a sweep may change."""

    seed: int = Field(0, ge=0, lt=2**31)
    bench: Table | None = None
    data: Table | None = None
    model: Table = {}
    test: Table = {}
    bound: Table = {}


class Search(Section):
    method: Literal["pruned", "grid"] = "pruned"
    trials: int | None = Field(None, ge=1, le=MAX_RUNS)
    space: dict[str, list[Scalar]] = Field(min_length=1)


class Figure(Section):
    """Medians of `y` against `x`, as one line for each of `lines`, or as a map with `rows`.

    The other kinds show every row: as violins, as points, or as a histogram of `x` alone.
    """

    x: str
    y: str | list[str] = []
    kind: Literal["medians", "violin", "points", "histogram"] = "medians"
    lines: str | list[str] = []
    rows: str | None = None
    where: dict[str, Scalar] = {}
    title: str | None = None

    def columns(self, key: str) -> list[str]:
        """The columns that one of the keys above names."""
        value = getattr(self, key)
        return [value] if isinstance(value, str) else list(value or [])


class Top(Run):
    format: Literal[1] = 1
    title: str = "Study"
    description: str = ""
    task: Literal["bound", "locate", "reconstruct", "speckle", "contrast", "autocorrelation"]
    repeats: int = Field(1, ge=1, le=MAX_RUNS)
    sweep: Table = {}
    search: Table | None = None
    figures: list[Table] = []
    extends: str | None = None


@dataclass(frozen=True)
class Case:
    """One run: its columns in the results, its settings, and the number of its initialisation."""

    labels: Table
    run: Run
    repeat: int


@dataclass(frozen=True)
class Spec:
    """`folder` is where the spec's relative paths start, and `files` are the files read for it."""

    top: Top
    folder: Path
    files: tuple[Path, ...]
    axes: tuple[str, ...]
    cases: tuple[Case, ...]
    search: Search | None
    figures: tuple[Figure, ...]

    @property
    def text_axes(self) -> list[str]:
        """The axes whose values are all names."""
        return [a for a in self.axes if all(isinstance(c.labels[a], str) for c in self.cases)]


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Table:
    """Tables merge key by key. Anything else is replaced."""
    result = dict(base)
    for name, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(name), dict)
        result[name] = merged(base[name], value) if both else value
    return result


def _nested(table: Mapping[str, Any]) -> Table:
    """The same table with "a.b" = 1 as a.b = 1, as both are written for it."""
    result: Table = {}
    for key, value in table.items():
        if isinstance(value, dict):
            value = _nested(value)
        for name in reversed(key.split(".")):
            value = {name: value}
        result = merged(result, value)
    return result


def _load(path: Path, chain: tuple[Path, ...] = ()) -> tuple[Table, tuple[Path, ...]]:
    if path.resolve() in chain:
        raise InputError(f"extends leads back to {path}. Remove it from one of the files.")
    name = f"extends names {path}, which " if chain else ""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError("it is larger than 1 MB")
        table = _nested(tomllib.loads(content.decode("utf-8-sig")))
    except OSError as error:
        raise InputError(f"{name}cannot be read ({error.strerror}). Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name}is not valid TOML in UTF-8: {error}. Put text in straight quotes, and Windows "
            "paths in single ones."
        ) from error
    chain += (path.resolve(),)
    if not isinstance(table.get("extends"), str):
        return table, chain
    base, chain = _load(path.parent / table["extends"], chain)
    return merged(base, table), chain


def _axes(
    sweep: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, list[tuple[Any, Table]]]]:
    """Each axis's key, with the label and the changes of each of its values."""
    for name, values in sweep.items():
        key = prefix + name
        if isinstance(values, dict):
            yield from _axes(values, key + ".")
        elif not isinstance(values, list) or not values:
            raise InputError(
                f"sweep.{key} is {values!r}, but must be a list of values, as in [1, 2]."
            )
        elif not prefix and all(isinstance(value, dict) for value in values):
            if not all(isinstance(value.get("name"), Scalar) for value in values):
                raise InputError(f"sweep.{key} has an entry without a name. Give each a name.")
            changes = [_nested({k: v for k, v in value.items() if k != "name"}) for value in values]
            yield (
                key,
                [(value["name"], change) for value, change in zip(values, changes, strict=True)],
            )
        else:
            if key.split(".")[0] not in Run.model_fields:
                sections = [f"{section}.{key}" for section in ("bench", "model")]
                raise InputError(
                    f"{unknown_key('sweep.' + key.split('.')[0], Run.model_fields)} A swept key "
                    f"starts with its table, as in {' or '.join(sections)}."
                )
            yield key, [(v if isinstance(v, Scalar) else str(v), _nested({key: v})) for v in values]


def _column(key: str) -> str:
    """bench.thickness is the column thickness, and test.bench.thickness is test_thickness."""
    return "test_" * key.startswith("test.bench.") + key.rpartition(".")[2]


def read_spec(source: Path | Mapping[str, Any], seed: int | None = None) -> Spec:
    """Read a file, or take the same tables as a dictionary."""
    table, files = _load(source) if isinstance(source, Path) else (_nested(source), ())
    table |= {} if seed is None else {"seed": seed}
    top = read(Top, table)
    axes = dict(_axes(top.sweep))
    for key, entries in axes.items():
        if len({label for label, _ in entries}) < len(entries):
            raise InputError(f"sweep.{key} lists a value twice. For repeated runs, set repeats.")
    columns = [_column(key) for key in axes]
    columns = [
        key if columns.count(name) > 1 else name for key, name in zip(axes, columns, strict=True)
    ]
    count = top.repeats * math.prod(map(len, axes.values()))
    require_range("The number of runs (sweep × repeats)", count, 1, MAX_RUNS)
    if top.repeats > 1 and top.task not in ("locate", "reconstruct"):
        raise InputError(f"repeats counts initialisations, but {top.task} has none. Sweep seed.")

    cases = []
    for point in itertools.product(*axes.values()):
        values = {name: table[name] for name in Run.model_fields if name in table}
        for _, changes in point:
            values = merged(values, changes)
        run, labels = (
            read(Run, values),
            dict(zip(columns, (label for label, _ in point), strict=True)),
        )
        if run.bound and top.task not in ("bound", "locate"):
            raise InputError(f"bound is set, but the task {top.task} has none. Remove it.")
        if run.bench is not None and run.data is not None:
            raise InputError("bench simulates frames and data reads yours. Keep only one of them.")
        for repeat in range(top.repeats):
            cases.append(
                Case(labels | ({"repeat": repeat} if top.repeats > 1 else {}), run, repeat)
            )
    return Spec(
        top,
        (source.parent if isinstance(source, Path) else Path()).resolve(),
        files,
        tuple(columns),
        tuple(cases),
        None if top.search is None else read(Search, top.search, "search"),
        tuple(read(Figure, figure, "figures") for figure in top.figures),
    )
