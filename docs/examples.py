"""Runs the examples on a page of the docs, for the tests and for the pictures.

`sh` and `python` blocks run in order, in the current folder. An `output` block quotes what the
block before it printed. In a quote, `…` stands for any text, and line breaks and spacing are free.
"""

import contextlib
import io
import math
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from scatterscope.cli.main import main

#: Quoted numbers may be off by this share, since training differs a little between computers.
TOLERANCE = 0.1
NUMBER = r"(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)"
NEEDS_A_SHELL = re.compile(r"[<>|&;$*`]|^(?!scatterscope ).", re.M)


def blocks(page: Path) -> list[tuple[str, str]]:
    """The language and the text of each block that runs or is checked."""
    return re.findall(r"^```(sh|python|output)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run_commands(script: str) -> None:
    """Plain `scatterscope` commands run in this process, which saves importing PyTorch for each."""
    script = script.replace("\\\n", "")
    if NEEDS_A_SHELL.search(script):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        shell = ["bash", "-ec", script]
        print(subprocess.check_output(shell, text=True, env=os.environ | {"PATH": path}))
        return
    for line in filter(None, script.splitlines()):
        try:
            main(shlex.split(line, comments=True)[1:])
        except SystemExit as stop:
            if stop.code:
                raise AssertionError(f"Exit status {stop.code}: {line}") from None


def is_quoted(line: str, printed: str) -> bool:
    """Whether `printed` holds `line`, with each of its numbers within the tolerance."""
    parts = re.split(NUMBER, " ".join(line.split()))
    pattern = NUMBER.join(".*?".join(map(re.escape, words.split("…"))) for words in parts[::2])
    return any(
        all(
            math.isclose(*(float(text.replace(",", "")) for text in pair), rel_tol=TOLERANCE)
            for pair in zip(match.groups(), parts[1::2], strict=True)
        )
        for match in re.finditer(rf"(?<![\d.,-])(?={pattern})", " ".join(printed.split()))
    )


def run_page(page: Path) -> list[str]:
    """Run the page's examples, and return the quoted lines that they did not print."""
    names: dict[str, Any] = {"__name__": "example"}
    printed, stale = "", []
    for language, code in blocks(page):
        if language == "output":
            stale += [line for line in code.splitlines() if not is_quoted(line, printed)]
            continue
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            if language == "python":
                exec(compile(code, str(page), "exec"), names)
            else:
                run_commands(code)
        print(printed := stream.getvalue())
    return stale
