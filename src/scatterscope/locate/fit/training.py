"""From frames and an outline to a response fit whose σ is calibrated."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree

from scatterscope.core.progress import track
from scatterscope.locate.fit.calibration import Calibration, calibrate, steady_response
from scatterscope.locate.fit.drift import possible_drift
from scatterscope.locate.fit.fitter import Fitter
from scatterscope.locate.fit.neighbours import Neighbours
from scatterscope.locate.fit.newton import Fits
from scatterscope.locate.fit.outline import CLUMP, Outline
from scatterscope.locate.fit.precision import Precision, calibrated, first_precision, held_out
from scatterscope.locate.fit.response import Response
from scatterscope.locate.fit.splitting import Split, divided, fading, window_of
from scatterscope.scene.baseline import Baseline
from scatterscope.scene.noise_law import NoiseLaw
from scatterscope.scene.surface import Surface

#: The most rounds in which moving targets are taken off each other, and the share of the noise
#: that is worth another.
_MOST_ROUNDS, _WORTH_A_ROUND = 6, 0.03
#: Of many targets, so many of the loneliest give the noise, and the scale of σ.
_LONELIEST = 3
#: A speck is below so many σ somewhere in the scan, and below this share of the usual target.
_SPECK_SIGNAL, _SPECK_SHARE = 30, 0.2


@dataclass(frozen=True, eq=False)
class Statics:
    """What stays the same through a recording, and where it is fitted, as `Response` has them."""

    live: np.ndarray
    ground: np.ndarray | None = None
    vignetting: np.ndarray | None = None
    ground_frames: float = np.inf
    ceiling: float | None = None
    device: torch.device | None = None

    def within(self, box: tuple[slice, slice]) -> "Statics":
        ground, vignetting = (m if m is None else m[box] for m in (self.ground, self.vignetting))
        return dataclasses.replace(self, live=self.live[box], ground=ground, vignetting=vignetting)


@dataclass(frozen=True, eq=False)
class TrainedFit:
    """A `fitter`, and what it gave for the frames `rows` while those were held out.

    `values` are as in `Readings`, and `sigma` is theirs if they are the right match. `close` marks
    those that another match fits nearly as well. `stray` marks the frames that were left out,
    `shifts` are each frame's own, and `likeness` is how much of many targets' light one response
    explains.
    """

    fitter: Fitter
    rows: np.ndarray
    values: np.ndarray
    sigma: np.ndarray
    close: np.ndarray
    stray: np.ndarray
    shifts: np.ndarray
    likeness: float = 1.0
    #: How many targets were too faint to keep.
    faint: int = 0

    def embedded(self, box: tuple[slice, slice], statics: Statics) -> "TrainedFit":
        """The fit for whole frames, of one that was trained on their `box`."""
        response, origin = self.fitter.response, np.array([box[1].start, box[0].start])
        places = {"corners": response.corners + origin, "centres": response.centres + origin}
        return dataclasses.replace(self, fitter=self.fitter.under(**places, **vars(statics)))


def start_of(outline: Outline | None, statics: Statics) -> Response:
    """A response with its windows, and nothing in them."""
    shape = statics.live.shape
    if outline is None:
        corners, centres = np.zeros((1, 2), int), np.zeros((1, 2))
        statics = dataclasses.replace(statics, ground=None, vignetting=None, ground_frames=np.inf)
    else:
        (corners, shape), centres = outline.windows(shape), outline.centres
    maps, law = np.zeros((len(corners), 1, *shape), np.float32), NoiseLaw(0, 1, 0, 0)
    return Response(
        Surface(), maps, corners, centres, outline is not None, None, law, **vars(statics)
    )


def smooth_ground(mean: np.ndarray, outline: Outline) -> np.ndarray | None:
    """The smooth light that a `mean` frame shows around the targets, where there is any."""
    y, x = np.indices(mean.shape)
    clear = np.ones(mean.shape, bool)
    for centre in outline.centres:
        clear &= np.hypot(x - centre[0], y - centre[1]) > outline.radius - 2
    if not outline.degree or clear.mean() < 0.15:
        return None
    ground = Baseline(clear, min(outline.degree, 4 if clear.mean() > 0.6 else 2))(mean)
    return (ground - ground.mean()).astype(np.float32)


def _centred(response: Response) -> Response:
    """With each target's centre where its sharpest image has it, if that is near the outline's."""
    if not response.moves:
        return response
    basis = response.surface.basis(response.surface.grid((9,) * response.parameters))
    power = np.square(
        basis.astype(np.float32) @ response.maps.reshape(*response.maps.shape[:2], -1)
    )
    sharpest = power[np.arange(len(power)), power.sum(axis=2).argmax(axis=1)] + 1e-30
    pixels = np.indices(response.window).reshape(2, -1).T[:, ::-1]
    centres = response.corners + sharpest @ pixels / sharpest.sum(axis=1, keepdims=True)
    near = np.abs(centres - response.centres).max(axis=1, keepdims=True) < 1
    return dataclasses.replace(response, centres=np.where(near, centres, response.centres))


def _fitter(response: Response, precision: Precision, checks: list[Calibration]) -> Fitter:
    kept = np.logical_and.reduce([check.kept for check in checks])
    shifts = np.mean([check.fits.values[kept, response.shift] for check in checks], axis=0)
    travel = possible_drift(response, checks[0].labels[kept], shifts)
    precision = dataclasses.replace(precision, travel=travel)
    readout = np.eye(response.brightness, response.brightness + 1)
    return Fitter(precision.for_new_frames(response), precision, readout)


def _tested(
    calibration: Calibration, frames: np.ndarray
) -> tuple[Precision, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    precision, response = first_precision(calibration, frames), calibration.response
    if not response.parameters:
        fits = calibration.fits[calibration.kept]
        rows, sigma = np.flatnonzero(calibration.kept), np.sqrt(precision.variance(response, fits))
        return precision, rows, fits.values[:, :2], sigma, np.zeros(len(rows), bool)
    held = held_out(calibration, frames, precision)
    better = calibrated(precision, calibration.labels[held.rows], held)
    sigma = np.hypot(held.sigma * better.scale / precision.scale, better.extra)
    return better, held.rows, held.values, sigma, held.close


def train_one(
    frames: np.ndarray, labels: np.ndarray, outline: Outline | None, statics: Statics
) -> TrainedFit:
    """The fit of a lone target or, without an `outline`, of the whole frame where it is."""
    path = None if outline is None or outline.paths is None else outline.paths[0]
    calibration = calibrate(
        start_of(outline, statics), frames, labels, path, outline.reach if outline else 0, lone=True
    )
    precision, rows, values, sigma, close = _tested(calibration, frames)
    response = _centred(calibration.response)
    fitter = _fitter(response, precision, [calibration])
    shifts = calibration.fits.values[:, response.shift]
    return TrainedFit(fitter, rows, values, sigma, close, ~calibration.kept, shifts)


def _alone(start: Response, target: int) -> Response:
    """The start for frames that are one target's window."""
    corner = start.corners[[target]]
    live, _, vignetting = (m and m(0, corner).reshape(start.window) for m in start.statics)
    return dataclasses.replace(
        start,
        maps=start.maps[:1],
        corners=0 * corner,
        centres=start.centres[[target]] - corner,
        live=np.asarray(live) > 0,
        ground=None,
        vignetting=None if vignetting is None else np.asarray(vignetting).clip(min=0.05),
    )


