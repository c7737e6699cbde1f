"""Values of named parameters as text."""

from collections.abc import Iterable, Sequence


def unit_text(unit: str | None) -> str:
    return {"um": "µm", None: ""}.get(unit, unit) or ""


def listed(names: Sequence[str], values: Iterable[float | str], units: Sequence[str | None]) -> str:
    """As in "z 0.1 µm, x 0.02 px". There may be fewer `values` than names."""
    texts = (value if isinstance(value, str) else f"{value:.3g}" for value in values)
    parts = zip(names, texts, map(unit_text, units), strict=False)
    return ", ".join(" ".join(part).strip() for part in parts)
