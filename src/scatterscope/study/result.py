"""The results of a study."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from scatterscope.core.results import DETAIL, Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Study(Result):
    """`table` is results.csv, which repeats exactly, and `timings` is timings.csv, which does not.

    `identity` is a hash of the spec, the input's contents and the code, and `inputs` has the
    hashes of the user's files alone. `unit` is that of the lengths, for the tasks that have any.
    `comparisons` tests each two conditions against each other.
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
    table: pd.DataFrame = field(metadata=DETAIL)
    comparisons: pd.DataFrame = field(metadata=DETAIL)
    timings: pd.DataFrame = field(metadata=DETAIL)
    figures: tuple[Any, ...] = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        lengths = {"um": "µm at the target", "px": "unbinned camera pixels"}
        if self.task == "autocorrelation":
            lengths["um"] = "µm at the camera"
        verdicts = list(self.comparisons.get("differ", []))
        differ, alike = verdicts.count("yes"), verdicts.count("not shown")
        tested = f"{differ:,} of {differ + alike:,} pairs of conditions differ, at the 5% level"
        unit = self.unit or ""
        return [
            ("Title", self.name),
            ("Task", f"{self.task}, on {'simulated' if self.simulated else 'your'} frames"),
            *[("Lengths", lengths[unit]) if unit in lengths else ("Unit", unit)] * bool(unit),
            (
                "Size",
                f"{self.runs:,} runs, {self.tasks:,} tasks, {len(self.table):,} rows of results",
            ),
            *[("Comparisons", tested)] * bool(differ + alike),
        ]
