"""The command `speckle`."""

from scatterscope.cli.command import Command, Option
from scatterscope.cli.common import FRAMES, REPORT_OUT, RUNNING, SCALE

SPECKLE = Command(
    "speckle",
    "api.speckle:measure_speckle",
    "Measure the speckle's contrast, its grain size and how fast it changes.",
    "recording.tif --out speckle",
    [
        FRAMES,
        REPORT_OUT,
        Option(
            "offset",
            float,
            "COUNTS",
            "What the camera reads in the dark.",
            default="estimated from the frames",
        ),
        Option("z_step", float, "UM", "The camera moved this far along the light between frames."),
        *SCALE,
        *RUNNING,
    ],
    reads_frames=True,
)
