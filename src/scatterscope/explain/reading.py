"""What the numbers of an explanation say, in words, and whether the paper's claims hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from scatterscope.explain.blocking import AT_MEAN, NOTHING
from scatterscope.explain.sample import TRAINING
from scatterscope.reconstruct.scores import NO_BETTER

#: A purity this far along the way from chance to the best possible counts as clustering.
CLUSTERED = 0.5


@dataclass(frozen=True)
class Claim:
    """One of the claims of Li et al. `holds` is None where it could not be tested."""

    claim: str
    holds: bool | None
    evidence: str


def _clustering(claim: str, clusters: pd.DataFrame, stage: str, wanted: str) -> Claim:
    """Whether `stage` clusters by `wanted`, label or condition, and more than by the other."""
    # The last of the condition columns is all of them together, and replaces the others here.
    rows = {
        (row["stage"], "label" if row["column"] == "label" else "condition"): row
        for row in clusters.to_dict("records")
        if row["group"] == TRAINING
    }
    if (stage, wanted) not in rows:
        return Claim(claim, None, f"it needs a {wanted} that varies")
    lifts, evidence = [], []
    for kind in dict.fromkeys((wanted, "label", "condition")):
        if row := rows.get((stage, kind)):
            found, chance = row["purity"], row["purity_chance"]
            # No stage can be expected to sort the labels better than the objects themselves do.
            best = rows["objects", kind]["purity"] if kind == "label" else 1
            lifts.append((found - chance) / max(best - chance, 0.2))
            ceiling = f", the objects {best:.2f}" if kind == "label" else ""
            evidence.append(
                f"by {row['column']}, purity is {found:.2f} (chance {chance:.2f}{ceiling}) and a "
                f"linear probe scores {row['probe']:.2f} (chance {row['probe_chance']:.2f})"
            )
    return Claim(claim, bool(lifts[0] >= max(CLUSTERED, *lifts)), "; ".join(evidence))


def _carries(blocking: pd.DataFrame, group: str) -> Claim:
    claim = "The encoder–decoder path carries generalisation"
    rows = blocking[blocking["group"] == group].set_index("blocked")
    if "skips" not in rows.index:
        return Claim(claim, None, "it needs a U-net with skip connections")
    if "unseen" not in group:
        return Claim(claim, None, "it needs test rows that are unlike the training")
    whole, base = rows["pcc"][NOTHING], rows["baseline_pcc"][NOTHING]
    skips, latent = rows["pcc"][["skips" + AT_MEAN, "latent" + AT_MEAN]]
    evidence = (
        f"for {group}, PCC is {whole:.2f}; with the skip connections held at their mean "
        f"{skips:.2f} (zeroed {rows['pcc']['skips']:.2f}), with the latent code held at its mean "
        f"{latent:.2f} (zeroed {rows['pcc']['latent']:.2f}), and for the mean object {base:.2f}"
    )
    if whole < base + NO_BETTER:
        return Claim(claim, None, f"{evidence}, so there is no generalisation to carry")
    return Claim(claim, bool(skips - base > (whole - base) / 2 and skips > latent), evidence)


def claims(clusters: pd.DataFrame, blocking: pd.DataFrame, group: str) -> list[Claim]:
    """The three claims, the last for the test `group` that is least like the training."""
    return [
        _clustering("Raw speckle clusters by condition", clusters, "speckle", "condition"),
        _clustering("Latent codes cluster by label", clusters, "latent", "label"),
        _carries(blocking, group),
    ]


def verdict(whole: Mapping[str, Any], best_recall: float, group: str) -> str:
    """Whether the model generalises to `group`, from its `whole` scores, with nothing blocked."""
    score = f"its correlation with the true objects (PCC) is {whole['pcc']:.2f}"
    if "unseen" not in group:
        return f"was not tested on anything new; on what it has seen, {score}"
    if whole["pcc"] < whole["baseline_pcc"] + NO_BETTER:
        baseline = f"ignoring the frame gives {whole['baseline_pcc']:.2f}"
        return f"does not generalise to {group}: {score}, and {baseline}"
    if "unseen object" not in group:
        return f"generalises to {group}: {score}"
    how = "beyond" if whole["pcc"] > best_recall else "but no better than"
    return f"generalises to {group}: {score}, {how} a perfect look-up of learnt objects"


def reading(
    distances: pd.DataFrame, blocking: pd.DataFrame, recall: pd.DataFrame, group: str
) -> list[str]:
    """Paragraphs on the test `group`."""
    rows = blocking[blocking["group"] == group].set_index("blocked")
    scores, base, paragraphs = rows["pcc"], rows["baseline_pcc"][NOTHING], []
    if group != TRAINING:
        far = distances[distances["group"] == group].set_index("stage")["distance"]
        paragraphs.append(
            f"The group least like the training is: {group}. Its frames lie {far['speckle']:.2f} "
            "times as far from the nearest training frame as training frames lie from those of "
            f"other objects, and its latent codes {far['latent']:.2f} times. A map cannot show "
            "this, since it places every test frame beside some training frames."
        )
    if scores[NOTHING] < base + NO_BETTER:
        return [
            *paragraphs,
            f"For {group}, PCC is {scores[NOTHING]:.2f} and the mean object scores {base:.2f}. The "
            "model does not generalise there, so its paths and its recall say little.",
        ]
    if len(scores) > 1:
        blocked = scores.drop(NOTHING).sort_values()
        fair = [name for name in blocked.index if name + AT_MEAN not in blocked.index]
        aside = " Blocking an input also leaves out the refinement." * ("refinement" in scores)
        listed = ", ".join(f"{name} {value:.2f}" for name, value in blocked.items())
        paragraphs.append(
            f"For {group}, PCC is {scores[NOTHING]:.2f}. With one path blocked it is: {listed}. So "
            f"the model leans most on its {fair[0].removesuffix(AT_MEAN)} path. Blocking shows "
            f"what these weights use, not what a model trained without the path could do.{aside}"
        )
    if "unseen object" in group:
        row = recall.set_index("group").loc[group]
        verdict = (
            "The model reconstructs: no look-up of learnt objects could score as high"
            if row["pcc"] > row["best_recall_pcc"]
            else "The model may be recalling: a perfect look-up of learnt objects would do as well"
        )
        paragraphs.append(
            f"{verdict} ({row['pcc']:.2f} against {row['best_recall_pcc']:.2f}). "
            f"{row['nearer_own_object']:.0%} of its predictions are nearer their own object than "
            "any object that it learnt."
        )
    return paragraphs
