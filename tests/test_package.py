"""The package as a whole."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import scatterscope
from scatterscope.frames.writers import write_stack


def test_every_public_name_imports_and_is_in_the_api_page():
    page = (Path(__file__).parents[1] / "docs/reference/api.md").read_text("utf-8")
    for name in scatterscope.__all__:
        assert getattr(scatterscope, name)
        assert f"`{name}" in page


def imports_of(*arguments):
    """What a command prints, and the modules that it imports."""
    command = [sys.executable, "-X", "importtime", "-m", "scatterscope", *arguments]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    return run.stdout, {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}


def test_help_imports_no_numerical_library():
    printed, imported = imports_of("bound", "--help")
    assert "--minus" in printed.replace("\x1b", "")
    assert not imported & {"torch", "numpy", "pandas"}


@pytest.mark.parametrize(("suffix", "own"), [("npy", set()), ("tif", {"tifffile"})])
def test_reading_a_file_imports_no_other_formats_library(tmp_path, suffix, own):
    write_stack(path := tmp_path / f"a.{suffix}", [np.ones((9, 8, 8))], (9, 8, 8))
    imported = imports_of("info", path)[1]
    heavy = {"torch", "pandas", "matplotlib", "h5py", "PIL", "scipy.io", "tifffile", "av", "zarr"}
    assert imported & heavy == own


def test_the_architecture_page_names_only_modules_that_exist():
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text("utf-8")
    named = set(re.findall(r"`((?:\w+/)+\w+\.py)`", page)) - {"frames/readers/toy.py"}
    package = Path(scatterscope.__file__).parent
    assert len(named) > 20
    assert [name for name in named if not (package / name).exists()] == []
