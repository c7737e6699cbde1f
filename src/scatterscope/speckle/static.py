"""What stays while the speckle changes: static speckle, or a fixed pattern."""

import math

import numpy as np

from scatterscope.speckle.correlation import Spatial, decay_time

#: A static part with less of the variance changes the contrast by under 1%.
LEAST_SHARE = 0.02
#: Between the growth of 1 behind a fixed pattern, and that of at most 1/2 on static speckle.
PATTERN_GROWTH = 0.75
#: Widths within this factor of each other are those of one speckle.
SAME_GRAIN = 1.35
#: Successive frames that correlate less than this show nothing of the decay.
UNRESOLVED = 0.05


def _means(values: np.ndarray, lit: np.ndarray) -> np.ndarray:
    return np.where(lit.any(0), (values * lit).sum(0) / lit.sum(0).clip(1), np.nan)


def has_fixed_pattern(traces: np.ndarray, lit: np.ndarray) -> bool:
    """Whether a pattern multiplies the speckle of these (time, pixel) fluctuations.

    Behind an edge, dust or uneven gain, a pixel's changes grow in proportion to its mean. Static
    speckle only interferes with the changing light, so they grow with its root at most. Early
    frames are set against late ones, which share no chance fluctuation.
    """
    third = len(traces) // 3
    if third < 2:
        return False
    late, seen = traces[-third:], lit[-third:]
    changes = _means(np.abs(np.diff(late, axis=0)), seen[1:] & seen[:-1])
    columns = np.array([_means(traces[:third], lit[:third]), _means(late, seen), changes])
    columns = columns[:, np.isfinite(columns).all(0)]
    if columns.shape[1] < 2 or not columns[2].any():
        return False
    _, static, growth = np.cov(columns)[0]
    growth *= (1 + columns[1].mean()) / columns[2].mean()
    variance = np.square(traces).sum() / lit.sum()
    return bool(static > LEAST_SHARE * variance and growth > PATTERN_GROWTH * static)


def is_speckle(pattern: Spatial, changing: Spatial) -> bool:
    """Whether a fixed pattern has the grain of the changing speckle, and so is part of it.

    Light that changes among few modes, as in a fibre, leaves such a pattern in its mean.
    """
    if not pattern.variance > 0:
        return False
    alike = np.abs(np.log(np.divide(pattern.grain, changing.grain))) < math.log(SAME_GRAIN)
    # Gain that differs from pixel to pixel passes for noise, and leaves the grain as it is.
    return bool(alike.all()) and pattern.noise_share < changing.noise_share + 0.2


def settled_level(correlation: np.ndarray) -> float:
    """The level at which the correlation over frames comes to rest, or NaN if it does not."""
    middle = len(correlation) // 2
    earlier, last = correlation[max(1, middle // 2) : middle], correlation[middle:]
    if not (np.isfinite(earlier).any() and np.isfinite(last).any()):
        return math.nan
    level = float(np.nanmean(last))
    if level > 1 - LEAST_SHARE:
        return math.nan
    changing = (correlation - level) / (1 - level)
    # Three decay times into the stack's first quarter, 5% of an exponential is left.
    rests = decay_time(changing) < middle / 3 and np.nanmean(earlier) - level < 0.1 * (1 - level)
    # On speckle that is mostly still, a change that is new in every frame may be camera noise.
    noise = level > 1 / math.e and not changing[1] > UNRESOLVED
    return level if rests and not noise else math.nan
