"""From a stage's labels to positions on the camera, for training."""

from contextlib import suppress

import numpy as np
import torch

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.loading import load_frames
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.locate.equivariant.training import train_equivariant
from scatterscope.locate.estimator import Recipe, Run, Trained
from scatterscope.locate.examples import MIN_FRAMES, stretches
from scatterscope.locate.response import Affine, directions

#: The least departure from the camera's axes and scale that is put right.
_TOLERANCE = 0.03


def _quick(sample: np.ndarray, positions: np.ndarray | None, whole_scene: bool) -> Trained:
    recipe = Recipe(
        hyperparameters={"channels": 0}, epochs=0.01, validations=1, whole_scene=whole_scene
    )
    return train_equivariant(load_frames(sample), positions, recipe, Run(device="cpu"), 0)


def _map(
    trained: Trained, sample: np.ndarray, labels: np.ndarray, bin: int
) -> tuple[Affine, float]:
    """The map from the labels to where the target is seen, and the median distance from it."""
    with torch.no_grad():
        found = trained.estimator(torch.from_numpy(sample))
    seen, doubt = found.position.double().numpy() * bin, found.sigma.amax(1).numpy()
    kept = doubt <= 2 * np.median(doubt)
    for _ in range(3):
        affine = Affine.fit(seen[kept], labels[kept])
        misses = np.linalg.norm(seen - labels @ affine.matrix.T - affine.offset, axis=1)
        kept &= misses <= 4 * np.median(misses[kept])
    return affine, float(np.median(misses))


def converted(affine: Affine) -> tuple[Finding, ...]:
    """A finding if the labels are not on the camera's axes, or not at its scale."""
    message = (
        f"On the camera the labels are {affine}. They were converted, so positions are on the "
        "camera's axes and in the model's unit, with zero where the labels are zero."
    )
    differs = np.abs(affine.matrix - np.eye(2)).max() >= max(_TOLERANCE, 4 * affine.error)
    return (Finding("labels_converted", message),) * bool(differs)


def camera_positions(
    frames: PreparedFrames, labels: np.ndarray, whole_scene: bool
) -> tuple[np.ndarray, tuple[Finding, ...]]:
    """`labels`, which should be unbinned pixels, on the camera's axes and at its scale.

    A quick equivariant localiser, trained on the frames nearest to the middle label, follows the
    target with a slope of one. So it shows whether the stage is turned, mirrored or in other units.
    """
    if not len(directions(labels)):
        return labels, ()
    index, sample = stretches(frames)
    known = labels[index]
    distance = np.linalg.norm(known - np.median(known, axis=0), axis=1)
    count = max(MIN_FRAMES, len(known) // 30, np.isclose(distance, distance.min()).sum())
    nearest = np.random.default_rng(0).permutation(distance.argsort(kind="stable")[:count])
    try:
        trained = _quick(sample[nearest], None, whole_scene)
    except InputError:
        message = (
            "Too few frames near one label show the target, so the labels were not checked against "
            "the camera. They must be on its axes: x along columns, y down the rows."
        )
        return labels, (Finding("labels_unchecked", message),)
    affine, miss = _map(trained, sample, known, frames.bin)
    if not converted(affine):
        return labels, ()
    # The mixture of near positions has blurred that template, which can also shrink its readings.
    # So the labels are tried as they are too, and the sharper template decides.
    follows, tries = affine.follows and miss <= 3 * frames.bin * trained.errors.std(), []
    for matrix in [np.eye(2), affine.matrix][: 1 + bool(follows)]:
        with suppress(InputError):
            trained = _quick(sample, known @ matrix.T / frames.bin, whole_scene)
            found, miss = _map(trained, sample, known, frames.bin)
            if found.follows and (follows or not converted(found)):
                tries.append((miss / found.gains.min(), found))
    if not tries:
        raise InputError(
            f"{frames.name}: the target in these frames does not follow the labels. Check that "
            "the table belongs to them, and that its rows are in their order."
        )
    affine = min(tries, key=lambda pair: pair[0])[1]
    return (labels @ affine.matrix.T, notes) if (notes := converted(affine)) else (labels, ())
