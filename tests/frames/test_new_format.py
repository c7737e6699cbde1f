"""A new format takes one module and one line in `FORMATS`. docs/architecture.md shows this one."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from scatterscope import InputError, load_frames
from scatterscope.frames.formats import FORMATS, Format

ROOT = Path(__file__).parents[2]
FRAMES = np.random.default_rng(0).poisson(300, (6, 12, 20)).astype("<u2")
READER = """
import numpy as np

from scatterscope.frames.readers.raw import RawArray


def open_file(path, selection):
    shape = tuple(np.fromfile(path, "<u4", count=3).tolist())
    return RawArray(path, 12, shape, np.dtype("<u2")).stack(path, pixel_size=6.5)
"""


def write(path, frames):
    path.write_bytes(np.array(frames.shape, "<u4").tobytes() + frames.tobytes())
    return path


@pytest.fixture
def register(tmp_path_factory, monkeypatch):
    before = FORMATS.copy()
    monkeypatch.syspath_prepend(folder := tmp_path_factory.mktemp("readers"))

    def add(module, source, **about):
        (folder / f"{module}.py").write_text(source)
        FORMATS.append(Format("Toy", module, (".toy",), **about))

    yield add
    FORMATS[:] = before


def test_a_registered_format_is_read_from_files_folders_and_globs(register, tmp_path, cli):
    assert READER in (ROOT / "docs/architecture.md").read_text("utf-8")
    first, _ = write(tmp_path / "part1.toy", FRAMES[:4]), write(tmp_path / "part2.TOY", FRAMES[4:])
    with pytest.raises(InputError, match="not a known kind"):
        load_frames(first)
    register("toy_reader", READER)
    assert cli("info", first, "--json").json["pixel_size"] == 6.5
    for source in (tmp_path, str(tmp_path / "part*")):
        frames = load_frames(source, region="2,1,8,6", slice="3:")
        np.testing.assert_array_equal(frames.to_array(), FRAMES[3:, 1:7, 2:10])
    first.write_bytes(first.read_bytes()[:-5])
    with pytest.raises(InputError, match=r"part1\.toy.*truncated"):
        load_frames(first).to_array()


def test_help_and_errors_list_a_registered_format(register, tmp_path, cli):
    register("toy_reader", READER)
    assert ".toy" in cli("info", write(tmp_path / "a.unknown", FRAMES)).err
    assert ".toy" in cli("info", tmp_path).err
    assert "Toy" in cli("info", "--help").out


def test_a_reader_whose_library_is_absent_names_its_extra(register, tmp_path):
    register("needy_reader", "import toy_library", extra="toys")
    with pytest.raises(InputError, match=r"'toy_library'.*pip install \"\.\[toys\]\""):
        load_frames(write(tmp_path / "a.toy", FRAMES))


@pytest.mark.parametrize("known", FORMATS, ids=lambda known: known.name)
def test_each_format_is_in_the_docs_and_its_extra_can_be_installed(known):
    page = (ROOT / "docs/reference/formats.md").read_text("utf-8")
    rows = re.findall(rf"^\|[^|]*{known.name}[^|]*\|([^|]*)\|", page, re.M | re.I)
    assert rows
    if known.extra:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        assert f"`{known.extra}`" in rows[0]
        assert known.extra in re.findall(r"\w+", project["optional-dependencies"]["all"][0])
