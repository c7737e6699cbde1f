"""Values of named parameters as text, and the findings that several modules word alike."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from scatterscope.core.digits import listing, number, unit_symbol, with_interval
from scatterscope.core.findings import Finding


def unit_text(unit: str | None) -> str:
    return unit_symbol(unit or "")


def listed(
    names: Sequence[str], values: Iterable[float | str], units: Sequence[str | None] | None = None
) -> str:
    """As in "0.10 µm in z and 0.020 px in x". There may be fewer `values` than names."""
    texts = (value if isinstance(value, str) else number(value, digits=2) for value in values)
    parts = zip(names, texts, units or [None] * len(names), strict=False)
    return listing(
        f"{text} {unit_text(unit)}".strip() + f" in {name}" for name, text, unit in parts
    )


def with_intervals(
    names: Sequence[str],
    values: Iterable[float],
    intervals: Iterable[Sequence[float]],
    units: Sequence[str | None] | None = None,
) -> str:
    """As in "z 0.102 µm (0.098 to 0.106); x …"."""
    parts = []
    for name, value, (low, high), unit in zip(
        names, values, intervals, units or [None] * len(names), strict=True
    ):
        known = math.isfinite(low) and math.isfinite(high)
        text, span = with_interval(value, (low, high)) if known else (number(value), "")
        symbol = unit_text(unit) if math.isfinite(value) else ""
        parts.append(" ".join(filter(None, [name, text, symbol, span and f"({span})"])))
    return "; ".join(parts)


def beside_bound(ratios: Iterable[float] | None, bound: str = "the bound") -> str:
    """As in ", which is 1.04 and 1.02 times the bound", if any ratio is known."""
    known = [] if ratios is None else list(ratios)
    if not any(map(math.isfinite, known)):
        return ""
    texts = (number(ratio, digits=2 + (1 <= ratio < 2)) for ratio in known)
    return f", which is {listing(texts)} times {bound}"


def shares(names: Sequence[str], values: Iterable[float]) -> str:
    return listed(names, [f"{share:.0%}" for share in values])


def recentred(path: np.ndarray, moves: str) -> Finding:
    """For a target that followed a (frame, axis) `path` in training, whose rms is `moves`."""
    time = np.linspace(-1, 1, len(path))
    trend = np.outer(time, time @ (path - path.mean(axis=0)) / (time @ time))
    message = (
        f"During the training frames the target {{}} by {moves}, rms. They were re-centred, and "
        "zero is its mean position."
    )
    if trend.var(axis=0).sum() > path.var(axis=0).sum() / 2:
        return Finding("drift", message.format("drifted"), "note")
    return Finding("moving_target", message.format("moved"))
