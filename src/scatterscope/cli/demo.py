"""The command `demo`."""

from typing import Any

from scatterscope.cli.command import Command, Option
from scatterscope.cli.common import RUNNING
from scatterscope.core.errors import require_range

FOLDER = "scatterscope-demo"


def _enough(frames: int) -> int:
    require_range("--frames", frames, 100)
    return frames


def _which_demo(given: dict[str, Any]) -> str | None:
    if not given.pop("blind", False):
        given.setdefault("out", FOLDER)
        return None
    given.setdefault("out", f"{FOLDER}-blind")
    given.pop("frames", None)
    return "api.blind:demo_blind"


DEMO = Command(
    "demo",
    "api.demo:demo",
    "Simulate a hidden target, and find how precisely it can be located. Needs no data.\n\n"
    "Open report.html in the folder that it writes. Then try --blind.",
    "--out first-try",
    [
        Option("out", str, "DIR", "The folder for report.html and the frames.", default=FOLDER),
        Option("frames", int, "N", "How many frames to simulate.", convert=_enough),
        Option("blind", bool, help="Recover letters from their speckle instead."),
        *RUNNING,
    ],
    redirect=_which_demo,
)
