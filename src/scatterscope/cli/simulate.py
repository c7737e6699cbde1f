"""The `simulate` commands. The options' help is in the docstrings of the benches."""

from scatterscope.cli.command import Command, Option
from scatterscope.cli.common import RUNNING, in_panel, numbers, output

_BY_PRESET = "the preset's"
_CAMERA = in_panel(
    "Camera",
    Option("pixel_size", float, "UM"),
    Option("gain", float, "X"),
    Option("read_noise", float, "X"),
    Option("offset", float, "COUNTS"),
    Option("bits", int, "N"),
)


def _positions(texts: list[str]) -> list[tuple[float, ...]]:
    return [tuple(numbers("--train-at", text, "5000,0")) for text in texts]


TARGET = Command(
    "simulate target",
    "api.simulate:simulate_target",
    "Simulate a reflecting target behind a flowing medium, with a table of its true positions.\n\n"
    "The defaults are the bench of Starshynov et al.",
    "--thickness 4.2 --frames 500 --out run",
    [
        output("PATH", "A folder, or a .npy, .tif or .h5 file for a single stack."),
        Option("frames", int, "N"),
        Option("acquisition", str, "NAME"),
        Option("positions", str, "TABLE"),
        Option("grid_step", float, "UM"),
        Option("bin", int, "K"),
        Option("format", str, "NAME"),
        *in_panel(
            "Target and medium",
            Option("thickness", float, "B"),
            Option("target", str, "NAME"),
            Option("target_size", float, "UM"),
            Option("vibration", float, "UM"),
            Option("correlation", float, "X"),
            Option("static_share", float, "X"),
            Option("static_frames", float, "N"),
            Option("static_seed", int, "N"),
        ),
        *in_panel(
            "Camera",
            Option("shape", tuple[int, int], "ROWS COLUMNS"),
            Option("magnification", float, "M"),
            Option("grain", float, "PX"),
            Option("brightness", float, "COUNTS"),
        ),
        *_CAMERA,
        *RUNNING,
    ],
    settings=("simulate.target:TargetBench", "simulate.camera:Camera"),
)

DIFFUSER = Command(
    "simulate diffuser",
    "api.simulate:simulate_diffuser",
    "Simulate objects seen through diffusers or a fibre, as pairs of speckle and object.\n\n"
    "The presets reduced, half and paper follow the bench of Li et al.",
    "--objects 16 --diffusers 3 --out pairs",
    [
        output("DIR", "The folder for the frames, the objects and manifest.csv."),
        Option("preset", str, "NAME"),
        Option("images", str, "FRAMES"),
        *in_panel(
            "What is recorded",
            Option("objects", int, "N"),
            Option("unseen_objects", int, "N"),
            Option("diffusers", int, "N"),
            Option("unseen_diffusers", int, "N"),
            Option("displacements", list[float], "UM", flag="--displacement"),
            Option("defoci", list[float], "UM", flag="--defocus"),
            Option("train_at", list[str], "UM,UM", convert=_positions),
            Option("object_pixels", int, "N", default="28, or up to 64 for your own images"),
            Option("diffuser_seed", int, "N"),
        ),
        *in_panel(
            "Optics of the presets reduced, half and paper",
            Option("wavelength", float, "UM"),
            Option("object_width", float, "UM", default=_BY_PRESET),
            Option("distance", float, "UM", default=_BY_PRESET),
            Option("facet", float, "UM"),
            Option("focal_lengths", tuple[float, float], "UM UM"),
            Option("iris", float, "UM"),
            Option("spacing", float, "UM"),
        ),
        Option("modes", int, "N", panel="The preset fibre"),
        *in_panel(
            "The preset memory",
            Option("object_size", float, "PX"),
            Option("grain", float, "PX"),
            Option("memory_range", float, "PX"),
            Option("vignetting", float, "X"),
        ),
        Option("pixels", int, "N", default=_BY_PRESET, panel="Camera"),
        Option("brightness", float, "COUNTS", default=_BY_PRESET, panel="Camera"),
        *_CAMERA,
        *RUNNING,
    ],
    settings=(
        "simulate.settings:with_plan",
        "simulate.optics:Optics",
        "simulate.fibre:FibreBench",
        "simulate.memory:MemoryBench",
        "simulate.camera:Camera",
    ),
)
