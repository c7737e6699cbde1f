"""Estimates without labels: how precision grows with averaging, and when drift takes over.

The Allan deviation over m frames is √(⟨(difference of successive means of m)²⟩ / 2). White noise
gives σ/√m. The mean squared displacement is ⟨(x(t + m) − x(t))²⟩. Noise gives it 2σ², and
diffusion 2Dm.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import stats

from scatterscope.core.digits import listing, number
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.results import DETAIL, Result
from scatterscope.locate.accuracy import FEWEST_FRAMES
from scatterscope.locate.estimates import Estimates, Record, row_bounds
from scatterscope.locate.wording import listed

#: A mean counts if this share of its frames have a confident value.
_FILLED = 0.8
_LAGS = 30


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Stability(Result):
    """Each figure has one value for each of the `parameters`, pooled over the `targets`.

    `single_frame` is the Allan deviation from one frame to the next, and `best` its lowest, which
    is reached by averaging over `best_lag` frames. `curve` has it and `msd` for each `lag`, which
    counts in frame numbers, with its 95% interval and the lag in `seconds` where those are known.
    """

    kind: ClassVar[str] = "stability"
    title: ClassVar[str] = "Stability"

    parameters: list[str]
    units: list[str | None]
    frames: int
    targets: int
    seconds_per_frame: float | None
    mean: np.ndarray
    deviation: np.ndarray
    median_sigma: np.ndarray | None
    crb: np.ndarray | None
    single_frame: np.ndarray
    best: np.ndarray
    best_lag: np.ndarray
    curve: list[dict[Any, Any]]
    #: The track: frame, target and the parameters, of the confident rows.
    table: pd.DataFrame = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        seconds = self.seconds_per_frame
        names = self.parameters
        lags = [
            f"{lag:,}" + (f" ({number(lag * seconds)} s)" if seconds else "")
            for lag in self.best_lag
        ]
        single, best = (listed(names, v, self.units) for v in (self.single_frame, self.best))
        figures: dict[str, Any] = {
            "Mean": list(map(number, self.mean, self.deviation)),
            "Standard deviation": self.deviation,
            "Typical σ": self.median_sigma,
            "Bound": self.crb,
        }
        return [
            ("Allan deviation", f"{single} from frame to frame. Averaging reaches {best}."),
            ("Frames to average", listed(names, lags)),
            ("Frames", f"{self.frames:,}" + f", {self.targets:,} targets" * (self.targets > 1)),
            *((k, listed(names, v, self.units)) for k, v in figures.items() if v is not None),
        ]


def _sums(series: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """For a (frame, parameter) series with NaN gaps, (lag, 4, parameter): the sums of the Allan
    variance's terms and of the squared displacements, and how many there are of each."""
    series = series - np.nanmean(series, axis=0)
    zero = np.zeros((1, series.shape[1]))
    totals, counts = (
        np.vstack([zero, np.cumsum(v, axis=0)]) for v in (np.nan_to_num(series), ~np.isnan(series))
    )
    sums = np.zeros((len(lags), 4, series.shape[1]))
    for row, lag in zip(sums, lags[lags < len(series)], strict=False):
        filled = counts[lag:] - counts[:-lag]
        means = (totals[lag:] - totals[:-lag]) / np.where(filled >= _FILLED * lag, filled, np.nan)
        terms = (means[lag:] - means[:-lag]) ** 2 / 2, (series[lag:] - series[:-lag]) ** 2
        row[:] = [
            *(np.nansum(t, axis=0) for t in terms),
            *((~np.isnan(t)).sum(axis=0) for t in terms),
        ]
    return sums


