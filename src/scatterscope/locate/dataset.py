"""The paper's training data as a PyTorch dataset, for networks of your own."""

from typing import Unpack

import numpy as np
import torch
from torch.utils.data import Dataset

from scatterscope.core.errors import require_range
from scatterscope.frames.loading import load_frames
from scatterscope.frames.options import FrameOptions
from scatterscope.frames.stack import Source
from scatterscope.locate.examples import gather
from scatterscope.locate.paper.shifts import default_range, normalised, shifted


class ShiftedFrames(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Prepared frames of a target at rest, each moved to a random position within ±`range`.

    An item is a (1, row, column) frame over its own maximum, and its (x, y) in unbinned pixels.
    The positions depend on `seed` and `epoch` alone: set `epoch` before each pass. To apply your
    network, prepare new frames with `load_frames` and divide each by its largest absolute value.
    """

    def __init__(
        self,
        frames: Source,
        range: float | None = None,
        seed: int = 0,
        **frame_options: Unpack[FrameOptions],
    ) -> None:
        prepared = load_frames(frames, **frame_options)
        self.bin, self.seed, self.epoch = prepared.bin, seed, 0
        self.range = default_range(prepared.shape) * self.bin if range is None else range
        require_range("range", self.range, 0, min(prepared.shape[1:]) * self.bin / 2)
        self._examples = gather(prepared, None)
        self._interpolate = self._examples.spacing == 1

    def __len__(self) -> int:
        return len(self._examples)

    def __getitems__(self, indices: list[int]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """A batch at once, which is how a DataLoader asks."""
        examples = self._examples[torch.tensor(indices)]
        generators = (
            np.random.default_rng([self.seed, self.epoch, i % len(self)]) for i in indices
        )
        wanted = np.array([rng.uniform(-1, 1, 2) for rng in generators]) * self.range / self.bin
        maps, positions = shifted(examples, torch.from_numpy(wanted).float(), self._interpolate)
        return list(zip(normalised(maps), positions * self.bin, strict=True))

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.__getitems__([index])[0]
