"""One run of a command: the files that it reads, which none of its outputs may replace.

Readers report each file as they open it, and `check_output` each output. Whichever comes second
finds the clash, so neither needs to know how a glob, a link or a file's own references resolve.
"""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import ParamSpec, TypeVar

from scatterscope.core.errors import InputError

PathLike = str | os.PathLike[str]
Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def _identities(paths: Iterable[PathLike]) -> Iterator[tuple[PathLike, tuple[int, int]]]:
    """The device and the inode of each path that exists, which all names of one file share."""
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116
            yield path, (status.st_dev, status.st_ino)


@dataclass
class Run:
    """`doomed` names the output that would replace each existing file. `held` ends with the run."""

    inputs: set[PathLike] = field(default_factory=set)
    doomed: dict[tuple[int, int], PathLike] = field(default_factory=dict)
    locked: set[Path] = field(default_factory=set)
    held: ExitStack = field(default_factory=ExitStack)

    def refuse_clash(self, inputs: Iterable[PathLike]) -> None:
        for path, identity in _identities(inputs if self.doomed else ()):
            if identity in self.doomed:
                raise InputError(
                    f"{self.doomed[identity]}: would replace the input {path}. "
                    "Choose another --out."
                )

    def will_replace(self, out: PathLike, files: Iterable[PathLike]) -> None:
        """Note the existing `files` that the output `out` replaces."""
        if found := {identity: out for _, identity in _identities(files)}:
            self.doomed |= found
            self.refuse_clash(self.inputs)


_run: ContextVar[Run | None] = ContextVar("run", default=None)


@contextmanager
def one_run() -> Iterator[Run]:
    """Begin a run, or join the one that is under way."""
    if (run := _run.get()) is not None:
        yield run
        return
    token = _run.set(run := Run())
    try:
        with run.held:
            yield run
    finally:
        _run.reset(token)


def guarded(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Make each call of `function` one run."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        with one_run():
            return function(*arguments, **keywords)

    return call


def note_inputs(paths: Iterable[PathLike]) -> None:
    """Report files that the current run reads, and refuse if it is about to replace one."""
    if (run := _run.get()) is not None:
        new = [path for path in paths if path not in run.inputs]
        run.inputs.update(new)
        run.refuse_clash(new)
