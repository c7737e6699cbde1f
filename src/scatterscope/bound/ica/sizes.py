"""How much is computed at a time."""

import torch


def values_at_a_time(device: torch.device, on_cpu: int) -> int:
    """A processor is fastest on what stays in its cache, and a GPU on few, large operations."""
    return on_cpu if device.type == "cpu" else 2**26
