"""The `reconstruct` commands, and `explain`."""

from scatterscope.cli import common
from scatterscope.cli.command import Command, Option

_MODEL = common.argument("model", "MODEL", "The file that reconstruct train wrote.")
_PAIRS = (
    common.argument(
        "manifest",
        "MANIFEST",
        "A CSV file with paths in the columns speckle and object. With --objects, the FRAMES.",
    ),
    Option("objects", str, "FRAMES", "One image of the object for each frame, in the same order."),
    Option("table", str, "CSV", "With --objects: each frame's split, label and conditions."),
)
_UNET = common.in_panel(
    "U-nets",
    Option("epochs", float, "N", "How many passes over the pairs it trains for."),
    *(
        Option(name, bool, help=text, flag=f"--{name}/--no-{name}", default="it has")
        for name, text in [
            ("bottleneck", "Whether it has fully connected layers in its middle."),
            ("skips", "Whether it has skip connections."),
        ]
    ),
)

BLIND = Command(
    "reconstruct blind",
    "api.blind:reconstruct_blind",
    "Recover the object in each frame from its speckle alone, with no training.",
    "speckle.tif --out objects.tif --report blind",
    [
        common.FRAMES,
        common.STACK_OUT,
        common.REPORT,
        Option("geometry", str, "NAME", "coherent (a laser), memory (incoherent light) or auto."),
        *common.RUNNING,
    ],
    reads_frames=True,
)

TRAIN = Command(
    "reconstruct train",
    "api.reconstruct:train_reconstructor",
    "Train a model on pairs of a speckle frame and its object.\n\n"
    "Pairs whose split is test are left out, for reconstruct evaluate.",
    "manifest.csv --out model.safetensors",
    [
        *_PAIRS,
        common.MODEL_OUT,
        Option("arch", str, "NAME", "spectrum, unet, unet-paper or ridge.", default="spectrum"),
        Option("extra_objects", str, "FRAMES", "More objects of the same kind, without speckle."),
        Option(
            "holdout",
            str,
            "COLUMN",
            "The column that names the medium. One medium is held back to check the model, "
            "unless this is none.",
            default="diffuser",
        ),
        Option("start", str, "MODEL", "Go on from this model, as after a drift.", flag="--from"),
        Option("steps", int, "N", "How many steps of training.", default="chosen from the data"),
        Option(
            "binary",
            bool,
            help="Whether the objects are black and white, or have shades of grey.",
            flag="--binary/--grey",
            default="detected",
        ),
        *_UNET,
        *common.RUNNING,
        common.DEVICES,
    ],
    reads_frames=True,
)

PREDICT = Command(
    "reconstruct predict",
    "api.reconstruct:reconstruct_objects",
    "Recover the object in each frame with a trained model.",
    "model.safetensors speckle.tif --out objects.tif",
    [
        _MODEL,
        common.FRAMES,
        common.STACK_OUT,
        Option(
            "confidence", str, "CSV", "Write each image's expected correlation with its object."
        ),
        Option("threshold", bool, help="Write 0 or 1 for each pixel, in place of a probability."),
        Option(
            "refine",
            bool,
            help="Whether each image is then fitted to its frame, which is slower and better.",
            flag="--refine/--no-refine",
            default="it is",
        ),
        *common.RUNNING_UNSEEDED,
    ],
    reads_frames=True,
)

EVALUATE = Command(
    "reconstruct evaluate",
    "api.reconstruct:evaluate_reconstructor",
    "Score a model against known objects.\n\n"
    "It uses the pairs whose split is test, or all pairs if there are none.",
    "model.safetensors manifest.csv --out scores",
    [_MODEL, *_PAIRS, common.REPORT_OUT, *common.RUNNING_UNSEEDED],
    reads_frames=True,
)

EXPLAIN = Command(
    "explain",
    "api.explain:explain_model",
    "Show what a reconstruction model has learnt, and why it works through a new diffuser.",
    "model.safetensors manifest.csv --out explanation",
    [_MODEL, *_PAIRS, common.REPORT_OUT, *common.RUNNING],
    reads_frames=True,
)
