"""Refusing labels that frames cannot measure."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, stats

from scatterscope.core.errors import InputError

#: Labels that leave less than this share of their variance apart from each other are one label.
_TIED = 2e-3
#: Held-out estimates must follow the labels with so small a chance of doing it by accident.
_CHANCE = 1e-4


def _named(names: Sequence[str], direction: np.ndarray) -> list[str]:
    return [
        n
        for n, part in zip(names, np.abs(direction), strict=True)
        if part > 0.3 * np.abs(direction).max()
    ]


def require_distinct(source: str, labels: np.ndarray, names: Sequence[str]) -> None:
    """Refuse labels that never change, or that change together."""
    for name, column in zip(names, labels.T, strict=True):
        if not np.ptp(column):
            raise InputError(
                f"{source}: {name} is {column[0] + 0:g} in every frame, so its effect cannot be "
                "calibrated. Record a scan of it, or drop that --parameter."
            )
    sizes, axes = linalg.eigh(np.atleast_2d(np.corrcoef(labels.T)))
    if sizes[0] < _TIED:
        raise InputError(
            f"{source}: {' and '.join(_named(names, axes[:, 0]))} change together in these frames, "
            "so they cannot be told apart. Vary them independently, or ask for one of them."
        )


def unmeasured(labels: np.ndarray, estimates: np.ndarray, names: Sequence[str]) -> list[str]:
    """The labels in any combination that held-out `estimates` do not follow."""
    count, size = labels.shape
    if count < 2 * size + 3:
        return []
    scaled = (labels - labels.mean(axis=0)) / labels.std(axis=0).clip(min=1e-300)
    seen = estimates.clip(*np.quantile(labels, [0, 1], axis=0))
    seen = (seen - seen.mean(axis=0)) / labels.std(axis=0).clip(min=1e-300)
    explained = seen @ np.linalg.lstsq(seen, scaled, rcond=1e-6)[0]
    shares, axes = linalg.eigh(explained.T @ explained, scaled.T @ scaled + 1e-9 * np.eye(size))
    # A short scan cannot reach such certainty, however well it is followed.
    least = np.clip(stats.beta.isf(_CHANCE, size / 2, (count - size - 1) / 2), 0.02, 0.8)
    if shares[0] >= least:
        return []
    alone = [n for n, share in zip(names, explained.var(axis=0), strict=True) if share < least]
    return alone or _named(names, axes[:, 0])


def look_alike(labels: np.ndarray, estimates: np.ndarray, names: Sequence[str]) -> str:
    """Names two values that held-out frames confuse. The rows are those of close calls."""
    misses = np.abs(estimates - labels)
    row = (
        (misses / labels.std(axis=0).clip(min=1e-300)).max(axis=1).argsort()[-1 - len(misses) // 8]
    )
    one, other = (
        ", ".join(f"{value:g}" for value in v) for v in _rounded(labels[row], estimates[row])
    )
    return f"different values of {', '.join(names)} look alike, such as {one} and {other}"


def _rounded(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Both, to two digits of their difference."""
    step = 10 ** (np.floor(np.log10(np.abs(one - other) + 1e-30)) - 1)
    return np.round([one, other] / step) * step


def refusal(
    source: str, labels: np.ndarray, estimates: np.ndarray, names: Sequence[str]
) -> InputError | None:
    """The error that names what held-out `estimates` fail to measure, if they do."""
    if not (failed := unmeasured(labels, estimates, names)):
        return None
    each = [
        unmeasured(labels[:, [i]], estimates[:, [i]], [n])
        for i, n in enumerate(names)
        if n in failed
    ]
    if all(each):
        return InputError(
            f"{source}: the frames do not depend on {' or '.join(failed)}: on held-out frames, no "
            "estimate follows it. Check that the labels belong to these frames and are in their "
            "order, and that no two values look alike. Or scan further, or more finely."
        )
    return InputError(
        f"{source}: {' and '.join(failed)} change the frames in the same way, so they cannot be "
        "told apart. Ask for one of them, and keep the rest still."
    )
