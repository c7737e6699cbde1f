"""Blocks of time, which are held out together because frames within them may be correlated."""

import numpy as np

BLOCKS = 20


def block_count(frames: int, correlation_time: float) -> int:
    """As many blocks as leave each one several correlation times long."""
    length = max(1, 6 * correlation_time * (correlation_time > 1))
    return next((n for n in (BLOCKS, 10) if frames / n >= length), 5)


def dealt(groups: np.ndarray, blocks: int, run: float) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's block, and how far it lies through its run of time, from 0 to 1.

    Runs of about `run` samples of each group are dealt to the blocks in turn, so that every block
    sees every group. Groups of one size are dealt alike, which keeps samples that share their noise
    together.
    """
    turns, order = np.empty(len(groups)), np.argsort(groups, kind="stable")
    for index in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        rounds = int(np.clip(len(index) // (blocks * run), 1, 50))
        turns[index] = np.arange(len(index)) * (rounds * blocks) / len(index)
    number, progress = np.divmod(turns, 1)
    return number.astype(int) % blocks, progress


def thinned(index: np.ndarray, most: int, runs: int = 100) -> np.ndarray:
    """About `most` of `index`, in so many runs spread over all of it."""
    share = most / len(index)
    return index if share >= 1 else index[np.arange(len(index)) * (runs / len(index)) % 1 < share]
