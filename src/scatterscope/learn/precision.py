"""Half precision where the hardware makes it faster, and full precision where results need it."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch


@functools.cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # PyTorch has no public test for this. Without the instructions, bfloat16 is far slower.
    return getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()


def fast_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    """A block in which convolutions and matrix products use bfloat16, if `device` has it."""
    return torch.autocast(device.type, torch.bfloat16, enabled and _has_bfloat16(device.type))


class _SingleConvolutions:
    """Turns off cuDNN's TF32, which keeps 10 of float32's 23 bits and is on by default.

    The switch is global, so the first thread to enter sets it, and the last to leave puts it back.
    """

    def __init__(self) -> None:
        cudnn: Any = torch.backends.cudnn
        # From PyTorch 2.9, the older switch raises an error once the newer one has been used.
        newer = hasattr(cudnn, "conv")
        self.owner = cudnn.conv if newer else cudnn
        self.name = "fp32_precision" if newer else "allow_tf32"
        self.full = "ieee" if newer else False
        self.lock, self.inside, self.before = threading.Lock(), 0, None

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.before = getattr(self.owner, self.name)
                setattr(self.owner, self.name, self.full)
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                setattr(self.owner, self.name, self.before)


_SINGLE_CONVOLUTIONS = _SingleConvolutions()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """A block whose convolutions keep all of float32, as small differences between them need."""
    single = _SINGLE_CONVOLUTIONS if device.type == "cuda" else nullcontext()
    with single, torch.autocast(device.type, enabled=False):
        yield
