"""What Dask runs as a local worker starts."""

from scatterscope.core.garbage import collect_seldom


def dask_setup(worker: object) -> None:
    collect_seldom()
