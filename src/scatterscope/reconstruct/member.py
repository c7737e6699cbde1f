"""What a reconstructor must offer to be a member of a model. `registry.py` lists those that do."""

from typing import TYPE_CHECKING, Any, Self

import torch
from torch import nn

from scatterscope.reconstruct.examples import Examples
from scatterscope.reconstruct.features import Features, Sensor
from scatterscope.reconstruct.objects import Shape

if TYPE_CHECKING:
    # Lightning takes a second to load, which predicting does without.
    from scatterscope.reconstruct.trainer import Trainer


class Member(nn.Module):
    """A map from a frame's features to its object. Subclasses write `forward` and `fit`.

    The model file holds `design` and the `state_dict`. A buffer whose size the training decides
    starts as `torch.empty(0)`. The model calibrates the output, and gives the confidence.
    """

    #: What `forward` can be asked to block, for `explain`.
    paths: tuple[str, ...] = ()

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        #: All that `restore` needs, in JSON's types.
        self.design: dict[str, Any] = {"shape": shape}

    @classmethod
    def new(cls, sensor: Sensor, canvas: Shape) -> Self:
        """An untrained member, for objects of the shape `canvas`."""
        return cls(canvas)

    @classmethod
    def restore(cls, design: dict[str, Any], sensor: Sensor, binary: bool) -> Self:
        """The member of this `design`, ready for its stored weights."""
        return cls(design["shape"])

    def forward(self, features: Features, blocked: str | None = None) -> torch.Tensor:
        """(frame, row, column) objects from 0 to 1. `features["small"]` holds the binned frames."""
        raise NotImplementedError

    def fit(
        self,
        examples: Examples,
        held_out: Examples | None,
        trainer: "Trainer",
        earlier: Self | None,
    ) -> None:
        """Learn from `examples`, and make any choices on `held_out`.

        A second call, with all the pairs and no `held_out`, follows validation. In a refresh,
        `earlier` is this member as it was before. A network trains through `trainer.fit`.
        """
        raise NotImplementedError

    def latent(self, features: Features) -> torch.Tensor:
        """The (frame, feature) code that `explain` maps."""
        return self(features).flatten(1)

    def learnt_values(self) -> int:
        """How many numbers the training sets."""
        return sum(parameter.numel() for parameter in self.parameters())
