"""The one training loop, on Lightning Fabric."""

import functools
import logging
import math
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from torch import nn

from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError, require_range
from scatterscope.core.progress import track
from scatterscope.learn.checkpoints import Checkpoints, State
from scatterscope.learn.processes import run_together
from scatterscope.learn.schedule import Schedule, Step

#: Gets each validation's record. It may raise, as Optuna's pruning does, or return True to stop.
OnValidation = Callable[[Mapping[str, float]], bool | None]


class Task(Protocol):
    """What to learn. For several devices it must be picklable, as each gets its own process."""

    def loss(self, model: Any, step: Step) -> torch.Tensor:
        """Draw or synthesise one batch on `step.device`, and return its mean loss."""

    def validate(self, model: Any, device: torch.device) -> Mapping[str, float]:
        """Held-out metrics. The lowest "validation_loss" chooses the weights that are kept."""


@dataclass(frozen=True)
class History:
    """The loss curves: for each validation its step, seconds, training_loss and metrics."""

    records: tuple[Mapping[str, float], ...]
    best: Mapping[str, float]
    steps: int
    seconds: float
    resumed_at_step: int


class _Objective(nn.Module):
    """Makes the whole loss one forward pass, which is what distributed training synchronises."""

    def __init__(self, model: nn.Module, task: Task) -> None:
        super().__init__()
        self.model = model
        self.loss = task.loss

    def forward(self, step: Callable[[], Step]) -> torch.Tensor:
        return self.loss(self.model, step())


@dataclass(frozen=True)
class _Run:
    task: Task
    schedule: Schedule
    seed: int
    checkpoint: Path | None
    on_validation: OnValidation | None
    description: str

    def take_part(self, model: nn.Module, device: torch.device, devices: int) -> None:
        """What each of several processes does."""
        logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
        fabric = _fabric(device, devices)
        fabric.launch()
        self.train(fabric, model)

    def train(self, fabric: Fabric, model: nn.Module) -> tuple[State, int]:
        schedule = self.schedule
        objective = fabric.setup_module(_Objective(model, self.task))
        optimiser = _optimiser(model, schedule)
        state = State.restore(self.checkpoint, model, optimiser)
        resumed_at_step = state.steps
        started = schedule.now() - state.seconds
        progress = schedule.progress(state.steps, state.seconds)
        first = int(progress * schedule.validations + 1e-9) + 1
        stages = range(first, schedule.validations + 1)
        for stage in track(stages, self.description, len(stages)):
            model.train()
            losses = []
            while not state.finished and progress < stage / schedule.validations - 1e-9:
                rank, processes = fabric.global_rank, fabric.world_size
                step = Step(state.steps, progress, self.seed, fabric.device, rank, processes)
                losses.append(self.step(fabric, objective, optimiser, step))
                state.steps += 1
                state.seconds = schedule.now() - started
                if schedule.minutes:
                    # All follow the first one's clock, so that they take the same steps.
                    state.seconds = fabric.broadcast(state.seconds)
                progress = schedule.progress(state.steps, state.seconds)
            if not losses:
                continue
            loss: Any = fabric.all_reduce(torch.stack(losses).mean())
            if fabric.is_global_zero:
                stop = self.validate(model, fabric.device, state, float(loss))
                state.finished = stop or progress >= 1
                if self.checkpoint is not None:
                    state.save(self.checkpoint, model, optimiser)
            state.finished = fabric.broadcast(state.finished)
        return state, resumed_at_step

    def step(
        self, fabric: Fabric, objective: nn.Module, optimiser: torch.optim.Optimizer, step: Step
    ) -> torch.Tensor:
        # Dropout takes no generator. `fit` puts the global ones back as they were.
        dropout_seed = int(step.rng.integers(2**63))
        if step.device.type == "cuda":
            torch.cuda.default_generators[step.device.index].manual_seed(dropout_seed)
        torch.default_generator.manual_seed(dropout_seed)
        for group in optimiser.param_groups:
            group["lr"] = self.schedule.rate(step.progress) * group["rate_factor"]
        # Fabric searches its arguments for tensors, and refuses a frozen dataclass.
        loss = objective(lambda: step)
        optimiser.zero_grad()
        fabric.backward(loss)
        if self.schedule.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(objective.parameters(), self.schedule.max_gradient_norm)
        optimiser.step()
        return loss.detach()

    def validate(self, model: nn.Module, device: torch.device, state: State, loss: float) -> bool:
        """Record one validation, keep the weights if they are the best, and say whether to stop."""
        with torch.no_grad():
            metrics = self.task.validate(model.eval(), device)
        record = {"step": state.steps, "seconds": state.seconds, "training_loss": loss}
        record |= {name: float(value) for name, value in metrics.items()}
        lowest = state.records[state.best]["validation_loss"] if state.best >= 0 else math.inf
        state.records.append(record)
        if record["validation_loss"] < (math.inf if self.schedule.keep_last else lowest):
            state.best = len(state.records) - 1
            state.best_weights = {n: t.to("cpu", copy=True) for n, t in model.state_dict().items()}
        stale = len(state.records) - 1 - state.best
        asked = self.on_validation is not None and self.on_validation(record)
        return bool(asked) or math.isnan(loss) or stale >= (self.schedule.patience or math.inf)


