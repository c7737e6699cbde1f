"""The bound on the position of each target in frames without labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from scatterscope.bound.choice import needs_features, surer
from scatterscope.bound.features.fixed import fit_fixed
from scatterscope.bound.features.learned import add_learned
from scatterscope.bound.features.trial import try_features
from scatterscope.bound.information import Fit, Information
from scatterscope.bound.interval import Verdict, judge
from scatterscope.bound.motion import TargetFit, fit_target
from scatterscope.bound.result import BoundResult, Picture, TargetBound
from scatterscope.bound.slopes.at_rest import AtRest
from scatterscope.core.digits import unit_symbol
from scatterscope.core.findings import Finding
from scatterscope.core.progress import track
from scatterscope.core.units import Scale
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene import policy
from scatterscope.scene.at_rest import Scene, scenes_to_shift
from scatterscope.scene.shares import MOST_STATIC, SHARPEST
from scatterscope.scene.view import View
from scatterscope.stats.correlation import revival

NAMES = ("x", "y")
#: Where the network cannot be used, it might have found this share of J.
UNLEARNED = 0.1
#: Structure with less than this share of the strongest target's squared slope is dust.
FAINTEST = 0.002


@dataclass(frozen=True, eq=False)
class _Bounded:
    """One target's result. `unit` is the length of a pixel of its `view`."""

    scene: Scene
    fitted: TargetFit
    information: Information
    view: View
    unit: float
    verdict: Verdict
    findings: list[Finding]

    @property
    def motion(self) -> tuple[float, float] | None:
        motion = self.fitted.motion
        if motion is None or not any(self.verdict.crb):
            return None
        x, y = (motion * self.unit * np.array(self.verdict.crb, bool)).tolist()
        return x, y

    @property
    def with_motion(self) -> tuple[float | None, ...]:
        moved = self.fitted.drift if self.fitted.motion is None else self.fitted.motion
        pairs = zip(self.verdict.crb, moved * self.unit, strict=True)
        return tuple(crb and float(np.hypot(crb, motion)) for crb, motion in pairs)


def _static_share(fit: Fit) -> float:
    static = np.trace(fit.static)
    return float(static / (static + max(np.trace(fit.fisher), 3 * fit.error().sum(), 1e-300)))


def _with_features(
    fitted: TargetFit, learn: bool, seed: int, device: torch.device
) -> tuple[Information, View]:
    """The matched filters' information or, if they surely find more, that of the features."""
    scene, matched, noise = fitted.track.scene, fitted.information, fitted.noise
    assert scene.target is not None
    unused = len(fitted.track.index) < len(scene.frames.view) / 2
    if not needs_features(
        matched, fitted.hidden, fitted.correlated, unused, scene.target.channel > 0
    ):
        return matched, fitted.track.view
    # The features take fast motion for noise, and their stencil needs a well sampled target.
    steady = (fitted.jitter**2 * np.diag(matched.fit.fisher)).max() < 0.3
    sampled = scene.shares.sharp <= SHARPEST or scene.target.steepness is None
    matched = matched.widened(min(fitted.hidden, 0.3))
    if not (steady and sampled and AtRest.accepts(scene, scene.target)):
        return matched, fitted.track.view
    experiment = AtRest(scene, scene.target, noise.correlation_time, device)
    # In a long recording, a trial on a few frames spares the rest the modes that hold nothing.
    is_long = experiment.count("all") > 4 * experiment.count("train")
    trial = try_features(experiment, experiment.modes, learn) if is_long else None
    estimate = fit_fixed(experiment, trial.enough if trial else None)
    # On a static pattern, what the finest features add may as well be what is left of the pattern.
    doubted = 0 if experiment.moving.interplay is None else estimate.allowance
    if learn and _static_share(estimate.fit) <= MOST_STATIC:
        estimate = add_learned(experiment, estimate, seed, trial)
    if experiment.moving.interplay is not None and estimate.learned_share is not None:
        doubted = doubted + estimate.learned_share
    excess = fitted.pattern_doubt + doubted
    found = surer(matched, estimate.widened(0 if experiment.learnable else UNLEARNED, excess))
    return found, experiment.view if found.learned_share is not None else fitted.track.view


