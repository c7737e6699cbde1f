"""Finding the targets: the localised structures in the maps of a survey.

Shifting frames assumes that all that they show moves with the target. Vignetting, gain patterns and
static speckle do not, and would pass for information. So a target must stand out from the noise,
from the pattern around it, and from a smooth baseline under it. Or else it must be round, with more
detail than illumination has.
"""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from scatterscope.scene.baseline import Baseline
from scatterscope.scene.derivative import gradient
from scatterscope.scene.outlines import Roundness, joined, separate_cores
from scatterscope.scene.view import Window

#: How many times a target stands above the spread around it.
CONTRAST = 7.0
#: The largest shares of the field that a target's bright core, and its whole support, may cover.
LARGEST_CORE, LARGEST_AREA = 0.4, 0.7
SMALL_FRAME = 15
#: Crowded targets must stand this many times higher still, which grains of speckle do not.
CROWDED = 6


class NoTarget(Exception):
    """The frames show no target. `places` are the (row, column) that the cause concerns."""

    def __init__(self, code: str, *places: tuple[float, ...]) -> None:
        self.code, self.places = code, places


@dataclass(frozen=True, eq=False)
class Target:
    """`support` covers the target, and `clear` the pixels that show the background alone.

    `degree` is that of the polynomial baseline, and `steepness` the target's squared slope above
    its noise, which is None for a whole scene. `cell` is nearer to it than to any other target,
    `centre` is its (row, column), and `channel` the survey's map that shows it best. It is
    `distinct` if it is far sharper than the baseline.
    """

    support: np.ndarray
    clear: np.ndarray
    cell: np.ndarray
    centre: tuple[float, float]
    degree: int = 0
    steepness: np.ndarray | None = None
    channel: int = 0
    distinct: bool = False

    @classmethod
    def everything(cls, shape: tuple[int, ...]) -> "Target":
        whole = np.ones(shape, bool)
        return cls(whole, ~whole, whole, ((shape[0] - 1) / 2, (shape[1] - 1) / 2))

    def window(self, stride: int, wider: int = 0) -> Window:
        """The support with a rim, in which features can measure the noise that reaches it."""
        spans = []
        for axis, size in enumerate(self.support.shape):
            first, last = np.flatnonzero(self.support.any(axis=1 - axis))[[0, -1]].tolist()
            rim = max(3 * stride, (last - first) // 6) + wider
            start = max(0, first - rim) // stride * stride
            spans.append(
                slice(start, start + (min(size - 1, last + rim) - start) // stride * stride + 1)
            )
        return spans[0], spans[1]


def _smooth(maps: np.ndarray, scale: float) -> np.ndarray:
    return ndimage.gaussian_filter(maps, scale, mode="constant", axes=(-2, -1), truncate=3)


def _spread(values: np.ndarray) -> np.ndarray:
    """A robust deviation about zero along the last axis."""
    return 1.48 * np.median(np.abs(values[..., :: max(1, values.shape[-1] // 20_000)]), axis=-1)


class _Evidence:
    """Maps of the survey less a baseline, in units of each pixel's own deviation."""

    def __init__(self, maps: np.ndarray, deviation: np.ndarray) -> None:
        self.mean = maps.mean(axis=0)
        self.unit = np.stack(
            [ndimage.gaussian_filter(deviation, 1), *np.ones((2, *deviation.shape))]
        )
        # Contrasts between the four groups have the noise of their mean, and no structure.
        signs = np.array([[1, -1, 1, -1], [1, -1, -1, 1]]) / 4
        self.noise = np.tensordot(signs, maps, 1)

    def residual(self, clear: np.ndarray, degree: int, scale: float) -> np.ndarray:
        return _smooth((self.mean - Baseline(clear, degree)(self.mean)) / self.unit, scale)

    def noise_level(self, scale: float) -> np.ndarray:
        noise = self.noise - self.noise.mean(axis=(2, 3), keepdims=True)
        smooth = _smooth(noise / self.unit, scale).swapaxes(0, 1).reshape(len(self.mean), -1)
        # Where most pixels are dark and still, the median says nothing of the others.
        return np.maximum(_spread(smooth), smooth.std(axis=1) * [0.2, 1, 1]) + 1e-6

    def rim_is_level(self, channel: int) -> bool:
        image = ndimage.gaussian_filter(self.mean[channel], 1)
        rim = np.concatenate([image[[0, -1]].ravel(), image[:, [0, -1]].ravel()])
        return bool(np.ptp(rim) < 0.1 * np.ptp(image))

    def degree(self, clear: np.ndarray, channel: int, peak: float, compact: bool) -> int:
        """The lowest degree that a higher one does not change, beyond noise and a trifle."""
        stack = np.concatenate([self.mean[None, channel], self.noise[:, channel]])
        fits = {d: Baseline(clear, d)(stack) / self.unit[channel] for d in (0, 2, 4)}
        # A beam that falls off within the field needs more. Unlike a pattern, it then fits well.
        left = {4: np.std((stack[0] / self.unit[channel] - fits[4][0])[clear])}
        for degree in (6, 8) if compact else ():
            fit = Baseline(clear, degree)(stack[0])
            left[degree] = np.std(((stack[0] - fit) / self.unit[channel])[clear])
        if (best := min(left, key=lambda degree: left[degree] * 1.15**degree)) > 4:
            return best
        for degree in (4, 2):
            change = np.sqrt(((fits[degree] - fits[degree - 2])[:, clear] ** 2).mean(axis=1))
            if change[0] > max(3 * change[1:].mean(), 0.002 * peak):
                return degree
        return 0


def _seed(evidence: _Evidence, stride: int) -> tuple[int, float, np.ndarray]:
    """The channel, the smoothing and the half-height area of what stands out most."""
    everywhere = np.ones(evidence.mean.shape[1:], bool)
    candidates = []
    for octave in range(int(np.clip(np.log2(min(everywhere.shape) / stride / 8), 0, 4)) + 1):
        scale = stride * 2.0**octave
        sizes = np.abs(evidence.residual(everywhere, 4, scale))
        for channel, (size, noise) in enumerate(
            zip(sizes, evidence.noise_level(scale), strict=True)
        ):
            contrast = size.max() / max(noise, _spread(size.ravel()))
            # The fit's own ripples cap the contrast, so what is far above the noise counts more.
            # The mean's outline is the tightest, so it wins a close contest.
            contrast *= 1.5 if channel == 0 else 1
            height = size.max() / noise
            candidates.append((contrast * min(height, 50) ** 0.5, height, channel, scale, size))
    best, mean = (max(some, key=lambda c: c[0]) for some in (candidates, candidates[::3]))
    # What shows far better in the mean only shows in the other maps because noise follows light.
    _, _, channel, scale, size = mean if mean[1] > 10 * best[1] and 3 * mean[0] > best[0] else best
    return channel, scale, joined(size > size.max() / 2, size == size.max())


def _surround(core: np.ndarray, steepness: np.ndarray, least: float, area: float) -> np.ndarray:
    """`core`, widened ring by ring until the squared slope has died away or the field runs out."""
    distance = np.ceil(ndimage.distance_transform_edt(~core)).astype(int)
    areas = np.bincount(distance.ravel())
    rings = np.bincount(distance.ravel(), steepness.ravel()) / areas.clip(min=1)
    room = int((np.cumsum(areas) <= area * core.size).sum()) - 1
    faint = max(1e-3 * steepness[core].max(), 2 * float(np.median(steepness[distance > room])))
    reach = next((ring for ring in range(1, room) if rings[ring] < faint), room)
    return distance <= min(room, reach + least)


def _floor(image: np.ndarray, stride: int) -> np.ndarray:
    """The flattest third of the field, which lies between the targets however many they are."""
    steepness = ndimage.maximum_filter(
        (gradient(ndimage.gaussian_filter(image, stride), 1) ** 2).sum(axis=0), 3 * stride
    )
    return steepness <= np.quantile(steepness, 1 / 3)


def _standing_out(
    maps: np.ndarray,
    deviation: np.ndarray,
    stride: int,
    all_parts: bool,
    contrast: float,
    crowded: bool = False,
) -> list[Target]:
    evidence = _Evidence(maps, deviation)
    # In units of each pixel's own noise, the first fit's ripples would be largest in the dark.
    plain = _Evidence(maps, np.full_like(deviation, deviation.mean()))
    channel, scale, seed = _seed(plain, stride)
    noise = evidence.noise_level(scale)[channel]
    distance = ndimage.distance_transform_edt(~seed)
    clear = distance > min(2 * np.sqrt(seed.sum() / np.pi), np.quantile(distance, 0.6))
    clear, degree = (_floor(plain.mean[channel], stride), 0) if crowded else (clear, 2)
    for _ in range(3):
        size = np.abs(evidence.residual(clear, degree, scale)[channel])
        peak, level = size[seed].max(), max(noise, _spread(size[clear]))
        core = seed | (size > max(0.3 * peak, CONTRAST * level))
        if core.mean() > LARGEST_CORE:
            break
        # The outline needs less smoothing than the detection did, if the target is far above noise.
        fine = max(stride, scale * min(1, 50 * level / peak))
        steepness = (gradient(evidence.residual(clear, degree, fine), 1) ** 2).sum(axis=(0, 1))
        # A polynomial would take the foot of a wide target, which a level rim shows to be its own.
        wide = core.mean() > 0.15 and evidence.rim_is_level(channel)
        structure = _surround(core, steepness, fine + stride, 0.93 if wide else LARGEST_AREA)
        clear = ~structure
        degree = 0 if wide else evidence.degree(clear, channel, peak, core.mean() < 0.05)

    baseline = Baseline(clear, degree)(evidence.mean[channel])
    bend, own_bend = (
        np.abs(ndimage.laplace(ndimage.gaussian_filter(image, stride)))[seed].max()
        for image in (baseline, evidence.mean[channel] - baseline)
    )
    # On a curved baseline, a wide bump may as well be the top of the illumination.
    fills = core.mean() > LARGEST_CORE / (2 if degree else 1)
    if fills or peak < contrast * level * (CROWDED if crowded else 1) or own_bend < 2 * bend:
        flat = evidence.residual(np.ones_like(seed), 0, stride).reshape(len(maps[0]), -1)
        patterned = (flat.std(axis=1) > 3 * evidence.noise_level(stride)).any()
        raise NoTarget("static_background" if patterned else "no_target")

    residual = plain.residual(clear, degree, max(0.6 * stride, scale * min(1, 25 * noise / peak)))
    least = contrast * max(
        _spread(residual[channel][clear]), 2e-3 * np.abs(residual[channel]).max()
    )
    cores = separate_cores(residual[channel], least, seed)
    structure = _surround(
        core | (cores > 0), steepness, fine + stride, 0.93 if wide else LARGEST_AREA
    )
    cells = cores[*ndimage.distance_transform_edt(cores == 0, return_indices=True)[1]]
    above = (steepness - 3 * np.median(steepness[~structure])).clip(min=0)
    # Rings are told from a pattern in what the baseline leaves of the mean.
    means = maps[:, 0] - Baseline(~structure, degree)(maps[:, 0])
    roundness, found = Roundness(means, evidence.unit[0]), []
    for number in range(1, cores.max() + 1):
        own, cell = cores == number, cells == number
        centre = ndimage.center_of_mass(
            residual[channel] ** 2 * ndimage.binary_dilation(own) * cell
        )
        support = cell & (structure if all_parts else joined(structure, own))
        found.append((roundness.with_rings(support, cell, centre), cell, centre))
    clear = ~np.logical_or.reduce([structure, *(support for support, _, _ in found)])
    degree *= bool(clear.mean() > 0.15)

    def in_view(support: np.ndarray, centre: tuple[float, float]) -> bool:
        """A polynomial misses uneven light most at the edge, by wide bumps that it cuts."""
        least = max(min(2.5, min(seed.shape) / 4) * stride, 0.18 * np.sqrt(support.sum()))
        return bool(min(*centre, *(np.array(seed.shape) - 1 - centre)) >= least)

    targets = [
        Target(
            support,
            clear,
            cell,
            centre,
            degree,
            above * support,
            channel,
            bool(own_bend > 6 * bend),
        )
        for support, cell, centre in found
        if in_view(support, centre)
    ]
    if not targets:
        raise NoTarget("target_at_edge", found[0][2])
    return targets


def find_targets(
    maps: np.ndarray,
    deviation: np.ndarray,
    stride: int = 1,
    *,
    all_parts: bool = False,
    contrast: float = CONTRAST,
) -> list[Target]:
    """The targets in the (group, channel, row, column) maps of a survey, or else raise NoTarget.

    `all_parts` says that the static background is out, so that all structure is some target's.
    """
    whole = Target.everything(deviation.shape)

    def round_target() -> list[Target]:
        roundness = Roundness(maps[:, 0], ndimage.gaussian_filter(deviation, 1))
        centre = roundness.filling_centre(stride)
        steepness = roundness.energy.clip(min=0)
        return (
            []
            if centre is None
            else [dataclasses.replace(whole, centre=centre, steepness=steepness)]
        )

    # So small a frame has no surroundings to judge by.
    if min(deviation.shape) < SMALL_FRAME * stride and (found := round_target()):
        return found
    search = partial(_standing_out, maps, deviation, stride, all_parts, contrast)

    def crowd() -> list[Target]:
        """Many targets pass for a pattern around each other, but lie on a nearly flat floor."""
        with suppress(NoTarget):
            return search(crowded=True)
        return []

    try:
        found = search()
    except NoTarget as cause:
        if found := (crowd() if cause.code == "static_background" else []) or round_target():
            return found
        raise
    return max(found, crowd(), key=len) if len(found) > 2 else found
