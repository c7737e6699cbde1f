"""The tasks `reconstruct` and `speckle`: objects through diffusers, simulated or the user's."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError, require_choice
from scatterscope.core.findings import Finding
from scatterscope.core.units import Scale
from scatterscope.frames.loading import load_frames
from scatterscope.frames.opening import open_stack
from scatterscope.frames.writers import write_stack
from scatterscope.reconstruct.evaluation import evaluate
from scatterscope.reconstruct.model import Reconstructor
from scatterscope.reconstruct.pairs import Pairs, read_pairs
from scatterscope.reconstruct.prediction import outside_finding, unusual_finding
from scatterscope.reconstruct.settings import Settings
from scatterscope.reconstruct.training import train
from scatterscope.reconstruct.unet import DESIGNS
from scatterscope.simulate.camera import Camera
from scatterscope.simulate.dataset import design
from scatterscope.simulate.diffuser import DiffuserBench
from scatterscope.simulate.fibre import FibreBench
from scatterscope.simulate.protocol import record
from scatterscope.speckle.measure import measure
from scatterscope.study.job import Inputs, Job, Options, fingerprint, result_findings, trial_row
from scatterscope.study.sections import Section, blaming, read, with_fields_of
from scatterscope.study.spec import Run, Table
from scatterscope.study.store import Row, Task, checkpoint_stem, rows_in

MODEL = "model.safetensors"
CONDITIONS = ["diffuser", "displacement", "defocus"]
#: Speckle statistics are taken from at most this many pixels of each condition.
SPECKLE_PIXELS = 2**24

SCORES = ("pcc", "pcc_spread", "jaccard", "mean_object_pcc", "frames")
#: The other columns that each scored frame gets.
SCORED = ("medium", "objects", "row", "group", "confidence", "outside", "unusual", "ssim")
LAW = ("gamma_order", "contrast", "gamma_misfit", "grain_x", "grain_y", "frames")


class _Bench(Section):
    preset: str = "reduced"
    images: str | None = None
    objects: int | None = None
    unseen_objects: int | None = None
    diffusers: int | None = None
    unseen_diffusers: int | None = None
    displacements: list[float] | None = None
    defoci: list[float] | None = None
    train_at: list[tuple[float, float]] | None = None


class Data(Options):  # type: ignore[misc, valid-type]
    manifest: str


class _Model(Section):
    devices: int = Field(1, ge=1, le=64)
    extra_objects: str | None = None
    start_from: Table | None = None


class Test(Section):
    by: list[str] = []  # noqa: RUF012
    blocked: Literal["none", "skips", "latent"] = "none"


class SpeckleTest(Section):
    by: list[str] = []  # noqa: RUF012
    offset: float | None = None


Bench = with_fields_of(_Bench, DiffuserBench, FibreBench, Camera)
Model = with_fields_of(_Model, Settings)


@dataclasses.dataclass(frozen=True)
class Source:
    """What a task needs to open the pairs: a simulation to wait for, or the user's manifest."""

    needs: dict[str, Task]
    own: Table | None
    conditions: list[str]


def _source(run: Run, inputs: Inputs) -> Source:
    if run.data is None:
        given = read(Bench, run.bench or {}, "bench").given()
        given |= {"images": inputs.path(given["images"])} if "images" in given else {}
        with blaming("bench", given):
            shown = inputs.once(given, lambda: fingerprint([design(**given).objects]))
        settings = {"bench": given, "contents": shown, "seed": run.seed, "device": inputs.device}
        return Source({"simulated": Task(diffuser_frames, settings)}, None, [*CONDITIONS, "label"])
    data = read(Data, run.data, "data")
    own = {"manifest": inputs.path(data.manifest), "options": inputs.options(data)}

    def look() -> tuple[str, list[str]]:
        pairs = _pairs(own, None)
        table = np.frombuffer(pairs.table.to_csv().encode(), np.uint8)
        parts = itertools.chain([table, *pairs.distinct_objects()], pairs.frame_chunks())
        return fingerprint(parts), list(pairs.table.columns)

    with blaming("data"):
        contents, conditions = inputs.once(own, look)
    return Source({}, own | {"contents": contents}, conditions)


def _pairs(own: Table | None, simulated: Path | None) -> Pairs:
    if own is not None:
        return read_pairs(own["manifest"], **own["options"])
    assert simulated is not None
    return read_pairs(*(simulated / name for name in ("frames.npy", "objects.npy", "table.csv")))


