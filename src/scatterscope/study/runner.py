"""From a spec to its results: check every run, do the tasks, and gather the rows."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from scatterscope.core.errors import InputError, require_choice
from scatterscope.core.findings import Finding, ranked
from scatterscope.core.progress import track
from scatterscope.study import bounds, diffusers, maps, targets
from scatterscope.study.answer import count_axes
from scatterscope.study.cluster import Pool
from scatterscope.study.comparison import compare
from scatterscope.study.job import REFUSED, TRIAL, Inputs, Job
from scatterscope.study.result import Study
from scatterscope.study.search import COLUMNS, Plan, grid_size, run_search
from scatterscope.study.sections import blaming
from scatterscope.study.spec import Case, Figure, Spec, merged
from scatterscope.study.store import Row, Task, digest
from scatterscope.study.stored import input_hashes

BUILDERS = {
    "bound": bounds.bound_job,
    "locate": targets.locate_job,
    "reconstruct": diffusers.reconstruct_job,
    "speckle": diffusers.speckle_job,
    "contrast": maps.contrast_job,
    "autocorrelation": maps.autocorrelation_job,
}

#: Without figures in the spec, so many runs get a map.
MOST_MAPS = 12


@dataclass(frozen=True)
class Checked:
    """A spec whose every run has been checked and turned into tasks. Nothing has run yet."""

    spec: Spec
    inputs: Inputs
    jobs: tuple[Job, ...]
    figures: tuple[Figure, ...]

    @property
    def identity(self) -> str:
        """The same for two studies only if their results are."""
        return digest(
            [self.spec.top.model_dump(), [task.key for job in self.jobs for task in job.tasks]]
        )

    @property
    def settings(self) -> dict[str, Any]:
        """The spec as it was read."""
        return self.spec.top.model_dump(exclude_defaults=True)

    @property
    def input_hashes(self) -> list[str]:
        """Those of the user's files that the results depend on."""
        tasks = (
            task
            for job in self.jobs
            for task in ([job.trial(1)] if self.spec.search and job.trial else job.tasks)
        )
        return input_hashes(part.settings for task in tasks for part in task.ancestry())


def _job(spec: Spec, inputs: Inputs, case: Case, model: Mapping[str, Any]) -> Job:
    run = case.run.model_copy(update={"model": merged(case.run.model, model)})
    return BUILDERS[spec.top.task](run, case.repeat, inputs)


def check(spec: Spec, device: str) -> Checked:
    """Refuse any mistake in a run, a search space or a figure."""
    inputs = Inputs(spec.folder, device)
    jobs = tuple(
        _job(spec, inputs, case, {})
        for case in track(spec.cases, "Checking the spec and its input", len(spec.cases))
    )
    groups = list(dict.fromkeys(name for job in jobs for name in job.groups))
    metrics = list(dict.fromkeys(name for job in jobs for name in job.metrics))
    if spec.search is not None:
        if jobs[0].trial is None:
            raise InputError(
                "search tunes a network that locates a position or reconstructs. Remove it, "
                "and list the values under [sweep]."
            )
        grid_size(spec.search)
        for name, values in spec.search.space.items():
            with blaming(f"search.space.{name}"):
                if len(set(values)) < max(1, len(values)):
                    raise InputError("must list at least one value, and none twice.")
                for case in spec.cases:
                    for value in values:
                        _job(spec, inputs, case, {name: value})
        for job in jobs:
            assert job.trial is not None
            job.trial(1)
        groups, metrics = [*spec.search.space], ["score", *COLUMNS, *TRIAL]
    units = {job.unit for job in jobs}
    if len(units) > 1 and units != {"px", "um"}:
        raise InputError("data.unit: the runs differ in their units. Give all of them the same.")
    if len(units) > 1:
        raise InputError(
            "data.pixel_size: only some runs have one, so the results would mix pixels and "
            "micrometres. Give it for all of them, or for none."
        )
    if clash := set(spec.axes) & {*groups, *metrics, "repeat", "findings"}:
        raise InputError(f"sweep: {min(clash)} is also a column of the results. Name it otherwise.")
    for figure in spec.figures:
        if bool(figure.y) == (figure.kind == "histogram"):
            raise InputError("figures.y: a histogram takes none, and every other figure needs one.")
        if figure.rows and figure.kind != "medians":
            raise InputError(f"figures.rows makes a map. Remove it, or the kind {figure.kind}.")
        for key in ("x", "y", "lines", "rows", "where"):
            for name in figure.columns(key):
                require_choice(
                    f"figures.{key}",
                    name,
                    metrics if key == "y" else dict.fromkeys([*spec.axes, *groups, *metrics]),
                )
    names = ["budget"] if spec.search else []
    names += [*spec.axes, *([] if spec.search else groups)]
    default = [Figure(x=names[0], y=metrics[0], lines=names[1:])] if names else []
    if jobs[0].is_map and not spec.search:
        (x, y), cases = jobs[0].groups, spec.cases[:MOST_MAPS]
        default = [Figure(x=x, rows=y, y=metrics[0], where=case.labels) for case in cases]
    return Checked(spec, inputs, jobs, spec.figures or tuple(default))


