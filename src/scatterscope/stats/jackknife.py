"""Pseudo-values: one estimate for each block, whose mean is the estimate and whose scatter is its
sampling error."""

from typing import Any

import numpy as np


def pseudo_values(whole: Any, without: Any) -> Any:
    """From the array or tensor on all blocks, and those `without` each block on the first axis."""
    return len(without) * whole - (len(without) - 1) * without


def linear_pseudo_values(
    estimate: np.ndarray, weights: np.ndarray, residuals: np.ndarray, block: np.ndarray
) -> np.ndarray:
    """Those of an `estimate` that is `weights` @ samples, from the samples' `residuals`.

    `weights` is (..., sample) and `residuals` (sample, value), and the result (block, ..., value).
    """
    count = int(block.max()) + 1
    used = weights.reshape(-1, len(block)).any(axis=0)
    members = (np.flatnonzero(used & (block == number)) for number in range(count))
    parts = np.stack(
        [weights[..., own].astype(residuals.dtype) @ residuals[own] for own in members]
    )
    return estimate + count * (parts - parts.mean(axis=0))


def others(values: np.ndarray) -> np.ndarray:
    """For each block on the first axis, the mean of the other blocks' values."""
    return (values.sum(axis=0) - values) / (len(values) - 1)


def standard_error(values: np.ndarray) -> np.ndarray:
    """That of the mean of the blocks' values."""
    return values.std(axis=0, ddof=1) / np.sqrt(len(values))
