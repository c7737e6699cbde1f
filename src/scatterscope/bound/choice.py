"""Whether features can add to the matched filters, and which of the two estimates stands."""

import numpy as np

from scatterscope.bound.information import Information, information_scale

#: The share of J that is worth the features' time.
WORTHWHILE = 0.005


def needs_features(
    matched: Information, hidden: float, correlated: bool, unused: bool, unseen: bool
) -> bool:
    """Independent pixels whose law follows from their mean leave nothing for features to find.

    `hidden` is the noise's `hidden_share`, and `unused` says that most frames were not fitted.
    `unseen` says that the information may lie in the noise, since the mean hardly shows any.
    """
    error = matched.fit.error() / (np.abs(np.diag(matched.fit.fisher)) + 1e-300)
    return bool(correlated or hidden > WORTHWHILE or unseen or (unused and error.min() > 0.02))


def surer(matched: Information, features: Information) -> Information:
    """Both estimate a J that the frames hold at least. The one that is surely higher stands."""
    weights = 1 / information_scale([matched.fit, features.fit])
    if features.fit.assured(weights, 1) > matched.fit.assured(weights, 1):
        return features
    hint = np.diag(features.fit.fisher) / (np.abs(np.diag(matched.fit.fisher)) + 1e-300) - 1
    return matched.widened(hint.clip(0, 0.3))
