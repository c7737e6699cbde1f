"""Make the files in v1/, and record what the first release gives for them.

Run it with the source of commit bda8500 on PYTHONPATH, in an empty folder. The files stand for
those that users hold, so never make them again with later code: add a folder for a new format.

All frames are simulated. The models are barely trained, and are of no use as estimators.
"""

import json
import lzma
from pathlib import Path

import numpy as np
import torch

import scatterscope as ss
from scatterscope.learn.files import read_model, write_model
from scatterscope.locate.presets import PRESETS
from scatterscope.reconstruct.pairs import read_pairs
from scatterscope.reconstruct.settings import Settings
from scatterscope.reconstruct.training import train

TINY = {"depth": 2, "out_size": 5, "kernel": 3, "filters": 3, "first_nodes": 8, "nodes": 8}
TINY |= {"growth": 2, "bypass": 2, "heads": 2, "width": 8, "hidden": 8, "channels": 4}
BENCH = {"frames": 3000, "shape": (28, 32), "target_size": 14.0, "grain": 3.0}
MICROMETRES = {"pixel_size": 6.5, "magnification": 2.9}
SPEC = """\
title = "Two classical estimators"
task = "locate"

[bench]
thickness = 0.0
shape = [12, 12]
target_size = 8.0
grain = 2.0
grid_step = 1.0
frames = 250
bin = 1

[sweep]
model.arch = ["maximum", "gaussian"]
"""


def corrections(shape):
    """A background and a flat field that differ from pixel to pixel."""
    rng = np.random.default_rng(0)
    return {"background": rng.uniform(5, 25, shape), "flat": rng.uniform(0.8, 1.2, shape)}


def at_rest(thickness):
    run = ss.simulate_target(thickness=thickness, acquisition="static", static_share=0.0, **BENCH)
    return run.arrays["static"]


def localisers():
    run = ss.simulate_target(thickness=1.7, grid_step=3.0, **BENCH)
    static = run.arrays["static"]
    rows = run.table.groupby(["x", "y"]).head(3).index
    np.save("target.npy", run.arrays["moving"][rows])
    run.table.loc[rows, ["x", "y"]].to_csv("labels.csv", index=False)
    prepared = {"bin": 2, "region": (2, 2, 28, 24), **corrections((28, 32)), **MICROMETRES}
    cases = {arch: (arch, {}, {}) for arch in PRESETS if "-" not in arch}
    cases["coordconv-2.5"] = ("coordconv-2.5", {"depth": 1}, {})
    cases["equivariant-prepared"] = ("equivariant", {}, prepared)
    cases["coordconv-regression"] = ("coordconv", {"head": "regression"}, {})
    for name, (arch, changes, options) in cases.items():
        values = {key: TINY[key] for key in TINY if key in PRESETS[arch].values} | changes
        path = f"localisers/{name}.safetensors"
        ss.train_localiser(
            static, path, arch=arch, hyperparameters=values, epochs=6, range=3, **options
        )
        table = ss.predict_positions(path, "target.npy", slice="0:8").table
        table.to_csv(f"localisers/{name}.csv", index=False)
        print(name, table.x.std(), flush=True)

    # The equivariant network keeps its convolutions only where they help: behind a thick medium.
    thick, path = at_rest(5), "localisers/equivariant-learned.safetensors"
    trained = ss.train_localiser(thick, path, hyperparameters={"channels": 8}, epochs=20, range=3)
    assert trained.model.estimator.convolutions is not None
    np.save("faint-target.npy", thick[:8])
    table = ss.predict_positions(path, "faint-target.npy").table
    table.to_csv("localisers/equivariant-learned.csv", index=False)

    # The ICA method needs a faint target, so these bounds are not for the frames that are graded.
    faint, model = at_rest(4.2), "localisers/equivariant-prepared.safetensors"
    ss.predict_positions(model, "target.npy", "results/positions.csv")
    for method in ("score", "ica", "both"):
        bound = ss.estimate_bound(faint, method=method, learn=False, **prepared)
        Path(f"results/bound-{method}.json").write_text(bound.to_json() + "\n", "utf-8")
        graded = ss.evaluate_positions(
            "results/positions.csv",
            "labels.csv",
            label_scale=6.5 / 2.9,
            bound=f"results/bound-{method}.json",
        )
        Path(f"results/graded-{method}.json").write_text(graded.to_json() + "\n", "utf-8")
        print(graded, flush=True)


def make_compressible(model):
    """Repeat the first values of each large matrix, as no setting makes these models small."""
    for tensor in model.state_dict().values():
        if tensor.numel() > 20_000:
            tensor.copy_(torch.tensor(np.resize(tensor.flatten()[:1021].numpy(), tensor.shape)))


def reconstructors():
    run = ss.simulate_diffuser(
        objects=60, unseen_objects=4, diffusers=2, unseen_diffusers=0, pixels=64
    )
    frames, rows = run.arrays["frames"], run.table
    objects = run.arrays["objects"][rows["object"]]
    table = rows[["split", "diffuser"]]
    np.save("speckle.npy", frames[[0, 1, -2, -1]])
    coarse = objects[:, 2:26:4, 2:26:3]
    prepared = {"bin": 2, "region": (4, 8, 48, 40), **corrections((64, 64))}
    narrow = {"width": 2, "growth": 2, "steps": 250}
    cases = {
        "ridge": (Settings(arch="ridge", binary=False), coarse, prepared),
        "unet": (Settings(arch="unet", **narrow), coarse, prepared),
        "unet-paper": (Settings(arch="unet-paper", **narrow), coarse, prepared),
        "spectrum": (Settings(steps=30), objects, {}),
    }
    for name, (settings, shown, options) in cases.items():
        pairs = read_pairs(frames, shown, table, ss.load_frames, **options)
        model, path = train(pairs, settings).model, Path(f"reconstructors/{name}.safetensors")
        make_compressible(model)
        model.save(path)
        result = ss.reconstruct_objects(path, "speckle.npy")
        np.save(f"reconstructors/{name}.npy", result.objects)
        result.table.to_csv(f"reconstructors/{name}.csv", index=False)
        Path(f"{path}.xz").write_bytes(lzma.compress(path.read_bytes()))
        path.unlink()
        print(model, result.objects.std(0).mean(), result.table, flush=True)


def study():
    Path("study/spec.toml").write_text(SPEC, "utf-8")
    ss.run_study("study/spec.toml", "study/out", workers=1, device="cpu")
    # A cached model names its training frames by an absolute path. Make that relative.
    for path in Path("study/out.cache").glob("*/model.safetensors"):
        stored, record_path = read_model(path), path.with_name("record.json")
        settings = json.loads(json.dumps(stored.settings).replace(f"{Path.cwd()}/", ""))
        write_model(path, stored.kind, settings, stored.tensors, overwrite=True)
        record = json.loads(record_path.read_bytes())
        record["sizes"][path.name] = path.stat().st_size
        record_path.write_text(json.dumps(record), "utf-8")


if __name__ == "__main__":
    for folder in ("localisers", "results", "reconstructors", "study"):
        Path(folder).mkdir()
    localisers()
    reconstructors()
    study()
