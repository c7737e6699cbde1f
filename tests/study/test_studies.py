"""Whole studies, on a real scheduler with two worker processes on loopback."""

import os
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import distributed
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from scipy.interpolate import griddata

from scatterscope import InputError, run_study, simulate_diffuser, simulate_target
from scatterscope.locate.paper.bias import scatter_about_bias

SWEEP = {
    "task": "locate",
    "repeats": 2,
    "bench": {"frames": 400, "shape": [64, 64], "grid_step": 8},
    "model": {"arch": "dense", "depth": 1, "first_nodes": 64, "batch_size": 64, "epochs": 20},
    "sweep": {"bench.thickness": [0, 4.2]},
}


@pytest.fixture(scope="module")
def finished(study, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "out"
    return out, study(SWEEP, out)


def test_a_study_writes_its_results_with_the_timings_apart(finished):
    out, result = finished
    table = pd.read_csv(out / "results.csv")
    assert table[["thickness", "repeat"]].to_numpy().tolist() == [
        [0, 0],
        [0, 1],
        [4.2, 0],
        [4.2, 1],
    ]
    # The grid spreads by 11 µm, which is the error of an estimator that has learnt nothing.
    assert table["rms"][:2].max() < table["rms"][2:].min() < 9
    assert table["rms"].nunique() == 4
    assert not any("second" in name for name in table)
    assert len(pd.read_csv(out / "timings.csv")) == result.tasks
    page = (out / "report.html").read_text("utf-8")
    assert "data:image/png" in page and "µm at the target" in page


def test_the_local_cluster_listens_on_loopback_only(cluster):
    with distributed.Client(cluster, set_as_default=False) as client:
        processes = [os.getpid(), *client.run(os.getpid).values()]
    listening = [
        c.laddr.ip
        for pid in processes
        for c in psutil.Process(pid).net_connections()
        if c.status == psutil.CONN_LISTEN
    ]
    assert len(listening) >= 3
    assert set(listening) == {"127.0.0.1"}


def test_an_interrupted_study_resumes_with_the_same_results(study, finished, tmp_path):
    cache = shutil.copytree(f"{finished[0]}.cache", tmp_path / "out.cache")
    first, second, *_ = sorted(cache.glob("localiser-*"))
    first.rename(f"{first}.cut.partial")
    (second / "model.safetensors").write_bytes(b"cut short")
    for folder in [*cache.glob("positions-*"), *cache.glob("accuracy-*")]:
        shutil.rmtree(folder)
    timings = study(SWEEP, tmp_path / "out").timings
    assert (tmp_path / "out" / "results.csv").read_bytes() == (
        finished[0] / "results.csv"
    ).read_bytes()
    assert timings.loc[~timings["cached"], "task"].str.startswith("localiser").sum() == 2
    assert not list(cache.glob("*.partial"))


def test_other_results_are_replaced_only_when_asked(study, finished):
    out, before = finished
    assert study(SWEEP, out).timings["cached"].all()
    with pytest.raises(InputError, match="--overwrite"):
        study(SWEEP | {"test": {"share": 0.5}}, out)
    halved = study(SWEEP | {"test": {"share": 0.5}}, cache=f"{out}.cache")
    assert (2 * halved.table["frames"] == before.table["frames"]).all()
    assert (~halved.timings["cached"]).sum() == 4


def test_own_frames_that_change_under_the_same_name_and_date_are_measured_again(study, tmp_path):
    simulate_target(
        tmp_path / "run", thickness=0, vibration=0, frames=150, shape=(64, 64), grid_step=8, bin=2
    )
    (tmp_path / "spec.toml").write_text(
        'task = "locate"\nmodel.arch = "gaussian"\n[data]\nframes = "run/static.npy"\n'
        'test_frames = "run/moving.npy"\nlabels = "run/labels.csv"\n'
    )
    assert study(tmp_path / "spec.toml", cache=tmp_path / "cache").table["rms"].item() < 0.1
    moving = tmp_path / "run" / "moving.npy"
    status = moving.stat()
    np.save(moving, np.roll(np.load(moving), 2, (1, 2)))
    os.utime(moving, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert study(tmp_path / "spec.toml", cache=tmp_path / "cache").table["rms"].item() > 1.9


def test_a_search_scores_its_trials_on_held_out_frames(study, finished):
    spec = SWEEP | {
        "repeats": 1,
        "sweep": {},
        "bench.thickness": 0,
        "search.space.learning_rate": [1e-7, 3e-3],
    }
    search = study(spec, cache=f"{finished[0]}.cache")
    assert search.summary()[0][1].startswith("learning_rate 0.003, with a score of ")
    table = search.table
    assert table["budget"].tolist() == [0.2, 0.2, 1, 1]
    assert table.loc[table["best"], "learning_rate"].item() == 3e-3
    # One layer of 64 nodes on 16×16 pixels, and 13 classes for each of x and y.
    assert (table["parameters"] == (256 + 1) * 64 + (64 + 1) * 26).all()
    # A network that has learnt nothing spreads its guess evenly over the classes.
    for name in ("training_loss", "validation_loss"):
        idle = table.loc[table["learning_rate"] < 1e-6, name]
        assert idle.to_numpy() == pytest.approx(np.log(13), rel=0.03)
        assert table.loc[table["best"], name].item() < 0.9 * idle.min()


def test_the_views_of_one_network_agree_with_each_other(study, finished):
    def view(**test):
        spec = SWEEP | {"repeats": 1, "sweep": {}, "bench.thickness": 0, "test": test}
        return study(spec, cache=f"{finished[0]}.cache").table

    after, before = view(by="frame"), view(by="frame", correct_bias=False)
    rms = np.sqrt((after[["error_x", "error_y"]] ** 2).mean()).mean()
    assert rms == pytest.approx(finished[1].table["rms"][0])
    classes, spline = view(by="class"), view(by="bias")
    for axis in "xy":
        own = classes[classes["axis"] == axis]
        means = (own["class"] * own["probability"]).groupby([own["x"], own["y"]]).sum()
        expected = before.groupby(["x", "y"])[f"estimate_{axis}"].mean()
        np.testing.assert_allclose(means, expected, atol=0.05)
        bias = griddata(
            spline[["x", "y"]], spline[f"bias_{axis}"], after[["estimate_x", "estimate_y"]], "cubic"
        )
        removed = before[f"estimate_{axis}"] - after[f"estimate_{axis}"]
        assert np.nanstd(removed - bias) < 0.2 * np.std(removed)
    curve = view(by="epoch")
    assert (curve["validation_sigma"] < curve["validation_rms"]).all()


def test_the_scatter_during_training_leaves_out_the_bias():
    generator = torch.Generator().manual_seed(0)
    true = 2 * torch.rand(1500, 2, generator=generator) - 1
    errors = 5 * true.flip(1) ** 3 + 0.3 * torch.randn(1500, 2, generator=generator)
    assert scatter_about_bias(true, errors) == pytest.approx(0.3, rel=0.03)


def test_reconstruction_and_speckle_on_the_users_manifest(study, tmp_path):
    simulate_diffuser(
        tmp_path / "set",
        preset="fibre",
        objects=120,
        pixels=32,
        modes=100,
        diffusers=2,
        unseen_diffusers=1,
    )
    data = {"manifest": str(tmp_path / "set" / "manifest.csv")}
    scores = study({"task": "reconstruct", "data": data, "model.arch": "ridge"}).table.set_index(
        "medium"
    )
    assert scores["pcc"]["seen"] > scores["mean_object_pcc"]["seen"] > scores["pcc"]["unseen"]
    assert "outside_training" in scores["findings"]["unseen"]
    assert "outside_training" not in scores["findings"]["seen"]
    search = {"method": "grid", "space": {"width": [2, 4]}}
    model = {"arch": "unet", "growth": 1, "steps": 2}
    trials = study({"task": "reconstruct", "data": data, "model": model, "search": search}).table
    assert 0 < trials["parameters"][0] < trials["parameters"][1]
    assert trials[["training_loss", "validation_loss"]].gt(0).all(axis=None)
    law = study(
        {"task": "speckle", "data": data, "test": {"by": ["diffuser"], "offset": 100}}
    ).table
    assert law["contrast"].tolist() == pytest.approx([1, 1], rel=0.3)
    manifest = pd.read_csv(data["manifest"])
    manifest.assign(medium=manifest["diffuser"]).to_csv(data["manifest"], index=False)
    with pytest.raises(InputError, match="medium is also a column of the results"):
        study({"task": "reconstruct", "data": data, "test.by": ["medium"]})


def test_a_killed_worker_loses_nothing(cluster, study, finished, tmp_path):
    with (
        distributed.Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        pids = client.run(os.getpid)
        running = thread.submit(study, SWEEP, tmp_path / "out")
        while not list(tmp_path.glob("out.cache/localiser-*.partial")) and not running.done():
            time.sleep(0.01)
        busy = next(worker for worker, tasks in client.processing().items() if tasks)
        psutil.Process(pids[busy]).kill()
        running.result()
    assert (tmp_path / "out" / "results.csv").read_bytes() == (
        finished[0] / "results.csv"
    ).read_bytes()


def test_an_absent_scheduler_is_reported(tmp_path):
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            run_study(SWEEP, scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
