"""The process of `scatterscope` and `python -m scatterscope`."""

from scatterscope.cli.main import main
from scatterscope.core.garbage import collect_seldom


def program() -> None:
    collect_seldom()
    main()


if __name__ == "__main__":
    program()
