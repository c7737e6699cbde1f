"""The published method: at rest, and from steps whose features are not all independent."""

from scatterscope import estimate_bound
from scatterscope.simulate.exact import SpecklePixels, mixed_gaussians


def run(device):
    frames = SpecklePixels(scale=5, shape=(16, 16), width=1.5).sample(3000)
    at_rest = estimate_bound(frames, method="ica", ica_step=1, device=device)
    minus, plus = (mixed_gaussians(4000, at, seed=seed) for seed, at in enumerate((-0.1, 0.1)))
    stepped = estimate_bound(minus=minus, plus=plus, step=0.1, method="ica", device=device)
    return [*at_rest.crb, *stepped.crb]
