"""What one run of a study comes to, and the user's files that it reads."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from scatterscope.core.results import Result
from scatterscope.frames.options import FrameOptions
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.study.sections import Section, with_fields_of
from scatterscope.study.store import Row, Task, digest

#: The finding of a run that its method turned down. The rest of the sweep goes on.
REFUSED = "refused"
#: What a search records of each trial, beside its score.
TRIAL = ("training_loss", "validation_loss", "parameters")


@dataclass(frozen=True)
class Job:
    """The rows of the first of `tasks`, each joined with the one row of every other.

    `metrics` and `groups` name the rows' columns, the main metric first. `trial(share)` scores
    the model after that share of its training, for a search. `unit` is that of any lengths.
    `compared` is the metric by which conditions are tested against each other. In a map, the two
    `groups` are the coordinates.
    """

    tasks: list[Task]
    metrics: tuple[str, ...]
    groups: tuple[str, ...] = ()
    trial: Callable[[float], Task] | None = None
    unit: str | None = None
    compared: str | None = None
    is_map: bool = False


class _Options(Section):
    region: list[int] | str | None = None
    slice: str | None = None
    sequence: list[str] | str | None = None
    background: str | None = None
    flat: str | None = None


#: The keys of [data] that say how frames are read and prepared.
Options = with_fields_of(_Options, FrameOptions)


@dataclass
class Inputs:
    """Finds and fingerprints the user's files, each once. `paths` lists them."""

    folder: Path
    device: str
    paths: set[str] = field(default_factory=set)
    _known: dict[str, Any] = field(default_factory=dict)

    def path(self, name: str) -> str:
        path = str(self.folder / Path(name.replace("\\", "/")).expanduser())
        self.paths.add(path)
        return path

    def options(self, data: Section) -> dict[str, Any]:
        """The frame options of a [data] table."""
        given = {
            name: value for name, value in data.given().items() if name in Options.model_fields
        }
        return given | {
            role: self.path(given[role]) for role in ("background", "flat") if role in given
        }

    def once(self, identity: object, make: Callable[[], Any]) -> Any:
        if (key := digest(identity)) not in self._known:
            self._known[key] = make()
        return self._known[key]


def fingerprint(arrays: Iterable[Any]) -> str:
    """A hash of contents. Names and dates are no guide, as copies and edits can keep both."""
    state = hashlib.sha256()
    for array in map(np.ascontiguousarray, arrays):
        state.update(f"{array.dtype}{array.shape}".encode())
        state.update(array.data)
    return state.hexdigest()[:24]


def contents(frames: PreparedFrames) -> Iterable[np.ndarray]:
    """All that the methods can see of these frames."""
    yield frames.index
    for part in (frames, frames.background):
        if part is not None:
            yield from part.chunks(binned=False, subtract=False)


def trial_row(score: float, losses: Mapping[str, float], parameters: int) -> Row:
    return (
        {"score": score} | {name: losses.get(name) for name in TRIAL} | {"parameters": parameters}
    )


def result_findings(result: Result) -> Row:
    return {"findings": result.findings}
