"""Tasks, and the folder that keeps their results under a hash of all that they depend on."""

import functools
import hashlib
import json
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scatterscope.core.errors import InputError
from scatterscope.core.results import plain

FORMAT_VERSION = 1
MARKER = "scatterscope-cache.json"
RECORD = "record.json"

Row = dict[str, Any]

# Training seeds PyTorch's global generator, so tasks in the threads of one worker must take turns.
_ONE_AT_A_TIME = threading.Lock()


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:24]


@functools.cache
def code_version() -> str:
    """A hash of the source that computes, so that no result outlives a change to it."""
    package = Path(__file__).parents[1]
    sources = sorted(
        path
        for path in package.glob("*/**/*.py")
        if path.parent.name not in ("api", "cli", "report")
    )
    return digest([path.read_text("utf-8") for path in sources])


@dataclass(frozen=True, eq=False)
class Task:
    """`work(folder, **folders of needs, **settings)` fills a folder and returns rows of results."""

    work: Callable[..., list[Row]]
    settings: Mapping[str, Any]
    needs: Mapping[str, "Task"] = field(default_factory=dict)

    @functools.cached_property
    def key(self) -> str:
        needs = {name: task.key for name, task in self.needs.items()}
        return f"{self.work.__name__}-{digest([code_version(), self.settings, needs])}"

    def ancestry(self) -> Iterator["Task"]:
        """All that this task needs, and then itself."""
        for task in self.needs.values():
            yield from task.ancestry()
        yield self


@dataclass(frozen=True)
class Store:
    """One subfolder for each finished task. It appears whole or not at all."""

    folder: Path

    def create(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / MARKER).write_text(json.dumps({"format_version": FORMAT_VERSION}))
        except OSError as error:
            raise self._unwritable(error) from error

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            f"{self.folder}: the cache cannot be written ({error.strerror or error}). Make room "
            "there or choose another --cache, then run the same command to resume."
        )

    def record(self, task: Task) -> dict[str, Any] | None:
        """The rows and the seconds of a finished task whose files are all there, or None."""
        folder = self.folder / task.key
        try:
            record = json.loads((folder / RECORD).read_bytes())
            whole = all((folder / name).stat().st_size == n for name, n in record["sizes"].items())
        except (OSError, ValueError):
            return None
        return record if whole else None

    def run(self, task: Task, version: str, *_after: object) -> None:
        """Do a task, unless it is done. This is what a worker runs."""
        if not (self.folder / MARKER).exists():
            raise InputError(
                f"{self.folder}: a worker does not see this folder. Put --out or --cache on a file "
                "system that all machines share."
            )
        if version != code_version():
            raise InputError(
                "A worker runs another version of scatterscope. Install this one there."
            )
        with _ONE_AT_A_TIME:
            try:
                if self.record(task) is None:
                    self._make(task)
            except OSError as error:
                # A worker that was taken for lost may have finished the same task meanwhile.
                if self.record(task) is None:
                    raise self._unwritable(error) from error

    def _make(self, task: Task) -> None:
        start, final = (time.perf_counter(), time.process_time()), self.folder / task.key
        with tempfile.TemporaryDirectory(".partial", f"{task.key}.", self.folder) as scratch:
            folder = Path(scratch) / task.key
            folder.mkdir()
            needs = {name: self.folder / need.key for name, need in task.needs.items()}
            rows = task.work(folder, **needs, **task.settings)
            record = {
                "format_version": FORMAT_VERSION,
                "settings": task.settings,
                "rows": rows,
                "sizes": {path.name: path.stat().st_size for path in folder.iterdir()},
                "seconds": time.perf_counter() - start[0],
                "cpu_seconds": time.process_time() - start[1],
            }
            (folder / RECORD).write_text(json.dumps(plain(record)), "utf-8")
            if self.record(task) is None:
                shutil.rmtree(final, ignore_errors=True)
                folder.rename(final)
        for abandoned in self.folder.glob(f"{task.key}.*.partial"):
            shutil.rmtree(abandoned, ignore_errors=True)


def checkpoint_stem(folder: Path) -> Path:
    """For a task that is filling `folder`: a path that is the same at each attempt."""
    return folder.parents[1] / folder.name


def rows_in(folder: Path) -> list[Row]:
    """The rows of the finished task that filled `folder`."""
    return json.loads((folder / RECORD).read_bytes())["rows"]