def _own(start: Response, target: int) -> Response:
    """The start for one target in the whole frames."""
    rows = [target]
    return dataclasses.replace(
        start, maps=start.maps[:1], corners=start.corners[rows], centres=start.centres[rows]
    )


def _measurable(response: Response) -> np.ndarray:
    """The targets other than specks, which are far fainter than the rest and near the noise."""
    basis = response.surface.basis(response.surface.grid((9,) * response.parameters))
    images = basis.astype(np.float32) @ response.maps.reshape(*response.maps.shape[:2], -1)
    signal = np.sqrt((images**2 / response.variance(images + response.law.base)).sum(axis=2)).min(
        axis=1
    )
    return signal > min(_SPECK_SIGNAL, _SPECK_SHARE * np.median(signal))


def _room(start: Response) -> np.ndarray:
    """Each target's distance from the next, or from its own mirror image in the frame's edge."""
    centres = start.centres
    edge = np.minimum(centres, start.extent - centres).min(axis=1)
    return np.minimum(KDTree(centres).query(centres, 2)[0][:, 1], 2 * edge)


def _followed(parts: Split, frames: np.ndarray, labels: np.ndarray) -> Neighbours | None:
    """The targets where they are in each frame, and their noise. None if all keep still."""
    start, count = parts.start, len(parts.start.centres)
    division: Split | Neighbours = parts
    for turn in range(_MOST_ROUNDS):
        found: list[tuple[Response, Fits]] = []
        steady = not turn
        for target in track(range(count), "Following the targets", count):
            own = division.frames_of(target, frames)
            check = calibrate(_alone(start, target), own, labels, reach=2, known=True)
            found.append((check.response, check.fits))
            steady = steady and check.steady
        if steady:
            return None
        division = followed = Neighbours(start, frames, found, parts.faint)
        levels = followed.levels
        before, start = start.variance(levels), followed.start
        if turn and (start.variance(levels) > (1 - _WORTH_A_ROUND) * before).all():
            break
    return followed


