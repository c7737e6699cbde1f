"""Training a localiser or a calibration of any parameter, and applying it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from scatterscope.core.csv import write_csv
from scatterscope.core.errors import InputError, require_choice
from scatterscope.core.output import PathLike, atomic_file, atomic_folder, check_output
from scatterscope.core.results import Result, read_result
from scatterscope.core.units import Scale
from scatterscope.frames.loading import load_frames
from scatterscope.frames.options import FrameOptions
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.series import PixelSize, label_units, one_series, resolve_pixel_size
from scatterscope.frames.stack import Source
from scatterscope.frames.tables import read_labels, read_table
from scatterscope.locate.presets import AUTO, DEFAULT, FIT, NETWORK, PRESETS, REGRESSOR, REGRESSORS
from scatterscope.locate.samples import load_scan

# Grading needs no PyTorch, and predicting no Fabric or Matplotlib, so those are imported on use.
if TYPE_CHECKING:
    from scatterscope.locate.prediction import Model, Predictions
    from scatterscope.locate.training import Training

_RESERVED = ("frame", "target", "x0", "y0", "confident")

#: A CSV file, a DataFrame, or an array or tensor with a row for each frame.
Values = Any


def as_table(source: Values, columns: Sequence[str]) -> pd.DataFrame:
    """`source` as a table. An array's `columns` are these."""
    if isinstance(source, str | Path | pd.DataFrame):
        return read_table(source)
    values = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or values.shape[1] != len(columns):
        raise InputError(
            f"Values of {', '.join(columns)} must have the shape (frame, {len(columns)}), but have "
            f"{values.shape}."
        )
    return read_table(pd.DataFrame(values, columns=list(columns)))


def position_columns(columns: Sequence[str]) -> Sequence[str]:
    if len(columns) != 2:
        raise InputError(f"--columns must name two columns, as in x,y, but has {len(columns)}.")
    return columns


def listed_names(given: str | Sequence[str] | None) -> list[str]:
    """From one name, several, or several with commas between."""
    parts = [given] if isinstance(given, str) else given or []
    return [name.strip() for part in parts for name in part.split(",")]


