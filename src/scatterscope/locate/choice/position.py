"""The model of a position: the response fit in photon noise, and the network in speckle."""

import dataclasses

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.locate.choice.request import (
    CLEARLY,
    Request,
    calibrated_result,
    left_out,
    near_the_bound,
    root_mean_square,
    with_range,
)
from scatterscope.locate.examples import MIN_FRAMES, SMALLEST_SIDE
from scatterscope.locate.fit.recordings import (
    fit_at_rest,
    fit_travelling,
)
from scatterscope.locate.fit.training import TrainedFit
from scatterscope.locate.labelling import converted
from scatterscope.locate.presets import AUTO, FIT
from scatterscope.locate.response import Affine
from scatterscope.locate.training import Training, require_trainable
from scatterscope.locate.wording import listed, recentred
from scatterscope.scene.at_rest import find_scenes
from scatterscope.scene.unknowns import SMALLEST_IMAGE

FEWEST_AT_REST = 20
#: A target that is fainter than this many σ is better found by a posterior than by its peak.
_FAINT = 12
#: From this many σ on, no peak of independent noise outdoes the target. If that vibrates, the fit
#: is then the better, since a network must learn from positions that it has guessed.
_UNRIVALLED = 7


def _position_fit(
    request: Request, positions: np.ndarray | None
) -> tuple[TrainedFit | None, list[Finding], bool]:
    """The fit of a position, what to say of it, and whether its target suits it."""
    frames = request.frames
    if positions is not None and np.ptp(positions, axis=0).any():
        moving = np.ptp(positions, axis=0) > 0
        if (
            trained := fit_travelling(frames, positions[:, moving], request.statics)
        ) is None or trained.fitter.response.parameters:
            return None, [], False
        affine = Affine.fit(trained.values[:, -2:] * frames.bin, positions[trained.rows])
        readout = np.column_stack([np.eye(2), -affine.offset / frames.bin])
        fitter = dataclasses.replace(trained.fitter, readout=readout)
        trained = dataclasses.replace(trained, fitter=fitter, sigma=trained.sigma[:, -2:])
        return trained, list(converted(affine)), frames.bin == 1
    scenes = find_scenes(frames, request.recipe.whole_scene, request.run.target)
    seen = [scene for scene in scenes if scene.target and not scene.target.channel]
    if not seen:
        return None, list(scenes[0].findings), False
    trained, findings = fit_at_rest(frames, seen, request.statics), []
    trained = dataclasses.replace(trained, faint=trained.faint + len(scenes) - len(seen))
    if positions is not None:
        readout = np.column_stack([np.eye(2), positions[0] / frames.bin])
        trained = dataclasses.replace(
            trained, fitter=dataclasses.replace(trained.fitter, readout=readout)
        )
    motion = np.sqrt(
        (np.nanvar(trained.shifts, axis=0) - (trained.sigma**2).mean(axis=0)).clip(min=0)
    )
    if (motion > np.median(trained.sigma, axis=0)).any():
        moves = listed(
            "xy", motion * frames.bin * request.scale.per_pixel, [request.scale.unit] * 2
        )
        findings.append(recentred(trained.shifts[np.isfinite(trained.shifts).all(axis=1)], moves))
    if sharp := seen[0].too_sharp() or seen[0].frames.view.stride > 1:
        message = (
            "The target's image changes within about a pixel, so errors may depend on its place "
            "within one, by more than σ. "
        ) + (
            "Bin less, or magnify more."
            if frames.bin > 1
            else "Magnify more, or use smaller pixels."
        )
        findings.append(Finding("undersampled", message))
    return trained, findings, not sharp


def train_position(request: Request, positions: np.ndarray | None) -> Training:
    """A model of where the targets are. Any `positions` are labels in unbinned pixels."""
    frames = request.frames
    require_trainable(frames, FEWEST_AT_REST, SMALLEST_IMAGE, " With a scan, give --parameter.")
    trained, findings, suits = _position_fit(request, positions)
    can_learn = (
        request.method == AUTO
        and len(frames) >= MIN_FRAMES
        and min(frames.shape[1:]) >= SMALLEST_SIDE
    )
    if trained is None:
        if can_learn:
            return request.network(positions)
        cause = findings[0].message if findings else "No target stands out by its brightness."
        raise InputError(
            f"{frames.name}: the response fit finds no target. {cause} A network needs "
            f"{MIN_FRAMES} frames of {SMALLEST_SIDE}×{SMALLEST_SIDE}."
        )
    fitter, none = with_range(request, trained.fitter), np.zeros((1, 0))
    findings += left_out(frames, trained)
    fitted = calibrated_result(request, fitter, none, {}, root_mean_square(trained.sigma), findings)
    vibrates = near_the_bound(trained) and any(f.code == "moving_target" for f in findings)
    clear = fitter.precision.signal >= (_UNRIVALLED if vibrates else _FAINT)
    if (
        not can_learn
        or len(fitter.response.maps) + trained.faint > 1
        or (suits and clear and near_the_bound(trained))
    ):
        return fitted
    learned = request.network(positions)
    # The fit's σ leaves out the gross errors of a faint target and the aliasing of a sharp one.
    if not (suits and clear):
        return learned
    errors = {result.arch: result.held_out_rms for result in (fitted, learned)}
    ahead = root_mean_square(errors[FIT]) < CLEARLY * root_mean_square(learned.held_out_rms)
    return dataclasses.replace(fitted if ahead else learned, candidates=errors)
