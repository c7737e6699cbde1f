"""Which paths carry the object, and whether the model recalls objects or reconstructs them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import pandas as pd
import torch

from scatterscope.core.progress import track
from scatterscope.explain.neighbours import nearest
from scatterscope.explain.sample import MOST_IN_GROUP, Sample
from scatterscope.reconstruct.examples import some_rows
from scatterscope.reconstruct.features import take
from scatterscope.reconstruct.model import BATCH
from scatterscope.reconstruct.objects import resize, standardised, truth
from scatterscope.reconstruct.scores import pcc
from scatterscope.reconstruct.unet import UNet

NOTHING, AT_MEAN = "nothing", " at mean"
NEIGHBOURS = 3


def tested_rows(sample: Sample) -> torch.Tensor:
    """The test frames, or some training frames where there is none."""
    tests = (~sample.training).nonzero()[:, 0]
    return tests if len(tests) else some_rows(len(sample.table), MOST_IN_GROUP).sort().values


@contextmanager
def _held_at_mean(sample: Sample, name: str) -> Iterator[None]:
    """Hold a U-net's path at its mean over training frames.

    Zeroing a path also removes its mean, which can wreck a decoder that got nothing else from it.
    """
    unet = sample.model.lead
    means: dict[torch.nn.Module, torch.Tensor] = {}
    # A decoder level takes (maps, skip), and the first level's maps are the latent code.
    levels, place = (unet.up, 1) if name.startswith("skips") else (unet.up[:1], 0)

    def hold(level: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        mean = means.setdefault(level, inputs[place].mean(0))
        return *inputs[:place], mean.expand_as(inputs[place]), *inputs[place + 1 :]

    training = sample.training.nonzero()[:, 0]
    some = take(
        sample.examples.features, training[some_rows(len(training), 64)], sample.model.device
    )
    with ExitStack() as hooks, torch.no_grad():
        for level in levels:
            hooks.enter_context(level.register_forward_pre_hook(hold))
        unet(some)
        yield


def block_paths(
    sample: Sample, rows: torch.Tensor
) -> tuple[list[dict[str, Any]], dict[str, torch.Tensor]]:
    """Each group's PCC with each path blocked in turn, and the predictions behind it."""
    model, objects = sample.model, sample.examples.truth(rows)
    groups, records, predictions = sample.table["group"].to_numpy()[rows.numpy()], [], {}
    baseline = pcc(model.mean_object[None].cpu(), objects).numpy()
    names = [NOTHING, *model.paths]
    names += [path + AT_MEAN for path in model.paths if isinstance(model.lead, UNet)]
    for name in track(names, "Blocking paths", len(names)):
        batches = (take(sample.examples.features, b, model.device) for b in rows.split(BATCH))
        path = name if name in model.paths else None
        with _held_at_mean(sample, name) if name.endswith(AT_MEAN) else nullcontext():
            predictions[name] = torch.cat([model.infer(batch, path)[0].cpu() for batch in batches])
        scores = pd.DataFrame({"pcc": pcc(predictions[name], objects).numpy(), "base": baseline})
        records += [
            {"blocked": name, "group": group, "frames": len(part), "pcc": part["pcc"].mean()}
            | {"pcc_std": part["pcc"].std(ddof=0), "baseline_pcc": part["base"].mean()}
            for group, part in scores.groupby(groups)
        ]
    return records, predictions


def _learnt_objects(sample: Sample) -> list[torch.Tensor]:
    """The objects of the training rows, as uint8. A model does not keep its extra objects."""
    examples = sample.examples
    own = examples.objects[examples.shown[sample.training].unique()]
    return list(own.split(1024))


def nearest_training(
    sample: Sample, rows: torch.Tensor, latent: torch.Tensor, predicted: torch.Tensor
) -> tuple[pd.DataFrame, torch.Tensor]:
    """For each frame, its nearest training frames by latent code, and what recall could score.

    `best_recall_pcc` is the score of the learnt object that is most like the true one, which no
    model that only looks objects up can beat. `likeness` is the correlation of the prediction with
    the learnt object that is most like it.
    """
    training, shown = sample.training.nonzero()[:, 0], sample.examples.shown
    # Of the many frames of one object, the nearest stands for all.
    distances, numbers = nearest(latent[rows], latent[training], 128, (rows, training))
    picks = np.array(
        [
            np.resize(np.sort(np.unique(objects, return_index=True)[1]), NEIGHBOURS)
            for objects in shown[training[numbers]].numpy()
        ]
    )
    distances, numbers = (part.gather(1, torch.tensor(picks)) for part in (distances, numbers))
    objects, neighbours = sample.examples.truth(rows), training[numbers]
    both = standardised(torch.cat([objects, predicted]))
    learnt = (
        standardised(truth(resize(part / 255, objects.shape[1:]), sample.examples.binary))
        for part in _learnt_objects(sample)
    )
    best = torch.stack([(both @ part.T).amax(1) for part in learnt]).amax(0).view(2, -1).numpy()
    table = sample.table.iloc[rows.numpy()].assign(
        pcc=pcc(predicted, objects).numpy(),
        neighbour_pcc=pcc(sample.examples.truth(neighbours[:, 0]), objects).numpy(),
        best_recall_pcc=best[0],
        likeness=best[1],
    )
    for rank in range(NEIGHBOURS):
        table[f"neighbour_{rank + 1}_row"] = sample.table["row"].to_numpy()[
            neighbours.numpy()[:, rank]
        ]
        table[f"neighbour_{rank + 1}_distance"] = distances[:, rank].numpy()
    return table, neighbours


def recall_summary(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Means by group, and the share of predictions nearer their own object than any learnt one."""
    table = table.assign(nearer_own_object=table["pcc"] > table["likeness"])
    columns = ["pcc", "neighbour_pcc", "best_recall_pcc", "nearer_own_object"]
    return [
        {"group": group, "frames": len(part), **{name: part[name].mean() for name in columns}}
        for group, part in table.groupby("group")
    ]
