"""How well estimates match known positions: spread, bias, rms error and outliers.

An estimator whose mean follows the target with slope B obeys Cov ≥ B J⁻¹ Bᵀ, so shrinking towards
the centre lowers its scatter for nothing. Every spread here is that of B⁻¹ × (estimate − its mean),
which the Cramér–Rao bound limits as it stands.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.locate.response import bends, mean_response
from scatterscope.stats.correlation import correlation_times

FEWEST_FRAMES = 20
#: An outlier lies this many robust spreads from the mean, along x or y.
OUTLIER = 4.0
#: A gross error is this many times the typical one, and its own σ. Noise does not reach so far.
GROSS = 10.0
_FOLDS = 20
_CELLS = 5


@dataclass(frozen=True, eq=False)
class Accuracy:
    """`overall` holds an (x, y) pair for each figure, and one number for the outlier rate.

    `intervals` adds a last axis, the 95% [low, high]. `positions` has one row for each position.
    `residuals` are the (frame, axis) deviations behind the spreads.
    """

    overall: dict[str, np.ndarray]
    intervals: dict[str, np.ndarray]
    positions: pd.DataFrame
    residuals: np.ndarray


def _groups(true: np.ndarray) -> tuple[np.ndarray, bool]:
    """Each frame's position, and whether those are repeated exactly. If not, they are 5×5 cells."""
    places, group = np.unique(true, axis=0, return_inverse=True)
    if len(true) >= 5 * len(places):
        return group, True
    cells = (true - true.min(0)) / np.maximum(np.ptp(true, axis=0), 1e-300) * _CELLS
    return np.unique(cells.astype(int).clip(max=_CELLS - 1), axis=0, return_inverse=True)[1], False


