"""Users' tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from scatterscope.frames.prepared import PreparedFrames


def read_table(source: Any) -> pd.DataFrame:
    """A table of text, with lower-case column names, indexed by the row numbers in the file."""
    table = source if isinstance(source, pd.DataFrame) else pd.read_csv(source, dtype=str)
    return table.rename(columns=str.lower)


def read_labels(source: Any, columns: Sequence[str], frames: PreparedFrames) -> np.ndarray:
    """The (frame, parameter) values of `columns` for `frames`."""
    return read_table(source)[list(columns)].to_numpy(float)[frames.index]
