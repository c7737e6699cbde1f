"""The command `study`."""

from dataclasses import replace

from scatterscope.cli.command import Command, Option
from scatterscope.cli.common import DEVICE, OVERWRITE, SEED, argument, output

STUDY = Command(
    "study",
    "api.study:run_study",
    "Repeat an analysis over many settings or recordings, and compare the results.\n\n"
    "After an interruption, the same command goes on where it stopped.",
    "studies/quick.toml --out quick",
    [
        argument("spec", "SPEC.toml", "A file that says what to vary, and what to measure."),
        output("DIR", "The folder for results.csv and report.html."),
        Option("workers", int, "N", "How many local processes work.", default="one for each core"),
        Option("scheduler", str, "ADDRESS", "Use the workers of this Dask scheduler instead."),
        Option("cache", str, "DIR", "Where finished tasks are kept.", default="OUT.cache"),
        OVERWRITE,
        replace(SEED, default="the spec's", convert=None),
        DEVICE,
    ],
)
