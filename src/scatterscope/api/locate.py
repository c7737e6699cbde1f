"""Training a localiser, applying it, and grading positions."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from scatterscope.core.csv import write_csv
from scatterscope.core.errors import InputError, require_choice, require_range
from scatterscope.core.output import PathLike, atomic_file, atomic_folder, check_output
from scatterscope.core.results import Result, read_result
from scatterscope.core.units import Scale
from scatterscope.frames.loading import load_frames
from scatterscope.frames.options import FrameOptions
from scatterscope.frames.series import PixelSize, one_series, resolve_pixel_size
from scatterscope.frames.stack import Source
from scatterscope.frames.tables import frame_numbers, numbers, read_labels, read_table
from scatterscope.locate.evaluation import Evaluation, evaluate
from scatterscope.locate.presets import DEFAULT

# Grading needs no PyTorch, and predicting no Fabric or Matplotlib, so those are imported on use.
if TYPE_CHECKING:
    from scatterscope.locate.model import Localiser
    from scatterscope.locate.prediction import Predictions
    from scatterscope.locate.training import Training

#: A CSV file, a DataFrame, or a (frame, 2) array or tensor of x and y.
Positions = Any


def _table(source: Positions, columns: Sequence[str] = ("x", "y")) -> pd.DataFrame:
    if len(columns) != 2:
        raise InputError(f"--columns must name two columns, as in x,y, but has {len(columns)}.")
    if isinstance(source, str | Path | pd.DataFrame):
        return read_table(source)
    values = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    if values.ndim != 2 or values.shape[1] != 2:
        raise InputError(f"Positions must have the shape (frame, 2), but have {values.shape}.")
    return read_table(pd.DataFrame(values, columns=list(columns)))


def _write_report(out: PathLike, overwrite: bool, result: Result, **tables: pd.DataFrame) -> None:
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
    arch: str = DEFAULT,
    range: float | None = None,
    labels: Positions = None,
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
    """Train on frames of a target at rest. The result's `model` is also written to `out`.

    Args:
        arch: "equivariant", or one of the paper's estimators in `locate.presets.PRESETS`.
        range: How far the target may move, in unbinned pixels. By default the equivariant network
            covers the frame, and the paper's networks 5/16 of its side.
        labels: The target's position in each frame, if it moved, in the table's `columns`.
        hyperparameters: Values that replace the preset's.
        epochs: Passes over the frames, per device. With `minutes`, whichever ends first.
        whole_scene: All that the frames show moves together.
        report: A folder for the loss curves.
        devices: The number of GPUs, or of CPU processes, to train on.

    After an interruption, the same call resumes.
    """
    from scatterscope.learn.checkpoints import resumable
    from scatterscope.locate.estimator import Recipe
    from scatterscope.locate.training import train

    inputs = [frames, labels, *frame_options.values()]
    check_output(out, overwrite, inputs)
    check_output(report, overwrite, [*inputs, out], folder=True)
    scale = Scale(resolve_pixel_size(pixel_size, frames, frame_options), magnification)
    recipe = Recipe(
        arch=arch,
        hyperparameters=hyperparameters or {},
        range=range,
        epochs=epochs,
        minutes=minutes,
        whole_scene=whole_scene,
    )
    prepared = load_frames(frames, **frame_options)
    prepared = one_series(prepared) if labels is None else prepared
    known = None if labels is None else read_labels(_table(labels, columns), columns, prepared)
    ends = (prepared.read(0, 4), prepared.read(-4))
    with resumable(out, prepared.describe(), recipe, known, *ends) as checkpoints:
        training = train(
            prepared,
            recipe,
            positions=None if known is None else known / scale.per_pixel,
            check_positions=True,
            scale=scale,
            seed=seed,
            device=device,
            devices=devices,
            checkpoints=checkpoints,
        )
        if out is not None:
            training.model.save(out, overwrite)
    if report is not None:
        _write_report(report, overwrite, training)
    return training


def _record_path(table: PathLike) -> Path:
    return Path(f"{Path(table)}.json")


def predict_positions(
    model: "PathLike | Localiser",
    frames: Source,
    out: PathLike | None = None,
    *,
    correct_bias: bool = True,
    overwrite: bool = False,
    device: str = "auto",
    **frame_options: Unpack[FrameOptions],
) -> "Predictions":
    """Locate the target in each frame. The result's `table` is also written to `out`, as CSV.

    The model applies its own region, binning, flat field and background. Give a `background` or a
    `sequence` only if the background has changed. `out`.json records the unit and the preparation.
    `correct_bias` applies the spline of the paper's networks.
    """
    from scatterscope.locate.model import Localiser
    from scatterscope.locate.prediction import predict

    inputs = [model, frames, *frame_options.values()]
    check_output(out, overwrite, inputs)
    if out is not None and _record_path(out).exists():
        check_output(_record_path(out), overwrite or _read_record(out) is not None, inputs)
    localiser = model if isinstance(model, Localiser) else Localiser.load(model, device)
    localiser = localiser if correct_bias else localiser.uncorrected()
    result = predict(localiser, frames, dict(frame_options))
    if out is not None:
        with atomic_file(out, overwrite) as table, atomic_file(_record_path(out), True) as record:
            write_csv(result.table, table)
            record.write_text(result.to_json() + "\n", "utf-8")
    return result


def _read_record(table: PathLike) -> dict[str, Any] | None:
    with suppress(InputError):
        return read_result(_record_path(table), "predictions")
    return None


def evaluate_positions(
    predictions: Positions,
    labels: Positions,
    out: PathLike | None = None,
    *,
    bound: PathLike | Result | None = None,
    columns: Sequence[str] = ("x", "y"),
    label_scale: float = 1.0,
    overwrite: bool = False,
) -> Evaluation:
    """Grade positions, from any estimator, against the `labels` in `columns`.

    Args:
        predictions: What `predict_positions` gave or wrote, or any table with x and y, and
            optionally frame, sigma_x and sigma_y.
        bound: What `estimate_bound` gave, or the result.json that it wrote.
        label_scale: The length of one unit of the labels, in the unit of the predictions.
    """
    check_output(out, overwrite, [predictions, labels, bound], folder=True)
    require_range("--label-scale", label_scale, 0, exclusive=True)
    source = None
    if isinstance(predictions, Result):
        source, predictions = predictions.to_dict(), predictions.table  # type: ignore[attr-defined]
    elif isinstance(predictions, str | Path):
        source = _read_record(predictions)
    table = _table(predictions)
    index = frame_numbers(table) if "frame" in table.columns else np.arange(len(table))
    order = index.argsort()
    estimates = numbers(table, ["x", "y"])[order]
    if source and not np.allclose(
        source["mean_position"], estimates.mean(0), 0, 1e-3 * estimates.std()
    ):
        source = None  # The table has been changed or replaced since.
    sigmas = ["sigma_x", "sigma_y"]
    sigma = numbers(table, sigmas)[order] if set(sigmas) <= set(table.columns) else None
    known = read_labels(_table(labels, columns), columns, index[order]) * label_scale
    limit = None
    if isinstance(bound, Result):
        require_choice("The kind of the result given as bound", bound.kind, ["bound"])
        limit = bound.to_dict()
    elif bound is not None:
        limit = read_result(Path(bound) / "result.json" if Path(bound).is_dir() else bound, "bound")
    result = evaluate(estimates, known, sigma, source, limit)
    settings = {"predictions": table.attrs["name"], "columns": columns, "label_scale": label_scale}
    result = dataclasses.replace(result, settings=settings)
    if out is not None:
        _write_report(out, overwrite, result, positions=pd.DataFrame(result.positions))
    return result
