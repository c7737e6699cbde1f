"""What every fit of one training shares."""

from dataclasses import dataclass

import torch
from torch import nn

from scatterscope.learn.checkpoints import Checkpoints
from scatterscope.learn.loop import History, OnValidation, Task, fit
from scatterscope.learn.schedule import Schedule


@dataclass(frozen=True)
class Trainer:
    """Where and how the networks of one training run."""

    device: torch.device
    seed: int = 0
    devices: int = 1
    checkpoints: Checkpoints | None = None
    on_validation: OnValidation | None = None

    def fit(
        self,
        model: nn.Module,
        task: Task,
        description: str,
        steps: int,
        rate: float,
        *,
        decay: float = 0.0,
        validations: int = 10,
        constant: bool = False,
        keep_last: bool = False,
    ) -> History:
        """Train `model` in place."""
        validations = min(validations, 1 + steps // 20)
        schedule = Schedule(
            steps=max(1, steps),
            learning_rate=rate,
            weight_decay=decay,
            validations=validations,
            constant=constant,
            keep_last=keep_last,
        )
        return fit(
            model,
            task,
            schedule,
            seed=self.seed,
            device=self.device,
            devices=self.devices,
            # A short fit is run again sooner than it is saved.
            checkpoints=self.checkpoints if steps >= 200 else None,
            on_validation=self.on_validation,
            description=description,
        )