def _training(values: Table, key: str, source: Source, seed: int, inputs: Inputs) -> Task:
    model = read(Model, values, key)
    settings = model.given(*_Model.model_fields)
    with blaming(key, settings):
        Settings(**settings).check_for(settings.get("arch", "spectrum"))
    needs, extra = dict(source.needs), None
    if model.start_from is not None:
        inherited = {name: values[name] for name in values if name != "start_from"}
        needs["start"] = _training(
            inherited | model.start_from, f"{key}.start_from", source, seed, inputs
        )
    if model.extra_objects is not None:
        path = inputs.path(model.extra_objects)
        with blaming(f"{key}.extra_objects"):
            extra = [path, inputs.once(path, lambda: fingerprint(open_stack(path).chunks()))]
    # Defaults are spelt out, so that the same model has the same key however it was asked for.
    settings = dataclasses.asdict(Settings(**settings))
    run = {"seed": seed, "devices": model.devices, "device": inputs.device}
    return Task(
        reconstructor, {"own": source.own, "settings": settings, "extra": extra, **run}, needs
    )


def _check_groups(by: list[str], conditions: Sequence[str], taken: Sequence[str]) -> None:
    for name in by:
        require_choice("test.by", name, conditions)
        if by.count(name) > 1:
            raise InputError(f"test.by: lists {name} twice.")
        if name in (*taken, "repeat", "findings"):
            raise InputError(
                f"test.by: {name} is also a column of the results. Rename it in the manifest."
            )


def reconstruct_job(run: Run, repeat: int, inputs: Inputs) -> Job:
    source, test = _source(run, inputs), read(Test, run.test, "test")
    trained = _training(run.model, "model", source, run.seed + repeat, inputs)
    settings = trained.settings["settings"]
    _check_groups(test.by, [*source.conditions, "step"], (*SCORES, *SCORED))
    if "step" in test.by and len(test.by) > 1:
        raise InputError("test.by: step gives the training curve, and goes with no other name.")
    if test.blocked != "none" and not (
        settings["arch"] in DESIGNS and (settings["skips"] or test.blocked == "latent")
    ):
        raise InputError(
            f"test.blocked: this model has no {test.blocked} to block. Use a U-net with them."
        )

    def trial(share: float) -> Task:
        budget = next((name for name in ("steps", "epochs") if settings[name]), None)
        if budget is None:
            raise InputError("search needs a training budget. Set model.steps or model.epochs.")
        amount = settings[budget] * share
        short = settings | {
            budget: max(1, round(amount)) if budget == "steps" else amount,
            "refit": False,
        }
        return Task(reconstruction_trial, {**trained.settings, "settings": short}, trained.needs)

    if test.by == ["step"]:
        return Job([trained], ("validation_loss", "training_loss"), ("step",), trial)
    arguments = {"own": source.own, "blocked": test.blocked, "device": inputs.device}
    scored = Task(reconstructions, arguments, source.needs | {"model": trained})
    groups = ("medium", "objects", *test.by)
    return Job([Task(scores, {"by": groups}, {"scored": scored}), scored], SCORES, groups, trial)


def speckle_job(run: Run, repeat: int, inputs: Inputs) -> Job:
    if run.model:
        raise InputError("model is set, but the task speckle has none. Remove it.")
    source, test = _source(run, inputs), read(SpeckleTest, run.test, "test")
    _check_groups(test.by, source.conditions, LAW)
    settings = {"own": source.own, "by": test.by, "offset": test.offset, "device": inputs.device}
    return Job([Task(speckle, settings, source.needs)], LAW, tuple(test.by), unit="px")


def diffuser_frames(folder: Path, bench: Table, contents: str, seed: int, device: str) -> list[Row]:
    data = design(**bench)
    order: list[int] = []

    def blocks() -> Any:
        for rows, block in record(data.bench, data.objects, data.shots, seed=seed, device=device):
            order.extend(rows)
            yield block

    side = data.bench.pixels
    write_stack(folder / "frames.npy", blocks(), (len(data.shots), side, side), np.uint16)
    shots = data.shots.loc[order]
    np.save(folder / "objects.npy", data.objects[shots["object"]])
    shots.drop(columns="object").to_csv(folder / "table.csv", index=False)
    return []


