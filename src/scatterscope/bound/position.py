"""The bound on the position of a target at rest, by the score method."""

import numpy as np
import pandas as pd
import torch

from scatterscope.bound.at_rest import AtRest
from scatterscope.bound.result import BoundResult, Picture
from scatterscope.bound.scene import NO_BOUND, Scene
from scatterscope.bound.score import Estimate, add_learned, fit_fixed
from scatterscope.bound.timing import BLOCKS, sample_findings
from scatterscope.bound.trust import MOST_STATIC
from scatterscope.bound.verdict import Verdict, judge
from scatterscope.core.findings import Finding
from scatterscope.core.units import Scale

NAMES = ("x", "y")


def _drift(experiment: AtRest, estimate: Estimate, unit: float) -> pd.DataFrame:
    """The fixed features' estimate of the position, averaged over stretches of the recording."""
    fit, series = estimate.fit, np.array(experiment.feature_series)
    scores = (series - series.mean(axis=0))[:, : fit.size] @ fit.weights[: fit.size]
    middles = (np.arange(len(series)) + 0.5) / len(series)
    path = (
        scores @ np.linalg.pinv(fit.fisher)
        + experiment.view.offsets[(middles * BLOCKS).astype(int), ::-1]
    )
    x, y = (path - path.mean(axis=0)).T * unit
    frames = experiment.view.frames
    return pd.DataFrame(
        {"frame": frames.index[(middles * len(frames)).astype(int)], "x": x, "y": y}
    )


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


def bound_at_rest(
    scene: Scene, scale: Scale, *, learn: bool = True, seed: int = 0, device: torch.device
) -> BoundResult:
    """The bound on x and y from an examined scene."""
    view, findings = scene.frames.view, list(scene.findings)
    brightness = scene.frames.survey.brightness[:: view.stride, :: view.stride]
    pictures, tables, diagnostics = {"mean_frame": Picture(brightness, view.extent)}, {}, {}
    verdict, effective = Verdict.none(2, []), float(len(view))
    if scene.target is not None:
        experiment, unit = AtRest(scene, scene.target, device), view.pitch * scale.per_pixel
        effective /= experiment.correlation_time
        estimate = fixed = fit_fixed(experiment)
        counted = np.trace(fixed.fit.fisher).clip(min=0)
        static = np.trace(fixed.fit.static) / (counted + np.trace(fixed.fit.static) + 1e-300)
        if static > MOST_STATIC and np.trace(fixed.fit.static) > 1e-3:
            findings = [Finding("static_background", NO_BOUND["static_background"])]
        else:
            estimate = add_learned(experiment, fixed, seed) if learn else fixed
            units = np.full(2, unit)
            verdict = judge(estimate.fit, estimate.allowance, estimate.excess, NAMES, units)
            tables = estimate.tables(NAMES, len(view), units)
            if estimate.learned_share.max() < 0.5:
                tables["drift"] = _drift(experiment, fixed, unit)
                findings += _drift_findings(tables["drift"], verdict, experiment, scale.unit)
            if static > 0.03:
                message = (
                    f"About {static:.0%} of the apparent information looks like static background, "
                    "as the pattern around the target has that much. It was taken off, and the "
                    "interval widened. To do better, give frames without the target as --background."
                )
                findings.append(Finding("static_background", message))
            findings += sample_findings(len(view), experiment.correlation_time)
            pictures["information"] = Picture(estimate.information_map, experiment.view.extent)
            diagnostics = estimate.diagnostics() | {
                "correlation_time": experiment.correlation_time,
                "drift_frames": experiment.segment,
                "static_share": static,
                "binning_phases": view.stride**2,
            }
    return BoundResult(
        **vars(verdict) | {"findings": (*verdict.findings, *findings)},
        parameters=NAMES,
        unit=scale.unit,
        method="score",
        frames=len(view),
        effective_frames=effective,
        scale=str(scale),
        diagnostics=diagnostics,
        pictures=pictures,
        tables=tables,
    )
