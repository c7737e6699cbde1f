"""How long and how fast to train, and what one step may draw."""

import functools
import math
import time
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from scatterscope.core.errors import InputError, require_range

_WARM_UP = 0.03
_MOST_EPOCHS = 1e9


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """AdamW, with a short warm-up and then a cosine decay that ends with the budget.

    The budget is `steps`, `minutes`, or whichever of the two runs out first; only a budget in
    steps repeats exactly. `clock="cpu"` counts this process's CPU time, for fair comparisons on a
    busy machine. Training also ends after `patience` validations without a better loss.

    A `constant` rate has neither warm-up nor decay. `keep_last` keeps the last weights, where the
    best validation would otherwise choose them.
    """

    steps: int | None = None
    minutes: float | None = None
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    max_gradient_norm: float | None = None
    validations: int = 20
    patience: int | None = None
    clock: Literal["wall", "cpu"] = "wall"
    constant: bool = False
    keep_last: bool = False

    def __post_init__(self) -> None:
        if self.steps is None and self.minutes is None:
            raise InputError("Training needs a budget: give steps, epochs or minutes.")
        for name in ("steps", "minutes", "learning_rate", "validations", "patience"):
            if (value := getattr(self, name)) is not None:
                require_range(name.replace("_", " "), value, 0, exclusive=True)

    def now(self) -> float:
        """The reading of the schedule's clock, in seconds."""
        return time.process_time() if self.clock == "cpu" else time.perf_counter()

    def progress(self, steps: int, seconds: float) -> float:
        """The share of the budget that is spent, from 0 to 1."""
        by_steps = steps / self.steps if self.steps else 0.0
        by_time = seconds / (60 * self.minutes) if self.minutes else 0.0
        return min(1.0, max(by_steps, by_time))

    def rate(self, progress: float) -> float:
        """The learning rate at `progress`."""
        if self.constant:
            return self.learning_rate
        warm = min(1.0, 0.1 + progress / _WARM_UP)
        return self.learning_rate * warm * (1 + math.cos(math.pi * progress)) / 2


def steps_for_epochs(epochs: float, examples: int, batch_size: int) -> int:
    """The steps that show each of `examples` `epochs` times."""
    require_range("epochs", epochs, 0, _MOST_EPOCHS, exclusive=True)
    return math.ceil(epochs * examples / batch_size)


@functools.lru_cache(maxsize=8)
def _order(seed: int, epoch: int, examples: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, examples]).permutation(examples)


@dataclass(frozen=True)
class Step:
    """One step of one process. Its randomness depends on the seed, the step and the process
    alone, so a resumed run sees the batches that an unbroken one would."""

    number: int
    progress: float
    seed: int
    device: torch.device
    rank: int = 0
    processes: int = 1

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """NumPy randomness for this step."""
        return np.random.default_rng([self.seed, self.number, self.rank, 1])

    @functools.cached_property
    def generator(self) -> torch.Generator:
        """PyTorch randomness for this step, on `device`."""
        return torch.Generator(self.device).manual_seed(int(self.rng.integers(2**63)))

    def indices(self, examples: int, batch_size: int) -> torch.Tensor:
        """This process's share of the step's batch. Each epoch shuffles `range(examples)` anew."""
        # More processes than a batch has examples repeat some, as none may sit a step out.
        share = np.arange(self.rank % batch_size, batch_size, self.processes)
        epochs, places = np.divmod(self.number * batch_size + share, examples)
        parts = [
            _order(self.seed, int(e), examples)[places[epochs == e]] for e in np.unique(epochs)
        ]
        return torch.from_numpy(np.concatenate(parts))
