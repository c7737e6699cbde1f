"""What the default model makes of objects unlike its training's, on simulated benches.

    python benchmarks/reconstruct_novelty.py fibre|diffuser|detail

"fibre" and "diffuser" shift and turn the test digits. "detail" shows digits' outlines, of 64×64.
"""

import itertools
import sys

import blind_data
import numpy as np
import torch
from common import print_table
from scipy import ndimage

import scatterscope as ss
from scatterscope.reconstruct.objects import resize
from scatterscope.reconstruct.scores import pcc
from scatterscope.simulate.objects import digits
from scatterscope.simulate.protocol import PRESETS, Protocol, frames


def through(preset, objects, diffuser=1):
    shots = Protocol(len(objects), 0, 0, 1, 0).shots().assign(diffuser=diffuser)
    return frames(PRESETS[preset][0], objects, shots)


def novelty(preset, pairs, tests, diffusers, **options):
    objects = digits(pairs + tests)[0]
    seen, unseen = objects[:pairs], objects[pairs:]
    model = ss.train_reconstructor(through(preset, seen), objects=seen, **options).model
    cases = {f"shifted {n} px": np.roll(unseen, n, 2) for n in (0, 1, 2, 3, 5)}
    cases["turned 90°"] = np.rot90(unseen, 1, (1, 2)).copy()
    for diffuser, (name, shown) in itertools.product(diffusers, cases.items()):
        answer = model.assess(through(preset, shown, diffuser))
        scores = pcc(torch.tensor(answer.objects), torch.tensor(shown > 127).float()).numpy()
        row = {
            "medium": diffuser,
            "objects": name,
            "pcc": scores.mean(),
            "withheld": answer.outside.mean(),
        }
        if (kept := ~answer.outside).any():
            row |= {
                "pcc_of_rest": scores[kept].mean(),
                "confidence": answer.confidence[kept].mean(),
            }
        yield row


def detail():
    rng = np.random.default_rng(0)
    smooth = ndimage.zoom(digits(136)[0] / np.float32(255), (1, 64 / 28, 64 / 28))
    objects = np.exp(-((smooth - 0.5) ** 2) / 0.08) * (smooth > 0.1)
    speckle = np.stack([blind_data.coherent(o, rng, 640, band=0.6, tilt=1) for o in objects])
    model = ss.train_reconstructor(
        speckle[:120], objects=objects[:120], binary=False, steps=500
    ).model
    answers, truths = torch.tensor(model.assess(speckle[120:]).objects), torch.tensor(objects[120:])
    cut = resize(resize(answers, (32, 32)), (64, 64))
    scores = {"pcc": pcc(answers, truths).mean(), "cut_to_32": pcc(cut, truths).mean()}
    yield {"grid": model.sensor.grid} | {name: float(value) for name, value in scores.items()}


parts = {
    "fibre": lambda: novelty("fibre", 1000, 200, [1], steps=200),
    "diffuser": lambda: novelty("half", 200, 12, [1, 2], steps=200),
    "detail": detail,
}
print_table(list(parts[sys.argv[1]]()))
