"""What the training examples show: the target's image, the static pattern, and drift."""

import numpy as np
import torch
from scipy.interpolate import make_interp_spline

from scatterscope.locate.equivariant.features import MARGIN, Fixed, inner
from scatterscope.locate.equivariant.layout import Layout
from scatterscope.locate.equivariant.matched import (
    Matched,
    ToMaps,
    aligned_mean,
    training_posterior,
)
from scatterscope.locate.equivariant.shapes import denoised
from scatterscope.locate.examples import Examples, spread_out
from scatterscope.scene.baseline import Baseline

_BLOCKS = 20


def _halves(examples: Examples, training: torch.Tensor, to_maps: ToMaps) -> torch.Tensor:
    """(channel, half, row, column) means, of alternate stretches of time, whose noise differs."""
    chosen = spread_out(training, 30_000)
    odd = torch.arange(len(chosen)) * _BLOCKS // len(chosen) % 2 == 1
    return torch.stack([aligned_mean(examples, chosen[half], to_maps) for half in (odd, ~odd)], 1)


def target_image(
    examples: Examples, training: torch.Tensor, fixed: Fixed, layout: Layout
) -> tuple[np.ndarray, bool]:
    """The target on a ground of zero, and whether that is its brightness or else its texture."""

    def to_maps(maps: torch.Tensor) -> torch.Tensor:
        return torch.cat([(maps - fixed.origin) / fixed.knee, fixed(maps)[:, 2:]], 1)

    baseline = Baseline(layout.ground, layout.degree)
    images, strengths = [], []
    for pair in _halves(examples, training, to_maps).double().cpu().numpy():
        image = denoised(pair, None if layout.whole_scene else layout.ground)
        images.append((image - baseline(image))[MARGIN:-MARGIN, MARGIN:-MARGIN])
        strengths.append(images[-1].std() / ((pair[0] - pair[1]).std() + 1e-300))
    # The brightness is the one image that subtracting a background frees of static pattern.
    bright = bool(strengths[0] > strengths[1] / 3 and strengths[0] > min(1, strengths[1]))
    return images[not bright], bright


def static_share(
    examples: Examples, training: torch.Tensor, matched: Matched, layout: Layout
) -> float:
    """Roughly the information in the pattern around the target, over that in the target."""
    halves = inner(_halves(examples, training, matched.fixed))
    first, second = (matched.shapes.static_part(half) for half in halves.unbind(1))
    variance = inner(matched.fixed(examples.maps[spread_out(training, 1000)])).var(0)
    ground = inner(torch.from_numpy(layout.ground)).to(variance.device)
    # The halves' product has no noise on average. The second term allows for its scatter.
    energy = first * second - (first - second).square() / 8
    contrast = (energy / variance.clamp(min=1e-3 * variance.mean()))[:, ground].mean(1)
    return float(contrast.max()) * ground.numel() * matched.sigma**2


def static_error(
    examples: Examples, training: torch.Tensor, matched: Matched, layout: Layout
) -> float:
    """The rms error, over σ, that a pattern like that around the target gives a moved target.

    It counts twice: under the target's new position, and under its old one, which set the zero.
    The plain image stands in for the template, which has been fitted to evade this very pattern.
    """
    halves = _halves(examples, training, matched.fixed)[0].double().cpu().numpy()
    halves -= Baseline(layout.ground, 2)(halves)
    slopes = np.stack(np.gradient(halves.mean(0))) * ~layout.ground
    pattern = np.fft.fft2(halves * layout.ground) / np.sqrt(layout.ground.mean())
    power = (pattern[0] * pattern[1].conj()).real / layout.ground.size
    variance = (np.abs(np.fft.fft2(slopes)) ** 2 * power).mean((1, 2)) / (slopes**2).sum(
        (1, 2)
    ) ** 2
    return float(np.sqrt(2 * variance.mean().clip(min=0))) / matched.sigma


def slow_drift(examples: Examples, matched: Matched, certain: bool) -> torch.Tensor | None:
    """Each example's slow offset, if the target is `certain` or seen to have wandered."""
    posterior = training_posterior(tuple(matched.template.shape[1:]), matched.sigma)
    posterior.to(examples.maps.device)
    filters = posterior.filters(matched.template)
    times, centres = [], []
    for block in spread_out(torch.arange(len(examples)), 6_000).tensor_split(_BLOCKS):
        batch = examples[block]
        spectrum = posterior.spectrum(inner(matched.fixed(batch.maps)), filters)
        centres.append((posterior.moments(spectrum)[0] - batch.positions).quantile(0.5, dim=0))
        times.append(batch.time.double().mean())
    path = torch.stack(centres).cpu().numpy()
    # Drift is smooth from block to block, so second differences hold the noise alone.
    wander, noise = path.var(0), (np.diff(path, 2, axis=0) ** 2).mean(0) / 6
    if not certain and not (wander > np.maximum(4 * noise, (0.2 * matched.sigma) ** 2)).any():
        return None
    offsets = make_interp_spline(torch.stack(times).cpu(), path, k=1)(examples.time.cpu().numpy())
    return torch.from_numpy(offsets - offsets.mean(0)).to(examples.positions)