def _optimiser(model: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    """A model may scale the rate of some parameters: `rate_factors = {name prefix: factor}`."""
    factors = getattr(model, "rate_factors", {})
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            factor = next((f for prefix, f in factors.items() if name.startswith(prefix)), 1.0)
            decay = schedule.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((factor, decay), []).append(parameter)
    return torch.optim.AdamW(
        [{"params": p, "rate_factor": f, "weight_decay": d} for (f, d), p in groups.items()],
        fused=True,
    )


def _fabric(device: torch.device, devices: int) -> Fabric:
    first = device.index or 0
    return Fabric(
        accelerator=device.type,
        devices=list(range(first, first + devices)) if device.type == "cuda" else devices,
        strategy="ddp" if devices > 1 else "auto",
        # Inside a SLURM or MPI job, Fabric would otherwise take the job's other tasks for peers.
        plugins=[LightningEnvironment()],
    )


def fit(
    model: nn.Module,
    task: Task,
    schedule: Schedule,
    *,
    seed: int = 0,
    device: str | torch.device = "auto",
    devices: int = 1,
    checkpoints: Checkpoints | None = None,
    on_validation: OnValidation | None = None,
    description: str = "Training",
) -> History:
    """Train `model` in place. It ends on `device`, in evaluation mode, with its best weights.

    `devices` GPUs, or CPU processes, each take their share of every batch, so the steps are those
    of one device. With `checkpoints`, the same call resumes from its last validation after a kill.
    """
    target = resolve_device(device)
    gpus = torch.cuda.device_count() - (target.index or 0)
    require_range("--devices", devices, 1, gpus if target.type == "cuda" else 64)
    identity = (schedule, seed, devices, description, *model.state_dict().values())
    path = checkpoints.path(*identity) if checkpoints else None
    run = _Run(task, schedule, seed, path, on_validation, description)
    if devices == 1:
        fabric = _fabric(target, 1)
        with torch.random.fork_rng(devices=[fabric.device] if target.type == "cuda" else []):
            state, resumed_at_step = run.train(fabric, model)
    else:
        # The processes hand their result back as a checkpoint.
        with tempfile.TemporaryDirectory() as scratch:
            run = replace(run, checkpoint=path or Path(scratch) / "state")
            resumed_at_step = State.restore(run.checkpoint, model, None).steps
            work = functools.partial(run.take_part, model.cpu(), target, devices)
            for _ in track([work], f"{description}, on {devices} devices", 1):
                run_together(work, devices, "nccl" if target.type == "cuda" else "gloo")
            state = State.restore(run.checkpoint, model, None)
    if state.best < 0:
        raise InputError(
            "Training gave no finite validation loss. Check the frames for NaN or infinite "
            "values, or lower the learning rate."
        )
    model.load_state_dict(state.best_weights)
    model.to(target).eval()
    best = state.records[state.best]
    return History(tuple(state.records), best, state.steps, state.seconds, resumed_at_step)
