"""The manifold of 9,600 simulated frames of 128×128, beside umap-learn on the flattened frames.

    python benchmarks/explain_manifold.py

As in the paper: 400 digits, 4 diffusers and 6 positions. Times are CPU seconds. umap-learn is
imported and compiled before its clock starts.
"""

import itertools
import time

import numpy as np
import pandas as pd
import torch
from common import print_table

from scatterscope.explain.manifold import Manifold
from scatterscope.explain.neighbours import nearest, purity
from scatterscope.reconstruct.features import Sensor
from scatterscope.simulate.objects import digits
from scatterscope.simulate.protocol import PRESETS, frames, sweep

objects, labels = digits(400)
positions = sweep([3000, 5000, 9000], [-4500, -2500, 2500])
shots = pd.DataFrame(
    [(d, *p, n) for d, p, n in itertools.product(range(1, 5), positions, range(400))],
    columns=["diffuser", "displacement", "defocus", "object"],
)
speckle = torch.from_numpy(frames(PRESETS["reduced"][0], objects, shots).astype(np.float32))
sensor = Sensor((128, 128), 48, 128)
points = torch.cat([sensor(part, False)["small"].flatten(1).float() for part in speckle.split(64)])
del speckle
classes = {"condition": np.arange(len(shots)) // 400, "label": labels[shots["object"]].astype(int)}


def score(name, work):
    start = time.process_time()
    coordinates = torch.as_tensor(work())
    row = {"method": name, "seconds": time.process_time() - start}
    own = torch.arange(len(points))
    neighbours = nearest(coordinates, coordinates, 10, (own, own))[1].numpy()
    row |= {f"{key}_purity": purity(c, c, neighbours)[0] for key, c in classes.items()}
    print_table([row])
    return coordinates


ours = [score("scatterscope", lambda: Manifold(points - points.mean(0)).coordinates) for _ in "12"]
print("repeats exactly:", torch.equal(*ours), flush=True)

import umap  # noqa: E402

start = time.process_time()
umap.UMAP(random_state=0, n_epochs=11).fit(points[:4200, :32].numpy())
print(f"umap-learn compiled in {time.process_time() - start:.0f} s")
score("umap-learn", lambda: umap.UMAP(random_state=0).fit_transform(points.numpy()))