def _motion_findings(bounded: _Bounded, unit: str) -> list[Finding]:
    fitted, crb = bounded.fitted, np.array(bounded.verdict.crb, float)

    def sizes(lengths: np.ndarray) -> str:
        named = zip(NAMES, lengths * bounded.unit, crb, strict=True)
        return " and ".join(
            f"{size:.2g} {unit} in {name}" for name, size, c in named if size > c / 4
        )

    findings = []
    if fitted.motion is None and any(bounded.verdict.crb):
        message = (
            "The target spans few grains of noise, so its own motion cannot be told from noise. "
            "Any vibration is part of the bound, which would then be lower for a steady target."
        )
        findings.append(Finding("motion_unresolved", message))
    elif fitted.motion is not None and sizes(fitted.jitter) and (moved := sizes(fitted.motion)):
        message = (
            f"The target moves by {moved} (rms). The bound is for its position in each frame. "
            "Against its mean position, errors cannot beat the bound with that motion."
        )
        findings.append(Finding("moving_target", message))
    if drift := sizes(fitted.drift):
        message = (
            f"The target drifts slowly, by {drift} (rms). That was left out of the noise, "
            "so an estimator reaches the bound only about the target's current position."
        )
        findings.append(Finding("drift", message))
    return findings


def _brightness_findings(fitted: TargetFit) -> list[Finding]:
    unknowns, frames = fitted.noise.unknowns, len(fitted.path) / fitted.noise.correlation_time
    # The bound goes with the root of the light or faster, so this moves it by 10% or more.
    if unknowns is None or (spread := np.sqrt(unknowns.flicker(frames)[0, 0])) < 0.2:
        return []
    message = (
        f"The target's brightness varies by {spread:.0%} (rms), as when it bleaches. The bound is "
        "for its mean brightness: brighter frames allow more, and dimmer ones less."
    )
    return [Finding("brightness_varies", message)]


def _bound(
    fitted: TargetFit, scale: Scale, learn: bool, seed: int, device: torch.device
) -> _Bounded:
    scene = fitted.track.scene
    found, view = _with_features(fitted, learn, seed, device)
    unit, static = view.pitch * scale.per_pixel, _static_share(found.fit)
    findings = list(scene.findings)
    lit = scene.background is not None and scene.background.lit
    halo = 0 if lit else min(scene.shares.baseline, MOST_STATIC)
    # Where two targets overlap, the pixels of each hold some of the other's slope.
    wide = found.widened(halo + 0.7 * scene.shares.overlap, 0.25 * scene.shares.overlap)
    verdict = judge(wide.fit, wide.allowance, wide.excess, NAMES, np.full(2, unit))
    # A pattern that leaves one direction without a bound leaves the other to chance.
    if static > MOST_STATIC or (static > MOST_STATIC / 3 and not all(verdict.crb)):
        verdict, findings = (
            Verdict.none(2, [policy.refusal("static_background", scene.background)]),
            [],
        )
    elif static > policy.TRIFLE:
        message = (
            f"About {static:.0%} of the apparent information looks like static background, as the "
            "pattern around the target has that much. It was taken off, and the interval widened. "
            f"To do better, {policy.background_remedy(scene.background)}."
        )
        findings.append(Finding("static_background", message))
    findings += _brightness_findings(fitted)
    findings += policy.misfit_findings(view.frames, fitted.misfits, labelled=False)
    return _Bounded(scene, fitted, found, view, unit, verdict, findings)


def _several(targets: list[_Bounded], unit: str) -> Finding:
    together = np.sqrt(np.diag(np.linalg.pinv(sum(target.verdict.fisher for target in targets))))
    x, y = targets[0].scene.place
    message = (
        f"The frames show {len(targets)} targets, each with its own bound. "
        f"The bound above is that of the strongest, at x = {x:.0f}, y = {y:.0f}. If all move as "
        f"one, it is {together[0]:.3g} {unit} in x and {together[1]:.3g} {unit} in y: "
        "--whole-scene chooses that."
    )
    if targets[0].scene.background is None:
        message += " Only a --background tells a static structure from a target."
    return Finding("several_targets", message)


