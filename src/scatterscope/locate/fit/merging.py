"""Targets that have come so close to each other that one fit takes the light of both.

One frame cannot tell such a pair from a single, brighter target. Their past can: one has vanished
just where the other has gained its light.
"""

import numpy as np
from scipy.spatial import KDTree

#: Further apart than this many pixels, two targets do not pass for one.
_NEAR = 5.0
#: The weight of a new frame in a target's usual light.
_MEMORY = 0.3


class Mergers:
    """Call it on each frame in turn."""

    def __init__(self, usual: np.ndarray) -> None:
        #: The light of each numbered target while it was alone.
        self.usual = usual

    def __call__(self, numbers: np.ndarray, light: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Which of the targets `numbers`, with this much `light`, hide another.

        `places` are where all targets were last seen. Those of hidden ones move with their hosts.
        """
        self.usual = np.concatenate([self.usual, np.zeros(len(places) - len(self.usual))])
        self.usual[numbers] = np.where(self.usual[numbers] > 0, self.usual[numbers], light)
        lighting = np.median(light / self.usual[numbers]) if len(numbers) > 2 else 1.0
        hosts = np.zeros(len(numbers), bool)
        for lost in np.setdiff1d(np.arange(len(places)), numbers):
            distances = np.linalg.norm(places[numbers] - places[lost], axis=1)
            gained = light / lighting - self.usual[numbers] > self.usual[lost] / 2
            if (suspects := gained & (distances < _NEAR)).any():
                host = np.where(suspects, distances, np.inf).argmin()
                hosts[host], places[lost] = True, places[numbers[host]]
        # Close neighbours trade light in a fit, so it is no guide to what is usual.
        close = KDTree(places[numbers]).query(places[numbers], 2)[0][:, 1] < _NEAR
        change = light - self.usual[numbers]
        self.usual[numbers] += _MEMORY * change * ~(hosts | close)
        return hosts
