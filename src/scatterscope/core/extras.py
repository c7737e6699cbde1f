"""Optional dependencies, imported on use."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from scatterscope.core.errors import InputError


@contextmanager
def needing(extra: str | None) -> Iterator[None]:
    """If an import in this block fails, say how to install the `extra` that provides it."""
    try:
        yield
    except ModuleNotFoundError as error:
        wanted = f".[{extra}]" if extra else "."
        raise InputError(
            f"This needs the package {error.name!r}, which is not installed. "
            f'In your scatterscope checkout, run: pip install "{wanted}"'
        ) from error


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that provides it."""
    with needing(extra):
        return importlib.import_module(module)
