"""Features learned on one part of the frames, and what they add to the fixed ones on the rest."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage

from scatterscope.bound.features.experiment import Experiment
from scatterscope.bound.features.fixed import Estimate
from scatterscope.bound.features.local_maps import MARGIN, Network, Probe, Products
from scatterscope.bound.features.maps import Features, Templates, trim
from scatterscope.bound.information import Fit, cross_fit, information_scale
from scatterscope.scene.modes import Modes, smooth_modes

#: Where a small network finds more than the fixed features, a deep one may find as much again, up
#: to this share of J.
DEEPER = 0.3
#: A gain counts from this many standard errors. Several are tried, and one that passes by chance
#: raises J by at least as much.
SURE = 3.5


def _is_image(experiment: Experiment) -> bool:
    return len(experiment.modes.rows) > 1


def _modes(experiment: Experiment, rim: int, channels: int, most: int) -> Modes:
    """Modes for maps that lack a `rim`. The network's maps of a vector have one pixel."""
    shape, focus = (1, 1), None
    if _is_image(experiment):
        shape = (len(experiment.modes.rows) - 2 * rim, len(experiment.modes.columns) - 2 * rim)
        focus = None if experiment.focus is None else trim(experiment.focus, rim)
    return smooth_modes(shape, most, [1] * channels, [1e-4] * channels, focus, narrow=True)


def _probe(experiment: Experiment) -> np.ndarray:
    """The (parameter, channel, row, column) slope maps of the probe, on the training part."""
    rim = int(_is_image(experiment))
    pattern = _modes(experiment, rim, 1, 1) if rim else experiment.modes.first(1)
    features = Features(Probe(rim * experiment.stride), [pattern])
    slope_maps = experiment.collect([features], "train").slope_maps
    return np.pad(slope_maps, [(0, 0), (0, 0), (rim, rim), (rim, rim)])


def _templates(slope_maps: np.ndarray, scales: Sequence[float], device: torch.device) -> Templates:
    """The slope maps of u and u² as matched filters, for detail that the modes are too few for."""
    templates = []
    for scale in scales:
        smooth = ndimage.gaussian_filter(slope_maps[:, :2], scale, axes=(2, 3))
        templates += [smooth * (np.arange(2) == channel)[:, None, None] for channel in range(2)]
    return Templates(torch.as_tensor(np.concatenate(templates), dtype=torch.float32, device=device))


def _learn(
    experiment: Experiment, fixed: Estimate, slope_maps: np.ndarray, seed: int
) -> list[Features]:
    """The network's features and, if it finds anything between pixels, their products."""
    training_set = experiment.training_set()
    if training_set is None:
        return []
    from scatterscope.bound.features.training import (
        learn_features,  # Fabric takes a second to import.
    )

    u, stride, fit, (base,) = training_set.u, experiment.stride, fixed.fit, fixed.features
    weights = u.new_tensor(fit.weights[: fit.size])
    chunks = u[:, ::stride, ::stride].split(256)
    scores = torch.cat([base.project(base.maps(chunk)) @ weights for chunk in chunks])
    # Where the fixed features find nothing, the probe's last map gives the size of what is there.
    known, scale = np.diag(fit.fisher), information_scale([fit])
    hint = (ndimage.gaussian_filter(slope_maps[:, -1], 1, axes=(1, 2)) ** 2).sum(axis=(1, 2)) / 3
    scale = np.where(known > 10 * fit.error(), scale, np.maximum(scale, hint))
    modes = _modes(experiment, MARGIN, Network.CHANNELS, min(224, len(u) // 8))
    guides = trim(slope_maps, MARGIN) if _is_image(experiment) else np.zeros((len(scale), 1, 1, 1))
    learned = learn_features(training_set, scores, known, scale, modes, guides, experiment, seed)
    if learned is None or not _is_image(experiment):
        return [learned] if learned else []
    modes = _modes(experiment, MARGIN, Products.CHANNELS, min(800, len(u) // 6))
    return [learned, Features(Products(stride), [modes], experiment.trusted)]


def _plus(fixed: Fit, joint: Fit, alone: Fit) -> Fit:
    """`fixed`, from all frames, plus what `joint` adds to its features `alone` on the test part."""
    gain = joint.less(alone)
    fisher = fixed.fisher + gain.fisher
    return dataclasses.replace(
        joint,
        fisher=fisher,
        influences=fixed.influences + gain.influences,
    )


def add_learned(experiment: Experiment, fixed: Estimate, seed: int) -> Estimate:
    """Add templates and a network's features, if their gain is well above its error."""
    (base,), slope_maps = fixed.features, _probe(experiment)
    patterns = list(base.patterns)
    if experiment.template_scales:
        patterns.append(_templates(slope_maps, experiment.template_scales, experiment.device))
    features = [
        Features(base.maps, patterns, base.mask),
        *_learn(experiment, fixed, slope_maps, seed),
    ]
    sizes = np.cumsum([len(pattern.ridge) for family in features for pattern in family.patterns])
    if len(sizes) == 1:
        return fixed
    collected = experiment.collect(features, "test")
    fits = cross_fit(collected.moments, sizes.tolist())
    alone, *joints = fits[: experiment.reliable(features, fits)]
    joints = [joint for joint in joints if joint.shrinkage > 0.7 * alone.shrinkage]
    curve = fixed.by_features + [("learned", _plus(fixed.fit, joint, alone)) for joint in joints]
    scale = information_scale([fixed.fit, *joints])
    best = max([alone, *joints], key=lambda joint: joint.less(alone).assured(1 / scale, SURE))
    if best is alone:
        # A gain that is too doubtful to count may still be real.
        hint = np.max([np.diag(joint.less(alone).fisher) for joint in (alone, *joints)], axis=0)
        allowance = np.maximum(fixed.allowance, (hint / scale).clip(max=DEEPER))
        return dataclasses.replace(fixed, allowance=allowance, by_features=curve)
    share = (np.diag(best.less(alone).fisher) / scale).clip(0, 1)
    return dataclasses.replace(
        fixed,
        fit=_plus(fixed.fit, best, alone),
        allowance=fixed.allowance * (1 - share) + share.clip(max=DEEPER),
        features=features,
        collected=collected,
        learned_share=share,
        by_features=curve,
    )
