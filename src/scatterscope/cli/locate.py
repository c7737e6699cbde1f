"""The `locate` commands."""

import operator
from dataclasses import replace

from scatterscope.cli import common
from scatterscope.cli.command import Command, Option
from scatterscope.locate.presets import AUTO, arch_names


def _assignments(texts: list[str]) -> dict[str, str]:
    pairs = (text.partition("=") for text in texts)
    return {name.strip(): value.strip() for name, _, value in pairs}


_COLUMNS = Option(
    "columns",
    str,
    "X,Y",
    "The two columns of the labels that hold a position.",
    convert=lambda text: text.split(","),
)
_ESTIMATOR = common.in_panel(
    "The estimator",
    Option(
        "arch",
        str,
        "NAME",
        f"One of {', '.join(arch_names())}.",
        default=f"{AUTO}, which takes what does best on frames that it holds back",
    ),
    Option(
        "hyperparameters",
        list[str],
        "NAME=VALUE",
        "Change one of a network's settings, such as its depth.",
        flag="--set",
        convert=_assignments,
    ),
    Option("epochs", float, "N", "How many passes over the frames a network trains for."),
    Option("minutes", float, "N", "Stop training a network after this time."),
    common.DEVICES,
)

TRAIN = Command(
    "locate train",
    "api.locate:train_localiser",
    "Learn to measure a position from frames of a target at rest, or any parameter from a scan.\n\n"
    "After an interruption, the same command goes on where it stopped.",
    "scan.tif --labels stage.csv --parameter z --unit um --out model.safetensors",
    [
        common.FRAMES,
        common.MODEL_OUT,
        common.REPORT,
        Option("range", float, "PX", "How far the target may move, in unbinned pixels."),
        common.WHOLE_SCENE,
        *common.in_panel("Labels", common.LABELS, common.PARAMETER, common.UNIT, _COLUMNS),
        *common.SCALE,
        *_ESTIMATOR,
        *common.RUNNING,
    ],
    reads_frames=True,
)

PREDICT = Command(
    "locate predict",
    "api.locate:predict_positions",
    "Measure each frame of a new recording with a trained model.\n\n"
    "The model crops and bins the frames as it did in training.",
    "model.safetensors new.tif --out measured.csv",
    [
        common.argument("model", "MODEL", "The file that locate train wrote."),
        common.FRAMES,
        common.output("TABLE.csv", "The table of estimates to write."),
        Option(
            "correct_bias",
            bool,
            help="Do not correct the bias of the networks of Starshynov et al.",
            flag="--uncorrected",
            convert=operator.not_,
        ),
        *common.RUNNING_UNSEEDED,
    ],
    reads_frames=True,
)

EVALUATE = Command(
    "locate evaluate",
    "api.evaluate:evaluate_positions",
    "Compare estimates with the true values and with the bound.\n\n"
    "Without labels, it shows how steady the estimates are over time.",
    "measured.csv --labels stage.csv --bound bound/result.json --out grades",
    [
        common.argument(
            "predictions", "TABLE.csv", "The table that locate predict wrote, or any estimates."
        ),
        common.REPORT_OUT,
        common.LABELS,
        common.PARAMETER,
        _COLUMNS,
        Option("label_scale", float, "X", "One unit of the labels, in the unit of the estimates."),
        Option("bound", str, "FILE", "The result.json that bound --out wrote."),
        Option("frame_time", float, "S", "The seconds from one frame to the next."),
        common.OVERWRITE,
        *(replace(option, ignored=True) for option in (common.SEED, common.DEVICE)),
    ],
)
