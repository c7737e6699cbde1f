"""The figures of any result."""

import importlib
import importlib.util

from scatterscope.core.errors import InputError
from scatterscope.core.results import Result
from scatterscope.report.plot import Plot


def plots(result: Result) -> dict[str, Plot]:
    """The figures of `result` by name. Draw one with `plots(result)[name].draw(axes)`."""
    # The figures of a result of some kind are those of report/<kind>.py.
    module = f"scatterscope.report.{result.kind}"
    if importlib.util.find_spec(module) is None:
        raise InputError(f"A {result.kind} result has no figures.")
    return {plot.name: plot for plot in importlib.import_module(module).plots(result)}
