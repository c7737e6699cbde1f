"""Pixels that do not show light: hot, dead or masked ones, counters and time stamps."""

import numpy as np
from scipy import ndimage

#: The (row, column, weight) of the neighbours in a fourth-order interpolation of a pixel.
_NEIGHBOURS = [
    (down * step, across * step, weight)
    for down, across in ((0, 1), (0, -1), (1, 0), (-1, 0))
    for step, weight in ((1, 4 / 12), (2, -1 / 12))
]
#: Light's noise differs less than this between a pixel and both of its neighbours in a line.
NOISE_RATIO = 6
#: Pixel statistics over time need this many frames.
FEWEST_FRAMES = 12


def _interpolated(maps: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    def mirrored(index: np.ndarray, size: int) -> np.ndarray:
        return np.abs(size - 1 - np.abs(size - 1 - np.abs(index))).clip(0, size - 1)

    height, width = maps.shape[-2:]
    return np.sum(
        [
            weight * maps[..., mirrored(rows + down, height), mirrored(columns + across, width)]
            for down, across, weight in _NEIGHBOURS
        ],
        axis=0,
    )


def _misfits(image: np.ndarray) -> np.ndarray:
    """Each pixel less its fourth-order interpolation from its column, and from its row."""
    stencil = np.array([1, -4, 6, -4, 1]) / 6
    return np.stack([ndimage.correlate1d(image, stencil, axis, mode="mirror") for axis in (0, 1)])


def _misfit(image: np.ndarray) -> np.ndarray:
    return _misfits(image).mean(axis=0)


def repair(maps: np.ndarray, bad: np.ndarray) -> np.ndarray:
    """(..., row, column) maps with the `bad` pixels interpolated from the others."""
    if not bad.any() or bad.all():
        return maps
    maps, (rows, columns) = maps.copy(), np.nonzero(bad)
    # The rim of a large gap is relaxed. Its inside only needs a harmless value.
    maps[..., rows, columns] = np.median(maps[..., ~bad][..., :: bad.size // 10_000 + 1], -1)[
        ..., None
    ]
    if (ndimage.binary_erosion(bad, np.ones((2, 2)))).any():
        nearest = ndimage.distance_transform_edt(bad, return_distances=False, return_indices=True)
        maps[..., rows, columns] = maps[..., *nearest[:, rows, columns]]
    for _ in range(16):
        maps[..., rows, columns] += 0.7 * (
            _interpolated(maps, rows, columns) - maps[..., rows, columns]
        )
    return maps


def hot_pixels(mean: np.ndarray, count: float = 0.0) -> np.ndarray:
    """The pixels that stand out of a mean image, and whose repair leaves their surroundings smooth.

    A speckle grain or a sharp spot has no smooth surroundings, and stays. Where counts are rare,
    `count` is what one of them adds to the mean.
    """

    def peaks(misfit: np.ndarray, least: np.ndarray | float) -> np.ndarray:
        size = np.abs(misfit)
        return (size > least) & (size == ndimage.maximum_filter(size, 3))

    down, across = _misfits(mean)
    misfit = (down + across) / 2
    typical = max(count, float(np.median(np.abs(misfit.ravel()[:: mean.size // 50_000 | 1]))))
    if np.abs(misfit).max() <= 10 * typical:
        return np.zeros(mean.shape, bool)
    spikes = peaks(misfit, 10 * typical)
    # A hot pixel hides a hot neighbour until it has been repaired.
    beside = np.maximum(10 * typical, 0.3 * ndimage.maximum_filter(np.abs(misfit), 5))
    spikes |= peaks(_misfit(repair(mean, spikes)), beside)
    # An edge stands out along one axis only.
    spikes &= down * across > 0.6 * misfit**2
    # So does a slope where the frame ends, but there the next pixels differ as much.
    for turns in range(4):
        rim, first, second = np.rot90(mean, turns)[:3]
        np.rot90(spikes, turns)[0] &= np.abs(rim - first) > 3 * np.abs(first - second)
    before, after = (
        ndimage.uniform_filter(errors**2, 5) for errors in (misfit, _misfit(repair(mean, spikes)))
    )
    return spikes & (after < 0.1 * before + 4 * typical**2)


def _beside(image: np.ndarray, axis: int, choose: np.ufunc) -> np.ndarray:
    """The larger or smaller of each pixel's two neighbours along `axis`."""
    padded = np.moveaxis(np.pad(image, 1, "reflect"), axis, 0)[:, 1:-1]
    return np.moveaxis(choose(padded[:-2], padded[2:]), 0, axis)


def rising(sample: np.ndarray) -> np.ndarray:
    """The values that only ever rise from frame to frame, as counters and clocks do."""
    steps = np.diff(sample, axis=0)
    return (steps >= 0).all(axis=0) & (np.count_nonzero(steps, axis=0) >= 8)


def _stuck(sample: np.ndarray, constant: np.ndarray, text: np.ndarray) -> np.ndarray:
    """Constant areas, unless light reaches their value gradually: then it is dark, or clipped."""
    areas, count = ndimage.label(constant, np.ones((3, 3)))
    owner = ndimage.maximum_filter(areas, 3) * ~constant * ~text
    rim = np.flatnonzero(owner)
    values = np.zeros(count + 1)
    values[areas[constant]] = sample[0][constant]
    series, owners = sample.reshape(len(sample), -1)[:, rim], owner.flat[rim]
    reached = np.bincount(owners, (series == values[owners]).mean(axis=0) > 0.25, count + 1) > 0
    # Light can also climb to the top of the range within one pixel.
    reached |= (
        (values >= sample.max())
        & (np.bincount(areas.ravel()) >= 4)
        & (
            np.bincount(
                owners, series.mean(axis=0) > (sample.max() + np.median(sample[0])) / 2, count + 1
            )
            > 0
        )
    )
    return constant & ~reached[areas]


def _printed(ordered: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Text that the camera prints into the frames, and its box, from each pixel's sorted values.

    Its pixels sit at one ink value in some frames, and far from that in all the others.
    """
    inked = ordered == ordered[-1]
    below = np.where(inked, ordered[0], ordered).max(axis=0)
    noise = np.maximum(below - ordered[0], 4 * np.median(spread))
    strokes = inked[-3] & ~inked[0] & (ordered[-1] - below > 3 * noise) & (noise > 0)
    if strokes.sum() < 6:
        return np.zeros_like(strokes)
    ink = np.median(ordered[-1][strokes])
    strokes &= ordered[-1] == ink
    near = ndimage.maximum_filter(strokes, (7, 15))
    letters = ndimage.maximum_filter(near & inked[-1] & (ordered[-1] == ink), 3)
    found = np.zeros_like(strokes)
    for box in ndimage.find_objects(ndimage.label(letters)[0]):
        found[box] = strokes[box].sum() >= 3 or found[box].any() or near[box].all()
    return found


def _written_in_rim(middle: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Pixels of the first or last row that do not continue the rows inside it."""
    found = np.zeros(middle.shape, bool)
    for rows in ([0, 1, 2, 3], [-1, -2, -3, -4]):
        rim, first, second, third = middle[rows]
        rough = np.abs(first - second) + np.abs(second - third) + spread[rows[1]]
        found[rows[0]] = np.abs(rim - first) > NOISE_RATIO * (
            ndimage.maximum_filter1d(rough, 5) + rough.mean() / 2
        )
    return found


def unlit_pixels(sample: np.ndarray) -> dict[str, np.ndarray]:
    """Masks, by the code of their finding, from runs of whole frames from all over a recording."""
    missing = np.isnan(sample).mean(axis=0) > 0.5
    found = {"masked_pixels": missing, "counter_pixels": np.zeros_like(missing)}
    if len(sample) < FEWEST_FRAMES:
        return found
    sample = np.nan_to_num(sample)
    found["counter_pixels"] = rising(sample)
    if min(missing.shape) < 5:
        return found
    ordered = np.sort(sample, axis=0)
    low, middle, high = ordered[[len(sample) // 10, len(sample) // 2, -1 - len(sample) // 10]]
    constant, spread = (ordered[0] == ordered[-1]) & ~missing, (high - low) / 2.56
    text = _printed(ordered, spread)
    if spread.any():
        found["masked_pixels"] = missing | (_stuck(sample, constant, text) & ~text)
    # A counter is far too smooth in time, and a time stamp's fast digits are far too wild.
    bends = np.sort(np.abs(np.diff(sample, 2, axis=0)), axis=0)[len(sample) // 2]
    smooth = np.zeros_like(missing)
    for axis in (0, 1):
        around = np.maximum(_beside(spread, axis, np.maximum), np.median(spread))
        found["counter_pixels"] |= (spread > NOISE_RATIO * (1 + 24 / len(sample)) * around) & (
            around > 0
        )
        smooth |= NOISE_RATIO**2 * bends < _beside(bends, axis, np.minimum)
    # Rare counts are smooth too, but sit at their lowest value, and clipped ones at their highest.
    # Compression makes light smooth in places, but never lets it range beyond its neighbours.
    apart = spread > 2 * ndimage.median_filter(spread, 5) if smooth.any() else smooth
    rim = np.pad(
        np.zeros((len(smooth) - 2, smooth.shape[1]), bool), ((1, 1), (0, 0)), constant_values=True
    )
    found["counter_pixels"] |= text | (smooth & (low < middle) & (middle < high) & (apart | rim))
    # A time stamp's slow digits hardly ever change, where light changes in nearly every frame.
    changes = (np.diff(sample[:, [0, 1, -2, -1]], axis=0) != 0).mean(axis=0)
    found["counter_pixels"][[0, -1]] |= (changes[[0, 3]] < 0.15) & (changes[[1, 2]] > 0.8)
    found["counter_pixels"] |= _written_in_rim(middle, spread) & (spread > 0).any()
    found["counter_pixels"] &= ~found["masked_pixels"]
    return found
