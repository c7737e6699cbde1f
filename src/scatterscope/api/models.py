"""Trained models, loaded for use from Python."""

from typing import TYPE_CHECKING

from scatterscope.core.errors import InputError
from scatterscope.core.output import PathLike
from scatterscope.learn.files import read_model

if TYPE_CHECKING:
    from scatterscope.locate.model import Localiser
    from scatterscope.reconstruct.model import Reconstructor


def load_model(path: PathLike, device: str = "auto") -> "Localiser | Reconstructor":
    """The localiser or reconstructor in a model file. Its `predict` takes raw camera frames."""
    kind = read_model(path).kind
    if kind == "localiser":
        from scatterscope.locate.model import Localiser

        return Localiser.load(path, device)
    if kind == "reconstructor":
        from scatterscope.reconstruct.model import Reconstructor

        return Reconstructor.load(path, device)
    raise InputError(f"{path}: holds a {kind}, not a trained localiser or reconstructor.")
