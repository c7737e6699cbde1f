"""Tasks, and the folder that keeps their results under a hash of all that they depend on."""

import functools
import hashlib
import json
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scatterscope.core.errors import InputError
from scatterscope.core.results import plain

FORMAT_VERSION = 1
MARKER = "scatterscope-cache.json"
RECORD = "record.json"
#: NFS remembers a failed look-up for up to a minute, under its default mount options.
VISIBLE_WITHIN = 90.0

Row = dict[str, Any]
Record = dict[str, Any]

# Training seeds PyTorch's global generator, so tasks in the threads of one worker must take turns.
_ONE_AT_A_TIME = threading.Lock()


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:24]


@functools.cache
def code_version() -> str:
    """A hash of the source that computes, so that no result outlives a change to it."""
    package = Path(__file__).parents[1]
    sources = sorted(
        path for path in package.glob("*/**/*.py") if path.parent.name not in ("cli", "report")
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

    def record(self, task: Task) -> Record | None:
        """The rows and the seconds of a finished task whose files are all there, or None."""
        folder = self.folder / task.key
        try:
            record = json.loads((folder / RECORD).read_bytes())
            whole = all((folder / name).stat().st_size == n for name, n in record["sizes"].items())
        except (OSError, ValueError):
            return None
        return record if whole else None

    def _refresh(self) -> None:
        """Opening a folder makes NFS ask the server again, and forget names that were absent."""
        with suppress(OSError):
            os.scandir(self.folder).close()

    def _await(self, seen: Callable[[], object], what: str) -> None:
        """Wait for what another machine has written."""
        deadline, pause = time.monotonic() + VISIBLE_WITHIN, 0.01
        while not seen():
            if time.monotonic() > deadline:
                raise InputError(
                    f"{self.folder}: a worker does not see {what}. Put --out or --cache on a file "
                    "system that all machines share, and delete nothing there while a study runs."
                )
            time.sleep(pause)
            pause = min(2 * pause, 2)
            self._refresh()

    def run(self, task: Task, version: str, *_after: object) -> Record:
        """Do a task, unless it is done. This is what a worker runs."""
        self._await((self.folder / MARKER).exists, "this folder")
        if version != code_version():
            raise InputError(
                "A worker runs another version of scatterscope. Install this one there."
            )
        for need in task.needs.values():
            self._await(functools.partial(self.record, need), f"the finished task {need.key}")
        with _ONE_AT_A_TIME:
            try:
                return self.record(task) or self._make(task)
            except OSError as error:
                # A worker that was taken for lost may have finished the same task meanwhile.
                self._refresh()
                if record := self.record(task):
                    return record
                raise self._unwritable(error) from error

    def _publish(self, task: Task, made: Path) -> Record | None:
        """Move `made` into place, or return the record of another worker that was first.

        The server decides whether the place is taken, as this machine's view may be out of date.
        """
        final = self.folder / task.key
        try:
            made.rename(final)
        except OSError:
            self._refresh()
            if record := self.record(task):
                return record
            shutil.rmtree(final, ignore_errors=True)
            made.rename(final)
        return None

    def _make(self, task: Task) -> Record:
        start = time.perf_counter(), time.process_time()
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
            record = plain(record)
            (folder / RECORD).write_text(json.dumps(record), "utf-8")
            record = self._publish(task, folder) or record
        for abandoned in self.folder.glob(f"{task.key}.*.partial"):
            shutil.rmtree(abandoned, ignore_errors=True)
        return record


def checkpoint_stem(folder: Path) -> Path:
    """For a task that is filling `folder`: a path that is the same at each attempt."""
    return folder.parents[1] / folder.name


def rows_in(folder: Path) -> list[Row]:
    """The rows of the finished task that filled `folder`."""
    return json.loads((folder / RECORD).read_bytes())["rows"]
