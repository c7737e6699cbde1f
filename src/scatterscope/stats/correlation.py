"""Correlation in time: how many frames are worth one independent one, and when they come round."""

import numpy as np
from scipy import fft


def autocorrelations(
    series: np.ndarray, times: np.ndarray | None = None, lags: int | None = None
) -> np.ndarray:
    """ρ as (lag, column) of a (frame, column) series, taken at the whole, rising `times`.

    Lags that too few pairs of frames span are NaN. If only so many `lags` are wanted, longer gaps
    between frames are shortened, which saves time.
    """
    times = np.arange(len(series)) if times is None else times
    lags = lags or int(times[-1] - times[0] + 1)
    times = np.diff(times, prepend=times[0]).clip(max=lags).cumsum()
    lags = min(lags, int(times[-1] + 1))
    centred = series - series.mean(axis=0)
    filled = np.zeros((series.shape[1] + 1, times[-1] + 1), np.float32)
    filled[:-1, times], filled[-1, times] = (centred / (np.abs(centred).max(axis=0) + 1e-30)).T, 1
    spectra = fft.rfft(filled, size := fft.next_fast_len(filled.shape[1] + lags, real=True))
    sums = fft.irfft(spectra * spectra.conj(), size)[:, :lags].T.astype(float)
    pairs = np.where(sums[:, -1:] > max(3.5, len(series) / 10), sums[:, -1:], np.nan)
    return sums[:, :-1] / pairs / (sums[0, :-1] / len(series) + 1e-300)


def _summed(correlations: np.ndarray, count: int) -> np.ndarray:
    """τ = 1 + 2 Σ ρ(lag) for each column, summed over Sokal's window of five τ."""
    times = 2 * np.cumsum(np.nan_to_num(correlations[: max(1, count // 2)]), axis=0) - 1
    inside = np.arange(len(times))[:, None] < 5 * np.maximum.accumulate(times)
    window = np.where(inside.all(axis=0), len(times) - 1, inside.argmin(axis=0))
    # A series too short for the window has its sum pulled back to zero by the centring.
    times = np.where(window > count // 10, times.max(axis=0), times[window, range(len(window))])
    return times.clip(min=1)


def correlation_times(series: np.ndarray) -> np.ndarray:
    """τ of each column of a (frame, column) series: N frames are worth N/τ independent ones."""
    return _summed(autocorrelations(series), len(series))


def typical_autocorrelation(
    series: np.ndarray,
    times: np.ndarray | None = None,
    pooled: bool = False,
    lags: int | None = None,
) -> np.ndarray:
    """The median ρ of the leading principal components.

    Drift and vibration fill few of them, and a changing medium all. `pooled` counts those too, and
    gives the mean ρ of the columns.
    """
    # Many components of few frames would sort the frequencies among themselves.
    if pooled or len(series) < 4 * series.shape[1]:
        return autocorrelations(series, times, lags).mean(axis=1)
    components, sizes, _ = np.linalg.svd(series - series.mean(axis=0), full_matrices=False)
    leading = components[:, sizes >= 1e-5 * sizes[0]][:, :25]
    return np.median(autocorrelations(leading, times, lags), axis=1)


def typical_correlation_time(
    series: np.ndarray, times: np.ndarray | None = None, pooled: bool = False
) -> float:
    """τ of the typical component, or 1 if successive frames correlate no more than by chance."""
    correlation = typical_autocorrelation(series, times, pooled, max(2, len(series) // 4))
    chance = 3.5 / np.sqrt(len(series) * min(25, series.shape[1]))
    if not (len(correlation) > 1 and correlation[1] > chance):
        return 1.0
    # This ρ has little noise, so it is summed until it is lost in that, however faint and long.
    correlation = np.nan_to_num(correlation, nan=-1)
    end = int(np.argmax(np.append(correlation, -1) < chance / 7))
    return float(2 * correlation[:end].sum() - 1)


def revival(series: np.ndarray, times: np.ndarray) -> int | None:
    """The lag after which the series comes round again, having decayed in between, if it does.

    A few columns do so by chance, so it takes many.
    """
    if series.shape[1] < 20:
        return None
    # Of a much thinned recording, few pairs of frames span the longest lags.
    correlation = typical_autocorrelation(series, times, lags=4 * len(series))
    trough = np.fmin.accumulate(correlation)
    # The sampling error of ρ grows with the width of its first peak, and at the longest lags.
    width = max(1, int(np.argmax(trough < 0.5)))
    pairs = len(series) * (1 - np.arange(len(correlation)) / (np.ptp(times) + 1))
    chance = 8 * np.sqrt(width / (pairs * min(25, series.shape[1])))
    again = (correlation > np.maximum(trough, 0) + np.maximum(0.2, chance)) & (trough < 0.5)
    if not again.any():
        return None
    first = int(again.argmax())
    return first + int(np.nanargmax(correlation[first : first + 2 * width + 1]))