def train_many(
    frames: np.ndarray, labels: np.ndarray, outline: Outline, statics: Statics
) -> TrainedFit:
    """Each target's own response. They share one noise law, and one surface."""
    start = start_of(outline, statics)
    room, paths = _room(start), [] if outline.paths is None else list(outline.paths)
    lonely = int(room.argmax())
    if outline.paths is None:
        first = calibrate(
            _alone(start, lonely), window_of(start, lonely, frames), labels, reach=2
        ).response
    else:
        first = calibrate(_own(start, lonely), frames, labels, paths[lonely], 2).response
    start = dataclasses.replace(start, surface=first.surface, law=first.law)
    if outline.paths is None:
        parts = divided(start, frames, labels, CLUMP * outline.radius)
        start = parts.start
        crowded = parts.crowding + (_room(start) < outline.radius)
        loneliest, likeness = crowded.argsort(kind="stable")[:_LONELIEST], parts.likeness
    else:
        loneliest, likeness = (-room).argsort()[:_LONELIEST], 1.0

    # The targets of a scan are divided at the places that they have in each plane.
    followed = None
    if outline.paths is None and not labels.shape[1]:
        followed = _followed(parts, frames, labels)
        start = followed.start if followed else start

    def calibration(target: int, whole: bool) -> tuple[Calibration, np.ndarray]:
        if outline.paths is not None:
            return calibrate(
                _own(start, target), frames, labels, paths[target], 2, known=True
            ), frames
        reach = 2 if whole or followed else 0
        own = (followed or parts).frames_of(target, frames, whole)
        return calibrate(_alone(start, target), own, labels, reach=reach, known=True), own

    count = len(start.centres)
    checks = [calibration(target, True) for target in loneliest]
    tests = [_tested(*check) for check in checks]
    stray = np.logical_and.reduce([~check.kept for check, _ in checks])
    steady = outline.paths is None and not followed and all(check.steady for check, _ in checks)
    found = [
        steady_response(
            _alone(start, t),
            parts.frames_of(t, frames)[~stray],
            labels[~stray],
            parts.expected(t)[~stray],
        )
        if steady
        else calibration(t, False)[0].response
        for t in track(range(count), "Calibrating", count)
    ]
    lifts = [response.lift for response in found if response.lift is not None]
    lift = float(np.median(lifts)) if 2 * len(lifts) > count else None
    level = float(np.median([response.level or 0 for response in found]))
    maps = np.concatenate([response.maps for response in found]) * fading(start.window)
    response = _centred(dataclasses.replace(start, maps=maps, lift=lift, level=level))
    clear = _measurable(response)
    response = dataclasses.replace(
        response, maps=maps[clear], corners=start.corners[clear], centres=response.centres[clear]
    )
    tests = [test for test, target in zip(tests, loneliest, strict=True) if clear[target]] or tests
    typical = (
        np.median([vars(test[0])[name] for test in tests], axis=0) for name in vars(tests[0][0])
    )
    precision = Precision(*map(np.asarray, typical))
    if outline.paths is None:
        precision = dataclasses.replace(precision, crowding=parts.inflation.mean(axis=0)[clear])
    fitter = _fitter(response, precision, [check for check, _ in checks])
    rows, values, sigma, close = (np.concatenate([t[n] for t in tests]) for n in (1, 2, 3, 4))
    shifts = checks[0][0].fits.values[:, response.shift]
    return TrainedFit(
        fitter, rows, values, sigma, close, stray, shifts, likeness, count - int(clear.sum())
    )
