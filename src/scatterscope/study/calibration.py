"""The task `locate` on a labelled scan: calibrate on some frames, and grade on others."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import stats

import scatterscope
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.locate.presets import REGRESSOR
from scatterscope.study.bounds import OF_PARAMETER, parameter_task
from scatterscope.study.comparison import block_squares, rms_interval
from scatterscope.study.grading import MODEL
from scatterscope.study.job import REFUSED, Inputs, Job
from scatterscope.study.scans import Scan, open_scan, scan_source
from scatterscope.study.sections import Section, blaming, read, unknown_key
from scatterscope.study.spec import Run, Table
from scatterscope.study.store import Row, Task

GRADES = ("rms", "rms_low", "rms_high", "bias", "robust_sigma", "confident_share", "frames")
#: Without test frames, one part in so many of the scan is kept from training.
ONE_IN = 5
#: Parts this short leave no wide gap in the labels, and outlast most correlations in time.
MOST_PARTS = 100


class Model(Section):
    arch: Literal["auto", "fit", "network"] = "auto"
    epochs: float | None = Field(None, gt=0)
    devices: int = Field(1, ge=1, le=64)


class Test(Section):
    bound: bool = False


def calibration_job(run: Run, repeat: int, inputs: Inputs) -> Job:
    test, own = read(Test, run.test, "test"), Model.model_fields
    model = read(Model, {name: run.model[name] for name in run.model if name in own}, "model")
    changes = {name: value for name, value in run.model.items() if name not in own}
    for name, value in changes.items():
        known = [*own, *([] if model.arch == "fit" else REGRESSOR.values)]
        if name not in known:
            raise unknown_key(f"model.{name}", known)
        with blaming(f"model.{name}"):
            REGRESSOR.updated({name: value})
    source, medians = scan_source(run, inputs)
    how = {"hyperparameters": changes, "seed": run.seed + repeat, "device": inputs.device}
    scans = {"source": source.static, "test": source.moving}
    tasks = [Task(calibration, scans | model.given() | how)]
    if test.bound:
        tasks.append(parameter_task(run, source, medians, inputs))
        if tasks[-1].settings["curve"]:
            raise InputError("bound.curve is for the task bound. Remove it.")
    metrics = GRADES + OF_PARAMETER * test.bound
    return Job(tasks, metrics, ("parameter",), unit=source.unit, compared="rms")


def held_out(labels: np.ndarray) -> np.ndarray:
    """Which frames to test on: whole planes, or stretches of time, from all over the scan.

    Frames of one plane share the stage's error, so testing on some and training on the others
    would flatter the model. A scan of a few planes cannot spare one, and gives the end of each.
    """
    plane = np.r_[0, np.cumsum((np.diff(labels, axis=0) != 0).any(1))]
    planes = plane[-1] + 1
    if planes < 2 * ONE_IN:
        through = pd.Series(plane).groupby(plane).cumcount() / np.bincount(plane)[plane]
        return through.to_numpy() >= 1 - 1 / ONE_IN
    part = plane * min(planes, MOST_PARTS) // planes
    return (part % ONE_IN == ONE_IN // 2) & (part < part[-1])


def _grades(errors: np.ndarray, confident: np.ndarray) -> Row:
    """Of one parameter, over all frames with an estimate, confident or not."""
    known = errors[np.isfinite(errors)]
    if len(known) < 2:
        return dict.fromkeys(GRADES) | {"confident_share": 0.0, "frames": len(known)}
    rms, squares = np.sqrt(np.mean(known**2)), block_squares(known[:, None])
    spread = stats.median_abs_deviation(known, scale="normal")
    values = (rms, *rms * rms_interval(squares), known.mean(), spread, confident.mean(), len(known))
    return dict(zip(GRADES, values, strict=True)) | {"_block_squares": squares}


def _estimates(table: pd.DataFrame, test: Scan) -> pd.DataFrame:
    """One row for each test frame. Several targets share its label, and give their median."""
    columns = [*test.labels.columns]
    per_frame = table.groupby("frame").agg(dict.fromkeys(columns, "median") | {"confident": "mean"})
    numbers = getattr(test.frames, "index", np.arange(len(test.labels)))
    return per_frame.reindex(numbers).fillna({"confident": 0})


def calibration(
    folder: Path, source: Table, test: Table | None, device: str, **how: Any
) -> list[Row]:
    """Train a model. The rows are its errors on the test frames, one for each parameter."""
    scan, names = open_scan(source), source["parameters"]
    if test is None:
        kept = held_out(scan.labels.to_numpy())
        scan, tested = scan.only(~kept), scan.only(kept)
    else:
        tested = open_scan(test)
    try:
        scan = scan.spread(source["frames_used"])
        training = scatterscope.train_localiser(
            scan.frames,
            folder / MODEL,
            labels=scan.labels,
            parameter=names,
            unit=source["units"],
            whole_scene=source["whole_scene"],
            device=device,
            **how,
        )
    except InputError as error:
        empty = dict.fromkeys(GRADES) | {"findings": [Finding(REFUSED, str(error))]}
        return [{"parameter": name} | empty for name in names]
    predicted = scatterscope.predict_positions(training.model, tested.frames, device=device)
    found = _estimates(predicted.table, tested)
    errors, confident = found[names].to_numpy() - tested.labels.to_numpy(), found["confident"]
    notes = {"chosen_arch": training.arch, "findings": [*training.findings, *predicted.findings]}
    return [
        {"parameter": name} | _grades(own, confident.to_numpy()) | notes
        for name, own in zip(names, errors.T, strict=True)
    ]
