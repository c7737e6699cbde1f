"""Chunks of frames on all cores, one chunk to a core.

A chunk is small enough for one core's cache, so splitting each of its operations gains little. And
NumPy's and PyTorch's own threads, which spin while they wait, would take turns at blocking a core.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from threadpoolctl import threadpool_limits

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

#: One thread reads for all, and keeps no more than these busy.
MOST_THREADS = 8
#: Items drawn ahead of the caller, which keep the threads busy while it does work of its own.
AHEAD = 24


def serial_numpy() -> threadpool_limits:
    """A block in which NumPy's matrix products use one thread, and so never wait for PyTorch's."""
    return threadpool_limits(1, "blas")


@contextmanager
def parallel_map(device: torch.device) -> Iterator[Map]:
    """A lazy, ordered `map` without gradients, on as many threads as PyTorch may use.

    The caller's thread alone draws the items, so their reader need not be thread-safe. Thread
    counts are as they were once the block ends.
    """
    allowed = torch.get_num_threads()
    threads = min(allowed, MOST_THREADS)
    if threads == 1 or device.type != "cpu":
        yield lambda work, items: map(torch.no_grad()(work), items)
        return

    def ahead(work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        pending: deque[Future] = deque()
        for item in items:
            pending.append(pool.submit(torch.no_grad()(work), item))
            if len(pending) > AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    torch.set_num_threads(1)
    try:
        # A new thread takes up PyTorch's count when it first asks for it.
        with (
            serial_numpy(),
            ThreadPoolExecutor(threads, initializer=torch.get_num_threads) as pool,
        ):
            yield ahead
    finally:
        torch.set_num_threads(allowed)
