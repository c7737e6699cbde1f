"""The tasks `bound` and `locate`: a target behind a medium, simulated or the user's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from scatterscope.bound.position import bound_position
from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.units import Scale
from scatterscope.frames.tables import read_labels
from scatterscope.learn.checkpoints import resumable
from scatterscope.locate.accuracy import assess
from scatterscope.locate.estimator import Recipe
from scatterscope.locate.model import Localiser
from scatterscope.locate.presets import DEFAULT, PRESETS
from scatterscope.locate.training import Training, train
from scatterscope.study.job import Inputs, Job, result_findings
from scatterscope.study.recordings import Source, open_frames, simulation, source_of
from scatterscope.study.sections import Section, blaming, read, unknown_key
from scatterscope.study.spec import Run, Table, merged
from scatterscope.study.store import Row, Task, checkpoint_stem, rows_in

MODEL = "model.safetensors"


class Model(Section):
    arch: str = DEFAULT
    epochs: float | None = None
    range: float | None = None
    devices: int = Field(1, ge=1, le=64)


class Test(Section):
    bound: bool = False
    share: float = Field(1.0, gt=0, le=1)
    by: Literal["all", "position", "epoch"] = "all"
    bench: Table | None = None


def _bound_task(source: Source, seed: int, inputs: Inputs) -> Task:
    return Task(
        bound, {"source": source.static, "seed": seed, "device": inputs.device}, source.needs
    )


BOUND = ("crb", "crb_x", "crb_y", "crb_low", "crb_high")
ACCURACY = ("sigma", "sigma_x", "sigma_y", "robust_sigma", "bias", "rms", "outlier_rate", "frames")
AGAINST_BOUND = ("sigma_over_crb", "lowest_over_crb", "share_below_crb")


def bound_job(run: Run, repeat: int, inputs: Inputs) -> Job:
    for name in ("model", "test"):
        if getattr(run, name):
            raise InputError(f"{name} is set, but the task bound has none. Remove it.")
    source = source_of(run, inputs)
    return Job([_bound_task(source, run.seed, inputs)], BOUND, unit=source.unit)


def locate_job(run: Run, repeat: int, inputs: Inputs) -> Job:
    test = read(Test, run.test, "test")
    model = read(
        Model, {name: run.model[name] for name in run.model if name in Model.model_fields}, "model"
    )
    with blaming("model", Model.model_fields):
        Recipe(arch=model.arch, epochs=model.epochs, range=model.range)
    known = PRESETS[model.arch].values
    changes = {name: value for name, value in run.model.items() if name not in Model.model_fields}
    for name, value in changes.items():
        if name not in known:
            raise unknown_key(f"model.{name}", [*Model.model_fields, *known])
        with blaming(f"model.{name}"):
            PRESETS[model.arch].updated({name: value})

    source = tested = source_of(run, inputs)
    if test.bench is not None:
        if run.data is not None:
            raise InputError("test.bench is for a simulated bench. Sweep data.test_frames instead.")
        other = merged(run.bench or {}, test.bench)
        tested = inputs.once(
            [other, run.seed], lambda: simulation(other, "test.bench", run.seed, inputs)
        )
        if tested.static["scale"] != source.static["scale"] or {"bin", "shape"} & test.bench.keys():
            raise InputError(
                "test.bench: a model needs the camera of its training. Change that under bench."
            )
    recipe = {
        "arch": PRESETS[model.arch].family,
        "hyperparameters": PRESETS[model.arch].updated(changes),
        "epochs": model.epochs,
        "range": model.range and model.range / source.pixels,
    }
    settings = {
        "source": source.static,
        "recipe": recipe,
        "seed": run.seed + repeat,
        "device": inputs.device,
    }
    trained = Task(localiser, settings | {"devices": model.devices}, source.needs)

    def trial(share: float) -> Task:
        if model.epochs is None or not known:
            raise InputError("search needs a network and its training budget. Set model.epochs.")
        return Task(
            localiser_trial,
            settings | {"recipe": recipe | {"epochs": model.epochs * share}},
            source.needs,
        )

    if test.by == "epoch" or tested.moving is None:
        curve = ("validation_rms", "validation_loss", "training_loss")
        return Job([trained], curve, ("epoch",), trial, source.unit)
    needs = {
        "found": Task(
            positions,
            {"source": tested.moving, "device": inputs.device},
            tested.needs | {"model": trained},
        )
    }
    if test.bound:
        needs["limit"] = _bound_task(tested, run.seed, inputs)
    scored = Task(accuracy, {"share": test.share, "by": test.by}, needs)
    metrics = ACCURACY + (AGAINST_BOUND + BOUND) * test.bound
    groups = ("x", "y") * (test.by == "position")
    return Job([scored, needs["found"]], metrics, groups, trial, source.unit)


def bound(
    folder: Path, source: Table, seed: int, device: str, simulated: Path | None = None
) -> list[Row]:
    frames, scale = open_frames(source, simulated), Scale(**source["scale"])
    found = bound_position(
        frames, scale, whole_scene=source["whole_scene"], seed=seed, device=resolve_device(device)
    )
    crb = np.array(found.crb, float)
    low, high = np.mean([interval or (np.nan, np.nan) for interval in found.crb_interval], 0)
    values = dict(zip(BOUND, (crb.mean(), *crb, low, high), strict=True))
    return [values | {"findings": list(found.findings)}]


def _train(source: Table, recipe: Table, simulated: Path | None, **run: Any) -> Training:
    frames = open_frames(source, simulated)
    return train(
        frames,
        Recipe(**recipe, whole_scene=source["whole_scene"]),
        scale=Scale(**source["scale"]),
        **run,
    )


def localiser(
    folder: Path, source: Table, recipe: Table, simulated: Path | None = None, **run: Any
) -> list[Row]:
    """Train a model. The rows are its training curve."""
    with resumable(checkpoint_stem(folder)) as checkpoints:
        training = _train(source, recipe, simulated, checkpoints=checkpoints, **run)
        training.model.save(folder / MODEL)
    records = training.history.records if training.history else ()
    curve = [
        {
            "epoch": recipe["epochs"] and recipe["epochs"] * point["step"] / records[-1]["step"],
            "validation_rms": point.get("rms", np.nan) * _pixel(source),
            "validation_loss": point["validation_loss"],
            "training_loss": point["training_loss"],
        }
        for point in records
    ] or [{"validation_rms": np.nan}]
    # Only the paper's networks measure their error while they train.
    if np.isnan(curve[-1]["validation_rms"]):
        curve[-1]["validation_rms"] = _held_out_rms(training)
    return [row | result_findings(training) for row in curve]


def _pixel(source: Table) -> float:
    """A prepared pixel, in the results' unit."""
    return source["options"].get("bin", 1) * Scale(**source["scale"]).per_pixel


