"""Objects from their speckle alone."""

from pathlib import Path
from typing import Unpack

from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError
from scatterscope.core.output import PathLike, atomic_folder, check_output
from scatterscope.frames.loading import input_paths, load_frames
from scatterscope.frames.options import FrameOptions
from scatterscope.frames.stack import Source
from scatterscope.frames.writers import check_stack_output, write_stack
from scatterscope.reconstruct.blind.recording import recover
from scatterscope.reconstruct.blind.result import BlindReconstruction


def reconstruct_blind(
    frames: Source,
    out: PathLike | None = None,
    *,
    geometry: str = "auto",
    report: PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    **options: Unpack[FrameOptions],
) -> BlindReconstruction:
    """Recover the object of each frame, with no training, into `result.objects` and `out`.

    Args:
        frames: One frame or many, from one bench. Objects and diffusers may differ.
        out: A .npy, .tif or .h5 file, for one image a frame.
        geometry: "coherent" for a laser, "memory" for incoherent light, or "auto".
        report: A folder for the report.
    """
    inputs = input_paths(frames, options)
    if out is not None:
        check_stack_output(out, overwrite, inputs)
        if report is not None and Path(out).absolute().is_relative_to(Path(report).absolute()):
            raise InputError(
                f"{out}: lies in the report's folder, which is replaced whole. Put it beside it."
            )
    check_output(report, overwrite, inputs, folder=True)
    result = recover(load_frames(frames, **options), geometry, seed, resolve_device(device))
    if out is not None:
        write_stack(out, [result.objects], result.objects.shape, overwrite=overwrite)
    if report is not None:
        from scatterscope.report.blind_reconstruction import write

        with atomic_folder(report, overwrite) as folder:
            write(folder, result)
    return result
