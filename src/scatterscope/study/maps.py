"""The tasks `contrast` and `autocorrelation`, whose rows are the points of a map."""

from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import fft, ndimage

from scatterscope.core.errors import InputError
from scatterscope.core.units import Scale
from scatterscope.simulate.dataset import design
from scatterscope.simulate.diffuser import DiffuserBench
from scatterscope.simulate.protocol import record
from scatterscope.study.diffusers import Bench
from scatterscope.study.job import Inputs, Job, fingerprint
from scatterscope.study.recordings import open_frames, source_of
from scatterscope.study.sections import Section, blaming, read
from scatterscope.study.spec import Run, Table
from scatterscope.study.store import Row, Task

#: A map of more pixels than this would be too long a table.
MOST_PIXELS = 512**2


class ContrastTest(Section):
    offset: float


class StackTest(Section):
    z_step: float = Field(gt=0)
    planes: int = Field(201, ge=4, le=2001)
    reach: int = Field(8, ge=1, le=64)


def _without_model(run: Run, task: str) -> None:
    if run.model:
        raise InputError(f"model is set, but the task {task} has none. Remove it.")


def contrast_job(run: Run, repeat: int, inputs: Inputs) -> Job:
    _without_model(run, "contrast")
    source, test = source_of(run, inputs), read(ContrastTest, run.test, "test")
    task = Task(contrast, {"source": source.static, "offset": test.offset}, source.needs)
    return Job([task], ("deviation_over_mean", "mean"), ("x", "y"), unit=source.unit, is_map=True)


def contrast(
    folder: Path, source: Table, offset: float, simulated: Path | None = None
) -> list[Row]:
    """Each pixel's standard deviation over time, over its mean above the camera's `offset`."""
    frames = open_frames(source, simulated)
    if frames.shape[1] * frames.shape[2] > MOST_PIXELS or len(frames) < 2:
        raise InputError(
            f"{frames.name}: a map of contrast needs two frames or more, of at most 512×512 "
            "pixels. Set data.region or data.bin."
        )
    first = frames.read(0, 1)[0].astype(float)
    total, squares = np.zeros_like(first), np.zeros_like(first)
    for chunk in frames.chunks():
        total += (chunk - first).sum(0)
        squares += ((chunk - first) ** 2).sum(0)
    mean = first + total / len(frames) - offset
    deviation = np.sqrt((squares - total**2 / len(frames)).clip(0) / (len(frames) - 1))
    y, x = np.indices(mean.shape).reshape(2, -1) * frames.bin + (frames.bin - 1) / 2
    pixel = Scale(**source["scale"]).per_pixel
    table = {
        "x": ((x + frames.region.x) * pixel).round(6),
        "y": ((y + frames.region.y) * pixel).round(6),
        "deviation_over_mean": (deviation / np.where(mean > 0, mean, np.nan)).ravel(),
        "mean": mean.ravel(),
    }
    return pd.DataFrame(table).to_dict("records")  # type: ignore[return-value]


def autocorrelation_job(run: Run, repeat: int, inputs: Inputs) -> Job:
    _without_model(run, "autocorrelation")
    test = read(StackTest, run.test, "test")
    if run.data is not None:
        source = source_of(run, inputs)
        if source.static["scale"]["pixel_size"] is None:
            raise InputError("data.pixel_size is missing. Add it, in µm as test.z_step is.")
        task = Task(own_stack, {"source": source.static, **test.given("planes")})
    else:
        bench = read(Bench, run.bench or {}, "bench").given()
        bench |= {"images": inputs.path(bench["images"])} if "images" in bench else {}
        with blaming("bench", bench):
            data = inputs.once(["stack", bench], lambda: design(**bench))
        if not isinstance(data.bench, DiffuserBench):
            raise InputError("bench.preset: this bench has no focus to step through. Use paper.")
        shown = fingerprint([data.objects])
        settings = {"bench": bench, "contents": shown, "seed": run.seed, "device": inputs.device}
        task = Task(simulated_stack, settings | test.given())
    return Job([task], ("correlation",), ("axial_lag", "lateral_lag"), unit="um", is_map=True)


def _autocorrelation(stack: np.ndarray, pixel: float, z_step: float, reach: int) -> list[Row]:
    """The cut along x and z through the 3-D autocorrelation of (plane, row, column) intensities.

    Lags are µm at the camera. The envelope that is taken out first is the mean over the planes,
    smoothed over several times the `reach`: unsmoothed, it would take part of each grain with it.
    """
    count, _, width = stack.shape
    reach = min(reach, width // 2)
    fluctuation = stack - ndimage.gaussian_filter(stack.mean(0), 2 * reach)
    size = (fft.next_fast_len(2 * count), fft.next_fast_len(width + reach))
    power = sum(np.abs(fft.rfft2(fluctuation[:, row], size)) ** 2 for row in range(stack.shape[1]))
    axial, lateral = np.meshgrid(
        np.arange(-(count // 4), count // 4 + 1), np.arange(-reach, reach + 1), indexing="ij"
    )
    products = fft.irfft2(power, size)
    pairs = (1 - np.abs(axial) / count) * (1 - np.abs(lateral) / width)
    table = {
        "axial_lag": (axial * z_step).round(6).ravel(),
        "lateral_lag": (lateral * pixel).round(6).ravel(),
        "correlation": (products[axial, lateral] / pairs / products[0, 0]).ravel(),
    }
    return pd.DataFrame(table).to_dict("records")  # type: ignore[return-value]


def own_stack(folder: Path, source: Table, z_step: float, reach: int) -> list[Row]:
    frames = open_frames(source, None)
    pixel = source["scale"]["pixel_size"] * frames.bin
    return _autocorrelation(frames.to_array(), pixel, z_step, reach)


def simulated_stack(
    folder: Path, bench: Table, contents: str, z_step: float, planes: int, reach: int, **run: object
) -> list[Row]:
    """The first object through the first diffuser, with the camera stepped through focus."""
    data = design(**bench)
    assert isinstance(data.bench, DiffuserBench)
    shots = pd.DataFrame({"diffuser": 1, "displacement": 0.0, "object": 0}, range(planes))
    shots["defocus"] = (np.arange(planes) - (planes - 1) / 2) * z_step
    stack = np.empty((planes, data.bench.pixels, data.bench.pixels), np.float32)
    for rows, block in record(data.bench, data.objects, shots, **run):  # type: ignore[arg-type]
        stack[rows] = block
    return _autocorrelation(stack, data.bench.pixel_size, z_step, reach)