def _single(job: Job) -> Plan:
    first, *others = yield job.tasks
    for rows in others:
        by_parameter = {other.get("parameter"): other for other in rows}
        joined = ((row, by_parameter[row.get("parameter")]) for row in first)
        first = [
            row | other | {"findings": row.get("findings", []) + other.get("findings", [])}
            for row, other in joined
        ]
    return first


def _plan(checked: Checked, case: Case, job: Job) -> Plan:
    if checked.spec.search is None:
        return _single(job)

    def trial(values: Mapping[str, Any], share: float) -> Task:
        make = _job(checked.spec, checked.inputs, case, values).trial
        assert make is not None
        return make(share)

    return run_search(checked.spec.search, trial, case.run.seed + case.repeat)


def execute(checked: Checked, pool: Pool) -> Study:
    """Advance all runs together, a round of tasks at a time."""
    spec = checked.spec
    plans = [_plan(checked, *pair) for pair in zip(spec.cases, checked.jobs, strict=True)]
    waiting = {number: next(plan) for number, plan in enumerate(plans)}
    rows: dict[int, list[Row]] = {}
    used: dict[str, Task] = {}
    while waiting:
        wanted = [task for tasks in waiting.values() for task in tasks]
        used |= {part.key: part for task in wanted for part in task.ancestry()}
        pool.run(wanted)
        for number, tasks in list(waiting.items()):
            try:
                waiting[number] = plans[number].send([pool.records[t.key]["rows"] for t in tasks])
            except StopIteration as done:
                rows[number] = done.value
                del waiting[number]

    table = [
        case.labels | row | {"_compared": None if spec.search else job.compared}
        for number, (case, job) in enumerate(zip(spec.cases, checked.jobs, strict=True))
        for row in rows[number]
    ]
    refusals = [_refusal(row, checked.jobs[0].metrics[0]) for row in table]
    if all(refusals):
        raise InputError(str(refusals[0]))
    finished = {key: pool.records.get(key) or pool.store.record(task) for key, task in used.items()}
    timings = [
        {
            "task": key,
            "seconds": r["seconds"],
            "cpu_seconds": r["cpu_seconds"],
            "cached": key not in pool.computed,
        }
        for key, r in finished.items()
        if r is not None
    ]
    shown = pd.DataFrame([_shown(row, spec.axes) for row in table])
    # Fewer frames of one recording have the same bound.
    alike = count_axes(shown, spec.axes) if spec.top.task == "bound" else []
    return Study(
        name=spec.top.title,
        description=spec.top.description,
        task=spec.top.task,
        simulated=all(case.run.data is None for case in spec.cases),
        unit=checked.jobs[0].unit,
        runs=len(spec.cases),
        tasks=len(used),
        identity=checked.identity,
        inputs=checked.input_hashes,
        axes=spec.axes,
        table=shown,
        comparisons=compare(table, spec.axes, alike),
        timings=pd.DataFrame(timings),
        figures=checked.figures,
        findings=_findings(table),
        settings=checked.settings,
        seed=spec.top.seed,
    )


def _refusal(row: Row, metric: str) -> str | None:
    """Why the method gave a row no result at all."""
    reasons = (f["message"] for f in row.get("findings", []) if f["code"] == REFUSED)
    return next(reasons, None) if row.get(metric) is None else None


def _shown(row: Row, axes: tuple[str, ...]) -> Row:
    """A row without what only the comparisons need, and with its findings as codes."""
    codes = " ".join(sorted({finding["code"] for finding in row.get("findings", [])}))
    kept = (name for name in row if name in axes or not name.startswith("_"))
    return {name: row[name] for name in kept if name != "findings"} | {"findings": codes}


def _findings(rows: list[Row]) -> tuple[Finding, ...]:
    """One for each code, with the number of rows that it concerns."""
    by_code: dict[str, list[Finding]] = {}
    for row in rows:
        for code, finding in {f["code"]: f for f in row.get("findings", [])}.items():
            by_code.setdefault(code, []).append(Finding(**finding))
    findings = []
    for found in by_code.values():
        gravest, where = ranked(found)[0], f"In {len(found):,} of {len(rows):,} rows"
        where += ": " if len(set(found)) == 1 else ", for example: "
        message = where * (len(rows) > 1) + gravest.message
        findings.append(dataclasses.replace(gravest, message=message))
    return tuple(findings)
