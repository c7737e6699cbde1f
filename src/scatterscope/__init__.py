"""Precision bounds, localisation and reconstruction through scattering media.

The public names are listed in ``__init__.pyi`` and imported on first use, so that importing the
package does not import PyTorch.
"""

import inspect
from typing import Any

import lazy_loader

from scatterscope.core.guard import guarded

_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    """Each call of a function that can write is one run, as each command is."""
    value = _import_name(name)
    if inspect.isfunction(value) and "overwrite" in inspect.signature(value).parameters:
        value = guarded(value)
        # Pickle, and so a process pool, finds a function by its module and name.
        value.__module__ = __name__
    globals()[name] = value
    return value
