"""Which object is shown through which diffuser, at which positions, and the frames that result."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import torch

from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError, require_range
from scatterscope.simulate.diffuser import DiffuserBench
from scatterscope.simulate.fibre import FibreBench
from scatterscope.simulate.memory import MemoryBench

Bench = DiffuserBench | FibreBench | MemoryBench

#: (diffuser displacement, camera defocus) in µm. Both are positive along the light.
Position = tuple[float, float]

MAX_SHOTS = 5_000_000
_PAPER_TRAINING = ((5000.0, 0.0), (0.0, -2500.0), (0.0, 2500.0))


@dataclass(frozen=True)
class Protocol:
    """A data set's plan. The first objects and diffusers are seen in training; the last are not.

    The training rows are all seen objects through all seen diffusers at `train_positions`. The
    test rows are every other combination of a diffuser, a position, and an object that is unseen
    or among the first `retested_objects`.
    """

    objects: int
    unseen_objects: int
    retested_objects: int
    diffusers: int = 5
    unseen_diffusers: int = 1
    train_positions: tuple[Position, ...] = ((0.0, 0.0),)
    test_positions: tuple[Position, ...] = ()

    def __post_init__(self) -> None:
        require_range("objects", self.objects, 1)
        require_range("unseen objects", self.unseen_objects, 0, self.objects - 1)
        seen = self.objects - self.unseen_objects
        require_range("retested objects", self.retested_objects, 0, seen)
        require_range("diffusers", self.diffusers, 1, 100_000)
        require_range("unseen diffusers", self.unseen_diffusers, 0, self.diffusers - 1)
        require_range("training positions", len(self.train_positions), 1)
        positions = self.train_positions + self.test_positions
        for displacement, defocus in positions:
            require_range("displacement (µm)", displacement)
            require_range("defocus (µm)", defocus)
        most = self.objects * self.diffusers * len(positions)
        require_range("objects × diffusers × positions", most, 1, MAX_SHOTS)

    def shots(self) -> pd.DataFrame:
        """One row a frame: diffuser (from 1), displacement, defocus, object (from 0) and split."""
        seen = self.objects - self.unseen_objects
        tested = [*range(self.retested_objects), *range(seen, self.objects)]
        diffusers = range(1, self.diffusers + 1)
        trained = diffusers[: self.diffusers - self.unseen_diffusers]
        parts = {
            "train": product(trained, self.train_positions, range(seen)),
            "test": product(diffusers, self.train_positions + self.test_positions, tested),
        }
        keys = ["diffuser", "displacement", "defocus", "object"]
        rows = [
            (diffuser, *map(float, position), shown, split)
            for split, part in parts.items()
            for diffuser, position, shown in part
        ]
        return pd.DataFrame(rows, columns=[*keys, "split"]).drop_duplicates(keys, ignore_index=True)


def sweep(displacements: Iterable[float], defoci: Iterable[float]) -> tuple[Position, ...]:
    """Move the diffuser with the camera in focus, then the camera with the diffuser at rest."""
    return (*((float(z), 0.0) for z in displacements), *((0.0, float(z)) for z in defoci))


_FEWER = Protocol(400, 50, 10, 5, 1, _PAPER_TRAINING, sweep([0, 2000, 10_000], [-5000, 5000]))
_PAPER_TEST = sweep(range(0, 10_001, 1000), range(-5000, 5001, 500))

#: "paper" is the bench and split of Li et al. "half" and "reduced" keep its optics and training
#: rows, with a half and a quarter of its widths and distance, and fewer test rows.
PRESETS: dict[str, tuple[Bench, Protocol]] = {
    "reduced": (DiffuserBench(object_width=1024.0, distance=25_000.0, pixels=128), _FEWER),
    "half": (DiffuserBench(object_width=2048.0, distance=50_000.0, pixels=256), _FEWER),
    "paper": (DiffuserBench(), Protocol(400, 50, 350, 5, 1, _PAPER_TRAINING, _PAPER_TEST)),
    "fibre": (FibreBench(), Protocol(2000, 200, 0, 1, 0)),
    "memory": (MemoryBench(), Protocol(10, 0, 0, 1, 0)),
}


def record(
    bench: Bench,
    objects: np.ndarray,
    shots: pd.DataFrame,
    *,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield row numbers of `shots` and their uint16 frames. `objects` are uint8 amplitudes."""
    side = bench.object_pixels
    if objects.dtype != np.uint8 or objects.shape[1:] != (side, side):
        raise InputError(
            f"objects must be uint8 with the shape (object, {side}, {side}), but are "
            f"{objects.dtype} with {objects.shape}."
        )
    generator = torch.Generator(resolve_device(device)).manual_seed(seed)
    amplitudes = torch.tensor(objects, device=generator.device) / 255
    for rows, light in bench.light(amplitudes, shots.reset_index(drop=True)):
        yield rows, bench.camera.expose(light, generator).cpu().numpy().astype(np.uint16)


def frames(
    bench: Bench,
    objects: np.ndarray,
    shots: pd.DataFrame,
    *,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> np.ndarray:
    """The frames of `record` in memory, in the order of `shots`."""
    result = np.empty((len(shots), bench.pixels, bench.pixels), np.uint16)
    for rows, block in record(bench, objects, shots, seed=seed, device=device):
        result[rows] = block
    return result
