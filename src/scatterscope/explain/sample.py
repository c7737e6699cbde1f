"""The frames that an explanation looks at, and what the model makes of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.reconstruct.evaluation import check_objects
from scatterscope.reconstruct.examples import Examples, read_features
from scatterscope.reconstruct.features import take
from scatterscope.reconstruct.holdout import group_names, novelty, partly_numeric
from scatterscope.reconstruct.model import BATCH, Reconstructor
from scatterscope.reconstruct.pairs import Pairs

TRAINING = "training"
MOST_TRAINING, MOST_IN_GROUP, FEWEST_OBJECTS = 10_000, 200, 5
STAGES = ("objects", "speckle", "latent")


@dataclass(frozen=True, eq=False)
class Sample:
    """`table` has each frame's row in the manifest and its group. `classes` has what may be
    asked of a frame: its label, each condition that varies, and all conditions together."""

    model: Reconstructor
    examples: Examples
    table: pd.DataFrame
    classes: pd.DataFrame
    findings: tuple[Finding, ...]

    @property
    def training(self) -> torch.Tensor:
        return torch.tensor((self.table["group"] == TRAINING).to_numpy())

    @torch.no_grad()
    def points(self, stage: str) -> torch.Tensor:
        """(frame, feature) at one stage, about the training mean."""
        if stage == "objects":
            points = self.examples.grey().flatten(1)
        elif stage == "speckle":
            points = self.examples.features["small"].flatten(1).float()
        else:
            batches = torch.arange(len(self.examples)).split(BATCH)
            features = (take(self.examples.features, rows, self.model.device) for rows in batches)
            points = torch.cat([self.model.lead.latent(batch).cpu() for batch in features])
        return points.sub_(self.training.float() @ points / self.training.sum())


def draw_sample(model: Reconstructor, pairs: Pairs, seed: int) -> Sample:
    """The rows that are not marked as test, and some of each group of those that are."""
    check_objects(model, pairs)
    objects, shown = pairs.distinct_objects()
    seen, notes = novelty(model, pairs, objects, shown), {}
    is_test = pairs.is_test & ~pairs.is_test.all()
    group = np.where(is_test, group_names(seen), TRAINING)
    if (count := len(shown[~is_test].unique())) < FEWEST_OBJECTS:
        raise InputError(
            f"{pairs.name}: its training rows show {count} different objects, but a map needs "
            f"{FEWEST_OBJECTS}. Give the manifest that the model was trained on."
        )
    if not is_test.any():
        notes["no_test_groups"] = (
            f"The manifest has no {'training' if pairs.is_test.all() else 'test'} rows, so all its "
            "rows made the maps and nothing was projected onto them. Generalisation shows only "
            "with both kinds in its split column."
        )
    if unknown := int((~seen["object"].to_numpy() & ~is_test).sum()):
        notes["not_the_training_rows"] = (
            f"{unknown:,} of the rows called training here show objects that the model never saw. "
            "Distances and recall are relative to these rows, not to what it learnt from."
        )
    order = np.random.default_rng(seed).permutation(len(pairs))
    rank = pd.Series(group[order], order).groupby(group[order]).cumcount().sort_index().to_numpy()
    kept = rank < np.where(is_test, MOST_IN_GROUP, MOST_TRAINING)
    pairs = pairs[kept]
    features = read_features(pairs, model.sensor, "spectrum" in model.members, model.device)

    described = pairs.table.drop(columns="split").reset_index(drop=True)
    classes = described.loc[:, (described.nunique() > 1).to_numpy(bool)]
    conditions = [name for name in classes if name != "label"]
    if len(conditions) > 1:
        classes = classes.assign(**{"all conditions": classes[conditions].agg(" / ".join, axis=1)})
    if "label" not in classes:
        notes["no_labels"] = (
            "No label column tells the objects apart, so nothing is said of clustering by label. "
            "Add one, with the class of each object."
        )
    if not conditions:
        notes["no_conditions"] = (
            "No condition varies, so nothing is said of clustering by condition. Add columns such "
            "as diffuser or displacement."
        )
    findings = (*pairs.frames.findings, *partly_numeric(pairs, model.experience.holdout))
    return Sample(
        model,
        Examples(features, objects, shown[torch.from_numpy(kept)], model.experience.binary),
        pd.DataFrame({"row": pairs.table.index, "group": group[kept]}),
        classes,
        (*findings, *(Finding(code, text) for code, text in notes.items())),
    )
