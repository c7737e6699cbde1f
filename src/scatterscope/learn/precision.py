"""Half precision, only where the hardware makes it faster."""

import functools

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
