"""Make the reconstructors in v2/, of model format 2, and record what their release gives for them.

Run it with the source of commit e3ffc1e on PYTHONPATH, in this folder. As in `make.py`, the frames
are simulated, the models are of no use as estimators, and later code must never make them again.
"""

import lzma
from pathlib import Path

import numpy as np
import torch

import scatterscope as ss
from scatterscope.reconstruct import members
from scatterscope.reconstruct.pairs import read_pairs
from scatterscope.reconstruct.settings import Settings
from scatterscope.reconstruct.training import train
from scatterscope.reconstruct.unet import DESIGNS, Design

if __name__ == "__main__":
    run = ss.simulate_diffuser(
        objects=60, unseen_objects=4, diffusers=2, unseen_diffusers=0, pixels=72
    )
    objects = run.arrays["objects"][run.table["object"]][:, 2:26:2, 2:26:2]
    pairs = read_pairs(run.arrays["frames"], objects, run.table[["split", "diffuser"]])
    # One file is to hold all three members, each with a share of its own, and both refinements.
    members.USABLE, members.TRUSTED = 0, 2
    calibrate = members.Members._calibrate
    DESIGNS["unet"] = Design(2, 2, 3, 1, 2, 8, False)

    def keep_all(self):
        trained = dict(self.members)
        calibrate(self)
        self.members.update(trained)
        self.model.seen.shares.copy_(torch.tensor([0.5, 0.2, 0.3]))
        self.model.unseen.shares.copy_(torch.tensor([0.7, 0.0, 0.3]))

    members.Members._calibrate = keep_all
    model = train(pairs, Settings(steps=30)).model
    model.members["spectrum"].refinement.fill_(0.5)
    model.members["spectrum"].freedom[0] = 0.5
    for tensor in model.state_dict().values():
        if tensor.numel() > 20_000:
            tensor.copy_(torch.tensor(np.resize(tensor.flatten()[:1021].numpy(), tensor.shape)))
    path = Path("v2/reconstructors/blend.safetensors")
    path.parent.mkdir(parents=True)
    model.save(path)
    np.save("v2/speckle.npy", run.arrays["frames"][[0, -1]])
    result = ss.reconstruct_objects(path, "v2/speckle.npy")
    np.save(path.with_suffix(".npy"), result.objects)
    result.table.to_csv(path.with_suffix(".csv"), index=False)
    Path(f"{path}.xz").write_bytes(lzma.compress(path.read_bytes()))
    path.unlink()
