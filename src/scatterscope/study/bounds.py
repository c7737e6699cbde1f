"""The task `bound`: on the position of a target at rest, or on labelled parameters."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

import scatterscope
from scatterscope.bound.ica.settings import IcaSettings
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.scene.policy import FEWEST_FRAMES
from scatterscope.study.job import REFUSED, Inputs, Job
from scatterscope.study.recordings import Source, open_frames, source_of
from scatterscope.study.scans import is_scan, listed, open_scan, scan_source
from scatterscope.study.sections import Section, blaming, read
from scatterscope.study.spec import Run, Table
from scatterscope.study.store import Row, Task

BOUND = ("crb", "crb_x", "crb_y", "crb_low", "crb_high")
WITH_MOTION = ("crb_with_motion", "crb_with_motion_x", "crb_with_motion_y")
OF_POSITION = (*BOUND, *WITH_MOTION, "effective_frames")
OF_PARAMETER = ("crb", "crb_low", "crb_high", "at", "effective_frames")


class Bound(Section):
    method: Literal["score", "ica"] = "score"
    learn: bool = True
    ica_basis: str = "auto"
    ica_bins: int = 20
    ica_step: float | None = None
    at: float | list[float] | None = None
    curve: bool = False


def _table(run: Run, source: Source) -> Bound:
    if (used := source.static.get("frames_used")) and used < FEWEST_FRAMES:
        raise InputError(
            f"data.frames_used is {used}, too few for a bound. At least {FEWEST_FRAMES} are needed."
        )
    return read(Bound, run.bound, "bound")


def position_task(run: Run, source: Source, inputs: Inputs) -> Task:
    table = _table(run, source)
    if table.at is not None or table.curve:
        raise InputError("bound.at and bound.curve are for labelled scans. Add data.parameter.")
    with blaming("bound", Bound.model_fields):
        IcaSettings(table.ica_basis, table.ica_bins, table.ica_step)
    how = table.given("at", "curve") | {"seed": run.seed, "device": inputs.device}
    return Task(bound, {"source": source.static, **how}, source.needs)


def parameter_task(run: Run, source: Source, medians: list[float], inputs: Inputs) -> Task:
    table = _table(run, source)
    if table.method != "score":
        raise InputError("bound.method: ica takes no labels. Use score.")
    at = listed(table.at) or medians
    if len(at) != len(medians):
        raise InputError("bound.at must have one value for each of data.parameter.")
    if table.curve and len(at) > 1:
        raise InputError("bound.curve runs along one parameter. Name only one in data.parameter.")
    how = {"learn": table.learn, "seed": run.seed, "device": inputs.device}
    return Task(parameter_bound, {"source": source.static, "at": at, "curve": table.curve, **how})


def bound_job(run: Run, repeat: int, inputs: Inputs) -> Job:
    for name in ("model", "test"):
        if getattr(run, name):
            raise InputError(f"{name} is set, but the task bound has none. Remove it.")
    if not is_scan(run):
        source = source_of(run, inputs)
        task = position_task(run, source, inputs)
        return Job([task], OF_POSITION, unit=source.unit, compared="crb")
    source, medians = scan_source(run, inputs)
    task = parameter_task(run, source, medians, inputs)
    if task.settings["curve"]:
        return Job([task], OF_PARAMETER[:3], ("at", "parameter"), unit=source.unit)
    return Job([task], OF_PARAMETER, ("parameter",), unit=source.unit, compared="crb")


def _numbers(values: Any) -> np.ndarray:
    return np.array(values, float)


def _ends(intervals: Any) -> np.ndarray:
    return _numbers([interval or (None, None) for interval in intervals])


def bound(folder: Path, source: Table, simulated: Path | None = None, **how: Any) -> list[Row]:
    frames = open_frames(source, simulated)
    try:
        found = scatterscope.estimate_bound(
            frames, whole_scene=source["whole_scene"], **source["scale"], **how
        )
    except InputError as error:
        return [dict.fromkeys(OF_POSITION) | {"findings": [Finding(REFUSED, str(error))]}]
    crb, moving = _numbers(found.crb), _numbers(found.crb_with_motion)
    values = (crb.mean(), *crb, *_ends(found.crb_interval).mean(0), moving.mean(), *moving)
    row = dict(zip(OF_POSITION, (*values, found.effective_frames), strict=True))
    return [row | {"findings": list(found.findings), "_method": found.method}]


def parameter_bound(
    folder: Path, source: Table, at: list[float], curve: bool, **how: Any
) -> list[Row]:
    """A row for each parameter or, with `curve`, for each place along the only one."""
    scan, names = open_scan(source).spread(source["frames_used"]), source["parameters"]
    try:
        found = scatterscope.estimate_bound(
            scan.frames, labels=scan.labels, parameter=names, at=at, unit=source["units"], **how
        )
    except InputError as error:
        empty = dict.fromkeys(OF_PARAMETER) | {"findings": [Finding(REFUSED, str(error))]}
        return [{"parameter": name} | empty for name in names]
    bounds: Any = found
    if curve and found.curve is not None:
        bounds, at, names = found.curve, list(found.curve.at), names * len(found.curve.at)
    return [
        {"parameter": name}
        | dict(zip(OF_PARAMETER, (crb, *ends, place, found.effective_frames), strict=True))
        | {"findings": list(found.findings)}
        for name, place, crb, ends in zip(
            names, at, bounds.crb, _ends(bounds.crb_interval), strict=True
        )
    ]
