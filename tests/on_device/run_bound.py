"""The score method with features: at rest, between pixels, and from steps with the network."""

from unittest import mock

from scatterscope import estimate_bound
from scatterscope.simulate.exact import Grain, SpecklePixels


@mock.patch("scatterscope.bound.features.training.STEPS", 12)
def run(device):
    at_rest = estimate_bound(Grain(shape=(20, 20), width=2).sample(2000), device=device)
    model = SpecklePixels(coherent=10, scale=2, shape=(16, 16), width=2)
    minus, plus = (model.sample(1000, (x, 0), seed=seed) for seed, x in enumerate((-0.1, 0.1)))
    stepped = estimate_bound(minus=minus, plus=plus, step=0.1, device=device)
    return [*at_rest.crb, *stepped.crb]
