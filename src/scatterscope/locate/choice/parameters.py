"""The model of labelled parameters: the response fit, unless a network clearly does better."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scatterscope.core.digits import listing
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.locate import dependence
from scatterscope.locate.choice.request import (
    CLEARLY,
    Request,
    calibrated_result,
    left_out,
    near_the_bound,
    root_mean_square,
    stray_findings,
    with_range,
)
from scatterscope.locate.fit.recordings import (
    fit_labelled,
    read_light,
    rows_in_memory,
    tells_labels,
)
from scatterscope.locate.fit.training import TrainedFit
from scatterscope.locate.folds import FEWEST_PLANES, FOLDS, folds
from scatterscope.locate.presets import AUTO, FIT, REGRESSOR, REGRESSORS
from scatterscope.locate.regression import FEWEST_SAMPLES
from scatterscope.locate.training import Training
from scatterscope.locate.wording import listed
from scatterscope.scene.scan import far_labels
from scatterscope.scene.surface import inverse_root

FEWEST_LABELLED = 8
#: Errors of this share of the labels' spread say that an estimator may be missing the signal.
_POOR = 0.4
#: Values look alike if more than this share of the held-out frames are close calls.
_ALIKE = 0.1
_ONE_SIDE = "Calibrate a range in which no two values look alike, such as one side of a focus."

Units = Mapping[str, str | None]


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A trained model, and its estimates `found` for held-out frames with the labels `true`.

    `alike` names the values that no estimator could tell apart, if there are any.
    """

    training: Training
    true: np.ndarray
    found: np.ndarray
    alike: str = ""

    @property
    def errors(self) -> np.ndarray:
        return self.training.held_out_rms[: self.true.shape[1]]

    @property
    def poor(self) -> bool:
        return bool((self.errors > _POOR * self.true.std(axis=0)).any())

    def beats(self, other: "_Candidate", factor: float) -> bool:
        return bool(
            np.log((self.errors + 1e-300) / (other.errors + 1e-300)).mean() < np.log(factor)
        )


def _with_held_out(
    training: Training, true: np.ndarray, found: np.ndarray, sigma: np.ndarray
) -> Training:
    count, columns = true.shape[1], {"true": true, "error": found - true, "sigma": sigma}
    table = {"parameter": np.repeat(training.parameters[:count], len(true))}
    table |= {name: values[:, :count].T.ravel() for name, values in columns.items()}
    return dataclasses.replace(training, held_out=pd.DataFrame(table))


def _travel(request: Request, trained: TrainedFit, name: str) -> list[Finding]:
    fitter = trained.fitter
    if not fitter.precision.travel.any():
        return []
    ends = fitter.precision.travel * np.ptp(fitter.response.surface.limits) / 2
    matters = ends > np.median(trained.sigma[:, -2:], axis=0)
    axes = np.array(["x", "y"])[matters].tolist()
    message = (
        f"The image moves sideways as {name} changes. In a scan that runs one way, drift cannot be "
        "told from a tilted axis, so σ allows for it: up to "
        f"{listed(axes, ends[matters] * request.frames.bin, ['pixels'] * 2)}, at the ends of the "
        "range. For x and y as precise as the light allows, scan up and then down."
    )
    return [Finding("one_way_scan", message)] * bool(axes)


def _whole_over_fold(trained: TrainedFit, labels: np.ndarray) -> np.ndarray:
    """For each held-out frame, the error of the whole calibration's response over its fold's.

    A response adds its leverage h to the frame's own variance of 1. With several parameters a fold
    leaves holes and corners bare, where h is far above that of the whole.
    """
    response, ratios = trained.fitter.response, np.ones(len(labels))
    if 1 < response.parameters == labels.shape[1]:
        basis, fold = response.surface.basis(labels), folds(labels)

        def variance(known: np.ndarray) -> np.ndarray:
            root = inverse_root(basis[known & ~trained.stray])
            return 1 + np.square(basis @ root).sum(axis=1)

        whole = variance(np.ones(len(labels), bool))
        for number in range(FOLDS):
            ratios = np.where(fold == number, whole / variance(fold != number), ratios)
    return np.sqrt(ratios.clip(max=1))[trained.rows, None]


def _fit(request: Request, labels: np.ndarray, units: Units) -> tuple[_Candidate, TrainedFit]:
    trained = fit_labelled(request.frames, labels, request.statics, request.recipe.whole_scene)
    true, found = labels[trained.rows], trained.values[:, : len(units)]
    errors = (found - true) * _whole_over_fold(trained, labels)
    errors = np.column_stack([errors, trained.sigma[:, len(units) :]])
    fitter, findings = with_range(request, trained.fitter), left_out(request.frames, trained)
    findings += _travel(request, trained, next(iter(units)))
    close, alike = trained.close, ""
    if close.mean() > _ALIKE and near_the_bound(trained) and tells_labels(trained, labels):
        alike = dependence.look_alike(true[close], found[close], list(units))
        message = (
            f"In {close.mean():.0%} of the held-out frames, {alike}. Such frames are never "
            f"confident, and are left out of the held-out error. {_ONE_SIDE}"
        )
        findings.append(Finding("values_look_alike", message))
        errors = errors if close.all() else errors[~close]
    rms = root_mean_square(errors)
    training = calibrated_result(request, fitter, labels[~trained.stray], units, rms, findings)
    training = _with_held_out(training, true[~close], found[~close], trained.sigma[~close])
    # A few values that look alike, as at the ends of a helix's turn, do not spoil the rest.
    if alike and close.mean() < 0.5:
        true, found = true[~close], found[~close]
    return _Candidate(training, true, found, alike), trained


