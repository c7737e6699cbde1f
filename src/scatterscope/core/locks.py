"""One writer for each output, and the removal of what killed runs have left behind."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scatterscope.core.errors import InputError

PARTIAL = ".partial-"


def scratch_folder(path: Path) -> Path:
    """Where the holder of the lock on `path` prepares it."""
    return path.with_name(PARTIAL + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16])


@contextmanager
def _holding(scratch: Path, wait: float = 0) -> Iterator[None]:
    """The system frees the lock of a process that dies, so what is in `scratch` then is litter."""
    from filelock import FileLock

    lock = scratch.with_suffix(".lock")
    with FileLock(lock, timeout=wait):
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def clear_leftovers(folder: Path) -> None:
    """Remove what killed runs left in `folder`, and nothing of runs that are still going."""
    for lock in folder.glob(f"{PARTIAL}{'[0-9a-f]' * 16}.lock"):
        # A lock that is still held times out, which is an OSError.
        with suppress(OSError), _holding(lock.with_suffix("")):
            pass


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Hold the lock on the output `path`, and clear its folder of killed runs' leftovers."""
    absent = [parent for parent in path.parents if not parent.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    clear_leftovers(path.parent)
    entered = False
    try:
        # Another run may hold it for a moment, to see whether it is a leftover.
        with _holding(scratch_folder(path), wait=0.2):
            entered = True
            yield
    except TimeoutError as error:
        if entered:
            raise
        raise InputError(
            f"{path}: another run is writing it. Wait for that to end, or choose another --out."
        ) from error
    finally:
        for parent in absent:
            with suppress(OSError):
                parent.rmdir()
