"""What frames without the target tell about those with it, whatever their number and their light.

    frames = ratio · background + constant + gain · target

The gain is a static pattern that multiplies the target's light as well as the background's.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage, special

from scatterscope.frames.binning import bin_frames
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.outlines import Roundness
from scatterscope.scene.view import View

#: Where decoys come from, in sixths of a map's (rows, columns).
_DECOY_SHIFTS = [(0, 3), (3, 0), (3, 3), (2, 2), (2, 4), (4, 2), (4, 4)]
#: Frames of background that show their own noise.
FEWEST_FRAMES = 5
#: The logarithm of the odds at which frames and background are taken to be swapped. The second is
#: for a background that outshines the frames by `OUTSHINES`, where a swap would lower the bound.
SWAPPED_ODDS, OUTSHINES = (10, 4), 0.2


def decoys(maps: np.ndarray) -> list[np.ndarray]:
    """(..., row, column) maps moved elsewhere: what a pattern like theirs would do by chance."""
    sides = np.array(maps.shape[-2:])
    return [np.roll(maps, np.multiply(sixths, sides) // 6, (-2, -1)) for sixths in _DECOY_SHIFTS]


@dataclass(frozen=True, eq=False)
class Background:
    """Maps are whole frames, in the pixels of a view.

    `level` is the part of the `mean` that is light and no offset. `ratio` is the frames' light over
    the background's. It is `lit` if its noise is theirs, so that it shows all that is static.
    """

    frames: PreparedFrames
    mean: np.ndarray
    level: np.ndarray
    ratio: float
    lit: bool
    #: What a gradient of that ratio across the field adds to the frames.
    tilt: np.ndarray

    @property
    def static(self) -> np.ndarray:
        """What is static in frames that have had `mean` taken off and `level` put back."""
        return self.level + np.float32(self.ratio - 1) * self.mean + self.tilt


def _ramps(shape: tuple[int, ...]) -> np.ndarray:
    """Maps of 1, and of x and y from −1 to 1."""
    down, across = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")
    return np.stack([np.ones(shape), across, down])


def _light_change(lit: np.ndarray, plain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By how much the pattern of the `plain` frames is stronger in the `lit` ones, less their mean,
    and by how much their level is higher. Both are amounts of the `_ramps`.

    The halves of the plain frames keep their own noise from passing for pattern.
    """
    # Successive frames may share their noise, so the halves take turns in runs.
    odd = np.arange(len(plain)) * min(len(plain), 10) // len(plain) % 2 == 1
    first, second = plain[~odd].mean(axis=0), plain[odd if odd.any() else ~odd].mean(axis=0)
    change, ramps = lit + plain.mean(axis=0) - second, _ramps(first.shape)
    filters, terms = (np.concatenate([ramps * (m - m.mean()), ramps]) for m in (first, second))
    amounts, left = np.zeros(6), change - np.median(change)
    for _ in range(7):
        # The target is whatever does not fit.
        size = ndimage.gaussian_filter(np.abs(left), 1)
        weights = 1 / (1 + (size / (2.5 * np.median(size) + 1e-30)) ** 6)
        design = (filters * weights).reshape(6, -1)
        gram = design @ terms.reshape(6, -1).T
        if not gram[0, 0] > 0.2 * (design[0] @ filters[0].ravel()):
            return np.zeros(3), np.zeros(3)
        scale = np.sqrt(np.abs(np.diag(gram)))[:, None] + 1e-300
        solver = np.linalg.pinv(gram / scale / scale.T, 1e-4) @ (design / scale) / scale
        amounts = solver @ change.ravel()
        left = change - np.tensordot(amounts, terms, 1)
    chance = np.mean([(solver @ decoy.ravel()) ** 2 for decoy in decoys(left * weights)], axis=0)
    share = (1 - [4, 16, 16] * chance[:3] / (amounts[:3] ** 2 + 1e-300)).clip(min=0)
    level = amounts[3:] * (share > 0)
    return amounts[:3] * np.where(share > 0.5, 1, 2 * share), level


def _light_share(plain: np.ndarray, same_light: bool) -> float:
    """How much of the pattern in the mean of the `plain` frames is light, and no offset.

    Putting that back keeps one origin for the noise law, and for the root, in all pixels.
    """
    middle, (low, high) = (
        plain.mean(axis=0).ravel(),
        np.quantile(plain, [0.02, 0.98], axis=0).reshape(2, -1),
    )
    spread = max(middle.var(ddof=1), 1e-300)
    # Photon noise is nearly symmetric. It grows with a pattern of light, and not of offset. Under
    # other light, the camera's unknown offset would leave a strong pattern unequal in the two.
    if same_light and np.median(high - middle) < 1.5 * np.median(middle - low):
        dark, *_, bright = np.array_split((high - low)[np.argsort(middle)], 10)
        if np.median(bright) > 1.3 * np.median(dark):
            return 1.0
    # In speckle, an offset moves each pixel's lowest values with it, and light does not.
    return float(1 - np.clip(np.cov(middle, low)[0, 1] / spread, 0, 1))