def _units(
    names: list[str], given: list[str], stored: Sequence[str | None]
) -> dict[str, str | None]:
    """The unit of each parameter."""
    lower = [name.lower() for name in names]
    for name in lower:
        if name in _RESERVED or name.startswith("sigma_") or lower.count(name) > 1:
            raise InputError(
                f"--parameter {name} would give the table two columns of that name. Give each "
                f"parameter once, and rename any that is called {', '.join(_RESERVED)} or sigma_…."
            )
    if len(given) not in (0, 1, len(names)):
        raise InputError(
            f"Give one --unit, or one for each of {', '.join(names)}, not {len(given)}."
        )
    return dict(zip(names, given * (len(names) // len(given)) if given else stored, strict=True))


def _method(arch: str, names: list[str], hyperparameters: Mapping[str, Any]) -> str:
    """Hyperparameters are a network's, so they ask for that network."""
    require_choice(
        "--arch", arch, [AUTO, FIT, *REGRESSORS] if names else [AUTO, FIT, NETWORK, *PRESETS]
    )
    if arch == FIT and hyperparameters:
        raise InputError("The response fit has no hyperparameters. Drop --set, or --arch fit.")
    network = NETWORK if names else DEFAULT
    return network if arch == NETWORK or (arch == AUTO and hyperparameters) else arch


def _labels(
    labels: Values, names: list[str], columns: Sequence[str], frames: PreparedFrames
) -> np.ndarray | None:
    if labels is not None:
        columns = names or position_columns(columns)
        return read_labels(as_table(labels, columns), columns, frames)
    if names:
        return read_labels(None, names, frames)
    one_series(frames)
    return None


def write_folder(out: PathLike, overwrite: bool, result: Result, **tables: pd.DataFrame) -> None:
    from scatterscope.api.plots import plots
    from scatterscope.report.page import write_report

    with atomic_folder(out, overwrite) as folder:
        titled = {name.capitalize(): table for name, table in tables.items()}
        write_report(folder, result, list(plots(result).values()), tables=titled)
        for name, table in tables.items():
            write_csv(table, folder / f"{name}.csv")


def train_localiser(
    frames: Source,
    out: PathLike | None = None,
    *,
    parameter: str | Sequence[str] | None = None,
    unit: str | Sequence[str] | None = None,
    arch: str = AUTO,
    range: float | None = None,
    labels: Values = None,
    columns: Sequence[str] = ("x", "y"),
    hyperparameters: Mapping[str, Any] | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    whole_scene: bool = False,
    pixel_size: PixelSize = None,
    magnification: float = 1.0,
    report: PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    devices: int = 1,
    **frame_options: Unpack[FrameOptions],
) -> "Training":
    """Train on a target at rest, or on a scan of any `parameter`. `model` is written to `out`.

    Args:
        parameter: The columns of `labels` to measure, or without `labels` the file's own axes.
        unit: That of all parameters, or one for each.
        arch: "fit" for the response fit, "network", or "auto" for the better on held-out frames.
            Of a position, also "equivariant" or one of the paper's estimators.
        range: How far the target may move, in unbinned pixels. By default the equivariant network
            covers the frame, and the paper's networks 5/16 of its side.
        labels: Each frame's parameters or, without any, the target's position in `columns`.
        hyperparameters: Values that replace the preset's.
        epochs: Passes over the frames. With `minutes`, whichever ends first.
        whole_scene: All that the frames show moves together.
        report: A folder for the loss curves.
        devices: The number of GPUs, or of CPU processes, to train on.

    After an interruption, the same call resumes.
    """
    from scatterscope.learn.checkpoints import resumable
    from scatterscope.locate.choice.parameters import train_parameters
    from scatterscope.locate.choice.position import train_position
    from scatterscope.locate.choice.request import Request
    from scatterscope.locate.estimator import Recipe, Run
    from scatterscope.scene.screen import screen

    inputs = [frames, labels, *frame_options.values()]
    check_output(out, overwrite, inputs)
    check_output(report, overwrite, [*inputs, out], folder=True)
    names, units, changes = listed_names(parameter), listed_names(unit), hyperparameters or {}
    if units and not names:
        raise InputError("--unit is that of a --parameter. For positions, give --pixel-size.")
    method = _method(arch, names, changes)
    values = REGRESSORS.get(method, REGRESSOR).updated(changes if names else {})
    scale = Scale(resolve_pixel_size(pixel_size, frames, frame_options), magnification)
    recipe = Recipe(
        arch=method if method in PRESETS else DEFAULT,
        hyperparameters={} if names else changes,
        range=range,
        epochs=epochs,
        minutes=minutes,
        whole_scene=whole_scene,
    )
    prepared = (load_scan if names else load_frames)(frames, **frame_options)
    stored = label_units(prepared, names) if labels is None else [None] * len(names)
    named, known = _units(names, units, stored), _labels(labels, names, columns, prepared)
    screened = screen(prepared, alike=not names)
    known = None if known is None else known[np.isin(prepared.index, screened.index)]
    with resumable(out, recipe, values) as checkpoints:
        run = Run(seed, device, devices, checkpoints)
        request = Request(screened, method, recipe, scale, run)
        positions = None if known is None else known / scale.per_pixel
        if names and known is not None:
            training = train_parameters(request, known, named, values)
        elif method in PRESETS:
            training = request.network(positions)
        else:
            training = train_position(request, positions)
        if out is not None:
            training.model.save(out, overwrite)
    if report is not None:
        write_folder(report, overwrite, training)
    return training


def _record_path(table: PathLike) -> Path:
    return Path(f"{Path(table)}.json")


def predict_positions(
    model: "PathLike | Model",
    frames: Source,
    out: PathLike | None = None,
    *,
    correct_bias: bool = True,
    overwrite: bool = False,
    device: str = "auto",
    **frame_options: Unpack[FrameOptions],
) -> "Predictions":
    """Measure each frame. The result's `table` is also written to `out`, as CSV.

    The model applies its own region, binning, flat field and background. Give a `background` or a
    `sequence` only if the background has changed. `out`.json records the unit and the preparation.
    `correct_bias` applies the spline of the paper's networks.
    """
    from scatterscope.locate.prediction import Model, load_localiser, predict

    inputs = [model, frames, *frame_options.values()]
    check_output(out, overwrite, inputs)
    if out is not None and _record_path(out).exists():
        check_output(_record_path(out), overwrite or read_record(out) is not None, inputs)
    localiser = model if isinstance(model, Model) else load_localiser(model, device)
    localiser = localiser if correct_bias else localiser.uncorrected()
    result = predict(localiser, frames, dict(frame_options))
    if out is not None:
        with atomic_file(out, overwrite) as table, atomic_file(_record_path(out), True) as record:
            write_csv(result.table, table)
            record.write_text(result.to_json() + "\n", "utf-8")
    return result


def read_record(table: PathLike) -> dict[str, Any] | None:
    with suppress(InputError):
        return read_result(_record_path(table), "predictions")
    return None
