"""Optional dependencies, imported on use."""

import importlib
from types import ModuleType

from scatterscope.core.errors import InputError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the package {error.name!r}, which is not installed. "
            f'In your scatterscope checkout, run: pip install ".[{extra}]"'
        ) from error