def _held_out_rms(training: Training) -> float:
    return float(np.sqrt(np.mean(training.held_out_rms**2)))


class _Scored(Exception):
    """Ends a trial at its only validation, which spares it the bias correction."""


def _stop_once_scored(record: Mapping[str, float]) -> None:
    if "rms" in record:
        raise _Scored(record["rms"])


def localiser_trial(
    folder: Path, source: Table, recipe: Table, simulated: Path | None = None, **run: Any
) -> list[Row]:
    """The rms error on held-out frames: unlike the loss, it compares different output sizes."""
    try:
        training = _train(
            source, recipe | {"validations": 1}, simulated, on_validation=_stop_once_scored, **run
        )
    except _Scored as scored:
        return [{"score": scored.args[0] * _pixel(source)}]
    return [{"score": _held_out_rms(training)}]


def positions(
    folder: Path, source: Table, device: str, model: Path, simulated: Path | None = None
) -> list[Row]:
    """Locate the target in each labelled frame."""
    frames, trained = open_frames(source, simulated), Localiser.load(model / MODEL, device)
    true = read_labels(Path(simulated or "", source["labels"]), ["x", "y"], frames)
    found = trained.table(frames)[["x", "y"]].to_numpy()
    np.save(folder / "positions.npy", [found, true * trained.scale.per_pixel])
    return [{"findings": [*rows_in(model)[0]["findings"], *frames.findings]}]


def accuracy(
    folder: Path, share: float, by: str, found: Path, limit: Path | None = None
) -> list[Row]:
    """Grade the first `share` of each position's frames, against the bound if there is one."""
    estimates, true = np.load(found / "positions.npy")
    visits = pd.DataFrame(true).groupby([0, 1])
    # A target that never returns to a position keeps the first share of its path instead.
    rank, count = visits.cumcount(), visits[0].transform("size")
    kept = rank < share * count if count.median() > 1 else np.arange(len(true)) < share * len(true)
    graded = assess(estimates[kept], true[kept])
    table = graded.positions
    if by == "all":
        pairs = {
            f"{name}_{axis}": graded.overall[name][index]
            for name in ("spread", "robust_spread", "rms")
            for index, axis in enumerate("xy")
        }
        bias_x, bias_y = graded.overall["rms_bias"]
        whole = {"bias_x": bias_x, "bias_y": bias_y, "outlier_rate": graded.overall["outlier_rate"]}
        table = pd.DataFrame([pairs | whole | {"frames": table["frames"].sum()}])

    def both(name: str) -> pd.Series:
        return (table[f"{name}_x"].abs() + table[f"{name}_y"].abs()) / 2

    values = (
        both("spread"),
        table["spread_x"],
        table["spread_y"],
        both("robust_spread"),
        both("bias"),
        both("rms"),
        table["outlier_rate"],
        table["frames"],
    )
    rows = table.filter(["x", "y"]).round(6).assign(**dict(zip(ACCURACY, values, strict=True)))
    if limit is None:
        return rows.to_dict("records")  # type: ignore[return-value]
    (limits,) = rows_in(limit)
    crb_x, crb_y, crb = (limits[name] or np.nan for name in ("crb_x", "crb_y", "crb"))
    ratios = graded.positions[["spread_x", "spread_y"]].to_numpy() / [crb_x, crb_y]
    ratios = ratios.reshape(len(rows), -1)
    below = np.where(np.isnan(ratios), np.nan, ratios < 1).mean(1)
    rows = rows.assign(
        **dict(zip(AGAINST_BOUND, (rows["sigma"] / crb, ratios.min(1), below), strict=True))
    )
    # Chance moves a spread by about 1/√(2n).
    unlikely = ratios.min(1) < 1 - 4 / np.sqrt(2 * graded.positions["frames"].min())
    message = (
        "At some position the estimates scatter far less than the bound allows. An estimator that "
        "snaps to its output classes does that, as it hardly follows the target there, and sigma "
        "then flatters it. Judge it by rms, or raise out_size."
    )
    return [
        row | limits | {"findings": limits["findings"] + [Finding("below_bound", message)] * flag}  # type: ignore[misc]
        for row, flag in zip(rows.to_dict("records"), unlikely.tolist(), strict=True)
    ]
