"""Outputs that appear whole or not at all, and never replace anything unasked."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scatterscope.core.errors import InputError

PathLike = str | os.PathLike[str]

#: Lists what scatterscope wrote in a folder, so that replacing the folder deletes nothing else.
CONTENTS = ".scatterscope-contents"


def _files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}


def _check_replaceable(folder: Path) -> None:
    listing = folder / CONTENTS
    ours = set(listing.read_text("utf-8").splitlines()) if listing.exists() else set()
    # File managers leave these in any folder that they have shown.
    litter = {CONTENTS, ".DS_Store", "Thumbs.db", "desktop.ini"}
    foreign = sorted(name for name in _files(folder) - ours if Path(name).name not in litter)
    if foreign:
        raise InputError(
            f"{folder}: holds files that scatterscope did not write, such as {foreign[0]}, so it "
            "is not replaced. Choose a new folder for --out."
        )


def check_output(
    out: PathLike | None, overwrite: bool, inputs: Iterable[object] = (), *, folder: bool = False
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if out is None:
        return
    path = Path(out)
    for source in inputs:
        if isinstance(source, str | os.PathLike):
            resolved = Path(source).resolve()
            if resolved.is_relative_to(path.resolve()) or (
                path.is_file() and (path.resolve().parent == resolved or path.match(str(source)))
            ):
                raise InputError(f"{out}: would replace the input {source}. Choose another --out.")
    if path.exists():
        if path.is_dir() != folder:
            wanted, found = ("folder", "file") if folder else ("file", "folder")
            raise InputError(f"{out}: is a {found}, but the output is a {wanted}. Change --out.")
        if folder:
            _check_replaceable(path)
        if not overwrite and not (folder and not any(path.iterdir())):
            raise InputError(f"{out}: already exists. Add --overwrite, or choose another --out.")
    parent = next(parent for parent in path.resolve().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{out}: cannot be written, as {parent} is not a writable folder.")


@contextmanager
def _staged(out: PathLike) -> Iterator[tuple[Path, Path]]:
    """Yield a scratch path beside `out`, with the same name, and `out` itself."""
    path = Path(out).resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
            yield Path(scratch) / path.name, path
    except OSError as error:
        raise InputError(
            f"{out}: could not be written ({error.strerror or error}), and is as it was. "
            "Check the free space and the permissions there."
        ) from error


@contextmanager
def atomic_file(out: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write. It becomes `out` only if the block ends without an error."""
    check_output(out, overwrite)
    with _staged(out) as (staged, path):
        yield staged
        staged.replace(path)


@contextmanager
def atomic_folder(out: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder to fill. It becomes `out` only if the block ends without an error."""
    check_output(out, overwrite, folder=True)
    with _staged(out) as (staged, path):
        staged.mkdir()
        yield staged
        (staged / CONTENTS).write_text("\n".join(sorted(_files(staged))), "utf-8")
        check_output(out, overwrite, folder=True)
        previous = staged.with_name(staged.name + ".previous")
        try:
            if path.exists():
                path.rename(previous)
            staged.rename(path)
        finally:
            if previous.exists() and not path.exists():
                shutil.move(previous, path)
