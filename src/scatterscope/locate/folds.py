"""Which labelled frames are held out together."""

import numpy as np
import pandas as pd

from scatterscope.stats.blocks import BLOCKS

FOLDS = 5
#: With fewer values than this no plane can be spared, so a stretch of each is held out.
FEWEST_PLANES = 7
_MOST_PLANES = 1000


def folds(labels: np.ndarray) -> np.ndarray:
    """Each frame's fold, or −1 if it is never held out.

    Of a scan, they are whole planes in turn, since a stretch of time would be a gap in its range.
    Otherwise they are blocks of time, as neighbours may share their noise.
    """
    count = len(labels)
    steps = np.abs(np.diff(labels, axis=0)) / labels.std(axis=0).clip(min=1e-300)
    if not labels.shape[1] or np.median(steps, axis=0).min() > 0.3:
        return np.arange(count) * BLOCKS // count % FOLDS
    levels, member = np.unique(labels, axis=0, return_inverse=True)
    if len(levels) < FEWEST_PLANES:
        sizes = np.bincount(member.ravel())[member.ravel()]
        rank = pd.Series(member.ravel()).groupby(member.ravel()).cumcount().to_numpy()
        return np.where(sizes > 1, rank * FOLDS // sizes, -1)
    plane = member.ravel() * min(len(levels), _MOST_PLANES) // len(levels)
    if labels.shape[1] > 1:
        # In turn, they could be whole rows of a grid.
        return np.random.default_rng(0).permutation(plane.max() + 1)[plane] % FOLDS
    return np.where((plane == 0) | (plane == plane.max()), -1, plane % FOLDS)
