"""The base of every result: frozen, readable, and with one way to become JSON."""

import dataclasses
import html
import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding, ranked
from scatterscope.core.version import __version__

FORMAT_VERSION = 1

#: Field metadata for bulky data behind the figures, which stays out of the JSON.
DETAIL = {"detail": True}


def plain(value: Any) -> Any:
    """Convert to JSON's types. NaN and infinity, which JSON lacks, become None."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (f.name for f in dataclasses.fields(value) if not f.metadata.get("detail"))
        return {name: plain(getattr(value, name)) for name in fields}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """Subclasses repeat this decorator, set `kind` and `title`, and write `summary`."""

    kind: ClassVar[str]
    title: ClassVar[str]

    findings: tuple[Finding, ...] = ()
    preparation: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int | None = None
    version: str = __version__

    def __post_init__(self) -> None:
        object.__setattr__(self, "findings", ranked(self.findings))

    def summary(self) -> list[tuple[str, str]]:
        """The (label, text) rows for the terminal, a notebook and the report.

        The first is the answer, in words. It is set apart from the others, and heads the report.
        """
        raise NotImplementedError

    def in_seconds(self, frames: float) -> str:
        """A lag in frame numbers as " (0.12 s)", or nothing if the file stores no frame time."""
        seconds = frames * self.preparation.get("seconds_per_frame", math.nan)
        return f" ({seconds:.3g} s)" if math.isfinite(seconds) else ""

    def rows(self) -> list[tuple[str, str]]:
        """The summary, and the calibration that the frames' file stores."""
        rows = list(self.summary())
        if size := self.preparation.get("pixel_size"):
            used = self.settings.get("pixel_size") is not None
            hint = "" if used else " (--pixel-size file makes it the unit)"
            rows.append(("Stored pixel size", f"{size:.6g} µm{hint}"))
        if seconds := self.preparation.get("frame_time"):
            rows.append(("Stored frame time", f"{seconds:.6g} s"))
        return rows

    def to_dict(self) -> dict[str, Any]:
        values = plain(self)
        record = {f.name: values.pop(f.name) for f in dataclasses.fields(Result)}
        return {"kind": self.kind, "format_version": FORMAT_VERSION, **values, **record}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def _rows(self) -> list[tuple[str, str]]:
        return [*self.rows(), *((f.heading, f.message) for f in self.findings)]

    def __repr__(self) -> str:
        return "\n".join([self.title, *(f"  {label}: {text}" for label, text in self._rows())])

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align:left">{1}</{0}>'.format
        (label, answer), *rest = ([html.escape(part) for part in row] for row in self._rows())
        rows = "".join(f"<tr>{cell('th', name)}{cell('td', text)}</tr>" for name, text in rest)
        head = f"<h4>{html.escape(self.title)}</h4><p><b>{label}:</b> {answer}</p>"
        return f"{head}<table>{rows}</table>"


def _is_length(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e300


def _are(values: Any, count: int, test: Callable[[Any], bool]) -> bool:
    return isinstance(values, list) and len(values) == count and all(map(test, values))


def _malformed(record: dict[str, Any]) -> str | None:
    """The first key that other commands use, and that is absent or of the wrong form."""

    def or_null(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
        return lambda value: value is None or test(value)

    settings, length = record.get("settings"), or_null(_is_length)
    sound = {
        "preparation": isinstance(record.get("preparation"), dict),
        "settings": isinstance(settings, dict)
        and length(settings.get("pixel_size"))
        and _is_length(settings.get("magnification", 1)),
    }
    if record["kind"] == "bound":
        names = record.get("parameters")
        count = len(names) if isinstance(names, list) else 0
        pair = or_null(lambda interval: _are(interval, 2, length))
        sound |= {
            "parameters": count > 0,
            "unit": isinstance(record.get("unit"), str),
            "crb": _are(record.get("crb"), count, or_null(lambda v: _is_length(v) and v > 0)),
            "crb_interval": _are(record.get("crb_interval"), count, pair),
        }
    return next((key for key, good in sound.items() if not good), None)


def read_result(path: str | os.PathLike[str], kind: str) -> dict[str, Any]:
    """Read a stored `result.json` of the given kind, as the dictionary that `to_dict` gave."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            record = json.load(file)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as a result.json ({error}).") from error
    if not isinstance(record, dict) or record.get("kind") != kind:
        raise InputError(f"{path}: not a {kind} result. Give the result.json that {kind} wrote.")
    if record.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path}: result format {record.get('format_version')} is unknown to scatterscope "
            f"{__version__}. Upgrade scatterscope."
        )
    if key := _malformed(record):
        raise InputError(
            f"{path}: its {key!r} is missing or malformed. Give the result.json as {kind} wrote it."
        )
    return record
