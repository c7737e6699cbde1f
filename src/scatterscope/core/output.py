"""Outputs that appear whole or not at all, and never replace anything unasked."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from scatterscope.core.errors import InputError
from scatterscope.core.guard import PathLike as PathLike
from scatterscope.core.guard import Run, one_run
from scatterscope.core.locks import scratch_folder, sole_writer

#: Lists what scatterscope wrote in a folder, so that replacing the folder deletes nothing else.
CONTENTS = ".scatterscope-contents"
#: The longest name, in bytes, on common file systems.
LONGEST_NAME = 255


def _resolved(path: PathLike) -> Path:
    """Unlike `Path.resolve`, this leaves a loop of links for the next system call to report."""
    return Path(os.path.realpath(path))


def _files(folder: Path) -> set[str]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix() for path in files}


def _check_replaceable(folder: Path) -> None:
    listing = folder / CONTENTS
    ours = set(listing.read_text("utf-8", "replace").splitlines()) if listing.is_file() else set()
    # File managers leave these in any folder that they have shown.
    litter = {CONTENTS, ".DS_Store", "Thumbs.db", "desktop.ini"}
    foreign = sorted(name for name in _files(folder) - ours if Path(name).name not in litter)
    if foreign:
        raise InputError(
            f"{folder}: holds files that scatterscope did not write, such as {foreign[0]}, so it "
            "is not replaced. Choose a new folder for --out."
        )


@contextmanager
def _writing(out: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{out}: could not be written ({error.strerror or error}), and is as it was. "
            "Check the path, and the free space and the permissions there."
        ) from error


def _check_place(out: PathLike, overwrite: bool, folder: bool) -> None:
    """Refuse a path that cannot be written, or that holds something which must stay."""
    path = Path(out)
    if any(len(os.fsencode(part)) > LONGEST_NAME for part in path.parts):
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    try:
        mode = path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        pass
    else:
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise InputError(f"{out}: is a device, a pipe or a socket. Give --out a new path.")
        if path.is_dir() != folder:
            wanted, found = ("folder", "file") if folder else ("file", "folder")
            raise InputError(f"{out}: is a {found}, but the output is a {wanted}. Change --out.")
        if folder:
            _check_replaceable(path)
        if not overwrite and not (folder and not any(path.iterdir())):
            raise InputError(f"{out}: already exists. Add --overwrite, or choose another --out.")
    parent = next(parent for parent in _resolved(out).parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{out}: cannot be written, as {parent} is not a writable folder.")


def _replaced(path: Path) -> list[Path]:
    return [path, *path.rglob("*")] if path.is_dir() else [path]


def check_output(
    out: PathLike | None, overwrite: bool, inputs: Iterable[object] = (), *, folder: bool = False
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input.

    The rest of the run then holds the lock on `out`, and may open no file that `out` replaces.
    `inputs` adds paths that no reader reports, such as a model file or another output.
    """
    if out is None:
        return
    with _writing(out), one_run() as run:
        path = _resolved(out)
        for source in inputs:
            if isinstance(source, str | os.PathLike) and _resolved(source).is_relative_to(path):
                raise InputError(f"{out}: would replace the input {source}. Choose another --out.")
        _check_place(out, overwrite, folder)
        run.will_replace(out, _replaced(path))
        if path not in run.locked:
            run.held.enter_context(sole_writer(path))
            run.locked.add(path)


@contextmanager
def _staged(out: PathLike, overwrite: bool, folder: bool) -> Iterator[tuple[Path, Path]]:
    """Yield a scratch path beside `out`, with the same name, and `out` itself."""
    with _writing(out), one_run() as run, ExitStack() as stack:
        _check_place(out, overwrite, folder)
        path = _resolved(out)
        if path not in run.locked:
            stack.enter_context(sole_writer(path))
        # Not `run`, which would remember these files after they are gone and their inodes reused.
        Run(run.inputs).will_replace(out, _replaced(path))
        staged = scratch_folder(path) / "new" / path.name
        stack.callback(shutil.rmtree, scratch_folder(path), ignore_errors=True)
        staged.parent.mkdir(parents=True)
        yield staged, path
        run.doomed = {file: by for file, by in run.doomed.items() if _resolved(by) != path}


@contextmanager
def atomic_file(out: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write. It becomes `out` only if the block ends without an error."""
    with _staged(out, overwrite, folder=False) as (staged, path):
        yield staged
        _check_place(out, overwrite, folder=False)
        staged.replace(path)


@contextmanager
def atomic_folder(out: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder to fill. It becomes `out` only if the block ends without an error."""
    with _staged(out, overwrite, folder=True) as (staged, path):
        staged.mkdir()
        yield staged
        (staged / CONTENTS).write_text("\n".join(sorted(_files(staged))), "utf-8")
        _check_place(out, overwrite, folder=True)
        previous = staged.parent.with_name("previous")
        try:
            if path.exists():
                path.rename(previous)
            staged.rename(path)
        finally:
            if previous.exists() and not path.exists():
                shutil.move(previous, path)
