"""Trained models, loaded for use from Python."""

from typing import TYPE_CHECKING

from scatterscope.core.errors import InputError
from scatterscope.core.output import PathLike
from scatterscope.learn.files import read_model

if TYPE_CHECKING:
    from scatterscope.locate.prediction import Model
    from scatterscope.reconstruct.model import Reconstructor


def load_model(path: PathLike, device: str = "auto") -> "Model | Reconstructor":
    """The localiser or reconstructor in a model file. Its `predict` takes raw camera frames."""
    kind = read_model(path).kind
    if kind in ("localiser", "calibration"):
        from scatterscope.locate.prediction import load_localiser

        return load_localiser(path, device)
    if kind == "reconstructor":
        from scatterscope.reconstruct.model import Reconstructor

        return Reconstructor.load(path, device)
    raise InputError(f"{path}: holds a {kind}, not a trained localiser or reconstructor.")
