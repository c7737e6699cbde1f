"""The outlines of targets: which peaks are separate, and which rings belong to them.

A static pattern slopes in all directions alike. Rings slope only towards their centre, so their
radial squared slope less their tangential one is what is surely theirs.
"""

import numpy as np
from scipy import ndimage

from scatterscope.scene.baseline import Baseline
from scatterscope.scene.derivative import gradient

#: Two peaks are separate if the image falls below this share of the lower one between them.
SADDLE = 0.8
#: A lesser peak is part of a ring if the typical height on its circle is this share of its own.
RING = 0.35
MOST_PEAKS = 400
#: A lesser peak of more pixels than this, which the frame's edge cuts, is uneven light.
CUT_OFF = 40


def joined(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The connected parts of `mask` that hold a seed, with their holes filled."""
    parts = ndimage.label(mask)[0]
    chosen = np.isin(parts, parts[seeds & mask])
    if chosen.any():
        (box,) = ndimage.find_objects(chosen.astype(int))
        chosen[box] = ndimage.binary_fill_holes(chosen[box])
    return chosen


def _on_ring(image: np.ndarray, peak: tuple[int, int], centre: np.ndarray) -> bool:
    radius = np.linalg.norm(peak - centre)
    angles = np.linspace(0, 2 * np.pi, max(48, int(6 * radius)), endpoint=False)
    circle = centre[:, None] + radius * np.stack([np.sin(angles), np.cos(angles)])
    heights = ndimage.map_coordinates(image, circle, order=1, cval=np.nan)
    heights = heights[np.isfinite(heights)]
    # Targets on a circle leave gaps between them, which a ring has not.
    levels = np.quantile(heights / image[peak], [0.5, 0.25]) if len(heights) >= 4 else np.zeros(2)
    return bool(levels[0] > RING and levels[1] > RING / 2)


def separate_cores(image: np.ndarray, least: float, seed: np.ndarray) -> np.ndarray:
    """Number the cores of the peaks and dips beyond `least`, and of `seed`, the highest first."""
    size = np.abs(image)
    least = min(least, size[seed].max())
    peaks = np.argwhere((size == ndimage.maximum_filter(size, 3)) & (size >= least))
    cores = np.zeros(size.shape, int)
    heights: list[float] = []
    centres: list[np.ndarray] = []
    for row, column in peaks[np.argsort(-size[*peaks.T])][:MOST_PEAKS].tolist():
        if cores[row, column]:
            continue
        height, here = size[row, column], np.zeros(size.shape, bool)
        here[row, column] = True
        high = image * np.sign(image[row, column]) > max(
            height / 2, min(SADDLE * height, height - 0.7 * least)
        )
        part = joined(high, here)
        met = [n for n in np.unique(cores[part]).tolist() if n]
        if enclosed := [
            n for n in met if not high[cores == n].any() and height > heights[n - 1] / 3
        ]:
            cores[part | np.isin(cores, enclosed)] = enclosed[0]
            centres[enclosed[0] - 1] = np.argwhere(part).mean(axis=0)
        elif heights and part.sum() > CUT_OFF and part.sum() > part[1:-1, 1:-1].sum():
            continue
        elif not met and not any(
            _on_ring(image, (row, column), centre)
            for number, (centre, top) in enumerate(zip(centres, heights, strict=True), 1)
            # A spot as high and as small as another is its like, and not its ring.
            if height < SADDLE * top or part.sum() > 2 * (cores == number).sum()
        ):
            heights.append(height)
            centres.append(np.argwhere(part).mean(axis=0))
            cores[part] = len(heights)
    return np.unique(np.append(cores, 0), return_inverse=True)[1][:-1].reshape(size.shape)


def radial_excess(
    centre: tuple[float, ...], xx: np.ndarray, yy: np.ndarray, xy: np.ndarray
) -> np.ndarray:
    """The radial less the tangential squared slope, from maps of the slopes' products."""
    rows, columns = np.indices(xx.shape)
    angle = 2 * np.arctan2(rows - centre[0], columns - centre[1])
    return (xx - yy) * np.cos(angle) + 2 * xy * np.sin(angle)


class Roundness:
    """The slopes of the (group, row, column) `means`, in units of `unit`, and their directions."""

    def __init__(self, means: np.ndarray, unit: np.ndarray) -> None:
        self.halves, self.unit = np.stack([means[::2].mean(axis=0), means[1::2].mean(axis=0)]), unit
        self.rows, self.columns = np.indices(unit.shape)
        self.xx, self.yy, self.xy = self._products(self.halves)
        self.energy = self.xx + self.yy

    def _products(self, halves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Products of the two halves' slopes, in which their noise averages to nothing."""
        (x1, x2), (y1, y2) = gradient(halves, 3) / self.unit
        return x1 * x2, y1 * y2, (x1 * y2 + x2 * y1) / 2

    def with_rings(
        self, support: np.ndarray, cell: np.ndarray, centre: tuple[float, float]
    ) -> np.ndarray:
        """`support`, out to the last ring in `cell` that stands out of noise and pattern."""
        outside = cell & ~support
        ring = np.hypot(self.rows - centre[0], self.columns - centre[1]).astype(int)
        excess = radial_excess(centre, self.xx, self.yy, self.xy)[outside]
        sums = [np.bincount(ring[outside], v) for v in (excess, self.energy[outside], excess**2)]
        start, worthwhile = 0, 0.002 * self.energy[support].sum()
        for stop in range(1, len(sums[0]) + 1):
            radial, total, squares = (values[start:stop].sum() for values in sums)
            if radial > max(4 * np.sqrt(squares), 0.6 * total, worthwhile):
                start = stop
        return support | (cell & (ring < start + 2 * bool(start)))

    def centre(self) -> tuple[float, float]:
        """The (row, column) that is nearest to all lines along the slopes."""
        xx, yy, xy, rows, columns = self.xx, self.yy, self.xy, self.rows, self.columns
        normal = np.array([[xx.sum(), -xy.sum()], [-xy.sum(), yy.sum()]])
        sides = [(xx * rows - xy * columns).sum(), (yy * columns - xy * rows).sum()]
        row, column = np.linalg.lstsq(normal, sides)[0].tolist()
        return row, column

    def chance(self) -> float:
        """The standard error of a sum of squared slopes that holds noise alone."""
        # The halves' difference has the noise of their mean, and no structure.
        noise = gradient(self.halves[0] - self.halves[1], 3) / self.unit / 2
        return float(2 * np.sqrt(((noise**2).sum(axis=0) ** 2).sum()))

    def unroundness(self) -> float:
        """Twice the tangential squared slope."""
        return float((self.energy - radial_excess(self.centre(), self.xx, self.yy, self.xy)).sum())

    def filling_centre(self, stride: int) -> tuple[float, float] | None:
        """The centre of a round structure that fills the frame, unless it is as smooth as
        illumination is."""
        xx, yy, xy, (row, column) = self.xx, self.yy, self.xy, self.centre()
        height, width = self.unit.shape
        if min(row, column, height - 1 - row, width - 1 - column) < min(
            2.5 * stride, min(height, width) / 4
        ):
            return None
        degree = int(np.clip(min(height, width) // (4 * stride), 2, 6))
        detail = self.halves - Baseline(np.ones(self.unit.shape, bool), degree)(self.halves)
        whole, fine = (
            radial_excess((row, column), *p) for p in ((xx, yy, xy), self._products(detail))
        )
        total = self.energy.sum()
        is_round = (
            whole.sum() > max(0.5 * total, 4 * self.chance())
            and fine.sum() > (0.2 if degree > 2 else 0.06) * total
        )
        return (row, column) if is_round else None
