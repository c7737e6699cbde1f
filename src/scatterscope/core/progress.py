"""Progress on standard error. Silent unless asked for, as the command line does."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

T = TypeVar("T")

_display: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show progress bars for the work done inside this block."""
    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not live) as bars:
        token = _display.set(bars)
        try:
            yield
        finally:
            _display.reset(token)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` under a progress bar. A log file gets one line for each stage instead."""
    bars = _display.get()
    if bars is None:
        yield from items
        return
    if bars.disable:
        bars.console.print(escape(description), soft_wrap=True)
    task = bars.add_task(escape(description), total=total)
    try:
        yield from bars.track(items, total=total, task_id=task)
    finally:
        bars.remove_task(task)
