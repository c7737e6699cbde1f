"""From prepared frames to a trained localiser."""

import functools
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch

from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.results import DETAIL, Result, plain
from scatterscope.core.units import Scale
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.learn import loop
from scatterscope.learn.checkpoints import Checkpoints
from scatterscope.locate.equivariant.training import train_equivariant
from scatterscope.locate.estimator import Recipe
from scatterscope.locate.examples import MIN_FRAMES
from scatterscope.locate.labelling import camera_positions
from scatterscope.locate.model import Localiser
from scatterscope.locate.paper.classical import METHODS
from scatterscope.locate.paper.estimators import train_classical, train_network
from scatterscope.locate.presets import DEFAULT, PRESETS


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Training(Result):
    """A trained `model`. `range` is its [low, high] along x and y.

    `held_out_rms` is the error on frames kept from training. For the paper's networks those are
    shifted copies, on which a network does better than on a target that really moved.
    """

    kind: ClassVar[str] = "localiser"
    title: ClassVar[str] = "Localiser"

    arch: str
    unit: str
    range: np.ndarray
    held_out_rms: np.ndarray
    trainable_parameters: int
    history: loop.History | None
    model: Localiser = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        spans = ", ".join(
            f"{axis} {low:+.3g} to {high:+.3g}"
            for axis, (low, high) in zip("xy", self.range, strict=True)
        )
        rows = [
            ("Estimator", f"{self.arch}, {self.trainable_parameters:,} trainable parameters"),
            ("Frames", f"{self.preparation['frames']:,}"),
            ("Range", f"{spans} {self.unit}"),
            ("Held-out rms", "x {:.3g}, y {:.3g} ".format(*self.held_out_rms) + self.unit),
            ("Scale", str(self.model.scale)),
        ]
        if history := self.history:
            resumed = f", resumed at {history.resumed_at_step:,}" * (history.resumed_at_step > 0)
            rows.append(
                ("Training", f"{history.steps:,} steps in {history.seconds:.0f} s{resumed}")
            )
        return rows


def train(
    frames: PreparedFrames,
    recipe: Recipe,
    *,
    positions: np.ndarray | None = None,
    check_positions: bool = False,
    scale: Scale | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    devices: int = 1,
    checkpoints: Checkpoints | None = None,
    on_validation: loop.OnValidation | None = None,
) -> Training:
    """Train on a target at rest, or at `positions`: (frame, 2) unbinned pixels on camera axes.

    With `check_positions`, those are first compared with the frames, and converted if need be.
    """
    scale, target = scale or Scale(), resolve_device(device)
    if len(frames) < MIN_FRAMES:
        raise InputError(
            f"{frames.name}: {len(frames)} frames are too few to train on. Record at least "
            f"{MIN_FRAMES}; thousands come closer to the bound."
        )
    if min(frames.shape[1:]) < 10:
        raise InputError(
            "{}: prepared frames of {}×{} are too small to shift a target in. At least 10×10 are "
            "needed: bin less, or widen --region.".format(frames.name, *frames.shape[1:])
        )
    if not np.ptp(np.concatenate([frames.read(0, 3), frames.read(-3)]), axis=0).any():
        raise InputError(
            f"{frames.name}: the frames are all the same, so they show no noise to learn from. "
            "Give the single frames of a recording, not copies of one."
        )
    notes: tuple[Finding, ...] = ()
    if check_positions and positions is not None:
        positions, notes = camera_positions(frames, positions, recipe.whole_scene)
    fit = functools.partial(
        loop.fit,
        seed=seed,
        device=target,
        devices=devices,
        checkpoints=checkpoints,
        on_validation=on_validation,
    )
    family = PRESETS[recipe.arch].family
    if family == DEFAULT:
        trained = train_equivariant(frames, positions, recipe, fit, seed)
    elif family in METHODS:
        trained = train_classical(frames, positions, family)
    else:
        trained = train_network(frames, positions, recipe, fit, seed)
    estimator, length = trained.estimator.to(target).eval(), frames.bin * scale.per_pixel
    return Training(
        arch=recipe.arch,
        unit=scale.unit,
        range=np.array(trained.limits) * length,
        held_out_rms=trained.errors.square().mean(0).sqrt().double().numpy() * length,
        trainable_parameters=trained.parameters,
        history=trained.history,
        model=Localiser(recipe.arch, estimator, frames.preparation, scale, frames.describe()),
        findings=(*frames.findings, *notes, *trained.findings),
        preparation=frames.describe(),
        settings=plain(recipe) | {"hyperparameters": recipe.values, "scale": scale},
        seed=seed,
    )