def _network(
    request: Request, labels: np.ndarray, units: Units, values: Mapping[str, Any], relative: bool
) -> _Candidate:
    frames, run = request.frames, request.run
    rows = rows_in_memory(frames, frames.bad_pixels.size)
    light, labels = read_light(frames, rows), labels[rows]
    held = np.flatnonzero(folds(labels) == 2)
    # Thousands of held-out frames are enough, and the rest are better learned from.
    held = held if len(held) < 2000 else held[np.arange(len(held)) * 16 // len(held) % 2 == 0]
    samples, live = light.reshape(len(rows), -1), ~frames.bad_pixels.ravel()
    mask = np.isin(np.arange(len(rows)), held)
    preset = REGRESSORS.get(request.method, REGRESSOR)
    network, history = preset.train(
        samples, live, labels, mask, values, request.recipe, run, run.seed, relative
    )
    network = network.to(run.target)
    message = (
        "The parameters show mostly in how bright the frames are, so the model takes brightness "
        "as signal. Any change of the light or the exposure will bias it."
    )
    findings = [Finding("brightness_is_signal", message)] * (not relative)
    _, _, found, sigma, _ = network.reader()(light[held])
    rms = root_mean_square(found - labels[held])
    training = calibrated_result(
        request, network, labels, units, rms, findings, history, preset.family
    )
    return _Candidate(_with_held_out(training, labels[held], found, sigma), labels[held], found)


def _without(request: Request, labels: np.ndarray, stray: np.ndarray) -> tuple[Request, np.ndarray]:
    frames = request.frames.only(~stray, stray_findings(request.frames, stray))
    return (dataclasses.replace(request, frames=frames) if stray.any() else request), labels[~stray]


def _sparse(labels: np.ndarray, names: list[str]) -> list[Finding]:
    counts = {name: len(np.unique(column)) for name, column in zip(names, labels.T, strict=True)}
    few = [f"{name} at only {n} values" for name, n in counts.items() if n < FEWEST_PLANES]
    message = (
        f"The calibration has {listing(few)}, so nothing checks the estimates between them. σ "
        "holds there only if the frames change little from one value to the next."
    )
    return [Finding("few_values", message)] * bool(few)


def train_parameters(
    request: Request, labels: np.ndarray, units: Units, values: Mapping[str, Any]
) -> Training:
    """A model of the (frame, parameter) `labels`. `values` are the network's hyperparameters."""
    request, labels = _without(request, labels, far_labels(labels))
    source, names = request.frames.name, list(units)
    dependence.require_distinct(source, labels, names)
    fits = request.method in (AUTO, FIT)
    fewest = FEWEST_LABELLED * len(names) if fits else FEWEST_SAMPLES
    if len(labels) < fewest:
        raise InputError(
            f"{source}: {len(labels)} frames are too few to calibrate. Record at least {fewest}."
        )
    candidates, learns = [], request.method != FIT and len(labels) >= FEWEST_SAMPLES
    if fits:
        fitted, trained = _fit(request, labels, units)
        response, candidates = trained.fitter.response, [fitted]
        final = len(response.maps) > 1 or (near_the_bound(trained) and min(response.window) > 1)
        # Of two values that look alike, a network would answer with their mean.
        learns &= (fitted.poor or not final) and not fitted.alike
        # Only a fit that follows the labels knows which frames stray from them.
        if learns and not fitted.poor and response.has_floor:
            request, labels = _without(request, labels, trained.stray)
    if learns:
        candidates.append(_network(request, labels, units, values, relative=True))
    best = candidates[-1] if candidates[-1].beats(candidates[0], CLEARLY) else candidates[0]
    if learns and best.poor:
        absolute = _network(request, labels, units, values, relative=False)
        if absolute.beats(best, _POOR ** (1 / len(names))):
            best = candidates[-1] = absolute
    if error := dependence.refusal(source, best.true, best.found, names):
        if best.alike and len(names) == 1:
            raise InputError(f"{source}: {best.alike}, and cannot be told apart. {_ONE_SIDE}")
        raise error
    compared = {each.training.arch: each.errors for each in candidates if len(candidates) > 1}
    findings = (*best.training.findings, *_sparse(labels, names))
    return dataclasses.replace(best.training, candidates=compared, findings=findings)
