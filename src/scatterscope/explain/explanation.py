"""Figures 6 and 7 of Li et al. (doi:10.48550/arXiv.2005.07318), with numbers beside the maps."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from scatterscope.core.progress import track
from scatterscope.core.results import DETAIL, Result
from scatterscope.explain import blocking, reading
from scatterscope.explain.sample import STAGES, draw_sample
from scatterscope.explain.stages import Records, stage_map, stage_numbers
from scatterscope.reconstruct.model import Reconstructor
from scatterscope.reconstruct.pairs import Pairs

GALLERY = 10


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Explanation(Result):
    """`headline` is the test group least like the training, which `reading` is about."""

    kind: ClassVar[str] = "explanation"
    title: ClassVar[str] = "Why the model generalises"

    frames: dict[str, int]
    headline: str
    claims: list[reading.Claim]
    reading: list[str]
    clusters: Records
    distances: Records
    blocking: Records
    recall: Records
    #: For each frame: its row, its group, and x and y on each stage's map.
    coordinates: pd.DataFrame = field(metadata=DETAIL)
    #: For each frame: its label and conditions.
    classes: pd.DataFrame = field(metadata=DETAIL)
    #: For each test frame: its nearest training frames.
    neighbours: pd.DataFrame = field(metadata=DETAIL)
    #: Of some headline frames: "rows", and the images for the "blocked" and "recall" galleries.
    gallery: dict[str, Any] = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        words = {True: "Yes", False: "No", None: "Not tested"}
        own = {r["blocked"]: r for r in self.blocking if r["group"] == self.headline}
        whole, recall = own.pop(blocking.NOTHING), {r["group"]: r for r in self.recall}
        answer = reading.verdict(whole, recall[self.headline]["best_recall_pcc"], self.headline)
        rows = [("The model", answer)]
        rows += [(c.claim, f"{words[c.holds]}: {c.evidence}") for c in self.claims]
        scores = ", ".join(f"{name} {row['pcc']:.2f}" for name, row in own.items())
        return [*rows, *[("PCC with one path blocked", scores)] * bool(own)]


def explain(model: Reconstructor, pairs: Pairs, seed: int = 0) -> Explanation:
    """Map and measure each stage of `model`, block its paths, and look for recall."""
    sample = draw_sample(model, pairs, seed)
    coordinates = sample.table.copy()
    clusters: Records = []
    distances: Records = []
    for stage in track(STAGES, "Mapping objects, speckle and latent codes", len(STAGES)):
        points = sample.points(stage)
        coordinates[[f"{stage}_x", f"{stage}_y"]] = stage_map(sample, stage, points, seed).numpy()
        found, far = stage_numbers(sample, stage, points)
        clusters, distances = clusters + found, distances + far

    rows = blocking.tested_rows(sample)
    blocked, predictions = blocking.block_paths(sample, rows)
    # The last stage's points are the latent codes.
    whole = predictions[blocking.NOTHING]
    neighbours, nearest = blocking.nearest_training(sample, rows, points, whole)
    recall = blocking.recall_summary(neighbours)
    groups = sorted(set(neighbours["group"]), reverse=True)
    headline = max(groups, key=lambda group: group.endswith("unseen object"))
    shown = np.flatnonzero(neighbours["group"] == headline)[:GALLERY]
    objects = {"object": sample.examples.truth(rows[shown]).numpy()}
    tables = [pd.DataFrame(records) for records in (distances, blocked, recall)]
    return Explanation(
        frames=sample.table["group"].value_counts().to_dict(),  # type: ignore[arg-type]
        headline=headline,
        claims=reading.claims(pd.DataFrame(clusters), tables[1], headline),
        reading=reading.reading(tables[0], tables[1], tables[2], headline),
        clusters=clusters,
        distances=distances,
        blocking=blocked,
        recall=recall,
        coordinates=coordinates,
        classes=sample.classes,
        neighbours=neighbours,
        gallery={
            "rows": neighbours["row"].to_numpy()[shown],
            "blocked": objects
            | {f"blocked: {k}": v[shown].numpy() for k, v in predictions.items()},
            "recall": objects
            | {"prediction": whole[shown].numpy()}
            | {
                f"neighbour {rank}": sample.examples.truth(numbers).numpy()
                for rank, numbers in enumerate(nearest[shown].T, 1)
            },
        },
        findings=sample.findings,
        preparation=pairs.frames.describe(),
        settings={"arch": model.experience.arch, "members": list(model.members)},
        seed=seed,
    )
