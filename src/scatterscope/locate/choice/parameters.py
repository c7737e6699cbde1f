"""The model of labelled parameters: the response fit, unless a network clearly does better."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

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
)
from scatterscope.locate.folds import folds
from scatterscope.locate.presets import FIT, NETWORK
from scatterscope.locate.regression import FEWEST_SAMPLES, Regressor, train_regressor
from scatterscope.locate.training import Training
from scatterscope.scene.scan import far_labels

FEWEST_LABELLED = 8


def _network(
    request: Request, labels: np.ndarray, values: Mapping[str, Any], rows: np.ndarray
) -> Callable[[bool], tuple[Regressor, Any, np.ndarray, np.ndarray]]:
    """A function that trains it, and gives its history, the held-out frames and their estimates."""
    frames = request.frames
    light, live = read_light(frames, rows), ~frames.bad_pixels.ravel()
    held = np.flatnonzero(folds(labels)[rows] == 2)
    # Thousands of held-out frames are enough, and the rest are better learned from.
    held = held if len(held) < 2000 else held[np.arange(len(held)) * 16 // len(held) % 2 == 0]
    mask = np.isin(np.arange(len(rows)), held)

    def learn(relative: bool) -> tuple[Regressor, Any, np.ndarray, np.ndarray]:
        samples, run = light.reshape(len(rows), -1), request.run
        network, history = train_regressor(
            samples, live, labels[rows], mask, values, request.recipe, run.fit, run.seed, relative
        )
        return network, history, rows[held], network.reader()(light[held]).values

    return learn


def train_parameters(
    request: Request, labels: np.ndarray, units: Mapping[str, str | None], values: Mapping[str, Any]
) -> Training:
    """A model of the (frame, parameter) `labels`. `values` are the network's hyperparameters."""
    far, names = far_labels(labels), list(units)
    request = dataclasses.replace(
        request, frames=request.frames.only(~far, stray_findings(request.frames, far))
    )
    frames, labels = request.frames, labels[~far]
    dependence.require_distinct(frames.name, labels, names)
    fewest = FEWEST_SAMPLES if request.method == NETWORK else FEWEST_LABELLED * len(names)
    if len(frames) < fewest:
        raise InputError(
            f"{frames.name}: {len(frames)} frames are too few to calibrate. Record at least {fewest}."
        )
    trained, fitted, refused, stray = None, None, None, np.zeros(len(frames), bool)
    if request.method != NETWORK:
        trained = fit_labelled(frames, labels, request.recipe.whole_scene)
        found, stray = trained.values[:, : len(names)], trained.stray
        refused = dependence.refusal(frames.name, labels[trained.rows], found, names)
        rms = np.concatenate(
            [
                root_mean_square(found - labels[trained.rows]),
                root_mean_square(trained.sigma)[len(names) :],
            ]
        )
        fitted = calibrated_result(
            request,
            with_range(request, trained.fitter),
            labels[~stray],
            units,
            rms,
            left_out(frames, trained),
        )
        response = trained.fitter.response
        final = len(response.maps) > 1 or (near_the_bound(trained) and min(response.window) > 1)
        if request.method == FIT or len(frames) < FEWEST_SAMPLES or (final and not refused):
            if refused:
                raise refused
            return fitted
    rows = rows_in_memory(frames, frames.bad_pixels.size)
    # Only a fit that follows the labels knows which frames stray from them.
    stray &= trained is not None and not refused and trained.fitter.response.has_floor
    learn, findings = (
        _network(request, labels, values, rows[~stray[rows]]),
        stray_findings(frames, stray),
    )
    network, history, held, found = learn(True)
    if dependence.unmeasured(labels[held], found, names) and (fitted is None or refused):
        network, history, held, found = learn(False)
        if error := dependence.refusal(frames.name, labels[held], found, names):
            raise error
        message = (
            "The parameters show only in how bright the frames are, so the model takes brightness "
            "as signal. Any change of the light or the exposure will bias it."
        )
        findings.append(Finding("brightness_is_signal", message))
    learned = calibrated_result(
        request,
        network,
        labels[~stray],
        units,
        root_mean_square(found - labels[held]),
        findings,
        history=history,
    )
    if fitted is None or refused:
        return learned
    errors = {result.arch: result.held_out_rms[: len(names)] for result in (fitted, learned)}
    ratio = np.exp(np.log(errors[NETWORK] / errors[FIT].clip(min=1e-300)).mean())
    return dataclasses.replace(learned if ratio < CLEARLY else fitted, candidates=errors)
