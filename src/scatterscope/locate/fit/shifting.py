"""Labels that only move a target, as a stage does. They are read from its x and y."""

import dataclasses

import numpy as np

from scatterscope.locate.fit.calibration import calibrate
from scatterscope.locate.fit.outline import Outline
from scatterscope.locate.fit.training import Statics, TrainedFit, start_of

#: A label only shifts the target if its other effects have less than this share of the power.
_RESHAPES = 0.02


def shifting_labels(
    frames: np.ndarray, labels: np.ndarray, outline: Outline, statics: Statics
) -> np.ndarray:
    """Which labels move the target, and change it little otherwise."""
    assert outline.paths is not None
    found = calibrate(
        start_of(outline, statics), frames, labels[:, :0], outline.paths[0], outline.reach
    )
    kept, response = found.kept, found.response
    fits, scaled = (
        found.fits[kept],
        (labels[kept] - labels[kept].mean(0)) / labels[kept].std(0).clip(min=1e-300),
    )
    shifts = fits.values[:, response.shift] - fits.values[:, response.shift].mean(axis=0)
    travel = np.linalg.lstsq(scaled, shifts)[0]
    errors = np.median(fits.variances, axis=0)
    follows = ((travel**2) / ((shifts - scaled @ travel).var(axis=0) + 1e-12)).sum(
        axis=1
    ) > 30 / len(scaled)
    moved = np.minimum(
        (travel**2 / errors[response.shift]).sum(axis=1), 1 / errors[response.brightness]
    )
    aligned = found.aligned[kept] / np.sqrt(response.variance(response.maps[0, 0] + found.level))
    aligned = (aligned - aligned.mean(axis=0)).reshape(len(scaled), -1)
    reshaped = []
    for column in scaled.T:
        powers = np.linalg.qr(np.vander(column, min(5, len(np.unique(column))), increasing=True))[
            0
        ][:, 1:]
        explained = ((powers.T @ aligned) ** 2).sum()
        chance = (
            powers.shape[1] * ((aligned**2).sum() - explained) / (len(scaled) - powers.shape[1] - 1)
        )
        reshaped.append((explained - 1.3 * chance) / len(scaled))
    return follows & (np.array(reshaped) < _RESHAPES * moved)


def with_shifts(trained: TrainedFit, labels: np.ndarray, shifting: np.ndarray) -> TrainedFit:
    """The fit that also reads the `shifting` ones of `labels` from x and y."""
    kept, moving, others = ~trained.stray, np.count_nonzero(shifting), np.count_nonzero(~shifting)
    design = np.column_stack([labels[:, shifting], labels[:, ~shifting], np.ones(len(labels))])
    design, shifts = design[kept], trained.shifts[kept]
    slopes = np.linalg.lstsq(design, shifts)[0]
    misses = np.linalg.norm(shifts - design @ slopes, axis=1)
    near = misses <= 6 * np.median(misses)
    slopes = np.linalg.lstsq(design[near], shifts[near])[0].T
    weights = 1 / np.median(trained.sigma[:, -2:], axis=0)
    inverse = np.linalg.pinv(slopes[:, :moving] * weights[:, None]) * weights
    readout = np.zeros((labels.shape[1] + 2, others + 3))
    readout[np.flatnonzero(~shifting), range(others)] = readout[[-2, -1], [-3, -2]] = 1
    own = inverse @ np.column_stack([-slopes[:, moving:-1], np.eye(2), -slopes[:, -1]])
    readout[np.flatnonzero(shifting)] = own
    fitter = dataclasses.replace(trained.fitter, readout=readout)
    values, sigma = fitter.read_out(trained.values, trained.sigma)
    return dataclasses.replace(trained, fitter=fitter, values=values, sigma=sigma)
