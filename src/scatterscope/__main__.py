"""The process of `scatterscope` and `python -m scatterscope`."""

import gc

from scatterscope.cli.main import main


def program() -> None:
    # PyTorch's imports make a million lasting objects. Searching them for garbage, as they are made
    # and again at exit, would add two seconds to every command.
    gc.set_threshold(100_000)
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    program()
