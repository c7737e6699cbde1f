"""What every position estimator is, and how one is asked for."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import nn

from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import require_choice, require_range
from scatterscope.core.findings import Finding
from scatterscope.learn.checkpoints import Checkpoints
from scatterscope.learn.files import digest
from scatterscope.learn.schedule import Schedule
from scatterscope.locate.presets import DEFAULT, PRESETS

if TYPE_CHECKING:
    from scatterscope.learn.loop import History, OnValidation


@dataclass(frozen=True)
class Run:
    """`learn.loop.fit`, with the arguments that are the caller's filled in."""

    seed: int = 0
    device: str | torch.device = "auto"
    devices: int = 1
    checkpoints: Checkpoints | None = None
    on_validation: "OnValidation | None" = None

    @property
    def target(self) -> torch.device:
        return resolve_device(self.device)

    def __call__(
        self, model: torch.nn.Module, task: Any, schedule: Schedule, **options: Any
    ) -> "History":
        # The response fit needs no Fabric, which is slow to import.
        from scatterscope.learn.loop import fit

        # A checkpoint belongs to every value that was trained on.
        own = self.checkpoints
        own = own and dataclasses.replace(own, identity=digest(own.identity, *_data(task)))
        return fit(
            model, task, schedule, **vars(dataclasses.replace(self, checkpoints=own)), **options
        )


def _data(part: object) -> Iterator[torch.Tensor]:
    """The tensors that a task holds."""
    if isinstance(part, torch.Tensor):
        yield part
    elif dataclasses.is_dataclass(part) or isinstance(part, tuple | list):
        for item in part if isinstance(part, tuple | list) else vars(part).values():
            yield from _data(item)


class Estimates(NamedTuple):
    """For each frame: (x, y), the standard deviation of each, and whether to trust them."""

    position: torch.Tensor
    sigma: torch.Tensor
    confident: torch.Tensor


def sigma_factor(errors: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
    """What `sigma` must be multiplied by, for ±1.96 σ to hold 95% of the `errors`."""
    ratios = errors.abs() / sigma
    # Few frames fix a quantile poorly, but their rms well.
    few = len(ratios) < 1000
    scale = ratios.square().mean(0).sqrt() if few else ratios.quantile(0.95, dim=0) / 1.96
    return scale.clamp(min=1e-6)


class Estimator(nn.Module):
    """Turns prepared (frame, row, column) frames into `Estimates`, in prepared pixels.

    `settings` are the arguments that rebuild it, with its preset's `family` among them. Its trainer
    takes `(frames, positions, recipe, fit, seed)`, where `fit` is a `Run`, and gives a `Trained`.
    """

    sigma_scale: torch.Tensor
    #: Whether frames must be brought to the exposure of training first.
    needs_usual_exposure = False

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("sigma_scale", torch.ones(2))

    def calibrate(self, errors: torch.Tensor, sigma: torch.Tensor) -> None:
        """Scale `sigma` so that ±1.96 σ holds 95% of these held-out errors."""
        self.sigma_scale *= sigma_factor(errors, sigma)

    def uncorrected(self) -> "Estimator":
        """The same estimator without any correction of its bias."""
        return self


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What to train.

    Attributes:
        arch: A name in `PRESETS`.
        hyperparameters: Values that replace the preset's.
        range: How far the target may move along x and y, in unbinned pixels.
        epochs: Passes over the frames. With `minutes`, whichever ends first.
        minutes: A limit on the training time.
        clock: "cpu" counts `minutes` in CPU time, for comparisons on a busy machine.
        validations: How often training stops to try the held-out frames.
        whole_scene: All that the frames show moves with the target, so none of it is static.
    """

    arch: str = DEFAULT
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)
    range: float | None = None
    epochs: float | None = None
    minutes: float | None = None
    clock: Literal["wall", "cpu"] = "wall"
    validations: int = 10
    whole_scene: bool = False

    def __post_init__(self) -> None:
        require_choice("--arch", self.arch, PRESETS)
        for name in ("range", "epochs", "minutes"):
            if (value := getattr(self, name)) is not None:
                require_range(f"--{name}", value, 0, exclusive=True)
        PRESETS[self.arch].updated(self.hyperparameters)

    @property
    def values(self) -> dict[str, Any]:
        """The preset's hyperparameters, with the replacements."""
        return PRESETS[self.arch].updated(self.hyperparameters)


@dataclass(frozen=True, eq=False)
class Trained:
    """An estimator, with its errors on held-out frames and its range, in prepared pixels."""

    estimator: Estimator
    errors: torch.Tensor
    limits: ArrayLike
    parameters: int = 0
    history: "History | None" = None
    findings: tuple[Finding, ...] = ()
