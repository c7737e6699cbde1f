"""Which training rows are held out, and what a model has and has not seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from scatterscope.core.errors import InputError, require_choice
from scatterscope.core.findings import Finding
from scatterscope.reconstruct.conditions import concealed
from scatterscope.reconstruct.model import Reconstructor
from scatterscope.reconstruct.objects import fingerprints
from scatterscope.reconstruct.pairs import Pairs

FEWEST_OBJECTS = 10
MOST_HELD_OUT = 384


@dataclass(frozen=True, eq=False)
class Holdout:
    """Row numbers to `fit` on and to `check` on. `new_medium` marks the checks of `media`."""

    fit: torch.Tensor
    check: torch.Tensor
    new_medium: torch.Tensor
    media: list[str]


def holdout_column(pairs: Pairs, wanted: str | None, usual: str | None) -> str | None:
    """The condition that names the medium: `wanted`, or else the `usual` one or "diffuser"."""
    if wanted is None:
        return next((name for name in (usual, "diffuser") if name in pairs.conditions), None)
    column = " ".join(wanted.lower().split())
    require_choice(f"{pairs.name}: --holdout", column, [*pairs.conditions, "none"])
    return column if column in pairs.conditions else None


def hold_out(pairs: Pairs, shown: np.ndarray, column: str | None, seed: int) -> Holdout:
    """A fifth of the objects, through every medium, and all frames of a fifth of the media.

    Rows marked as validation replace that choice.
    """
    rng, objects = np.random.default_rng(seed), np.unique(shown)
    media = pairs.table[column].to_numpy() if column else np.zeros(len(pairs))
    checked = (pairs.table["split"] == "validation").to_numpy()
    if (count := len(np.unique(shown[~checked]))) < FEWEST_OBJECTS:
        raise InputError(
            f"{pairs.name}: its training rows show {count} different objects, but training and "
            f"validation need {FEWEST_OBJECTS}. Record more pairs."
        )
    fit = ~checked
    if not checked.any():
        checked = np.isin(shown, rng.choice(objects, min(100, len(objects) // 5), replace=False))
        fit = ~checked
        for medium in rng.permutation(np.unique(media[checked]))[: max(1, len(set(media)) // 5)]:
            rest = fit & (media != medium)
            if rest.sum() >= max(FEWEST_OBJECTS // 2, (~checked).sum() / 3):
                fit = rest
    check = np.sort(rng.permutation(np.flatnonzero(checked))[:MOST_HELD_OUT])
    new = ~np.isin(media[check], media[fit])
    fitted, new_media = torch.from_numpy(np.flatnonzero(fit)), sorted(set(media[check][new]))
    return Holdout(fitted, torch.from_numpy(check), torch.from_numpy(new), new_media)


def novelty(
    model: Reconstructor, pairs: Pairs, objects: torch.Tensor, shown: torch.Tensor
) -> pd.DataFrame:
    """For each row, whether training saw its "object", its medium and its "position".

    `objects` and `shown` are `pairs.distinct_objects()`. A position is a combination of the
    numeric conditions. Columns that the training or these pairs lack are left out.
    """
    known = np.isin(fingerprints(objects), model.fingerprints.cpu().numpy())
    seen = pd.DataFrame({"object": known[shown.numpy()]}, pairs.table.index)
    medium, trained = model.experience.holdout, _trained(model)
    if medium in pairs.conditions and medium in trained:
        seen[medium] = was_met(model, pairs.table[[medium]])
    if positions := [name for name in position_columns(pairs, medium) if name in trained]:
        met = was_met(model, pairs.table[positions])
        if not met.all() or len(trained[positions].drop_duplicates()) > 1:
            seen["position" if medium != "position" else "setting"] = met
    return seen


def _trained(model: Reconstructor) -> pd.DataFrame:
    return pd.DataFrame(model.experience.conditions).fillna(concealed(""))


def was_met(model: Reconstructor, conditions: pd.DataFrame) -> np.ndarray:
    """For each row, whether training met this combination of values."""
    ours, theirs = conditions.map(concealed), _trained(model)[conditions.columns]
    return pd.MultiIndex.from_frame(ours).isin(pd.MultiIndex.from_frame(theirs))


def training_positions(model: Reconstructor, pairs: Pairs) -> dict[str, list[float]]:
    """Those positions of `pairs` that training met. The model cannot name any others."""
    names = [n for n in position_columns(pairs, model.experience.holdout) if n in _trained(model)]
    if not names:
        return {}
    positions = pairs.table[names].drop_duplicates()
    return {
        name: pd.to_numeric(positions[name][was_met(model, positions)]).tolist() for name in names
    }


def _numeric_cells(pairs: Pairs, medium: str | None) -> dict[str, np.ndarray]:
    names = (name for name in pairs.conditions if name != medium)
    values = {name: pd.to_numeric(pairs.table[name], errors="coerce") for name in names}
    return {name: np.isfinite(column.to_numpy(float)) for name, column in values.items()}


def position_columns(pairs: Pairs, medium: str | None) -> list[str]:
    """The conditions that are numbers, such as a displacement, other than the medium's name."""
    return [name for name, numeric in _numeric_cells(pairs, medium).items() if numeric.all()]


def partly_numeric(pairs: Pairs, medium: str | None) -> list[Finding]:
    """A finding for each condition that would be a position but for some of its cells."""
    return [
        Finding(
            "condition_not_numeric",
            f"{pairs.name}, row {pairs.table.index[int(numeric.argmin())]}: {name} is "
            f"{pairs.table[name].iloc[int(numeric.argmin())]!r}, so that column counts as names "
            "and not as a position. If it is one, write plain numbers in it.",
        )
        for name, numeric in _numeric_cells(pairs, medium).items()
        if numeric.any() and not numeric.all()
    ]


def group_names(seen: pd.DataFrame) -> pd.Series:
    """Each row's group, such as "unseen diffuser, seen object"."""
    columns = [*seen.columns[1:], "object"]
    words = [seen[name].map({True: f"seen {name}", False: f"unseen {name}"}) for name in columns]
    return pd.concat(words, axis=1).agg(", ".join, axis=1)