def fit_background(frames: PreparedFrames, stride: int) -> Background | None:
    if frames.background is None:
        return None
    mean = frames.background.unbinned_mean
    lit, plain = View.whole(frames).pilot(), View.whole(frames.background).pilot()
    binned = bin_frames(mean, frames.bin)
    stronger, higher = _light_change(lit.mean(axis=0) + binned - plain.mean(axis=0), plain)
    mean, ratio = mean if stride > 1 else binned, float(np.clip(1 + stronger[0], 0.05, 20))
    slopes = _ramps(mean.shape)[1:]
    tilt = np.tensordot(stronger[1:], slopes, 1) * (mean - mean.mean()) + np.tensordot(
        higher[1:], slopes, 1
    )
    tilt = tilt.astype(np.float32)
    if len(plain) < FEWEST_FRAMES:
        return Background(frames.background, mean, mean, ratio, False, tilt)
    spread = np.sqrt(ndimage.uniform_filter(plain.var(axis=0, ddof=1), 3).clip(min=0))
    is_lit = np.quantile(lit.std(axis=0) - 1.5 * max(1, ratio) * spread, 0.1) <= 0
    level = np.float32(_light_share(plain, not stronger.any()) if is_lit else 0) * mean
    return Background(frames.background, mean, level, ratio, bool(is_lit), tilt)


def is_swapped(frames: np.ndarray, background: np.ndarray, support: np.ndarray) -> bool:
    """Whether the structure in which two mean maps differ lies in the background's.

    A target adds to the power of the pattern that it lies on. So the frames are far likelier to be
    that pattern alone, taken as a Gaussian field, than they are with the difference taken off.
    """
    change = frames - background
    change = (change - np.median(change[~support] if not support.all() else change)) * support
    least = SWAPPED_ODDS[bool(-change.min() > OUTSHINES * abs(np.median(frames[support])))]
    down, across = (np.arange(side) / side for side in frames.shape)
    radius = np.hypot(down[:, None], across)
    # The lowest wavenumber is the light's own level, and high ones hold the two maps' noise.
    used = (radius > 0) & (radius < 0.5)
    bands = np.ceil(radius[used] * min(frames.shape) / 3).astype(int)
    counts, change = np.bincount(bands), fft.dctn(change, norm="ortho")[used]
    seen = fft.dctn(frames, norm="ortho")[used]
    own, without, target = (
        np.bincount(bands, m**2) + 1e-300 for m in (seen, seen - change, change)
    )
    # Bands in which the difference is noise say nothing.
    shows = target / counts.clip(min=1) > 10 * np.median(change[radius[used] > 0.35] ** 2)
    return bool((counts * np.log(without / own))[shows].sum() / 2 > least)


def pattern_gain(
    target: np.ndarray, pattern: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The map of gain that leaves `target` smoothest, and another within its standard error.

    `target` and `pattern` are (half, row, column) means, whose halves have independent noise. The
    target is zero where it has no light.
    """
    whole = pattern.mean(axis=0)
    contrast = (pattern - whole.mean()) / max(abs(whole.mean()), whole.std(), 1e-30)
    smooth = ndimage.gaussian_filter(target.mean(axis=0), 0.7)

    def roughness(maps: np.ndarray) -> np.ndarray:
        bends = np.diff(maps, 2, -1)[..., 1:-1, :], np.diff(maps, 2, -2)[..., 1:-1]
        return np.stack(bends) * weights[1:-1, 1:-1]

    def fit(trial: np.ndarray, image: np.ndarray) -> float:
        marks = roughness(trial * smooth)
        energy = (marks[:, 0] * marks[:, 1]).sum()
        if not energy > 0.3 * (marks**2).sum() / 2:
            return 0.0
        return float((marks * roughness(image)[:, ::-1]).sum() / 2 / energy)

    # The pattern multiplies the target's light, with a strength of about 1, or it does not.
    strength = fit(contrast, target)
    error = 1.3 * np.sqrt(np.mean([fit(decoy, target) ** 2 for decoy in decoys(contrast)]))
    if not error:
        return np.ones(whole.shape), np.ones(whole.shape)
    odds = (strength**2 - min(0, strength - 1) ** 2) / (2 * error**2)
    chance = float(special.expit(odds - 1))
    if chance > 0.5 and error < 0.25:
        for _ in range(3):
            gain = (1 + strength * contrast.mean(axis=0)).clip(0.1)
            smooth = ndimage.gaussian_filter(target.mean(axis=0) / gain, 0.7)
            strength += fit(contrast / gain, target / gain)
        strength, other = min(strength, 10), strength + error
    else:
        # A smooth pattern hardly roughens the target, but it spoils its roundness.
        near = ndimage.maximum_filter(np.abs(smooth), 5) > 0.05 * np.abs(smooth).max()
        shapes = [
            Roundness(
                ndimage.gaussian_filter(target / gain, 0.8, axes=(1, 2)),
                1 / (weights * near + 1e-30),
            )
            for gain in (1, (1 + contrast.mean(axis=0)).clip(0.1))
        ]
        added, multiplied = (
            (max(shape.unroundness(), 0) + 2 * shape.chance()) / abs(shape.energy.sum())
            for shape in shapes
        )
        if max(added, multiplied) > 3 * min(added, multiplied):
            chance = float(multiplied < added)
        strength = float(chance > 0.7)
        other = 0.4 + 0.2 * (1 - strength) if 0.03 < chance < 0.97 else strength
    gain, doubted = ((1 + s * contrast.mean(axis=0)).clip(0.1) for s in (strength, other))
    return gain, doubted
