"""Speckle characterisation."""

import dataclasses
from typing import Unpack

from scatterscope.core.devices import resolve_device
from scatterscope.core.output import PathLike, atomic_folder, check_output
from scatterscope.core.units import Scale
from scatterscope.frames.loading import input_paths, load_frames
from scatterscope.frames.options import FrameOptions
from scatterscope.frames.series import PixelSize, one_series, resolve_pixel_size
from scatterscope.frames.stack import Source
from scatterscope.speckle.measure import measure
from scatterscope.speckle.result import Speckle


def measure_speckle(
    frames: Source,
    *,
    offset: float | None = None,
    z_step: float | None = None,
    pixel_size: PixelSize = None,
    magnification: float = 1.0,
    out: PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    **options: Unpack[FrameOptions],
) -> Speckle:
    """Measure contrast, grain size, the intensity law, decorrelation and the power spectrum.

    Args:
        frames: A file, a folder, a glob, an array or a tensor.
        offset: The camera's counts in the dark. By default it is found from the histogram.
        z_step: The frames are a z-stack, with the camera moved this many µm between them.
        pixel_size: The camera's pitch in µm, or "file". Lengths become µm at the object.
        magnification: From the object to the camera.
        out: A folder for result.json, report.html and the figures.
        seed: Only recorded, as the measurement draws nothing at random.
    """
    check_output(out, overwrite, input_paths(frames, options), folder=True)
    scale = Scale(resolve_pixel_size(pixel_size, frames, options), magnification)
    prepared = one_series(load_frames(frames, **options), ["z"] if z_step else [])
    result = measure(prepared, resolve_device(device), scale, offset, z_step)
    result = dataclasses.replace(result, seed=seed)
    if out is not None:
        # Matplotlib takes a while to import, and is only needed here.
        from scatterscope.report.page import write_report
        from scatterscope.report.speckle import plots

        with atomic_folder(out, overwrite) as folder:
            write_report(folder, result, plots(result))
    return result
