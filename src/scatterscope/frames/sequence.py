"""Interleaved acquisitions: which stream each frame belongs to."""

import numpy as np

from scatterscope.core.findings import Finding
from scatterscope.frames.stack import FrameStack


def split_streams(
    stack: FrameStack, cycle: tuple[str, ...], span: range
) -> tuple[dict[str, np.ndarray], tuple[Finding, ...]]:
    """The frame numbers of each stream, within `span`."""
    numbers = np.arange(span.start, span.stop)
    names = np.array(cycle)[numbers % len(cycle)]
    return {name: numbers[names == name] for name in cycle}, ()
