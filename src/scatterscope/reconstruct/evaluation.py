"""Scores of a model on pairs, by group and by condition, beside the mean training object."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.progress import track
from scatterscope.core.results import DETAIL, Result
from scatterscope.reconstruct import scores
from scatterscope.reconstruct.holdout import (
    group_names,
    novelty,
    partly_numeric,
    training_positions,
)
from scatterscope.reconstruct.model import Reconstructor
from scatterscope.reconstruct.objects import resize, truth, unit_range
from scatterscope.reconstruct.pairs import Pairs
from scatterscope.reconstruct.prediction import outside_finding

GALLERY = 12


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Evaluation(Result):
    """`pcc` and the like are those of the `headline` group, which is the least like the training.

    Each entry of `groups` and `conditions` has the mean and the standard deviation (`_std`) over
    frames of each score, and the `baseline_` score of the mean training object.
    """

    kind: ClassVar[str] = "reconstruction_evaluation"
    title: ClassVar[str] = "Reconstruction scores"

    headline: str
    pcc: float
    baseline_pcc: float
    jaccard: float
    ssim: float | None
    calibration_error: float
    frames: int
    groups: list[dict[str, Any]]
    conditions: dict[str, list[dict[str, Any]]]
    #: A row for each frame: its row in the manifest, group, conditions, scores and confidence.
    table: pd.DataFrame = field(metadata=DETAIL)
    #: Each numeric condition's value at each training position that the pairs list.
    training_positions: dict[str, list[float]]
    #: (bin, [pixels, summed prediction, summed truth]) of the headline group.
    reliability: np.ndarray = field(metadata=DETAIL)
    #: Places in `table` from the worst to the best of the headline group, with their images.
    gallery: dict[str, np.ndarray] = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        answer = (
            f"{self.pcc:.2f} for {self.headline}, where 1 is perfect and ignoring the frame gives "
            f"{self.baseline_pcc:.2f}"
        )
        rows = [("Correlation with the true objects (PCC)", answer)]
        for group in self.groups:
            parts = [
                f"{label} {group[name]:.2f} ± {group[f'{name}_std']:.2f}"
                for name, label in (("pcc", "PCC"), ("jaccard", "overlap"), ("ssim", "SSIM"))
                if name in group
            ]
            label = group["group"][0].upper() + group["group"][1:]
            rows.append((label, f"{', '.join(parts)} over {group['frames']:,} frames"))
        gap = f"off by {self.calibration_error:.3f} on average, in the first group"
        return [*rows, ("Pixel probabilities" if self.ssim is None else "Grey levels", gap)]


def check_objects(model: Reconstructor, pairs: Pairs) -> None:
    if pairs.objects.shape[1:] != model.experience.object_shape:
        raise InputError(
            "{}: its objects are {}×{}, but the model predicts {}×{}. Give objects of the "
            "training's size.".format(
                pairs.name, *pairs.objects.shape[1:], *model.experience.object_shape
            )
        )


def _chunks(model: Reconstructor, pairs: Pairs) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Prepared frames, and their true objects at full size."""
    done, most = 0, max(1, 2**22 // int(np.prod(pairs.objects.shape[1:])))
    for chunk in track(pairs.frame_chunks(), "Scoring", pairs.chunk_count):
        for frames in chunk.split(most):
            numbers = pairs.shown[done : (done := done + len(frames))]
            objects = np.concatenate([pairs.objects.read(n, n + 1) for n in numbers])
            yield frames, truth(unit_range(objects), model.experience.binary)


def _summarise(table: pd.DataFrame, names: list[str]) -> dict[str, Any]:
    record: dict[str, Any] = {"frames": len(table)}
    for name in names:
        record[name] = float(table[name].mean())
        record[f"{name}_std"] = float(table[name].std(ddof=0))
        record[f"baseline_{name}"] = float(table[f"baseline_{name}"].mean())
    return record


def beside(ours: pd.DataFrame, conditions: pd.DataFrame) -> pd.DataFrame:
    """Join a user's columns to ours. One whose name is taken gets " (condition)" after it."""
    return ours.join(conditions.rename(columns={name: f"{name} (condition)" for name in ours}))


def in_order(values: Any) -> list[str]:
    """The distinct values of a condition: numbers by size, then text."""
    distinct = pd.Series(sorted(set(values)))
    numbers = pd.to_numeric(distinct, errors="coerce")
    return distinct[numbers.sort_values(kind="stable").index].tolist()


def _gallery(model: Reconstructor, pairs: Pairs, places: np.ndarray, blocked: str | None) -> Any:
    chosen = pairs[np.isin(np.arange(len(pairs)), places)]
    frames, objects = (torch.cat(part) for part in zip(*_chunks(model, chosen), strict=True))
    images = {
        "speckle": model.features(frames)["small"].cpu().numpy(),
        "object": objects.numpy(),
        "prediction": model.reconstruct(frames, blocked).objects,
    }
    order = places.argsort().argsort()
    return {"place": places} | {name: stack[order] for name, stack in images.items()}


def evaluate(model: Reconstructor, pairs: Pairs, blocked: str | None = None) -> Evaluation:
    """Score the rows marked as test, or all rows if none is."""
    check_objects(model, pairs)
    listed = training_positions(model, pairs)
    marked = pairs.is_test.any()
    pairs = (pairs[pairs.is_test] if marked else pairs).screened()
    objects, shown = pairs.distinct_objects()
    seen = novelty(model, pairs, objects, shown)
    measures = {"pcc": scores.pcc, "jaccard": scores.jaccard}
    measures |= {} if model.experience.binary else {"ssim": scores.ssim}
    mean = resize(model.mean_object[None].cpu(), model.experience.object_shape)
    parts, bins = [], []
    for frames, true in _chunks(model, pairs):
        prediction = model.reconstruct(frames, blocked)
        pixels = torch.from_numpy(prediction.objects)
        part = {name: measure(pixels, true).numpy() for name, measure in measures.items()}
        part |= {f"baseline_{name}": of(mean, true).numpy() for name, of in measures.items()}
        parts.append(pd.DataFrame(part | dict(list(prediction._asdict().items())[1:])))
        bins.append(scores.reliability(pixels, true))
    found, reliability = pd.concat(parts, ignore_index=True), torch.cat(bins)
    found.insert(0, "group", group_names(seen).to_numpy())
    found.insert(0, "row", pairs.table.index)
    described = pairs.table.drop(columns="split").reset_index(drop=True)

    # Unseen objects count most, then an unseen medium, then an unseen position.
    order = seen.set_axis(found["group"]).sort_values(list(seen.columns)).index.unique()
    members = {group: (found["group"] == group).to_numpy() for group in order}
    groups: list[dict[str, Any]] = [
        {"group": group, **_summarise(found[rows], list(measures))}
        | {"calibration_error": scores.calibration_error(reliability[rows.copy()])}
        | {"confidence": float(found["confidence"][rows].mean())}
        for group, rows in members.items()
    ]
    conditions = {
        name: [
            {"value": value, **_summarise(found[values == value], list(measures))}
            for value in in_order(values)
        ]
        for name, values in described.items()
    }
    top, rows = groups[0], members[order[0]]
    ranked = found["pcc"][rows].sort_values().index.to_numpy()
    places = ranked[np.linspace(0, len(ranked) - 1, min(GALLERY, len(ranked))).round().astype(int)]
    findings = [*pairs.frames.findings, *outside_finding(found["outside"].to_numpy(), True)]
    findings += partly_numeric(pairs, model.experience.holdout)
    if blocked is None:
        findings += scores.no_better_finding(groups)
    if seen["object"].all():
        remedy = "Add test rows of other objects." if marked else "Score pairs of other objects."
        message = (
            "Training saw every one of these objects, so the scores may show recall rather than "
            f"reconstruction. {remedy}"
        )
        findings.append(Finding("only_seen_objects", message))
    return Evaluation(
        headline=top["group"],
        pcc=top["pcc"],
        baseline_pcc=top["baseline_pcc"],
        jaccard=top["jaccard"],
        ssim=top.get("ssim"),
        calibration_error=top["calibration_error"],
        frames=len(pairs),
        groups=groups,
        conditions=conditions,  # type: ignore[arg-type]
        table=beside(found, described),
        training_positions={
            name: listed.get(name, []) for name in training_positions(model, pairs)
        },
        reliability=reliability[rows.copy()].sum(0).T.numpy(),
        gallery=_gallery(model, pairs, places, blocked),
        findings=tuple(findings),
        preparation=pairs.frames.describe(),
        settings={"arch": model.experience.arch, "binary": model.experience.binary},
    )
