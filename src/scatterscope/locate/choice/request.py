"""What is asked of a training, and how its estimator becomes a model and a result."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from scatterscope.core.findings import Finding
from scatterscope.core.results import plain
from scatterscope.core.units import Scale
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.locate.calibrated import CalibratedModel
from scatterscope.locate.estimator import Recipe, Run
from scatterscope.locate.fit.fitter import Fitter
from scatterscope.locate.fit.recordings import statics_of
from scatterscope.locate.fit.training import Statics, TrainedFit
from scatterscope.locate.patches import Patches
from scatterscope.locate.presets import FIT
from scatterscope.locate.readings import Coverage, Regression
from scatterscope.locate.training import Training, train

if TYPE_CHECKING:
    from scatterscope.learn.loop import History

#: A fit whose errors are within this factor of Fisher's has independent noise of the law's form.
_AS_FISHER = 1.15
#: Noise whose deviation is at least this share of the light carries information of its own.
_SPECKLE = 0.15
#: A network must err this much less than the fit, and at rest the fit than the network.
CLEARLY = 0.9


@dataclass(frozen=True, eq=False)
class Request:
    """What is asked of screened `frames`. `method` is AUTO, FIT or a preset's name."""

    frames: PreparedFrames
    method: str
    recipe: Recipe
    scale: Scale
    run: Run

    @cached_property
    def statics(self) -> Statics:
        return statics_of(self.frames, self.run.target)

    def network(self, positions: np.ndarray | None) -> Training:
        """The recipe's network of a position."""
        return train(
            self.frames,
            self.recipe,
            positions=positions,
            check_positions=True,
            scale=self.scale,
            **vars(self.run),
        )


def near_the_bound(trained: TrainedFit) -> bool:
    """Whether the fit is the likelihood's maximum, so that no network could do better."""
    response, precision = trained.fitter.response, trained.fitter.precision
    return bool(precision.scale.max() < _AS_FISHER and response.law.speckle < _SPECKLE**2)


def stray_findings(frames: PreparedFrames, stray: np.ndarray) -> list[Finding]:
    numbers = ", ".join(map(str, frames.index[stray][:8])) + ", …" * bool(stray.sum() > 8)
    message = (
        f"{stray.sum():,} frames of {frames.name} do not fit the others, or their labels: "
        f"{numbers}. They were left out."
    )
    return [Finding("stray_frames", message)] * bool(stray.any())


def left_out(frames: PreparedFrames, trained: TrainedFit) -> list[Finding]:
    message = (
        f"{trained.faint:,} of the targets are far fainter than the rest, and too near the noise "
        "to be measured throughout. They were left out. For those, keep one alone with --region."
    )
    return stray_findings(frames, trained.stray) + [Finding("faint_targets", message)] * bool(
        trained.faint
    )


def calibrated_result(
    request: Request,
    estimator: Fitter | Regression,
    labels: np.ndarray,
    units: Mapping[str, str | None],
    rms: np.ndarray,
    findings: Sequence[Finding],
    history: "History | None" = None,
    arch: str = FIT,
) -> Training:
    frames = request.frames
    coverage, length = Coverage.of(labels), frames.bin * request.scale.per_pixel
    model = CalibratedModel(
        arch,
        estimator,
        tuple(units),
        tuple(units.values()),
        coverage,
        frames.preparation,
        request.scale,
        frames.describe(),
        Patches.of(frames),
    )
    limits, rms = np.column_stack([coverage.low, coverage.high]), rms[: len(model.columns)].copy()
    if isinstance(estimator, Fitter) and len(model.columns) > len(units):
        centre = estimator.response.centres.mean(axis=0)[:, None]
        edges = np.column_stack([[0, 0], frames.shape[:0:-1]]) - 0.5 - centre
        spans = edges.clip(-estimator.reach, estimator.reach) + estimator.readout[-2:, -1:]
        limits, rms[len(units) :] = np.vstack([limits, spans * length]), rms[len(units) :] * length
    if isinstance(estimator, Fitter) and estimator.response.vignetting is not None:
        message = (
            f"The background's light falls by {np.ptp(estimator.response.vignetting):.0%} towards "
            "the edges. That was taken for vignetting, which also dims the target, and allowed for."
        )
        findings = [*findings, Finding("vignetting", message)]
    return Training(
        arch=arch,
        unit=request.scale.unit,
        parameters=list(model.columns),
        units=list(model.columns.values()),
        targets=[{"x0": x, "y0": y} for x, y in model.places.tolist()],
        range=limits,
        held_out_rms=rms,
        trainable_parameters=estimator.size,
        model=model,
        findings=(*frames.findings, *findings),
        preparation=frames.describe(),
        settings=plain(request.recipe) | {"arch": request.method, "scale": request.scale},
        seed=request.run.seed,
        history=history,
    )


def with_range(request: Request, fitter: Fitter) -> Fitter:
    reach = request.recipe.range
    return (
        fitter if reach is None else dataclasses.replace(fitter, reach=reach / request.frames.bin)
    )


def root_mean_square(errors: np.ndarray) -> np.ndarray:
    return np.sqrt((errors**2).mean(axis=0))
