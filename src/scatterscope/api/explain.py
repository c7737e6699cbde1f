"""Why a reconstruction model generalises."""

from typing import Unpack

from scatterscope.api.reconstruct import Model, as_reconstructor, sources
from scatterscope.core.output import PathLike, atomic_folder, check_output
from scatterscope.explain.explanation import Explanation, explain
from scatterscope.frames.options import FrameOptions
from scatterscope.frames.stack import Source
from scatterscope.frames.tables import Table
from scatterscope.reconstruct.pairs import read_pairs
from scatterscope.report.explanation import write


def explain_model(
    model: Model,
    manifest: Table | Source,
    out: PathLike | None = None,
    *,
    objects: Source = None,
    table: Table | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    **options: Unpack[FrameOptions],
) -> Explanation:
    """Map a model's objects, speckle and latent codes, block its paths, and look for recall.

    The pairs are given as to `train_reconstructor`. The folder `out` gets the report.
    """
    check_output(out, overwrite, sources(options, model, manifest, objects, table), folder=True)
    model = as_reconstructor(model, device)
    result = explain(
        model, read_pairs(manifest, objects, table, model.open_frames, **options), seed
    )
    if out is not None:
        with atomic_folder(out, overwrite) as folder:
            write(folder, result)
    return result
