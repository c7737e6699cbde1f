"""The bound from samples with known parameters: stepped sets, or frames with labels."""

import numpy as np
import torch

from scatterscope.bound.features.fixed import Estimate, fit_fixed
from scatterscope.bound.features.learned import add_learned
from scatterscope.bound.information import information_scale
from scatterscope.bound.interval import judge
from scatterscope.bound.result import BoundResult, Picture
from scatterscope.bound.scene import FEWEST_FRAMES
from scatterscope.bound.slopes.regression import SLOW, Regression
from scatterscope.bound.slopes.steps import bend_of, sharpness_of_shift, step_findings
from scatterscope.core.errors import InputError
from scatterscope.scene.design import Design, best_design, candidates
from scatterscope.scene.policy import sample_findings
from scatterscope.scene.samples import Samples
from scatterscope.scene.view import View

MOST_PARAMETERS = 24


def _check(samples: Samples) -> None:
    names = np.array(samples.names)
    for frames in samples.sets:
        if len(frames) < FEWEST_FRAMES:
            raise InputError(
                f"{frames.name}: has {len(frames)} samples, too few for a bound. At least "
                f"{FEWEST_FRAMES} are needed. An array of vectors must be (sample, feature)."
            )
    if len(names) > MOST_PARAMETERS:
        raise InputError(f"There are {len(names)} parameters, and the limit is {MOST_PARAMETERS}.")
    values, vectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(samples.offsets.T)))
    if values[0] < 0.005:
        tied = names[np.abs(vectors[:, 0]) > 0.1]
        raise InputError(
            f"The labels {' and '.join(tied)} vary together (correlation {1 - values[0]:.4f}), so "
            "their effects cannot be told apart. Ask for one of them, or vary them independently."
        )


def _settle(
    samples: Samples, designs: list[Design], device: torch.device
) -> tuple[Regression, Estimate, np.ndarray | None]:
    """Fit with the widest design, then with those that the curvature seen so far calls for."""
    design, sharpness = designs[0], np.zeros(len(samples.names))
    near = design.near(sharpness)
    for _ in range(4):
        experiment = Regression(samples, design, near, device)
        estimate = fit_fixed(experiment)
        if not design.squares:
            return experiment, estimate, sharpness_of_shift(experiment)
        sharpness = design.sharpness(bend_of(estimate))
        design = best_design([other for other in designs if other.squares], sharpness)
        near = design.near(sharpness)
        if design is experiment.design and near.sum() > 0.7 * experiment.near.sum():
            break
    if experiment.correlation_time > SLOW:
        # Wandering residuals may be what the polynomial misses. Closer designs would miss less.
        finer = [
            other for other in designs if other.squares and other.slope_noise > design.slope_noise
        ]
        for other in sorted(finer, key=lambda other: other.slope_noise)[:4]:
            rival = Regression(samples, other, other.near(sharpness), device)
            found, weights = fit_fixed(rival), 1 / information_scale([estimate.fit])
            if found.fit.assured(weights, 3) > estimate.fit.assured(weights, 3):
                experiment, estimate = rival, found
    return experiment, estimate, sharpness


def bound_measured(
    samples: Samples,
    unit: str,
    scale: str,
    *,
    learn: bool = True,
    seed: int = 0,
    device: torch.device,
) -> BoundResult:
    """The bound at offset zero. The samples' offsets are in `unit`, which `scale` spells out."""
    _check(samples)
    spread = np.sqrt((samples.offsets**2).mean(axis=0))
    experiment, estimate, sharpness = _settle(samples, candidates(samples.offsets / spread), device)
    design = experiment.design
    if learn:
        estimate = add_learned(experiment, estimate, seed)
        if estimate.learned_share.max() > 0.5 and design.squares:
            sharpness = design.sharpness(bend_of(estimate))

    kept = np.ones(len(spread)) if sharpness is None else design.kept(sharpness)
    findings = sample_findings(len(design.members), experiment.correlation_time)
    unchecked = sharpness is None and np.diag(estimate.fit.fisher).max() > 1
    findings += step_findings(samples, kept, unchecked)
    doubt, units = np.abs(1 - kept) / 2, spread * np.sqrt(kept)
    verdict = judge(
        estimate.fit, estimate.allowance + doubt, estimate.excess + doubt, samples.names, units
    )
    view = View.whole(samples.sets[0])
    window = view.crop(experiment.window) if samples.image else view
    pictures = {
        "mean_frame": Picture(experiment.mean_frame.reshape(view.shape), view.extent),
        "information": Picture(estimate.information_map.reshape(window.shape), window.extent),
    }
    return BoundResult(
        **verdict.fields(findings),
        parameters=tuple(samples.names),
        unit=unit,
        method="score",
        frames=len(design.members),
        effective_frames=len(design.members) / experiment.correlation_time,
        scale=scale,
        diagnostics=estimate.diagnostics()
        | {"kept_by_steps": kept, "correlation_time": experiment.correlation_time},
        pictures=pictures,
        tables=estimate.tables(samples.names, len(design.members), units),
    )
