"""An amplitude object, a thin diffuser and a 4f relay with an iris, after Li et al."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from scatterscope.simulate.optics import Optics
from scatterscope.simulate.relay import Grid, Relay, plan


@dataclass(frozen=True)
class DiffuserBench(Optics):
    """The frames of a bench whose settings `Optics` describes."""

    def grids(self, shots: pd.DataFrame) -> dict[float, Grid]:
        """The sampling at each displacement. A geometry that would alias is refused."""
        places = shots["displacement"]
        return {z: plan(self, z, shots["defocus"][places == z].unique()) for z in places.unique()}

    def light(
        self, objects: torch.Tensor, shots: pd.DataFrame
    ) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Yield rows of `shots` and their noiseless frames, in the order that shares most work.

        The propagation to the diffuser is built once for each displacement, a diffuser is sampled
        once for all objects, and the pupil field serves every camera position.
        """
        for displacement, grid in self.grids(shots).items():
            relay, placed = (
                Relay(self, grid, objects.device),
                shots[shots["displacement"] == displacement],
            )
            for diffuser in placed["diffuser"].unique():
                through = placed[placed["diffuser"] == diffuser]
                screen = relay.screen(diffuser) * math.sqrt(self.exposure(diffuser))
                number = through["object"].rank(method="dense") - 1
                for _, batch in through.groupby(number // relay.batch):
                    shown, slot = np.unique(batch["object"], return_inverse=True)
                    pupil = relay.pupil(objects[shown], screen)
                    rows, defoci = batch.index.to_numpy(), batch["defocus"].to_numpy()
                    for defocus in np.unique(defoci):
                        here = defoci == defocus
                        whole = np.array_equal(slot[here], np.arange(len(shown)))
                        yield (
                            rows[here],
                            relay.image(pupil if whole else pupil[slot[here]], defocus),
                        )
