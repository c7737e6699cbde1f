"""The results of a study."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from scatterscope.core.results import DETAIL, Result
from scatterscope.study.answer import best_settings, main_results


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Study(Result):
    """`table` is results.csv, which repeats exactly, and `timings` is timings.csv, which does not.

    `identity` is a hash of the spec, the input's contents and the code, and `inputs` has the
    hashes of the user's files alone. `unit` is that of the lengths, for the tasks that have any.
    `comparisons` tests each two conditions against each other. `axes` are the swept columns.
    """

    kind = "study"
    title = "Study"

    name: str
    description: str
    task: str
    simulated: bool
    unit: str | None
    runs: int
    tasks: int
    identity: str
    inputs: list[str]
    axes: tuple[str, ...] = field(metadata=DETAIL)
    table: pd.DataFrame = field(metadata=DETAIL)
    comparisons: pd.DataFrame = field(metadata=DETAIL)
    timings: pd.DataFrame = field(metadata=DETAIL)
    figures: tuple[Any, ...] = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        if "best" in self.table:
            space = self.settings["search"]["space"]
            answer = [("Best settings", best_settings(self.table, self.axes, space))]
        else:
            answer = list(main_results(self.table, self.task, self.axes, self.unit))
        verdicts = list(self.comparisons.get("differ", []))
        differ, alike = verdicts.count("yes"), verdicts.count("not shown")
        tested = f"{differ:,} of {differ + alike:,}"
        lengths = {"um": "µm at the target", "px": "unbinned camera pixels"}
        if self.task == "autocorrelation":
            lengths["um"] = "µm at the camera"
        unit, frames = self.unit or "", "simulated" if self.simulated else "your"
        return [
            *[(label, text) for label, text in answer if text],
            *[("Pairs that differ beyond chance", tested)] * bool(differ + alike),
            *[("Title", self.name)] * (self.name != self.title),
            ("Runs", f"{self.runs:,} of the task {self.task}, on {frames} frames"),
            ("Rows of results", f"{len(self.table):,}"),
            *[("Unit", lengths.get(unit, unit))] * bool(unit),
        ]
