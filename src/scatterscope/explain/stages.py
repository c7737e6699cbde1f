"""One stage of a model, as a map and as numbers: objects, raw speckle or latent codes."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from scatterscope.explain.manifold import Manifold
from scatterscope.explain.neighbours import nearest, probe, purity
from scatterscope.explain.sample import Sample
from scatterscope.reconstruct.examples import some_rows

NEIGHBOURS = 10
#: Training frames that are scored, and that the probe learns from.
SCORED = 1500
#: A column with more classes than this is not probed.
MOST_CLASSES = 200

Records = list[dict[str, Any]]


def stage_map(sample: Sample, stage: str, points: torch.Tensor, seed: int) -> torch.Tensor:
    """(frame, 2): the training frames' map, and the test frames on it."""
    training, frames = sample.training, torch.arange(len(points))
    # An object is one point however often it was shown: copies would be each other's neighbours.
    identity = sample.examples.shown if stage == "objects" else frames
    known = torch.isin(identity, identity[training])
    coordinates = torch.empty(len(points), 2)
    for rows, fit in ((known, True), (~known, False)):
        if rows.any():
            _, first, places = np.unique(identity[rows], return_index=True, return_inverse=True)
            distinct = points[frames[rows][first]]
            if fit:
                manifold = Manifold(distinct, seed)
            coordinates[rows] = (manifold.coordinates if fit else manifold.project(distinct))[
                places
            ]
    return coordinates


def stage_numbers(sample: Sample, stage: str, points: torch.Tensor) -> tuple[Records, Records]:
    """For each group: purity and probe accuracy for each column, and the distance from training.

    Frames of a frame's own object are never among its neighbours, nor in its probe's training
    unless it is a test frame. Otherwise a model that had memorised objects would look sorted.
    """
    training, shown = sample.training.nonzero()[:, 0], sample.examples.shown
    scored, tests = training[some_rows(len(training), SCORED)], (~sample.training).nonzero()[:, 0]
    asked, reference = torch.cat([scored, tests]), points[training]
    count = min(NEIGHBOURS, len(training) - int(shown[training].bincount().max()))
    distances, neighbours = nearest(
        points[asked], reference, count, (shown[asked], shown[training])
    )
    gap = distances[:, 0].clone()
    if len(tests):
        gap[len(scored) :] = nearest(points[tests], reference, 1)[0][:, 0]
    usual = gap[: len(scored)].median().clamp(1e-20)
    groups = sample.table["group"].to_numpy()[asked]
    remoteness = [
        {"stage": stage, "group": group, "distance": float(gap[groups == group].median() / usual)}
        for group in pd.unique(groups)
    ]

    columns = [c for c, values in sample.classes.items() if values.nunique() <= MOST_CLASSES]
    if not columns:
        return [], remoteness
    classes = np.stack([pd.factorize(sample.classes[column])[0] for column in columns], 1)
    answers = probe(points[scored], torch.tensor(classes)[scored], shown[scored], points[tests])
    records = []
    for column, values, answer in zip(columns, classes.T, answers.numpy().T, strict=True):
        own, taught = values[asked], values[training]
        # Nothing can be asked of a class that training lacks, such as an unseen diffuser.
        fair = np.isin(own, taught) & (sample.classes[column].to_numpy()[asked] != "")
        for group in pd.unique(groups[fair]) if len(set(taught)) > 1 else ():
            rows = fair & (groups == group)
            found, chance = purity(own[rows], taught, neighbours.numpy()[rows])
            # A classifier that ignores the frame does best by naming the commonest class.
            commonest = np.bincount(own[rows]).max() / rows.sum()
            records.append(
                {"stage": stage, "column": column, "group": group, "frames": int(rows.sum())}
                | {"purity": found, "purity_chance": chance}
                | {"probe": np.mean(answer[rows] == own[rows]), "probe_chance": commonest}
            )
    return records, remoteness
