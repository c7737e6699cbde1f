"""The law of speckle intensity, and the camera offset that it reveals.

The sum of N independent speckle patterns has the gamma law Nᴺ Iᴺ⁻¹ exp(−N I) / Γ(N), with I over
its mean. Its contrast is 1/√N, and it starts at zero light, which is what shows the offset.
"""

import numpy as np
from scipy import optimize, special, stats

#: The share of pixels that marks the dark end of the histogram.
DARK_END = 1e-3


def offset_doubt(order: float, gamma_like: bool = False) -> float:
    """The offset, as a share of the mean, that speckle of this order can seem to have.

    Speckle that pixels or exposures average is a sum of unequal patterns, which has fewer dark
    values than the gamma law. It is also more skewed, and so is seldom `gamma_like`.
    """
    return float(np.clip((0.012 if gamma_like else 0.13) * (order - 1), 0, 0.35))


def contrast_range(
    contrast: float, offset: float, light: float, darkest: float
) -> tuple[float, float]:
    """The contrasts that the doubt on an estimated offset allows, for this mean `light` above it.

    No offset lies above the `darkest` counts, and a camera's does not lie below zero.
    """
    doubt = offset_doubt(contrast**-2) * light
    below, above = (
        min(doubt, offset) if offset >= 0 else doubt,
        min(doubt, max(darkest - offset, 0)),
    )
    return contrast * light / (light + below), contrast * light / (light - above)


def find_offset(
    counts: np.ndarray, envelope: np.ndarray, noise_share: float, dark_noise: float
) -> float:
    """The offset under which the histogram's dark end is that of the gamma law of its contrast.

    `counts` are lit pixels and `envelope` their mean. `noise_share` is the camera's part of their
    variance, and `dark_noise` its standard deviation in the darkest of them.
    """
    darkest = float(np.quantile(counts, DARK_END))
    if darkest == 0:
        return 0.0  # The camera clips its noise at zero.
    if (counts == counts.round()).all():
        counts = counts + np.random.default_rng(0).uniform(-0.5, 0.5, len(counts))
        dark_noise = (max(dark_noise**2, 1 / 12) + 1 / 12) ** 0.5
    normal = np.linspace(-5, 5, 101)
    weights = stats.norm.pdf(normal) / stats.norm.pdf(normal).sum()

    def order_and_excess(offset: float) -> tuple[float, float]:
        """The excess is positive if the histogram's dark end is too bright."""
        light = (counts - offset) / (envelope - offset)
        order = 1 / max(light.var() * (1 - noise_share), 1e-12)
        noise = dark_noise * np.sqrt(np.mean((envelope - offset) ** -2.0))
        end = np.quantile(light, DARK_END) / light.mean() - noise * normal
        # An offset that leaves next to no light in the dimmest part would fit by its wild contrast.
        law = max(order, 0.8)
        return order, float(weights @ special.gammainc(law, law * end.clip(0)) - DARK_END)

    dimmest = float(np.quantile(envelope, 0.05))
    high = min(darkest + 4 * dark_noise, envelope.min() - 0.1 * abs(dimmest - darkest))
    low = 0.0 if darkest > 0 else 2 * darkest - dimmest
    # Too low an offset leaves some envelope in, and can seem to fit: take the highest that fits.
    offset, above = low, high
    for trial in high - (high - low) * np.linspace(0, 1, 9) ** 2:
        if order_and_excess(trial)[1] >= 0:
            offset = trial
            break
        above = trial
    if offset < above:
        offset = optimize.brentq(
            lambda x: order_and_excess(x)[1], offset, above, xtol=1e-3 * (dimmest - high)
        )
    order = order_and_excess(offset)[0]
    skewness = stats.skew((counts - offset) / (envelope - offset)) / (1 - noise_share) ** 1.5
    doubt = offset_doubt(order, gamma_like=skewness < 1.03 * 2 / order**0.5) * dimmest
    if 0 < offset < doubt and not _evens_contrast(counts, envelope, offset):
        return 0.0
    return float(offset)


def _evens_contrast(counts: np.ndarray, envelope: np.ndarray, offset: float) -> bool:
    """Whether the dim and the bright parts agree better in contrast with `offset` than without."""
    low, high = np.quantile(envelope, [0.3, 0.7])
    if high < 1.3 * low:
        return False

    def mismatch(level: float) -> float:
        light = (counts - level) / (envelope - level)
        return abs(np.log(light[envelope <= low].std() / light[envelope >= high].std()))

    return mismatch(offset) < mismatch(0)


def histogram(light: np.ndarray, order: float) -> tuple[dict[str, np.ndarray], float]:
    """The density of `light` beside the gamma law's, and the largest gap of their distributions."""
    law = stats.gamma(order, scale=1 / order)
    counts, edges = np.histogram(light, 60, (light.min(), np.quantile(light, 1 - 1e-4)))
    measured = counts / len(light)
    gap = np.abs(np.cumsum(measured) - law.cdf(edges[1:])).max()
    table = {
        "intensity": (edges[1:] + edges[:-1]) / 2,
        "measured": measured / np.diff(edges),
        "gamma": np.diff(law.cdf(edges)) / np.diff(edges),
    }
    return table, float(gap)
