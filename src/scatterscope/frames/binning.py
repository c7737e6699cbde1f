"""Binning by the mean."""

import numpy as np

#: A block of this many float32 pixels stays in the processor's cache.
BLOCK_PIXELS = 2**17


def bin_frames(frames: np.ndarray, k: int) -> np.ndarray:
    """The float32 mean over k×k pixels of (..., row, column) frames.

    Rows at the bottom and columns at the right that do not fill a bin are left out.
    """
    if k == 1:
        return frames.astype(np.float32)
    *lead, height, width = frames.shape
    rows, columns = height // k, width // k
    whole = frames.reshape(-1, height, width)[:, : rows * k, : columns * k]
    out = np.empty((len(whole), rows, columns), np.float32)
    weights = np.full(k, 1 / k**2, np.float32)
    size = max(1, BLOCK_PIXELS // (height * width))
    for start in range(0, len(whole), size):
        block = whole[start : start + size].astype(np.float32, copy=False)
        strips = block[:, 0::k] + block[:, 1::k]
        for row in range(2, k):
            strips += block[:, row::k]
        np.matmul(strips.reshape(-1, k), weights, out=out[start : start + size].reshape(-1))
    return out.reshape(*lead, rows, columns)
