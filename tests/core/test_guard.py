"""No command loses an input or another run's result, and no odd output path ends in a traceback."""

import json
import os
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest

import scatterscope
from scatterscope import InputError
from scatterscope.core.guard import one_run
from scatterscope.core.output import atomic_file, atomic_folder, check_output
from scatterscope.core.results import read_result

FRAMES = np.random.default_rng(0).poisson(100, (6, 16, 20)).astype(np.uint16)


@pytest.fixture
def recordings(tmp_path, monkeypatch):
    """A folder of ours with frames in it, a folder of links to those, and an HDF5 file."""
    with atomic_folder(tmp_path / "run_1") as folder:
        for number in range(3):
            np.save(folder / f"part{number}.npy", FRAMES)
    (tmp_path / "links").mkdir()
    for number in range(3):
        (tmp_path / f"links/part{number}.npy").symlink_to(tmp_path / f"run_1/part{number}.npy")
    with h5py.File(tmp_path / "rec.h5", "w") as file:
        file["static"] = FRAMES
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "locate train rec.h5:static --out rec.h5",
        "prepare run_1 --background rec.h5:static --out rec.h5",
        "prepare {}/run_1/*.npy --out run_1/part2.npy",
        "prepare links/../run_1/part*.npy --out run_1/part1.npy",
        "prepare links --out run_1/part2.npy",
        "prepare run_1 --out links/part2.npy",
        "speckle run_*/part0.npy --out run_1",
        "speckle links --out run_1",
    ],
)
def test_no_spelling_of_an_input_lets_it_be_overwritten(cli, recordings, command):
    def contents():
        return {path: path.read_bytes() for path in recordings.rglob("*") if path.is_file()}

    before = contents()
    outcome = cli(*command.format(recordings).split(), "--overwrite")
    assert outcome.code == 2 and "would replace the input" in outcome.err
    assert contents() == before


def test_python_calls_are_guarded_each_on_its_own(recordings):
    with pytest.raises(InputError, match="would replace the input"):
        scatterscope.prepare("links", "run_1/part2.npy", overwrite=True)
    scatterscope.info("run_1/part2.npy")
    scatterscope.prepare("rec.h5", "run_1/part2.npy", overwrite=True)
    assert scatterscope.info("run_1/part2.npy").dtype == "float32"
    assert pickle.loads(pickle.dumps(scatterscope.prepare)) is scatterscope.prepare


def test_a_second_writer_is_refused_and_a_killed_one_is_cleared_away(tmp_path):
    script = (
        "import sys; from scatterscope.core.output import atomic_file\n"
        "with atomic_file(sys.argv[1]) as path:\n"
        "    path.write_text('half'); print(flush=True); input()"
    )
    out = tmp_path / "a.txt"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, out], **pipes) as first:
        first.stdout.readline()
        with pytest.raises(InputError, match="another run is writing"):
            check_output(out, True)
        check_output(tmp_path / "b.txt", False)
        assert list(tmp_path.rglob("a.txt"))
        first.kill()
    with atomic_file(tmp_path / "b.txt") as path:
        path.write_text("whole")
    assert os.listdir(tmp_path) == ["b.txt"]  # noqa: PTH208


def test_a_run_that_fails_leaves_no_folder_that_it_made(tmp_path):
    with one_run():
        check_output(tmp_path / "a/b/c.npy", False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["prepare", "speckle"])
@pytest.mark.parametrize("name", ["loop.npy", "loop.npy/a.npy", "pipe.npy", "a" * 300 + ".npy"])
def test_an_output_that_is_no_file_is_refused(cli, recordings, command, name):
    (recordings / "loop.npy").symlink_to("loop.npy")
    os.mkfifo("pipe.npy")
    outcome = cli(command, "rec.h5", "--out", name, "--overwrite")
    assert outcome.code == 2 and name in outcome.err
    assert (recordings / "pipe.npy").is_fifo() and (recordings / "loop.npy").is_symlink()


@pytest.mark.parametrize("arguments", [["info", "rec.h5"], ["bound", "--help"]])
def test_a_console_without_unicode_gets_symbols_spelled_out(recordings, arguments):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "scatterscope", *arguments]
    text = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    assert b"16 x 20" in text or b"Lengths in um" in text


@pytest.mark.parametrize(
    "change",
    [
        {"crb": None},
        {"crb": [0.1]},
        {"crb": ["a", 1]},
        {"crb": [-1, 1]},
        {"crb_interval": [[1], 2]},
        {"parameters": 3},
        {"settings": {"pixel_size": "6"}},
    ],
)
def test_a_malformed_result_names_its_key(tmp_path, change):
    record = {"kind": "bound", "format_version": 1, "parameters": ["x", "y"], "unit": "px"}
    record |= {"crb": [0.1, None], "crb_interval": [[0.09, 0.11], None]}
    record |= {"settings": {}, "preparation": {}}
    (path := tmp_path / "result.json").write_text(json.dumps(record))
    assert read_result(path, "bound") == record
    path.write_text(json.dumps(record | change))
    with pytest.raises(InputError, match=f"'{next(iter(change))}' is missing or malformed"):
        read_result(path, "bound")


@pytest.mark.parametrize("setting", ["kernel=999", "kernel=99", "filters=4096"])
def test_a_network_beyond_reason_is_refused_before_it_is_built(cli, tmp_path, setting):
    frames = np.random.default_rng(0).poisson(100, (400, 16, 16))
    frames[:, 6:10, 6:10] += 300
    np.save(tmp_path / "a.npy", frames)
    options = ["--arch", "cnn", "--set", setting, "--out", tmp_path / "model"]
    outcome = cli("locate", "train", tmp_path / "a.npy", *options)
    assert outcome.code == 2 and "--set" in outcome.err
