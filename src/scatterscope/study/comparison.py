"""Whether two conditions differ: the ratio of their results, with its interval and p-value."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from scatterscope.stats.blocks import BLOCKS
from scatterscope.stats.jackknife import others, pseudo_values, standard_error
from scatterscope.study.store import Row

LEVEL = 0.05
#: Along a longer axis only neighbours are compared, as the pairs would outgrow the study.
MOST_VALUES = 30
COLUMNS = ("axis", "first", "second", "given", "metric")
COLUMNS_OF_TEST = ("ratio", "ratio_low", "ratio_high", "p_value")


class Ratio(NamedTuple):
    """The second condition's result over the first's, its 95% interval, and p for a ratio of 1."""

    value: float
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan


def block_squares(errors: np.ndarray) -> np.ndarray:
    """The mean square of (frame, axis) errors in each block of time, as (block, axis)."""
    blocks = np.array_split(errors**2, min(BLOCKS, len(errors)))
    return np.array([np.nanmean(block, axis=0) for block in blocks])


def _log_rms(runs: Sequence[Row]) -> tuple[float, np.ndarray, float]:
    """The log of the rms error over initialisations, its pseudo-values over blocks of time, and
    its variance from the initialisations."""
    squares = np.array([run["_block_squares"] for run in runs], float).swapaxes(0, 1)
    each = np.sqrt(squares.mean(0)).mean(-1)
    without = np.log(np.sqrt(others(squares)).mean((1, 2)))
    chance = each.var(ddof=1) / len(each) / each.mean() ** 2 if len(each) > 1 else 0.0
    return np.log(each.mean()), pseudo_values(np.log(each.mean()), without), chance


def rms_interval(squares: np.ndarray) -> np.ndarray:
    """The factors that take an rms error to the ends of its 95% interval."""
    blocks = _log_rms([{"_block_squares": squares}])[1]
    return np.exp(stats.t.ppf([0.025, 0.975], len(blocks) - 1) * standard_error(blocks))


def ratio_of_errors(first: Sequence[Row], second: Sequence[Row]) -> Ratio:
    """Welch's test. Blocks of time are paired, which takes out what the same test frames share."""
    (low, blocks, own), (high, other_blocks, other) = _log_rms(first), _log_rms(second)
    if len(blocks) != len(other_blocks):
        return Ratio(np.exp(high - low))
    parts = np.array([standard_error(other_blocks - blocks) ** 2, own, other])
    if not parts.any():
        return Ratio(*[np.exp(high - low)] * 3, p_value=float(high == low))  # type: ignore[misc]
    freedom = np.maximum(1, [len(blocks) - 1, len(first) - 1, len(second) - 1])
    law, error = stats.t(parts.sum() ** 2 / (parts**2 / freedom).sum()), np.sqrt(parts.sum())
    ends = np.exp(high - low + law.ppf([0.025, 0.975]) * error)
    return Ratio(np.exp(high - low), ends[0], ends[1], 2 * law.sf(abs(high - low) / error))


def ratio_of_bounds(first: Sequence[Row], second: Sequence[Row]) -> Ratio:
    """From the two intervals as independent ones, each by the side that faces the other."""
    rows = (first[0], second[0])
    (low, crb, high), (other_low, other, other_high) = np.log(
        np.array([[row[name] for name in ("crb_low", "crb", "crb_high")] for row in rows], float)
    )
    # The ICA method's range is that over its steps, and has no probability.
    if any(row.get("_method") == "ica" for row in rows):
        return Ratio(np.exp(other - crb))
    down, up = np.hypot(other - other_low, high - crb), np.hypot(other_high - other, crb - low)
    score = stats.norm.ppf(0.975) * abs(other - crb) / (down if other > crb else up)
    value, lowest, highest = np.exp(other - crb + np.array([0, -down, up]))
    return Ratio(value, lowest, highest, 2 * stats.norm.sf(score))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Raised so that the chance of any false difference among them all is at most the level."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def _pairs(rows: Sequence[Row], axis: str, keys: Sequence[str]) -> Iterator[tuple[list[Row], ...]]:
    """The rows of each two conditions that differ in `axis` alone."""
    sets: dict[tuple[object, ...], dict[object, list[Row]]] = {}
    for row in rows:
        given = tuple(row.get(key) for key in keys)
        sets.setdefault(given, {}).setdefault(row[axis], []).append(row)
    for conditions in sets.values():
        runs = list(conditions.values())
        few = len(runs) <= MOST_VALUES
        yield from itertools.combinations(runs, 2) if few else itertools.pairwise(runs)


def compare(rows: Sequence[Row], axes: Sequence[str], alike: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each two conditions that differ along one of `axes`, but for those `alike`.

    A row's `_compared` names its result: "crb", "rms", or None if it has none to compare.
    """
    found = []
    rows = [row for row in rows if row["_compared"] and row[row["_compared"]]]
    for axis in (name for name in axes if name not in alike):
        keys = [name for name in dict.fromkeys([*axes, "parameter"]) if name != axis]
        for first, second in _pairs(rows, axis, keys):
            row, metric = first[0], first[0]["_compared"]
            with np.errstate(divide="ignore", invalid="ignore"):
                ratio = (ratio_of_bounds if metric == "crb" else ratio_of_errors)(first, second)
            given = ", ".join(f"{key} {row[key]}" for key in keys if key in row)
            found.append((axis, str(row[axis]), str(second[0][axis]), given, metric, *ratio))
    table = pd.DataFrame(found, columns=[*COLUMNS, *COLUMNS_OF_TEST])
    adjusted = holm(table["p_value"].to_numpy(float))
    verdicts = np.select([adjusted < LEVEL, adjusted >= LEVEL], ["yes", "not shown"], "no test")
    return table.assign(p_adjusted=adjusted, differ=verdicts)