def assess_stability(
    estimates: Estimates, bound: Record | None, frame_time: float | None
) -> Stability:
    """`frame_time` is in seconds, and replaces any that the frames' file stored."""
    sure, names = estimates.confident, estimates.parameters
    frame, target, values = estimates.frame[sure], estimates.target[sure], estimates.values[sure]
    longest = np.unique(target, return_counts=True)[1].max(initial=0)
    if longest < FEWEST_FRAMES:
        raise InputError(
            f"{estimates.name}: a track of {longest} confident frames is too short. Give at least "
            f"{FEWEST_FRAMES}."
        )
    # A stream of a sequence, or a slice, has only every so many frame numbers.
    step = int(np.gcd.reduce(np.diff(estimates.frames)))
    if np.ptp(frame) // step > 100 * len(estimates.frames):
        raise InputError(
            f"{estimates.name}: its frame numbers are mostly gaps. Give successive frames."
        )
    lags = np.unique(np.geomspace(1, longest // 4, _LAGS).astype(int))
    sums = np.zeros((len(lags), 4, len(names)))
    for own in (target == each for each in np.unique(target)):
        places = (frame[own] - frame[own][0]) // step
        series = np.full((places[-1] + 1, len(names)), np.nan)
        series[places] = values[own]
        sums += _sums(series, lags)
    lags, sums = lags[sums[:, 2, 0] > 0], sums[sums[:, 2, 0] > 0]
    if not len(lags):
        raise InputError(f"{estimates.name}: no two successive frames are confident.")
    allan, msd = np.sqrt(sums[:, 0] / sums[:, 2]), sums[:, 1] / sums[:, 3].clip(min=1)
    # Overlapping differences of white noise are worth about 3/2 as many as separate ones.
    freedom = (sums[:, 2] / np.maximum(lags / 1.5, 1.5)[:, None]).clip(min=1)
    low, high = (allan * np.sqrt(freedom / stats.chi2.ppf(q, freedom)) for q in (0.975, 0.025))
    # The lowest upper limit, since the longest lags dip by chance.
    best, each = high.argmin(axis=0), np.arange(len(names))
    preparation = estimates.source["preparation"] if estimates.source else {}
    seconds = frame_time or preparation.get("seconds_per_frame")
    curves = {"allan": allan, "allan_low": low, "allan_high": high, "msd": msd}
    curve = pd.DataFrame(
        {"parameter": np.repeat(names, len(lags)), "lag": np.tile(lags * step, len(names))}
        | {name: column.T.ravel() for name, column in curves.items()}
    )
    curve.insert(2, "seconds", curve["lag"] * (seconds or np.nan))
    findings: list[Finding] = []
    slow = (low * np.sqrt(lags[:, None] / lags[0]) > 2 * allan[0]).any(axis=0)
    rises = slow & (low[-1] > high[best, each])
    if rises.any():
        advice = (
            f"{name} over more than {lag:,} frames" if lag > 1 else f"{name} at all"
            for name, lag in zip(np.array(names)[rises], lags[best][rises] * step, strict=True)
        )
        message = (
            f"The values drift or wander, so it does not help to average {', or '.join(advice)}."
        )
        findings.append(Finding("drift", message))
    if (slow := slow & ~rises).any():
        message = (
            f"Averaging {listing(np.array(names)[slow])} gains less than it would for noise alone, "
            "as the value itself changes from frame to frame."
        )
        findings.append(Finding("moving_target", message))
    crb = None
    if bound is not None:
        limits, notes = row_bounds(estimates, estimates.values, bound)
        findings += notes
        crb = np.sqrt(pd.DataFrame(limits**2).mean().to_numpy())
    table = pd.DataFrame(
        {"frame": frame, "target": target} | dict(zip(names, values.T, strict=True))
    )
    about_own_mean = table[names] - table.groupby("target")[names].transform("mean")
    return Stability(
        parameters=names,
        units=estimates.units,
        frames=len(estimates.frames),
        targets=len(np.unique(target)),
        seconds_per_frame=seconds,
        mean=values.mean(axis=0),
        deviation=about_own_mean.std().to_numpy(),
        median_sigma=None if estimates.sigma is None else np.median(estimates.sigma[sure], axis=0),
        crb=crb,
        single_frame=allan[0],
        best=allan[best, each],
        best_lag=lags[best] * step,
        curve=curve.to_dict("records"),
        table=table,
        findings=tuple(findings),
        preparation=preparation,
    )
