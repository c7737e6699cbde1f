import subprocess
import sys

import h5py
import numpy as np
import pytest
import sif_parser
import tifffile

from scatterscope import InputError, info
from scatterscope.api import frames as api
from scatterscope.frames.opening import open_stack
from scatterscope.frames.writers import write_stack

LOADERS = {".npy": np.load, ".tif": tifffile.imread, ".h5": lambda p: h5py.File(p)["frames"][()]}


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "été 1.npy", np.arange(3 * 8 * 12, dtype=np.uint16).reshape(3, 8, 12))
    return tmp_path / "été 1.npy"


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "mean", "findings"),
    [
        ("formats/multipage.tif", (5, 512, 512), "uint16", 500.82, set()),
        ("formats/imagej-stack.tif", (4, 301, 92), "uint8", 91.504, set()),
        ("formats/tiny.ome.tiff", (2, 6, 6), "uint8", 0, set()),
        ("formats/lzw-colour.tif", (1, 1024, 1024), "uint8", None, {"colour_converted"}),
        ("formats/hologram.h5", (1, 100, 100), "uint8", 191.82, set()),
        (
            "formats/colloids.mov",
            (480, 424, 640),
            "uint8",
            None,
            {"lossy_compression", "colour_converted"},
        ),
        ("formats/andor-image.sif", (1, 256, 256), "float32", None, set()),
        ("formats/andor-series.sif", (20, 1, 1024), "float32", None, set()),
        ("formats/zyla-spool", (1, 200, 200), "uint16", None, set()),
        ("drying-glue", (32, 200, 200), "uint8", None, {"colour_converted"}),
        ("kepler-star/frames.npy", (4042, 4, 5), "float32", None, set()),
        ("trapped-bead/frames.tif", (401, 184, 181), "uint8", None, set()),
    ],
)
def test_info_describes_measured_files(cli, measured, name, shape, dtype, mean, findings):
    result = cli("info", measured / name, "--json").json
    assert (result["frames"], result["height"], result["width"], result["dtype"]) == (*shape, dtype)
    assert mean is None or result["mean"] == pytest.approx(mean, abs=0.005)
    of_pixels = {"saturation", "hot_pixels", "counter_pixels"}
    assert {finding["code"] for finding in result["findings"]} - of_pixels == findings


def test_andor_files_match_their_library_and_a_cut_header_ends(measured, tmp_path):
    path = measured / "formats/andor-series.sif"
    np.testing.assert_array_equal(open_stack(path).read(), sif_parser.np_open(str(path))[0])
    spool = measured / "formats/zyla-spool"
    np.testing.assert_array_equal(open_stack(spool).read(), sif_parser.np_spool_open(str(spool))[0])
    for size in (60, 500, 3000, 80_000):
        (tmp_path / "cut.sif").write_bytes(path.read_bytes()[:size])
        with pytest.raises(InputError, match="truncated"):
            open_stack(tmp_path / "cut.sif")


def test_a_file_without_a_stack_lists_what_it_holds(cli, measured):
    outcome = cli("info", measured / "formats/structs-v73.mat")
    assert outcome.code == 2
    assert all(text in outcome.err for text in ("no camera stack", "data/arr_double", "secondvar"))


def test_the_mean_of_a_large_stack_is_from_all_parts_of_it(monkeypatch):
    monkeypatch.setattr(api, "EXACT_BYTES", 2**22)
    result = info(np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None, None], (200, 512, 512)))
    assert (result.frames_read, result.mean, result.maximum) == (16, pytest.approx(99.5), 199)


def test_info_does_not_import_torch(source):
    script = (
        "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules));"
        "from scatterscope.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "info", source]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "8 × 12" in output and output.endswith("False\n")


@pytest.mark.parametrize("suffix", LOADERS)
def test_prepare_writes_what_other_programs_read(cli, source, tmp_path, suffix):
    out = tmp_path / f"out{suffix}"
    result = cli("prepare", source, "--bin", 4, "--out", out, "--json").json
    expected = np.load(source).reshape(3, 2, 4, 3, 4).mean(axis=(2, 4))
    np.testing.assert_array_equal(LOADERS[suffix](out), expected)
    np.testing.assert_array_equal(open_stack(out).read(), expected)
    assert (result["preparation"]["bin"], result["mean"]) == (4, expected.mean())


def test_prepare_replaces_nothing_unasked_and_never_an_input(cli, source, tmp_path):
    other = tmp_path / "other.h5"
    write_stack(other, [np.ones((1, 8, 12))], (1, 8, 12))
    before = source.read_bytes(), other.read_bytes()
    for arguments, cause in [
        (["--out", other], "--overwrite"),
        (["--out", source, "--overwrite"], "replace the input"),
        (["--flat", f"{other}:frames", "--out", other, "--overwrite"], "replace the input"),
        (["--out", tmp_path / "a.png"], ".npy, .tif or .h5"),
    ]:
        outcome = cli("prepare", source, *arguments)
        assert outcome.code == 2 and cause in outcome.err
    assert (source.read_bytes(), other.read_bytes()) == before


@pytest.mark.parametrize("suffix", LOADERS)
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_write_that_fails_leaves_the_old_file(tmp_path, suffix, failure):
    def chunks():
        yield np.ones((2, 4, 5))
        raise failure

    (out := tmp_path / f"out{suffix}").write_text("old")
    with pytest.raises((KeyboardInterrupt, InputError)):
        write_stack(out, chunks(), (4, 4, 5), overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", LOADERS)
def test_a_disk_without_room_gives_a_message_and_leaves_nothing(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    np.save(tmp_path / "a.npy", np.ones((50, 64, 64), np.uint8))
    outcome = subprocess.run(
        [sys.executable, "-m", "scatterscope", "prepare", "a.npy", "--out", f"b{suffix}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
    )
    assert outcome.returncode == 2 and "free space" in outcome.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.npy"]