def _path_table(best: _Bounded) -> pd.DataFrame:
    """The estimated position, averaged over stretches of the recording."""
    path, numbers = best.fitted.path, best.view.frames.index[best.fitted.track.index]
    stretches = np.array_split(np.arange(len(path)), min(len(path), 60))
    x, y = np.array([path[own].mean(axis=0) - path.mean(axis=0) for own in stretches]).T * best.unit
    return pd.DataFrame(
        {"frame": [numbers[own[len(own) // 2]] for own in stretches], "x": x, "y": y}
    )


def bound_position(
    frames: PreparedFrames,
    scale: Scale,
    *,
    whole_scene: bool = False,
    learn: bool = True,
    seed: int = 0,
    device: torch.device,
) -> BoundResult:
    """The bound on x and y of the strongest target in `frames`, and of every other."""
    scenes, fits = scenes_to_shift(frames, whole_scene, device), []
    for scene in track([s for s in scenes if s.target is not None], "Fitting targets", len(scenes)):
        fits.append(fit_target(scene))
        noise, own = fits[-1].noise, scene.frames.view.frames
        if len(fits) == 1 and (period := revival(noise.series, noise.fitted.times)):
            kept = frames.index <= own.index[own.times < period][-1]
            once = frames.only(kept, [policy.repeat_finding(frames, period)])
            options: dict[str, Any] = {"whole_scene": whole_scene, "learn": learn, "seed": seed}
            return bound_position(once, scale, device=device, **options)
    least = FAINTEST * max((fitted.track.strength for fitted in fits), default=0)
    bounded = [_bound(f, scale, learn, seed, device) for f in fits if f.track.strength >= least]
    bounded.sort(
        key=lambda target: (any(target.verdict.crb), target.fitted.track.strength), reverse=True
    )
    targets = [target for target in bounded if any(target.verdict.crb)]
    scene = bounded[0].scene if bounded else scenes[0]
    view = scene.frames.view
    fields: dict[str, Any] = {
        "parameters": NAMES,
        "units": (scale.unit,) * 2,
        "method": "score",
        "scale": str(scale),
        "pictures": {
            "mean_frame": Picture(scene.light()[:: view.stride, :: view.stride], view.extent)
        },
    }
    if not bounded:
        verdict = Verdict.none(2, [*scene.findings, *view.frames.findings])
        return BoundResult(
            **verdict.fields(), frames=len(view), effective_frames=len(view), **fields
        )

    best = bounded[0]
    found, correlation_time = best.information, best.fitted.noise.correlation_time
    count = len(view) - len(best.fitted.misfits)
    findings = [_several(targets, unit_symbol(scale.unit))] if len(targets) > 1 else []
    findings += [*best.findings, *_motion_findings(best, unit_symbol(scale.unit))]
    findings += policy.sample_findings(count, correlation_time, found.is_rough())
    tables = found.tables(NAMES, count, np.full(2, best.unit))
    if found.learned_share is None or found.learned_share.max() < 0.5:
        fields["pictures"]["information"] = Picture(found.information_map, best.view.extent)
        tables["drift"] = _path_table(best)
    diagnostics = found.diagnostics() | {
        "correlation_time": correlation_time,
        "static_share": _static_share(found.fit),
        "binning_phases": view.stride**2,
    }
    return BoundResult(
        **best.verdict.fields([*findings, *view.frames.findings]),
        **fields,
        motion=best.motion,
        crb_with_motion=best.with_motion,
        targets=tuple(
            TargetBound(*t.scene.place, t.verdict.crb, t.verdict.crb_interval, t.motion)
            for t in targets
        ),
        frames=count,
        effective_frames=count / correlation_time,
        diagnostics=diagnostics,
        tables=tables,
    )
