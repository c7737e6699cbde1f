"""`scatterscope demo`."""

import dataclasses

import numpy as np

from scatterscope.api.bound import estimate_bound
from scatterscope.bound.result import BoundResult
from scatterscope.core.findings import Finding
from scatterscope.core.output import PathLike, atomic_folder, check_output
from scatterscope.report.bound import write
from scatterscope.simulate.target import TargetBench

THICKNESS, BIN = 3.3, 4


def demo(
    out: PathLike | None = None,
    *,
    frames: int = 20_000,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> BoundResult:
    """Simulate a target behind a flowing medium, and bound its position from the frames alone.

    `out` gets the report, and the frames as static.npy and background.npy.
    """
    check_output(out, overwrite, folder=True)
    bench = TargetBench(THICKNESS)
    stacks = {
        "static": bench.frames(frames, bin=BIN, seed=seed, device=device),
        "background": bench.frames(
            np.full((frames, 2), np.nan), bin=BIN, seed=seed + 1, device=device
        ),
    }
    pixel_size = round(BIN * bench.pitch, 3)
    result = estimate_bound(
        stacks["static"],
        background=stacks["background"],
        pixel_size=pixel_size,
        seed=seed,
        device=device,
    )
    message = (
        f"These frames are simulated: a square mirror behind a medium of optical thickness "
        f"{THICKNESS}. To repeat this from the saved frames, as you would for your own, run: "
        "scatterscope bound static.npy "
        f"--background background.npy --pixel-size {pixel_size}"
    )
    result = dataclasses.replace(result, findings=(Finding("simulated", message), *result.findings))
    if out is not None:
        with atomic_folder(out, overwrite) as folder:
            for name, stack in stacks.items():
                np.save(folder / f"{name}.npy", stack)
            write(folder, result)
    return result
