"""Correlation in time, and the blocks of frames that are held out together because of it."""

from typing import Literal

import numpy as np
from scipy import fft

from scatterscope.core.findings import Finding

BLOCKS = 20
#: Frames whose features are held at once.
RUN = 4096

#: Learned features are trained on the start of each block, and judged on the rest.
Part = Literal["all", "train", "test"]
TRAINING_SHARE = 0.4
#: The pixels in each part, at most.
BUDGET = {"train": 1.3e7, "test": 2.6e7}
STAGES = {"all": "Fixed features", "train": "Matched features", "test": "Judging learned features"}


def correlation_times(series: np.ndarray) -> np.ndarray:
    """τ = 1 + 2 Σ ρ(lag) for each column, summed over Sokal's window of five τ."""
    count = len(series)
    spectrum = fft.rfft(series - series.mean(axis=0), 2 * count, axis=0)
    covariance = fft.irfft(np.abs(spectrum) ** 2, axis=0)[: count // 2]
    times = 2 * np.cumsum(covariance / (covariance[0] + 1e-300), axis=0) - 1
    inside = np.arange(len(times))[:, None] < 5 * np.maximum.accumulate(times)
    window = np.where(inside.all(axis=0), len(times) - 1, inside.argmin(axis=0))
    # A series too short for the window has its sum pulled back to zero by the centring.
    times = np.where(window > count // 10, times.max(axis=0), times[window, range(len(window))])
    return times.clip(min=1)


def typical_correlation_time(series: np.ndarray) -> float:
    """The median τ of the principal components. Drift fills few of them, and the medium all."""
    components, sizes, _ = np.linalg.svd(series - series.mean(axis=0), full_matrices=False)
    return float(np.median(correlation_times(components[:, sizes >= 1e-5 * sizes[0]])))


def block_count(frames: int, correlation_time: float) -> int:
    """As many blocks as leave each one several correlation times long."""
    return next((n for n in (BLOCKS, 10) if frames / n >= 6 * correlation_time), 5)


def share_of(part: Part, frames: int, pixels: float) -> tuple[float, float]:
    """The (start, stop) of `part` as fractions of each block, for frames of so many pixels."""
    if part == "all":
        return 0.0, 1.0
    most = max(400, BUDGET[part] / pixels) / frames
    return (
        (0.0, min(TRAINING_SHARE, most)) if part == "train" else (max(TRAINING_SHARE, 1 - most), 1)
    )


def sample_findings(frames: int, correlation_time: float) -> list[Finding]:
    """Say so if the frames are correlated, or worth few independent ones."""
    effective, findings = frames / correlation_time, []
    if correlation_time > 1.25:
        message = (
            f"Frames are correlated over about {correlation_time:.3g} frames, so {frames:,} are "
            f"worth {effective:,.0f} independent ones. The interval allows for that, but averaging "
            "frames will gain less than √N. Record for longer, or more slowly."
        )
        findings.append(Finding("correlated_frames", message))
    if effective < 1000:
        message = (
            f"The frames are worth only {effective:,.0f} independent ones. That supports few "
            "features, so the interval is wide and the true bound may lie lower still. Record "
            "5,000 independent frames or more."
        )
        findings.append(Finding("few_frames", message))
    return findings
