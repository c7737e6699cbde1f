"""The cache on a network file system, and finished studies under other code."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from scatterscope import InputError, run_study
from scatterscope.study import store as storing
from scatterscope.study.runner import check
from scatterscope.study.spec import read_spec
from scatterscope.study.store import Store, Task, code_version

V1 = Path(__file__).parents[1] / "released" / "v1"


def first(folder, text):
    (folder / "text").write_text(text + os.urandom(4).hex())
    return [{"text": (folder / "text").read_text()}]


def second(folder, earlier):
    return [{"text": (earlier / "text").read_text()}]


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.create()
    return store


def hide(monkeypatch, folder, listings):
    """As NFS does: `folder` seems absent until its parent has been opened so many times."""
    left, read_bytes, scandir = [listings], Path.read_bytes, os.scandir

    def read(path):
        if left[0] > 0 and path.is_relative_to(folder):
            raise FileNotFoundError(path)
        return read_bytes(path)

    def listing(path):
        left[0] -= path == folder.parent
        return scandir(path)

    monkeypatch.setattr(Path, "read_bytes", read)
    monkeypatch.setattr(os, "scandir", listing)
    return left


def test_a_worker_waits_for_a_folder_that_its_machine_does_not_see_yet(store, monkeypatch):
    need = Task(first, {"text": "a"})
    made = store.run(need, code_version())
    left = hide(monkeypatch, store.folder / need.key, 3)
    assert store.run(Task(second, {}, {"earlier": need}), code_version())["rows"] == made["rows"]
    assert left[0] <= 0


def test_a_finished_task_that_seems_absent_is_not_replaced(store, monkeypatch):
    task = Task(first, {"text": "a"})
    made = store.run(task, code_version())
    hide(monkeypatch, store.folder / task.key, 1)
    assert store.run(task, code_version())["rows"] == made["rows"] == store.record(task)["rows"]


def test_a_folder_that_never_appears_is_named(store, monkeypatch):
    monkeypatch.setattr(storing, "VISIBLE_WITHIN", 0.05)
    with pytest.raises(InputError, match="does not see the finished task first-"):
        store.run(Task(second, {}, {"earlier": Task(first, {"text": "a"})}), code_version())


#: What version 0.1.0 stored for the frames and the labels of `own_study`.
RELEASED_HASHES = ["463aae99cb0143bc1685bbe3", "95f07e12dcdd19c1ed77c650463aae99cb0143bc1685bbe3"]
NAMES = ["007", "=1", "NA"]


@pytest.fixture
def own_study(tmp_path):
    """The released study, recast as one of the user's frames, with its hashes in its cache."""
    out = shutil.copytree(V1 / "study/out", tmp_path / "out")
    frames = str(shutil.copy(V1 / "target.npy", tmp_path))
    data = {"frames": frames, "test_frames": frames, "labels": str(V1 / "labels.csv")}
    spec = {"task": "locate", "data": data, "sweep": {"name": [{"name": n} for n in NAMES]}}
    record = json.loads((out / "result.json").read_bytes()) | {"settings": spec}
    (out / "result.json").write_text(json.dumps(record))
    (out / "results.csv").write_text("name,sigma,findings\n007,0.1,\n'=1,,\nNA,0.3,few_frames\n")
    for number, key in enumerate(pd.read_csv(out / "timings.csv")["task"]):
        (tmp_path / "out.cache" / key).mkdir(parents=True)
        settings = {"source": {"contents": RELEASED_HASHES[number % 2]}}
        (tmp_path / "out.cache" / key / "record.json").write_text(
            json.dumps({"settings": settings})
        )
    return spec, out


def test_files_hash_as_they_did_in_the_release(own_study):
    assert check(read_spec(own_study[0]), "cpu").input_hashes == RELEASED_HASHES


def test_a_stored_table_keeps_names_as_text_and_gaps_as_numbers(own_study):
    table = run_study(*own_study).table
    assert table["name"].tolist() == NAMES
    np.testing.assert_array_equal(table["sigma"], [0.1, np.nan, 0.3])
    assert table["findings"].tolist() == ["", "", "few_frames"]


def test_stored_results_are_not_given_for_frames_that_have_changed(own_study):
    spec, out = own_study
    np.save(spec["data"]["frames"], np.load(spec["data"]["frames"])[::-1])
    with pytest.raises(InputError, match="input files have changed"):
        run_study(spec, out)
    shutil.rmtree(f"{out}.cache")
    assert "is unknown" in run_study(spec, out).findings[0].message
