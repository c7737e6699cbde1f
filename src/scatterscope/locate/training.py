"""From prepared frames to a trained localiser."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
import torch

from scatterscope.core.devices import resolve_device
from scatterscope.core.digits import number
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.results import DETAIL, Result, plain
from scatterscope.core.units import Scale
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.learn.checkpoints import Checkpoints
from scatterscope.locate.estimator import Recipe, Run, Trained
from scatterscope.locate.examples import MIN_FRAMES, SMALLEST_SIDE, stretches
from scatterscope.locate.exposure import Exposure
from scatterscope.locate.fit.backdrop import mean_background
from scatterscope.locate.labelling import camera_positions
from scatterscope.locate.model import Localiser
from scatterscope.locate.patches import Patches
from scatterscope.locate.presets import DEFAULT, FIT, NETWORK, PRESETS
from scatterscope.locate.wording import listed

if TYPE_CHECKING:
    from scatterscope.learn.loop import History, OnValidation
    from scatterscope.locate.calibrated import CalibratedModel

_NAMES = {FIT: "the response fit", NETWORK: "a network", DEFAULT: "the equivariant network"}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Training(Result):
    """A trained `model` of the `parameters`, each in its own of the `units`, over its `range`.

    `held_out_rms` is the error on frames kept from training. For the paper's networks those are
    shifted copies, on which a network does better than on a target that really moved. For x and y
    of a response fit it is their σ, as the target may have moved. `candidates` has it for each
    estimator that was compared, and `targets` says where each target of a fit sat.
    """

    kind: ClassVar[str] = "localiser"
    title: ClassVar[str] = "Trained estimator"

    arch: str
    unit: str
    parameters: list[str]
    units: list[str | None]
    range: np.ndarray
    held_out_rms: np.ndarray
    trainable_parameters: int
    history: "History | None"
    candidates: Mapping[str, np.ndarray] = field(default_factory=dict)
    targets: list[dict[str, float]] = field(default_factory=list)
    #: Of labelled parameters, for each held-out estimate: parameter, true, error and sigma.
    held_out: pd.DataFrame = field(default_factory=pd.DataFrame, metadata=DETAIL)
    model: "Localiser | CalibratedModel" = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        names, rms = self.parameters, self.held_out_rms
        # The ends of a range need no more digits than its width, but at least those.
        spans = [" to ".join(number(end, np.ptp(ends) / 10) for end in ends) for ends in self.range]
        rows = [
            ("Expected error in one frame", f"{listed(names, rms, self.units)}, rms."),
            ("Valid from", listed(names, spans, self.units)),
            ("Trained on", f"{self.preparation['frames']:,} frames"),
            *[("Targets", f"{len(self.targets)}")] * (len(self.targets) > 1),
            ("Estimator", _NAMES.get(self.arch, self.arch)),
        ]
        for name, other in self.candidates.items():
            if name != self.arch:
                errs = f"{_NAMES.get(name, name)}, which errs by {listed(names, other, self.units)}"
                ahead = np.mean(np.log(other / rms[: len(other)])) < 0
                rows.append(("Also tried", errs + ": too small a gain to rely on" * bool(ahead)))
        if self.parameters[-2:] == ["x", "y"] and self.units[-1] == self.unit:
            rows.append(("Scale", str(self.model.scale)))
        if history := self.history:
            resumed = f", resumed at {history.resumed_at_step:,}" * (history.resumed_at_step > 0)
            steps = f"{history.steps:,} steps in {history.seconds:.0f} s{resumed}"
            rows.append(("Training", f"{self.trainable_parameters:,} weights, {steps}"))
        return rows


def require_trainable(frames: PreparedFrames, fewest: int, side: int, remedy: str = "") -> None:
    """Refuse fewer frames than `fewest`, smaller ones than `side`, and copies of one frame."""
    if len(frames) < fewest:
        raise InputError(
            f"{frames.name}: {len(frames)} frames are too few to train on. Record at least "
            f"{fewest}; thousands come closer to the bound."
        )
    if min(frames.shape[1:]) < side:
        raise InputError(
            f"{frames.name}: prepared frames of {frames.shape[1]}×{frames.shape[2]} are too small "
            f"to shift a target in. At least {side}×{side} are needed: bin less, or widen "
            f"--region.{remedy}"
        )
    if not np.ptp(np.concatenate([frames.read(0, 3), frames.read(-3)]), axis=0).any():
        raise InputError(
            f"{frames.name}: the frames are all the same, so they show no noise to learn from. "
            "Give the single frames of a recording, not copies of one."
        )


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
    on_validation: "OnValidation | None" = None,
) -> Training:
    """Train on a target at rest, or at `positions`: (frame, 2) unbinned pixels on camera axes.

    With `check_positions`, those are first compared with the frames, and converted if need be.
    """
    scale, target = scale or Scale(), resolve_device(device)
    require_trainable(frames, MIN_FRAMES, SMALLEST_SIDE)
    notes: tuple[Finding, ...] = ()
    if check_positions and positions is not None:
        positions, notes = camera_positions(frames, positions, recipe.whole_scene)
    fit = Run(seed, target, devices, checkpoints, on_validation)
    trained: Trained = PRESETS[recipe.arch].train(frames, positions, recipe, fit, seed)
    estimator, length = trained.estimator.to(target).eval(), frames.bin * scale.per_pixel
    record, exposure = frames.describe(), None
    if estimator.needs_usual_exposure:
        exposure = Exposure.of(stretches(frames, 400)[1], mean_background(frames))
    model = Localiser(
        recipe.arch, estimator, frames.preparation, scale, record, Patches.of(frames), exposure
    )
    return Training(
        arch=recipe.arch,
        unit=scale.unit,
        parameters=["x", "y"],
        units=[scale.unit] * 2,
        range=np.array(trained.limits) * length,
        held_out_rms=trained.errors.square().mean(0).sqrt().double().cpu().numpy() * length,
        trainable_parameters=trained.parameters,
        history=trained.history,
        model=model,
        findings=(*frames.findings, *notes, *trained.findings),
        preparation=frames.describe(),
        settings=plain(recipe) | {"hyperparameters": recipe.values, "scale": scale},
        seed=seed,
    )
