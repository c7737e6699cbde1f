"""The state of an unfinished training, kept beside the model file so that a rerun resumes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from scatterscope.core.errors import InputError
from scatterscope.core.locks import clear_leftovers
from scatterscope.core.output import PathLike
from scatterscope.learn.files import digest, prefixed, read_model, section, write_model

_KIND = "training checkpoint"
_SUFFIX = ".checkpoint"


@dataclass(frozen=True)
class Checkpoints:
    """A folder of checkpoints, and a hash of the data and settings that they belong to."""

    folder: Path
    identity: str

    def path(self, *run: object) -> Path:
        """The checkpoint of one run. Other data or settings give another file."""
        return self.folder / (digest(self.identity, *run)[:20] + _SUFFIX)


@contextmanager
def resumable(out: PathLike | None, *identity: object) -> Iterator[Checkpoints | None]:
    """Train and write `out` inside this block. Checkpoints stay only if it is interrupted.

    `identity` is the training arrays, and any settings that neither the schedule nor the initial
    weights reflect.
    """
    if out is None:
        yield None
        return
    folder = Path(f"{Path(out)}.resume")
    yield Checkpoints(folder, digest(*identity))
    for path in folder.glob("*" + _SUFFIX):
        path.unlink()
    clear_leftovers(folder)
    with suppress(OSError):
        folder.rmdir()


@dataclass
class State:
    """What a run has done so far, apart from its weights and its optimiser's moments."""

    steps: int = 0
    seconds: float = 0.0
    records: list[dict[str, float]] = field(default_factory=list)
    best: int = -1
    finished: bool = False
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)

    def save(self, path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        tensors = prefixed(model.state_dict(), "model") | prefixed(self.best_weights, "best")
        for index, moments in optimiser.state_dict()["state"].items():
            tensors |= prefixed(moments, f"optimiser.{index}")
        settings = {name: value for name, value in vars(self).items() if name != "best_weights"}
        write_model(path, _KIND, settings, tensors, overwrite=True)

    @classmethod
    def restore(
        cls, path: Path | None, model: nn.Module, optimiser: torch.optim.Optimizer | None
    ) -> "State":
        """The state at `path`, or a new one where there is no sound checkpoint."""
        if path is None:
            return cls()
        try:
            stored = read_model(path, _KIND)
        except InputError:
            return cls()
        model.load_state_dict(section(stored.tensors, "model"))
        if optimiser is not None:
            parameters = [p for group in optimiser.param_groups for p in group["params"]]
            moments = {}
            for index, parameter in enumerate(parameters):
                if saved := section(stored.tensors, f"optimiser.{index}"):
                    # The fused optimiser needs each moment in its parameter's memory layout.
                    moments[index] = {
                        name: t if name == "step" else torch.empty_like(parameter).copy_(t)
                        for name, t in saved.items()
                    }
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        state = cls(**stored.settings, best_weights=section(stored.tensors, "best"))
        state.records = [
            {name: float("nan") if value is None else value for name, value in record.items()}
            for record in state.records
        ]
        return state
