"""Training, using and scoring models that reconstruct objects from speckle."""

from typing import TYPE_CHECKING, Any, Unpack

from scatterscope.core.csv import write_csv
from scatterscope.core.output import PathLike, atomic_file, atomic_folder, check_output
from scatterscope.frames.loading import input_paths, load_frames
from scatterscope.frames.options import FrameOptions
from scatterscope.frames.stack import Source
from scatterscope.frames.tables import Table
from scatterscope.frames.writers import check_stack_output
from scatterscope.reconstruct.evaluation import Evaluation, evaluate
from scatterscope.reconstruct.model import Reconstructor
from scatterscope.reconstruct.pairs import read_pairs
from scatterscope.reconstruct.prediction import Reconstruction, predict

if TYPE_CHECKING:
    from scatterscope.reconstruct.training import Training

Model = Reconstructor | PathLike


def as_reconstructor(model: Model, device: str) -> Reconstructor:
    return model if isinstance(model, Reconstructor) else Reconstructor.load(model, device)


def train_reconstructor(
    manifest: Table | Source,
    out: PathLike | None = None,
    *,
    objects: Source = None,
    table: Table | None = None,
    arch: str | None = None,
    extra_objects: Source = None,
    holdout: str | None = None,
    start: Model | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    binary: bool | None = None,
    bottleneck: bool = True,
    skips: bool = True,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    devices: int = 1,
    **options: Unpack[FrameOptions],
) -> "Training":
    """Train a model on pairs of speckle and object. It is the result's `model`, and goes to `out`.

    Args:
        manifest: A table with `speckle` and `object` paths or, with `objects`, the frames.
        objects: One object for each frame, in the same order.
        table: With `objects`, each frame's `split`, `label` and conditions.
        arch: "spectrum" (the default), "unet", "unet-paper" or "ridge".
        extra_objects: More objects of the same kind, which need no frames.
        holdout: The condition that names the medium, or "none". By default "diffuser".
        start: A model to refresh on these pairs.
        steps: Optimiser steps of each network. By default they follow the amount of data.
        epochs: A U-net's budget as passes over the pairs, in place of `steps`.
        binary: Whether to cut the objects at half their range. By default, if their grey lies
            only along edges.
        bottleneck: Keep a U-net's fully connected layers.
        skips: Keep a U-net's skip connections.
        devices: GPUs, or CPU processes, to train on.
    """
    # Lightning takes a second to load, which predicting does without.
    from scatterscope.reconstruct.settings import Settings
    from scatterscope.reconstruct.training import train

    settings = Settings(
        arch=arch,
        steps=steps,
        epochs=epochs,
        holdout=holdout,
        binary=binary,
        bottleneck=bottleneck,
        skips=skips,
    )
    check_output(out, overwrite, sources(options, manifest, objects, table, extra_objects, start))
    earlier = None if start is None else as_reconstructor(start, device)
    prepare = earlier.open_frames if earlier else load_frames
    pairs = read_pairs(manifest, objects, table, prepare, **options)
    if overwrite:
        check_output(out, overwrite, pairs.files)
    return train(
        pairs,
        settings,
        extra_objects=extra_objects,
        start=earlier,
        out=out,
        overwrite=overwrite,
        seed=seed,
        device=device,
        devices=devices,
    )


def sources(options: Any, *items: Any) -> list[str]:
    """The paths among `items` and the frame options, which an output must not replace."""
    return [path for item in items for path in input_paths(item, options)]


def reconstruct_objects(
    model: Model,
    frames: Source,
    out: PathLike | None = None,
    *,
    confidence: PathLike | None = None,
    threshold: bool = False,
    refine: bool = True,
    overwrite: bool = False,
    device: str = "auto",
    **options: Unpack[FrameOptions],
) -> Reconstruction:
    """Reconstruct the object of each frame, into `out` (.npy, .tif or .h5) or `result.objects`.

    Args:
        confidence: A CSV file for each frame's expected PCC.
        threshold: Give 0 or 1 in place of probabilities.
        refine: Fit each answer to its frame's spectra. Without this it is several times quicker.
    """
    inputs = sources(options, frames, model)
    if out is not None:
        check_stack_output(out, overwrite, inputs)
    check_output(confidence, overwrite, [*inputs, out])
    model = as_reconstructor(model, device)
    prepared = model.open_frames(frames, **options)
    result = predict(model, prepared, out, overwrite, threshold=threshold, refine=refine)
    if confidence is not None:
        with atomic_file(confidence, overwrite) as path:
            write_csv(result.table, path)
    return result


def evaluate_reconstructor(
    model: Model,
    manifest: Table | Source,
    out: PathLike | None = None,
    *,
    objects: Source = None,
    table: Table | None = None,
    overwrite: bool = False,
    device: str = "auto",
    **options: Unpack[FrameOptions],
) -> Evaluation:
    """Score a model on the rows marked as test, or on all rows if none is.

    The pairs are given as to `train_reconstructor`. The folder `out` gets the report.
    """
    check_output(out, overwrite, sources(options, model, manifest, objects, table), folder=True)
    model = as_reconstructor(model, device)
    result = evaluate(model, read_pairs(manifest, objects, table, model.open_frames, **options))
    if out is not None:
        from scatterscope.report.reconstruction_evaluation import write

        with atomic_folder(out, overwrite) as folder:
            write(folder, result)
    return result
