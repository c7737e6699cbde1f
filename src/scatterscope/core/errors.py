"""The error that users see, and the checks that raise it."""

import difflib
import math
from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot give a trustworthy result. The message names the cause and the remedy."""


def require_range(
    name: str,
    value: float,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    exclusive: bool = False,
) -> None:
    """Refuse a setting that is not a finite number from `low` (or above it) to `high`."""
    # A whole number can be too large for a float.
    value = math.inf if value > 2**1023 else -math.inf if value < -(2**1023) else value
    if math.isfinite(value) and low <= value <= high and not (exclusive and value == low):
        return
    limits = [f"{'above' if exclusive else 'at least'} {low:g}"] if low > -math.inf else []
    limits += [f"at most {high:g}"] if high < math.inf else []
    raise InputError(f"{name} must be {' and '.join(limits) or 'finite'}, but is {value:g}.")


def require_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not among `choices`, and suggest the nearest."""
    options = list(choices)
    if value in options:
        return
    names = [str(option) for option in options]
    nearest = difflib.get_close_matches(str(value), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"{name} must be one of {', '.join(names)}, but is {value!r}.{hint}")
