"""`python -m scatterscope`."""

from scatterscope.cli.main import main

if __name__ == "__main__":
    main()
