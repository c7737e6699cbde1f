from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scatterscope import InputError, run_study
from scatterscope.study.runner import check
from scatterscope.study.spec import read_spec

STUDIES = Path(__file__).parents[2] / "studies"


def keys(spec):
    return [task.key for job in check(read_spec(spec), "cpu").jobs for task in job.tasks]


@pytest.mark.parametrize(
    "path", sorted(STUDIES.rglob("*.toml")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_every_shipped_spec_is_valid(path):
    assert check(read_spec(path), "cpu").figures


def test_every_study_comes_at_both_scales():
    paper, reduced = (
        {p.name for p in (STUDIES / scale).iterdir()} for scale in ("paper", "reduced")
    )
    assert paper == reduced


@given(st.lists(st.integers(0, 9), min_size=1, unique=True), st.integers(1, 3))
def test_a_sweep_gives_every_combination_once(thicknesses, repeats):
    shapes = [
        {"name": "small", "bench.target_size": 30},
        {"name": "cross", "bench": {"target": "cross"}},
    ]
    sweep = {"bench.thickness": thicknesses, "shape": shapes}
    spec = read_spec(
        {"task": "locate", "repeats": repeats, "bench": {"frames": 500}, "sweep": sweep}
    )
    assert len({tuple(case.labels.values()) for case in spec.cases}) == 2 * repeats * len(
        thicknesses
    )
    for case in spec.cases:
        own = {"target_size": 30} if case.labels["shape"] == "small" else {"target": "cross"}
        assert case.run.bench == {"frames": 500, "thickness": case.labels["thickness"], **own}


def test_a_spec_changes_only_what_it_names_in_the_one_it_extends(tmp_path):
    (tmp_path / "a.toml").write_text('task = "bound"\n[bench]\nframes = 900\nthickness = 4\n')
    (tmp_path / "b.toml").write_bytes('\ufeffextends = "a.toml"\r\nbench.frames = 300\r\n'.encode())
    assert read_spec(tmp_path / "b.toml").cases[0].run.bench == {"frames": 300, "thickness": 4}


def test_a_tasks_key_follows_its_meaning():
    base = {"task": "locate", "model": {"arch": "coordconv", "epochs": 1}}
    same = [
        {"title": "Other"},
        {"model.arch": "coordconv-4.2"},
        {"bench.thickness": 2.5},
        {"model.depth": 2},
    ]
    other = [
        {"seed": 1},
        {"model.depth": 3},
        {"bench.gain": 2},
        {"bench.remove_background": False},
        {"test.share": 0.5},
    ]
    assert all(keys(base | change) == keys(base) for change in same)
    assert len({keys(base | change)[0] for change in [{}, *other]}) == 1 + len(other)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("repeat = 3", "repeat is not a known key. Did you mean repeats?"),
        ("bench.thicknes = 3", "bench.thicknes is not a known key. Did you mean bench.thickness?"),
        ("sweep.bench.thickness = [1, -2]", "bench.thickness: thickness must be at least 0"),
        ('bench.thickness = "3"', "bench.thickness is '3', but it should be a valid number"),
        ("bench.thickness = [1, 2]", "list them under [sweep]"),
        ("bench.thickness = nan", "bench.thickness"),
        ("bench.bin = 5", "bench.bin"),
        ("bench = 3", "bench is 3"),
        ('model.arch = "cordconv"', "model.arch: --arch must be one of"),
        ('model = {arch = "cnn", filter = 3}', "Did you mean model.filters?"),
        ('model = {arch = "cnn", depth = 2.5}', "model.depth"),
        ('test.by = "positions"', "Did you mean 'position'?"),
        ("test.bench.pixel_size = 3", "test.bench"),
        ("sweep.thickness = [1, 2]", "as in bench.thickness"),
        ("sweep.bench.thickness = 3", "must be a list"),
        ("sweep.bench.thickness = [3, 3.0]", "twice"),
        ("sweep.kind = [{bench.thickness = 1}]", "without a name"),
        ("repeats = 20000\nsweep.seed = [1, 2]", "at most 20000"),
        ('figures = [{x = "sigma", y = "sigam"}]', "figures.y must be one of"),
        ("search.space.chanels = [4, 8]", "Did you mean model.channels?"),
        ("search.space.channels = [4, 8]", "Set model.epochs"),
        ('data.frames = "absent.tif"', "data.frames: "),
        ('bench = {}\ndata.frames = "a.tif"', "Keep only one"),
        ("format = 2", "format is 2"),
        ('extends = "spec.toml"', "leads back"),
        ("title = “Study”", "not valid TOML"),
        ("model.arch = \"__import__('os').getcwd()\"", "must be one of"),
    ],
)
def test_a_mistake_is_named_before_any_work(cli, tmp_path, text, message):
    spec = tmp_path / "spec.toml"
    spec.write_text(f'task = "locate"\n{text}\n', "utf-8")
    outcome = cli("study", spec, "--out", tmp_path / "out")
    assert outcome.code == 2
    assert message in outcome.err
    assert f"{spec}: " in outcome.err
    assert list(tmp_path.iterdir()) == [spec]


def test_runs_in_pixels_and_in_micrometres_do_not_share_a_table(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((100, 16, 16)))
    cameras = [{"name": "old"}, {"name": "new", "data": {"pixel_size": 6.5}}]
    spec = {"task": "bound", "data.frames": str(tmp_path / "a.npy"), "sweep": {"camera": cameras}}
    with pytest.raises(InputError, match="would mix pixels and micrometres"):
        run_study(spec)


def test_a_spec_needs_its_task():
    with pytest.raises(InputError, match="task is missing"):
        read_spec({"title": "None"})
