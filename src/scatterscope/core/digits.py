"""Numbers as text, with their units and no more digits than they deserve."""

import math
import re
from collections.abc import Iterable


def _fixed(value: float, place: int) -> str:
    """`value` rounded to the digit of 10^`place`."""
    rounded = round(value, -place) + 0.0
    if rounded and not 1e-4 <= abs(rounded) < 1e7:
        digits = max(0, _place(rounded, 1) - place)
        return f"{rounded:.{digits}e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
    return f"{rounded:,.{max(0, -place)}f}"


def _place(value: float, digits: int) -> int:
    """The power of ten of the last of `digits` significant digits."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2]) - digits + 1


def number(value: float | None, error: float | None = None, digits: int = 3) -> str:
    """`value` down to the second digit of its `error`, or else to `digits` significant digits."""
    if value is None or not math.isfinite(value):
        return "–"
    if error and math.isfinite(error):
        return _fixed(value, max(_place(error, 2), _place(value, 7) if value else -300))
    return _fixed(value, _place(value, digits)) if value else "0"


def with_interval(value: float, interval: tuple[float, float]) -> tuple[str, str]:
    """The texts of `value` and of its interval, such as "0.20" and "0.16 to 0.28".

    They end at the digit in which the nearer end of the interval counts from 3 to 30.
    """
    low, high = interval
    gaps = [abs(end - value) for end in interval if math.isfinite(end) and end != value]
    # A value that cannot be told from zero needs no digits of its own.
    size = math.inf if low < 0 < high or not value else abs(value)
    error = min(min(gaps) / 0.3, size) if gaps else None
    return number(value, error), f"{number(low, error)} to {number(high, error)}"


def unit_symbol(unit: str) -> str:
    """A stored unit, as it is shown."""
    return "µm" if unit == "um" else unit


def bare_name(name: str) -> str:
    """A column's name without the unit that ends it, as in "Z (um)" or "z [nm]"."""
    return re.sub(r"(?<=\S)\s*(\([^()]*\)|\[[^][]*\])$", "", name)


def name_with_unit(name: str, unit: str | None) -> str:
    """As in "z (µm)", also for a `name` that already ends with that unit."""
    if not unit:
        return name
    bare, symbol = bare_name(name), unit_symbol(unit)
    repeats = unit_symbol(name[len(bare) :].strip(" ()[]").replace("μ", "µ")) == symbol
    return f"{bare if repeats else name} ({symbol})"


def listing(parts: Iterable[str]) -> str:
    """As in "a, b and c"."""
    texts = list(parts)
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))
