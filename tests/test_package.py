"""The package as a whole."""

import subprocess
import sys
from pathlib import Path

import scatterscope


def test_every_public_name_imports_and_is_in_the_api_page():
    page = (Path(__file__).parents[1] / "docs/reference/api.md").read_text("utf-8")
    for name in scatterscope.__all__:
        assert getattr(scatterscope, name)
        assert f"`{name}" in page


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "scatterscope", "bound", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "--minus" in run.stdout.replace("\x1b", "")
    assert not imported & {"torch", "numpy", "pandas"}