def _group_means(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    sums = np.column_stack([np.bincount(group, column) for column in values.T])
    return (sums / np.bincount(group).clip(min=1)[:, None])[group]


def _robust(residuals: np.ndarray) -> np.ndarray:
    return stats.median_abs_deviation(residuals, axis=0, scale="normal")


def _outliers(residuals: np.ndarray) -> np.ndarray:
    # Estimates in whole pixels may agree in most frames, which leaves no robust spread.
    spread = np.where((robust := _robust(residuals)) > 0, robust, residuals.std(0))
    return (np.abs(residuals - np.median(residuals, axis=0)) > OUTLIER * spread).any(axis=1)


def gross_errors(errors: np.ndarray, sigma: np.ndarray | None) -> np.ndarray:
    """Which rows of (row, parameter) `errors` hold a gross one."""
    # Not the median: that of estimates in whole steps may be zero.
    typical = np.quantile(np.abs(errors), 0.9, axis=0) / stats.norm.ppf(0.95)
    typical = np.where(typical > 0, typical, np.inf)
    return (np.abs(errors) > GROSS * np.fmax(typical, 0 if sigma is None else sigma)).any(axis=1)


def gross_count(count: int, rows: int) -> str:
    return f"{count:,} gross error{'s' * (count != 1)} in {rows:,} rows"


def gross_findings(gross: np.ndarray, frames: np.ndarray | None = None) -> list[Finding]:
    """Of the rows that are `gross`, in the `frames` with these numbers."""
    where = np.zeros(0) if frames is None else np.unique(frames[gross])
    named = ", ".join(map(str, where[:8])) + ", …" * (len(where) > 8)
    message = (
        f"Found {gross_count(int(gross.sum()), len(gross))}, over {GROSS:g} times the typical error"
        + f" (frame {named})" * bool(named)
        + ". The rms error and the spread include them. Check those rows and their labels."
    )
    return [Finding("gross_errors", message)] * bool(gross.any())


def _measure(
    estimates: np.ndarray,
    true: np.ndarray,
    group: np.ndarray,
    repeated: bool,
    cubic: bool,
    memory: np.ndarray,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The overall figures, and the residuals corrected for the slope.

    `memory` is the errors' correlation time in frames.
    """
    smooth, slope = mean_response(estimates, true, cubic)
    errors, count = estimates - true, len(true)
    places = np.count_nonzero(np.bincount(group))
    scatter = estimates - (_group_means(estimates, group) if repeated else smooth)
    scatter *= np.sqrt(count / (count - (places if repeated else 10 if cubic else 3)))
    (a, b), (c, d) = slope.transpose(1, 2, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        residuals = (np.array([[d, -b], [-c, a]]) * scatter.T).sum(1).T / (a * d - b * c)[:, None]
    chance = (scatter**2).mean(0) * memory * places / count
    figures = {
        "spread": np.sqrt((residuals**2).mean(0)),
        "robust_spread": _robust(residuals),
        "uncorrected_spread": np.sqrt((scatter**2).mean(0)),
        "slope": slope.mean(0).diagonal(),
        "bias": errors.mean(0),
        "rms_bias": np.sqrt(((_group_means(errors, group) ** 2).mean(0) - chance).clip(min=0)),
        "rms": np.sqrt((errors**2).mean(0)),
        "outlier_rate": _outliers(residuals).mean(),
    }
    return figures, residuals


def _per_position(
    true: np.ndarray, errors: np.ndarray, residuals: np.ndarray, group: np.ndarray
) -> pd.DataFrame:
    """Each position's figures. A `margin` is half of a 95% interval."""
    grouped = pd.DataFrame(residuals).groupby(group)

    def mean(values: np.ndarray) -> np.ndarray:
        return pd.DataFrame(values).groupby(group).mean().to_numpy()

    frames = np.bincount(group)
    independent = frames[:, None] / correlation_times(np.nan_to_num(residuals, posinf=0, neginf=0))
    variance, bias, square = mean(residuals**2), mean(errors), mean(errors**2)
    deviations = np.abs(residuals - grouped.transform("median").to_numpy())
    pairs = {
        "spread": np.sqrt(variance),
        "spread_margin": 0.98 * np.sqrt((mean(residuals**4) / variance - variance) / independent),
        "robust_spread": 1.4826 * pd.DataFrame(deviations).groupby(group).median().to_numpy(),
        "bias": bias,
        "bias_margin": 1.96 * np.sqrt((square - bias**2).clip(min=0) / independent),
        "rms": np.sqrt(square),
    }
    x, y = mean(true).T
    columns = {f"{n}_{a}": pair[:, i] for n, pair in pairs.items() for i, a in enumerate("xy")}
    rate = mean(_outliers(residuals))[:, 0]
    return pd.DataFrame({"x": x, "y": y, "frames": frames, **columns, "outlier_rate": rate})


def assess(estimates: np.ndarray, true: np.ndarray) -> Accuracy:
    """Grade (frame, 2) estimates, in the order of time, against positions on the same axes."""
    if len(true) < FEWEST_FRAMES:
        raise InputError(f"{len(true)} frames are too few to grade. Give at least {FEWEST_FRAMES}.")
    estimates, true = np.asarray(estimates, float), np.asarray(true, float)
    (group, repeated), cubic = _groups(true), bends(estimates, true)
    memory = correlation_times(estimates - true - _group_means(estimates - true, group))
    with np.errstate(invalid="ignore", divide="ignore"):
        overall, residuals = _measure(estimates, true, group, repeated, cubic, memory)
        # A jackknife. Each fold is one stretch of every position's frames, as neighbours in time
        # may be alike; the stagger fills all folds when a position has few frames.
        rank = pd.Series(group).groupby(group).cumcount().to_numpy()
        fold = (rank * _FOLDS // np.bincount(group)[group] + group) % _FOLDS
        rests = [
            _measure(estimates[kept], true[kept], group[kept], repeated, cubic, memory)[0]
            for kept in (fold != number for number in np.unique(fold))
        ]
        quantile = stats.t.ppf(0.975, len(rests) - 1) * np.sqrt(len(rests) - 1)
        intervals = {}
        for name, value in overall.items():
            margin = quantile * np.std([rest[name] for rest in rests], axis=0)
            lowest = -np.inf if name in ("bias", "slope") else 0
            intervals[name] = np.stack([value - margin, value + margin], axis=-1).clip(min=lowest)
        positions = _per_position(true, estimates - true, residuals, group)
    # Where no fold holds an outlier, the count still leaves room for some.
    seen = round(float(overall["outlier_rate"]) * len(true))
    counted = stats.binomtest(seen, len(true)).proportion_ci()
    low, high = intervals["outlier_rate"]
    intervals["outlier_rate"] = np.array([min(low, counted.low), max(high, counted.high)])
    return Accuracy(overall, intervals, positions, residuals)
