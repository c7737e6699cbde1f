"""Objects from their speckle alone."""

import dataclasses
from pathlib import Path
from typing import Unpack

import numpy as np

from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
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


def demo_blind(
    out: PathLike | None = None, *, overwrite: bool = False, seed: int = 0, device: str = "auto"
) -> BlindReconstruction:
    """Simulate letters behind a diffuser, and recover them from their speckle alone.

    `out` gets the report, the frames as frames.tif, and the answers as objects.tif.
    """
    from scatterscope.report.blind_reconstruction import write
    from scatterscope.simulate import memory, objects, protocol

    check_output(out, overwrite, folder=True)
    bench = memory.MemoryBench(object_pixels=64, memory_range=150, diffuser_seed=seed)
    letters = objects.letters("SPECKLE", bench.object_pixels)
    shots = protocol.Protocol(len(letters), 0, 0, 1, 0).shots()
    frames = protocol.frames(bench, letters, shots, seed=seed, device=device)
    result = reconstruct_blind(frames, seed=seed, device=device)
    message = (
        "These frames are simulated: letters in incoherent light behind a diffuser. For your own, "
        "run as for these: scatterscope reconstruct blind frames.tif --out found.tif"
    )
    result = dataclasses.replace(result, findings=(Finding("simulated", message), *result.findings))
    if out is not None:
        with atomic_folder(out, overwrite) as folder:
            for name, stack in {"frames": frames, "objects": result.objects}.items():
                write_stack(folder / f"{name}.tif", [stack], stack.shape, stack.dtype)
            write(folder, result, np.pad(letters / 255, [(0,), (2,), (2,)]))
    return result
