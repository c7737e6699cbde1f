"""A trial of all features on the training part of the frames, to choose those worth their time.

The part that later judges them is not touched, so the choice does not flatter the result.
"""

from dataclasses import dataclass
from itertools import pairwise, takewhile

import numpy as np

from scatterscope.bound.choice import WORTHWHILE
from scatterscope.bound.features.experiment import Experiment, fitted_to, is_image, local_modes
from scatterscope.bound.features.fixed import ladder, pointwise_features
from scatterscope.bound.features.local_maps import LocalMaps
from scatterscope.bound.features.maps import Features
from scatterscope.bound.features.products import Products
from scatterscope.bound.features.stretches import Stretches
from scatterscope.bound.features.tails import Tails
from scatterscope.bound.information import Fit, cross_fit, information_scale
from scatterscope.scene.modes import Modes

#: The families of local maps. Each is tried beside the ones before it.
FAMILIES: list[type[LocalMaps]] = [Tails, Products, Stretches]
#: A gain of so many standard errors earns a family its test.
HINT = 2
#: Modes are given up if they surely hold less than this share of J, which its interval allows for.
TRIFLE = 0.015


@dataclass(frozen=True, eq=False)
class Trial:
    """`enough` fixed modes hold all but a trifle of what the tried ones do.

    `promising` has the families that add to them, each with the share of J that it surely adds.
    `hint` is what any probably adds to J's diagonal. `slope_maps` are those of the pointwise maps.
    """

    enough: Modes
    promising: dict[type[LocalMaps], float]
    hint: np.ndarray
    slope_maps: np.ndarray


def family_features(experiment: Experiment, family: type[LocalMaps], most: int) -> Features:
    maps = fitted_to(experiment, family(experiment.stride))
    modes = local_modes(experiment, experiment.rim, family.CHANNELS, most)
    return Features(maps, [modes], experiment.trusted)


def _assured(gain: Fit, scale: np.ndarray) -> float:
    """The share of J that is surely gained, on average or by the parameter that has most."""
    alone = (np.diag(gain.fisher) - (HINT + 1) * gain.error()) / scale
    return max(gain.assured(1 / scale, HINT) / len(scale), float(alone.max()))


def _trifle(gain: Fit, scale: np.ndarray) -> bool:
    return bool((np.diag(gain.fisher) + HINT * gain.error() < TRIFLE * scale).all())


def free_of_pattern(fits: list[Fit]) -> list[Fit]:
    """Of ever larger fits, those before the first in which a static pattern shows.

    The later ones hold it too, even where chance hides that.
    """
    most = max((np.trace(fit.fisher) for fit in fits), default=0)
    return list(takewhile(lambda fit: np.trace(fit.static) <= 0.1 * max(most, 0), fits))


def try_features(experiment: Experiment, modes: Modes, learn: bool) -> Trial:
    """Try the pointwise maps on `modes` and, to `learn`, every family."""
    families = FAMILIES if learn and is_image(experiment) and experiment.learns else []
    each = min(16, experiment.count("train") // 200 + 1)
    features = [
        pointwise_features(experiment, modes),
        *(family_features(experiment, family, each * family.CHANNELS) for family in families),
    ]
    collected, sizes = experiment.collect(features, "train"), ladder(len(modes.index))
    joint = np.cumsum([len(family.ridge) for family in features])[1:].tolist()
    fits = cross_fit(collected.moments, sizes + joint)
    fixed, scale = fits[: len(sizes)], information_scale(fits[len(sizes) - 1 :])
    gains = [after.less(before) for before, after in pairwise(fits[len(sizes) - 1 :])]
    needed = next(
        place
        for place, fit in enumerate(fixed)
        if all(_trifle(richer.less(fit), scale) for richer in fixed[place + 1 :])
    )
    clean = len(free_of_pattern(fits[len(sizes) :]))
    shares = {f: _assured(gain, scale) for f, gain in zip(families[:clean], gains, strict=False)}
    return Trial(
        # Twice as many show that the curve has levelled off.
        modes.first(sizes[min(needed + 2, len(sizes) - 1)]),
        {family: share for family, share in shares.items() if share > WORTHWHILE},
        np.max([0 * scale, *(np.diag(gain.fisher) - gain.error() for gain in gains)], axis=0),
        collected.slope_maps,
    )
