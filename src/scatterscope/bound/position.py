"""The bound on the position of a target at rest, by the score method."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from scatterscope.bound.features.fixed import Estimate, fit_fixed
from scatterscope.bound.features.learned import add_learned
from scatterscope.bound.information import Fit
from scatterscope.bound.interval import Verdict, judge
from scatterscope.bound.result import BoundResult, Picture
from scatterscope.bound.scene import NO_BOUND, Scene
from scatterscope.bound.slopes.at_rest import AtRest
from scatterscope.bound.slopes.trust import MOST_STATIC
from scatterscope.core.findings import Finding
from scatterscope.core.units import Scale
from scatterscope.scene.policy import sample_findings
from scatterscope.stats.blocks import BLOCKS

NAMES = ("x", "y")


def _drift(experiment: AtRest, fixed: Estimate, unit: float) -> pd.DataFrame:
    """The fixed features' estimate of the position, averaged over stretches of the recording."""
    fit, series, view = fixed.fit, fixed.collected.series, experiment.view
    assert series is not None
    middles = (np.arange(len(series)) + 0.5) / len(series)
    path = series @ fit.weights @ np.linalg.pinv(fit.fisher)
    path += view.offsets[(middles * BLOCKS).astype(int), ::-1]
    x, y = (path - path.mean(axis=0)).T * unit
    frame = view.frames.index[(middles * len(view)).astype(int)]
    return pd.DataFrame({"frame": frame, "x": x, "y": y})


def _drift_findings(
    path: pd.DataFrame, verdict: Verdict, experiment: AtRest, unit: str
) -> list[Finding]:
    stretch = len(experiment.view) / len(path) / experiment.correlation_time
    moved = [
        name
        for name, crb in zip(NAMES, verdict.crb, strict=True)
        if crb and path[name].std() > crb * max(0.25, 2.5 / np.sqrt(stretch))
    ]
    if not moved:
        return []
    travel = " and ".join(f"{np.ptp(path[name]):.2g} {unit} in {name}" for name in moved)
    consequence = (
        f"Changes slower than about {experiment.segment} frames were left out of the noise, so an "
        "estimator reaches the bound only about the target's current position."
        if experiment.segment
        else "The frames are too few to tell that from noise, so it is part of the bound, which "
        "would be lower for a steady target."
    )
    return [
        Finding(
            "drift",
            f"The target drifts by {travel}. {consequence} Steady the bench, or record faster.",
        )
    ]


def _static_share(fit: Fit) -> float:
    static = np.trace(fit.static)
    return float(static / (static + max(np.trace(fit.fisher), 3 * fit.error().sum(), 1e-300)))


def bound_at_rest(
    scene: Scene, scale: Scale, *, learn: bool = True, seed: int = 0, device: torch.device
) -> BoundResult:
    """The bound on x and y from an examined scene."""
    view, brightness = scene.frames.view, scene.frames.survey.brightness
    if scene.background is not None:
        brightness = brightness - scene.background.survey.brightness
    pictures = {"mean_frame": Picture(brightness[:: view.stride, :: view.stride], view.extent)}

    def result(
        verdict: Verdict, correlation_time: float, findings: Sequence[Finding], **more: Any
    ) -> BoundResult:
        return BoundResult(
            **verdict.fields([*findings, *sample_findings(len(view), correlation_time)]),
            parameters=NAMES,
            unit=scale.unit,
            method="score",
            frames=len(view),
            effective_frames=len(view) / correlation_time,
            scale=str(scale),
            pictures=pictures,
            **more,
        )

    if scene.target is None:
        everything = slice(0, view.shape[0]), slice(0, view.shape[1])
        return result(Verdict.none(2, scene.findings), scene.correlation_time(everything), [])
    experiment, unit = AtRest(scene, scene.target, device), view.pitch * scale.per_pixel
    fixed = fit_fixed(experiment)
    static, findings = _static_share(fixed.fit), list(scene.findings)
    if static > MOST_STATIC:
        refusal = Finding("static_background", NO_BOUND["static_background"])
        return result(Verdict.none(2, [refusal]), experiment.correlation_time, [])
    if static > 0.03:
        message = (
            f"About {static:.0%} of the apparent information looks like static background, as the "
            "pattern around the target has that much. It was taken off, and the interval widened. "
            "To do better, give frames without the target as --background."
        )
        findings.append(Finding("static_background", message))

    estimate = add_learned(experiment, fixed, seed) if learn else fixed
    units = np.full(2, unit)
    # What was left out on purpose: a baseline that may be halo, and the network's features.
    unseen = 0 if scene.background else scene.shares.baseline
    unseen += 0 if scene.shares.learnable else 0.1
    # On a static pattern, what the finest features add may as well be what is left of the pattern.
    excess = estimate.excess + (0 if experiment.moving.interplay is None else estimate.allowance)
    verdict = judge(estimate.fit, estimate.allowance + unseen, excess, NAMES, units)
    tables = estimate.tables(NAMES, len(view), units)
    if estimate.learned_share.max() < 0.5:
        pictures["information"] = Picture(estimate.information_map, experiment.view.extent)
        tables["drift"] = _drift(experiment, fixed, unit)
        findings += _drift_findings(tables["drift"], verdict, experiment, scale.unit)
    diagnostics = estimate.diagnostics() | {
        "correlation_time": experiment.correlation_time,
        "drift_frames": experiment.segment,
        "static_share": static,
        "binning_phases": view.stride**2,
    }
    return result(
        verdict, experiment.correlation_time, findings, diagnostics=diagnostics, tables=tables
    )
