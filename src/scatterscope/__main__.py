"""The process of `scatterscope` and `python -m scatterscope`."""

import os

from scatterscope.core.garbage import collect_seldom, reuse_freed_memory


def program() -> None:
    # Threads that spin long while they wait slow a command tenfold if another program is running.
    # The libraries read these as they load.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    collect_seldom()
    reuse_freed_memory()
    from scatterscope.cli.main import main

    main()


if __name__ == "__main__":
    program()
