"""Garbage collection in the processes that scatterscope starts. A caller's own is left alone."""

import atexit
import gc


def collect_seldom() -> None:
    """PyTorch's imports make a million lasting objects. Searching them for garbage, as they are
    made and again at exit, would add two seconds to the process."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
