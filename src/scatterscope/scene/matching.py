"""The whole-pixel shift between images."""

import numpy as np
from scipy import fft


def best_shift(reference: np.ndarray, image: np.ndarray) -> tuple[np.ndarray, float]:
    """The (row, column) by which a (channel, row, column) `image` lies from `reference`, and their
    correlation there."""
    padded = np.array([fft.next_fast_len(2 * side, real=True) for side in image.shape[1:]])
    spectrum = (fft.rfft2(image, padded) * fft.rfft2(reference, padded).conj()).sum(axis=0)
    match = fft.irfft2(spectrum, padded)
    peak = np.array(np.unravel_index(match.argmax(), match.shape))
    size = np.linalg.norm(image) * np.linalg.norm(reference)
    return (peak + padded // 2) % padded - padded // 2, float(match.max() / size) if size else 0.0