def _train(
    out: Path | None,
    own: Table | None,
    settings: Table,
    extra: list[str] | None,
    simulated: Path | None = None,
    start: Path | None = None,
    **run: Any,
) -> Any:
    first = None if start is None else Reconstructor.load(start / MODEL, run["device"])
    return train(
        _pairs(own, simulated),
        Settings(**settings),
        extra_objects=extra and extra[0],
        start=first,
        out=out,
        overwrite=True,
        **run,
    )


def reconstructor(folder: Path, **arguments: Any) -> list[Row]:
    """Train a model. The rows are its training curve."""
    out = Path(f"{checkpoint_stem(folder)}.safetensors")
    training = _train(out, **arguments)
    out.rename(folder / MODEL)
    names = ("step", "training_loss", "validation_loss")
    return [
        {name: point.get(name) for name in names} | result_findings(training)
        for point in training.history or [{}]
    ]


def reconstruction_trial(folder: Path, **arguments: Any) -> list[Row]:
    training = _train(None, **arguments)
    groups = training.validation
    pcc = np.average([g["pcc"] for g in groups], weights=[g["frames"] for g in groups])
    return [trial_row(1 - pcc, (training.history or [{}])[-1], training.parameters)]


def reconstructions(
    folder: Path,
    own: Table | None,
    blocked: str,
    device: str,
    model: Path,
    simulated: Path | None = None,
) -> list[Row]:
    """Score each test frame, beside the mean training object."""
    trained = Reconstructor.load(model / MODEL, device)
    found = evaluate(trained, _pairs(own, simulated), None if blocked == "none" else blocked)
    groups, words = found.table["group"].str, {True: "unseen", False: "seen"}
    found.table.assign(
        medium=groups.startswith(f"unseen {trained.experience.holdout},").map(words),
        objects=groups.endswith("unseen object").map(words),
    ).to_csv(folder / "scores.csv", index=False)
    # `scores` marks only the rows whose frames are unlike the training's.
    by_row = ("outside_training", "unusual_frames")
    general = [finding for finding in found.findings if finding.code not in by_row]
    return [{"findings": [*rows_in(model)[0]["findings"], *general]}]


def scores(folder: Path, by: list[str], scored: Path) -> list[Row]:
    table = pd.read_csv(scored / "scores.csv", keep_default_na=False)

    def findings(outside: pd.Series) -> list[Finding]:
        unusual = table["unusual"][outside.index[~outside]]
        return [*outside_finding(outside.to_numpy()), *unusual_finding(unusual.to_numpy())]

    summary = table.groupby(list(by)).agg(
        pcc=("pcc", "mean"),
        pcc_spread=("pcc", "std"),
        jaccard=("jaccard", "mean"),
        mean_object_pcc=("baseline_pcc", "mean"),
        frames=("pcc", "size"),
        findings=("outside", findings),
    )
    return summary.reset_index().to_dict("records")  # type: ignore[return-value]


def speckle(
    folder: Path,
    own: Table | None,
    by: list[str],
    offset: float | None,
    device: str,
    simulated: Path | None = None,
) -> list[Row]:
    pairs, rows = _pairs(own, simulated), []
    most = max(1, SPECKLE_PIXELS // (pairs.frames.shape[1] * pairs.frames.shape[2]))
    table = pairs.table.reset_index(drop=True)
    for name in by:
        numbers = pd.to_numeric(table[name], errors="coerce")
        table[name] = numbers if numbers.notna().all() else table[name]
    for values, group in table.groupby(by) if by else [((), table)]:
        chosen = pairs[table.index.isin(group.index[:: -(-len(group) // most)])]
        frames = load_frames(torch.cat(list(chosen.frame_chunks())), frame_axis=0)
        found = measure(frames, resolve_device(device), Scale(), offset)
        grain_x, grain_y = (size * pairs.frames.bin for size in found.grain_size)
        # The frames show different objects, so nothing is to be said of their decay.
        kept = [f for f in found.findings if f.code not in ("not_decorrelated", "decay_unresolved")]
        rows.append(
            dict(zip(by, values, strict=True))
            | {name: getattr(found, name) for name in ("gamma_order", "contrast", "gamma_misfit")}
            | {"grain_x": grain_x, "grain_y": grain_y, "frames": found.frames, "findings": kept}
        )
    return rows
