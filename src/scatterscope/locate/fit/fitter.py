"""The response fit as an estimator: one target anywhere in the frame, a whole frame, or many."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from scatterscope.locate.fit.arrays import tensor_device
from scatterscope.locate.fit.census import Census
from scatterscope.locate.fit.precision import Precision
from scatterscope.locate.fit.response import Response
from scatterscope.locate.fit.search import Search
from scatterscope.locate.fit.typical import Typical
from scatterscope.locate.readings import Readings

#: Reads frames as `readings.Reader` does, with a mask of their clipped pixels if there are any.
ClippedReader = Callable[[np.ndarray, np.ndarray | None], Readings]


@dataclass(frozen=True, eq=False)
class Fitter:
    """`readout` turns a fit's θ, x, y and 1 into the parameters, and x and y.

    A parameter that only shifts the target is read from x and y. A lone target is searched for
    within `reach` prepared pixels of where it was calibrated.
    """

    response: Response
    precision: Precision
    readout: np.ndarray
    reach: float = np.inf

    @cached_property
    def search(self) -> Search:
        return Search(self.response)

    def read_out(self, values: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        linear = self.readout[:, :-1].T
        return values @ linear + self.readout[:, -1], np.sqrt(sigma**2 @ linear**2)

    @cached_property
    def typical(self) -> int:
        """The target whose response measures those that were not calibrated."""
        return Typical(self.response, self.precision).target

    def _read_one(self, frames: np.ndarray, clipped: np.ndarray | None) -> Readings:
        parts = []
        for block in self.response.blocks(len(frames)):
            marks = None if clipped is None else clipped[block]
            fits, rivals = self.search.anywhere(frames[block], self.reach, marks)
            sigma, confident = self.precision.judge(self.response, fits, rivals, 1.0)
            values, sigma = self.read_out(fits.values[:, : self.response.brightness], sigma)
            confident &= (np.abs(fits.values[:, self.response.shift]) < self.reach).all(axis=1)
            parts.append(Readings(fits.frame + block.start, fits.target, values, sigma, confident))
        return Readings.joined(parts)

    def reader(self, alike: bool = False) -> ClippedReader:
        """With `alike`, the field is another, and it finds all that looks like its targets."""
        if not alike and len(self.response.maps) == 1:
            return self._read_one
        # Each frame starts from the last one's fit, and is too little work for another device.
        census = Census(dataclasses.replace(self.response, device=None), self.precision, alike)

        def read_frame(number: int, frame: np.ndarray, clipped: np.ndarray | None) -> Readings:
            target, values, sigma, confident, _ = census(frame, clipped)
            values, sigma = self.read_out(values, sigma)
            return Readings(np.full(len(target), number), target, values, sigma, confident)

        def read(frames: np.ndarray, clipped: np.ndarray | None) -> Readings:
            marks = [None] * len(frames) if clipped is None else clipped
            return Readings.joined(list(map(read_frame, range(len(frames)), frames, marks)))

        return read

    @property
    def size(self) -> int:
        return self.response.maps.size

    def to(self, device: torch.device) -> "Fitter":
        return self.under(device=tensor_device(device))

    def under(self, **changes: Any) -> "Fitter":
        """The same fit, with such `changes` of the response as another ground."""
        return dataclasses.replace(self, response=dataclasses.replace(self.response, **changes))

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The settings and the arrays that `restore` takes."""
        settings, arrays = self.response.stored()
        arrays |= {f"precision_{name}": values for name, values in vars(self.precision).items()}
        return settings | {"reach": self.reach}, arrays | {"readout": self.readout}

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Fitter":
        names = (
            name.removeprefix("precision_") for name in arrays if name.startswith("precision_")
        )
        precision = Precision(**{name: arrays[f"precision_{name}"] for name in names})
        response = Response.restore(settings, arrays)
        return cls(response, precision, arrays["readout"], settings["reach"] or np.inf)
