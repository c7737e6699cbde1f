"""The task `locate`: a target behind a medium, simulated or the user's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from scatterscope.core.errors import InputError
from scatterscope.core.units import Scale
from scatterscope.learn.checkpoints import resumable
from scatterscope.locate.estimator import Recipe
from scatterscope.locate.paper.layers import BODIES
from scatterscope.locate.presets import DEFAULT, PRESETS
from scatterscope.locate.training import Training, train
from scatterscope.study import grading
from scatterscope.study.bounds import OF_POSITION, position_task
from scatterscope.study.calibration import calibration_job
from scatterscope.study.grading import MODEL
from scatterscope.study.job import Inputs, Job, result_findings, trial_row
from scatterscope.study.recordings import open_frames, simulation, source_of
from scatterscope.study.scans import is_scan
from scatterscope.study.sections import Section, blaming, read, unknown_key
from scatterscope.study.spec import Run, Table, merged
from scatterscope.study.store import Row, Task, checkpoint_stem

CURVE = ("validation_rms", "validation_sigma", "validation_loss", "training_loss")


class Model(Section):
    arch: str = DEFAULT
    epochs: float | None = None
    range: float | None = None
    devices: int = Field(1, ge=1, le=64)


class Test(Section):
    bound: bool = False
    share: float = Field(1.0, gt=0, le=1)
    by: Literal["all", "position", "epoch", "frame", "class", "bias"] = "all"
    correct_bias: bool = True
    bench: Table | None = None


def locate_job(run: Run, repeat: int, inputs: Inputs) -> Job:
    if run.bound and not run.test.get("bound"):
        raise InputError("bound is set, but no bound is asked for. Add test.bound = true.")
    if is_scan(run):
        return calibration_job(run, repeat, inputs)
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

    if test.by in ("class", "bias"):
        if recipe["arch"] not in BODIES:
            raise InputError(f"test.by: only the paper's networks have a {test.by} to show.")
        if test.by == "class" and PRESETS[model.arch].updated(changes)["head"] == "regression":
            raise InputError("test.by: a regression head has no classes.")
    if test.by == "bias":
        spline = Task(grading.bias_spline, {}, {"model": trained})
        return Job([spline], ("bias_x", "bias_y"), ("x", "y"), trial, source.unit, is_map=True)
    if test.by == "epoch" or tested.moving is None:
        return Job([trained], CURVE, ("epoch",), trial, source.unit)
    reading: Table = {"source": tested.moving, "device": inputs.device}
    if test.by == "class":
        task = Task(grading.distributions, reading, tested.needs | {"model": trained})
        shares = ("probability", "first_frame")
        return Job([task], shares, ("class", "axis", "x", "y"), trial, source.unit)
    reading["correct_bias"] = test.correct_bias
    needs = {"found": Task(grading.positions, reading, tested.needs | {"model": trained})}
    if test.by == "frame":
        task = Task(grading.estimates, {"share": test.share}, needs)
        return Job([task, needs["found"]], grading.ESTIMATES, ("x", "y"), trial, source.unit)
    if test.bound:
        needs["limit"] = position_task(run, tested, inputs)
    scored = Task(grading.accuracy, {"share": test.share, "by": test.by}, needs)
    metrics = grading.ACCURACY + (grading.AGAINST_BOUND + OF_POSITION) * test.bound
    groups, compared = (("x", "y"), None) if test.by == "position" else ((), "rms")
    return Job([scored, needs["found"]], metrics, groups, trial, source.unit, compared)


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
            "validation_sigma": point.get("sigma", np.nan) * _pixel(source),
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
        raise _Scored(record)


def localiser_trial(
    folder: Path, source: Table, recipe: Table, simulated: Path | None = None, **run: Any
) -> list[Row]:
    """The rms error on held-out frames: unlike the loss, it compares different output sizes."""
    try:
        training = _train(
            source, recipe | {"validations": 1}, simulated, on_validation=_stop_once_scored, **run
        )
    except _Scored as scored:
        record = scored.args[0]
        score, parameters = record["rms"] * _pixel(source), int(record["parameters"])
    else:
        record = training.history.best if training.history else {}
        score, parameters = _held_out_rms(training), training.trainable_parameters
    return [trial_row(score, record, parameters)]
