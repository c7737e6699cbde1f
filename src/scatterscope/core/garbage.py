"""Memory management in the processes that scatterscope starts. A caller's own is left alone."""

import atexit
import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def collect_seldom() -> None:
    """PyTorch's imports make a million lasting objects. Searching them for garbage, as they are
    made and again at exit, would add two seconds to the process."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def reuse_freed_memory() -> None:
    """glibc hands each chunk's arrays back to the system, and must then fault them in again. That
    takes a tenth of a long analysis."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_MMAP_THRESHOLD, 2**25)
        set_option(_TRIM_THRESHOLD, 2**28)
