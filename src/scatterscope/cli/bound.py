"""The command `bound`."""

from dataclasses import replace

from scatterscope.cli import common
from scatterscope.cli.command import Command, Option


def _values(texts: list[str]) -> list[float]:
    return common.numbers("--at", ",".join(texts), "0,1.5")


_LABELLED = common.in_panel(
    "A parameter that you scanned",
    common.LABELS,
    replace(common.PARAMETER, help="A column of the labels, or a name for --minus and --plus."),
    Option(
        "at",
        list[str],
        "VALUES",
        "The parameters' values at which to take the bound, as in 0,1.5.",
        default="the labels' medians",
        convert=_values,
    ),
    common.UNIT,
)
_STEPPED = common.in_panel(
    "A parameter that you stepped down and up",
    Option("minus", list[str], "FRAMES", "Frames one step down. Repeat it for each parameter."),
    Option("plus", list[str], "FRAMES", "Frames one step up. Repeat it for each parameter."),
    Option("step", list[float], "H", "The size of one step. Repeat it for one each."),
)
_PUBLISHED = common.in_panel(
    "With --method ica",
    Option("ica_basis", str, "NAME", "The components to split the frames into: auto, pca or ica."),
    Option("ica_bins", int, "N", "How many bins each component's histogram has."),
    Option("ica_step", float, "H", "The step of the derivative.", default="chosen from the frames"),
)

BOUND = Command(
    "bound",
    "api.bound:estimate_bound",
    "Find how precisely a position, or any parameter, can be measured from one frame.\n\n"
    "The answer is the Cramér–Rao bound: the smallest standard deviation that an unbiased "
    "estimate can have. It comes from the frames alone, with no model of the medium. Without "
    "labels or steps, it is the bound on the x and y of a target.",
    "bead.tif --pixel-size 6.5 --magnification 60 --out bound",
    [
        replace(common.FRAMES, required=False),
        common.REPORT_OUT,
        Option("method", str, "NAME", "score, ica (the method of Starshynov et al.) or both."),
        common.WHOLE_SCENE,
        Option(
            "learn",
            bool,
            help="Whether a small network may look for further information.",
            flag="--learn/--no-learn",
            default="it may",
        ),
        *common.SCALE,
        *_LABELLED,
        *_STEPPED,
        *_PUBLISHED,
        *common.RUNNING,
    ],
    reads_frames=True,
)
