import subprocess
import sys

import torch

from scatterscope.bound.features.local_maps import Network
from scatterscope.core.devices import seeded_weights


def test_finite_differences_through_convolutions_match_the_exact_derivative(device):
    with seeded_weights(0):
        network = Network((16, 16), 1).to(device)
        frame, shift = torch.randn(2, 16, 16).to(device)
    motion = torch.stack([shift, torch.zeros_like(shift)])[None]
    # The caller's half precision stands in for TF32, which a CPU lacks.
    with torch.no_grad(), torch.autocast(device, torch.bfloat16):
        _, rate = network.respond(frame.expand(8, -1, -1), motion)
    ends = network.double()(frame.double() + 1e-6 * torch.stack([shift, -shift]).double())
    exact = (ends[0] - ends[1]) / 2e-6
    assert (rate - exact).norm() < 1e-3 * exact.norm()


OVERLAPPING = """
import torch
from scatterscope.learn.precision import full_precision

cudnn = torch.backends.cudnn
newer = hasattr(cudnn, "conv")
tf32 = lambda: cudnn.conv.fp32_precision == "tf32" if newer else cudnn.allow_tf32
assert tf32()
state = lambda: (tf32(), cudnn.conv.fp32_precision if newer else None, cudnn.allow_tf32)
before = state()
one, other = (full_precision(torch.device("cuda")) for _ in range(2))
one.__enter__(), other.__enter__()
one.__exit__(None, None, None)
assert not tf32()
other.__exit__(None, None, None)
assert state() == before
"""


def test_tf32_stays_off_until_the_last_block_ends_and_is_then_as_it_was():
    subprocess.run([sys.executable, "-c", OVERLAPPING], check=True)
