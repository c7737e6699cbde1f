"""What the score method needs of its input: the slopes and covariances of any features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import torch

from scatterscope.bound.features.local_maps import LocalMaps, Padded
from scatterscope.bound.features.maps import Features, trim
from scatterscope.bound.information import Fit, Moments
from scatterscope.scene.modes import Modes, smooth_modes

#: Features need at least this many samples in each set.
FEWEST_SAMPLES = 100
#: Frames whose features are held at once.
RUN = 4096
#: Learned features are trained on the start of each block, and judged on the rest.
Part = Literal["all", "train", "test"]
TRAINING_SHARE = 0.4
#: The pixels in each part, at most.
BUDGET = {"train": 1.3e7, "test": 2.6e7}
STAGES = {"all": "Fixed features", "train": "Trying features", "test": "Judging learned features"}
#: The widths, in pixels, by which slope maps are smoothed into templates.
TEMPLATE_SCALES = (0, 0.8, 1.5, 3, 6)


@dataclass(frozen=True, eq=False)
class Collected:
    """Moments of features, and the (parameter, channel, row, column) slopes of the first maps."""

    moments: Moments
    slope_maps: np.ndarray
    #: Where slopes are measured: the coefficients of each θᵢ², laid out as the moments' slopes.
    bends: torch.Tensor | None = None


class TrainingSet(Protocol):
    """Standardised training samples `u`, and how they give a slope. The last ones validate."""

    @property
    def u(self) -> torch.Tensor: ...

    def teach(self, network: LocalMaps, index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The network's maps of the samples `index`, and their slopes, one for each parameter."""

    def residual(self, values: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        """(sample, parameter) values less their expected value."""


class Experiment(Protocol):
    """Samples, and a way to get the slope of their features."""

    #: The fixed features' modes, the smoothest first.
    modes: Modes
    template_scales: Sequence[float]
    #: A map of where the information lies, if that is known.
    focus: np.ndarray | None
    #: Maps of ones at the pixels with more than rare counts, and where learned maps can be trusted.
    varied: torch.Tensor
    trusted: torch.Tensor | None
    #: Pixels of a standardised sample from one pixel of its features' maps to the next.
    stride: int
    device: torch.device
    #: Whether the samples are many and large enough for maps between pixels.
    learns: bool
    #: Whether a network may find what no family hints at: in a grain, or behind noisy slopes.
    hides: bool
    #: The pixels that those maps lack at each edge, or 0 if they are padded.
    rim: int

    def count(self, part: Part) -> int:
        """How many samples `part` has."""

    def collect(self, features: Sequence[Features], part: Part) -> Collected: ...

    def reliable(self, features: Sequence[Features], fits: Sequence[Fit]) -> int:
        """How many of these ever larger fits of `features` have slopes that can be trusted."""

    def training_set(self) -> TrainingSet: ...


def is_image(experiment: Experiment) -> bool:
    return len(experiment.modes.rows) > 1


def fitted_to(experiment: Experiment, maps: LocalMaps) -> LocalMaps:
    """`maps` on the experiment's device, with its rim."""
    return (maps if experiment.rim or not maps.margin else Padded(maps)).to(experiment.device)


def local_modes(experiment: Experiment, rim: int, channels: int, most: int) -> Modes:
    """Modes for maps that lack a `rim`. The network's maps of a vector have one pixel."""
    shape, focus = (1, 1), None
    if is_image(experiment):
        shape = (len(experiment.modes.rows) - 2 * rim, len(experiment.modes.columns) - 2 * rim)
        focus = None if experiment.focus is None else trim(experiment.focus, rim)
    return smooth_modes(shape, most, [1] * channels, [1e-4] * channels, focus, narrow=True)


def most_features(frames: int, correlation_time: float, limit: int) -> int:
    """How many fixed features the frames can support."""
    return int(min(limit, max(frames / correlation_time / 6, min(frames / 8, 48))))


def share_of(part: Part, frames: int, pixels: float) -> tuple[float, float]:
    """The (start, stop) of `part` as fractions of each block, for frames of so many pixels."""
    if part == "all":
        return 0.0, 1.0
    most = max(400, BUDGET[part] / pixels) / frames
    return (
        (0.0, min(TRAINING_SHARE, most)) if part == "train" else (max(TRAINING_SHARE, 1 - most), 1)
    )
