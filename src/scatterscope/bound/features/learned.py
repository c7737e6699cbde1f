"""Features learned on one part of the frames, and what they add to the fixed ones on the rest."""

import dataclasses
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from scipy import ndimage

from scatterscope.bound.choice import WORTHWHILE
from scatterscope.bound.features.experiment import Experiment, is_image, local_modes
from scatterscope.bound.features.fixed import Estimate
from scatterscope.bound.features.local_maps import Network, Probe
from scatterscope.bound.features.maps import Features, Templates, trim
from scatterscope.bound.features.products import Products
from scatterscope.bound.features.trial import Trial, family_features, free_of_pattern, try_features
from scatterscope.bound.information import Fit, cross_fit, information_scale
from scatterscope.scene.modes import Modes
from scatterscope.scene.transforms import non_gaussianity

#: Where a small network finds more than the fixed features, a deep one may find as much again, up
#: to this share of J.
DEEPER = 0.3
#: A gain counts from this many standard errors. Several are tried, and one that passes by chance
#: raises J by at least as much.
SURE = 3.5
#: A network finds more of what the families do. It is trained if one surely adds this share of J.
LEAD = 0.1


def _probe(experiment: Experiment) -> np.ndarray:
    """The (parameter, channel, row, column) slope maps of the probe, on the training part."""
    rim = int(is_image(experiment))
    pattern = local_modes(experiment, rim, 1, 1) if rim else experiment.modes.first(1)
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


def _is_gaussian(u: torch.Tensor, stride: int) -> bool:
    """Whether the frames are a Gaussian field in all bands, so that products hold its score."""
    bands = Products(stride).to(u.device).bands(u[: max(200, 2**22 // u[0].numel())])
    # The widest band has one independent value in about 50 pixels.
    chance = 3 * 12 / len(bands) / np.sqrt(1 + bands[0, 0].numel() / 50 / stride**2)
    return all(non_gaussianity(b) < 2 * WORTHWHILE + chance for b in bands[..., ::2, ::2].unbind(1))


def _network(experiment: Experiment, fixed: Estimate, trial: Trial, seed: int) -> list[Features]:
    """The network's features, if it finds anything. A round Gaussian grain leaves it nothing."""
    leads = {family for family, share in trial.promising.items() if share > LEAD}
    if not (leads or experiment.hides):
        return []
    training_set, is_round = experiment.training_set(), is_image(experiment) and leads <= {Products}
    if is_round and _is_gaussian(training_set.u, experiment.stride):
        return []
    from scatterscope.bound.features.training import (
        learn_features,  # Fabric takes a second to import.
    )

    slope_maps = _probe(experiment)
    u, stride, fit, (base,) = training_set.u, experiment.stride, fixed.fit, fixed.features
    weights = u.new_tensor(fit.weights[: fit.size])
    chunks = u[:, ::stride, ::stride].split(256)
    scores = torch.cat([base.project(base.maps(chunk)) @ weights for chunk in chunks])
    # Where the fixed features find nothing, the probe's last map gives the size of what is there.
    known, scale = np.diag(fit.fisher), information_scale([fit])
    hint = (ndimage.gaussian_filter(slope_maps[:, -1], 1, axes=(1, 2)) ** 2).sum(axis=(1, 2)) / 3
    scale = np.where(known > 10 * fit.error(), scale, np.maximum(scale, hint))
    modes = local_modes(experiment, experiment.rim, Network.CHANNELS, min(224, len(u) // 8))
    guides = (
        trim(slope_maps, experiment.rim)
        if is_image(experiment)
        else np.zeros((len(scale), 1, 1, 1))
    )
    learned = learn_features(training_set, scores, known, scale, modes, guides, experiment, seed)
    return [learned] if learned else []


def _plus(fixed: Fit, joint: Fit, alone: Fit) -> Fit:
    """`fixed`, from all frames, plus what `joint` adds to its features `alone` on the test part."""
    gain = joint.less(alone)
    fisher = fixed.fisher + gain.fisher
    return dataclasses.replace(
        joint,
        fisher=fisher,
        influences=fixed.influences + gain.influences,
    )


def add_learned(
    experiment: Experiment, fixed: Estimate, seed: int, trial: Trial | None = None
) -> Estimate:
    """Add templates and features between pixels, if their gain is well above its error."""
    (base,) = fixed.features
    trial = trial or try_features(experiment, cast(Modes, base.patterns[0]), learn=True)
    patterns, most = (
        list(base.patterns),
        min(800, experiment.count("train") // 6) // max(1, len(trial.promising)),
    )
    if scales := experiment.template_scales:
        patterns.append(_templates(trial.slope_maps, scales, experiment.device))
    features = [Features(base.maps, patterns, base.mask)]
    # The network's features come first, as heavy tails can spoil the families'.
    if experiment.learns:
        features += _network(experiment, fixed, trial, seed)
    features += [family_features(experiment, family, most) for family in trial.promising]
    sizes = np.cumsum([len(pattern.ridge) for family in features for pattern in family.patterns])
    if trial.promising:
        # The last family's finest modes can add more noise than information.
        fewer = sizes[-2] + (sizes[-1] - sizes[-2]) // np.array([4, 2])
        sizes = np.union1d(sizes, fewer)
    if len(sizes) == 1:
        return fixed
    collected = experiment.collect(features, "test")
    fits = cross_fit(collected.moments, sizes.tolist())
    alone, *joints = fits[: experiment.reliable(features, fits)]
    joints = [joint for joint in free_of_pattern(joints) if joint.shrinkage > 0.7 * alone.shrinkage]
    curve = fixed.by_features + [("learned", _plus(fixed.fit, joint, alone)) for joint in joints]
    scale = information_scale([fixed.fit, *joints])
    best = max([alone, *joints], key=lambda joint: joint.less(alone).assured(1 / scale, SURE))
    if best is alone:
        # A gain that is too doubtful to count may still be real.
        hint = np.max([trial.hint, *(np.diag(j.less(alone).fisher) for j in joints)], axis=0)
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
