"""The commands `info` and `prepare`."""

from scatterscope.cli.command import Command
from scatterscope.cli.common import FRAMES, OVERWRITE, STACK_OUT

INFO = Command(
    "info",
    "api.frames:info",
    "Check a recording: how many frames it has, their size and levels, and what is broken.",
    "recording.tif",
    [FRAMES],
    reads_frames=True,
)

PREPARE = Command(
    "prepare",
    "api.frames:prepare",
    "Crop, bin or convert a recording, or remove its background, and save the result.\n\n"
    "The other commands take the same options, so they do not need this step.",
    "recording.tif --background dark.tif --bin 2 --out prepared.npy",
    [FRAMES, STACK_OUT, OVERWRITE],
    reads_frames=True,
)
