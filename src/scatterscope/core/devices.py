"""The one place that chooses a compute device, and seeded randomness on it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from scatterscope.core.errors import InputError

CPU = torch.device("cpu")


def _available() -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["cpu", *(["cuda"] if gpus else []), *gpus]


def resolve_device(device: str | torch.device = "auto") -> torch.device:
    """Turn "auto", "cpu", "cuda" or "cuda:N" into a device that exists."""
    name = str(device)
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    available = _available()
    if name not in available:
        raise InputError(
            f"The device {name!r} is not available here. Use auto, {', '.join(available)}."
        )
    return torch.device(name)


def chunk_pixels(device: torch.device) -> int:
    """Pixels to work on at once: few enough for a processor's cache, or enough to fill a GPU."""
    return 2**18 if device.type == "cpu" else 2**23


@contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Build layers from `seed`, and leave the global generator as it was.

    PyTorch's layers take no generator, so they are built on the CPU inside this block.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
