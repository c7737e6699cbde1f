"""The matched filters over all pixels of a scan. Large frames are cut into tiles, which add up."""

import dataclasses
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, product

import numpy as np

from scatterscope.bound.curves import Scaling, target_bounds
from scatterscope.bound.information import Information
from scatterscope.bound.result import TargetBound
from scatterscope.bound.scanned import ScanModel
from scatterscope.core.errors import InputError
from scatterscope.core.progress import track
from scatterscope.scene import policy
from scatterscope.scene.samples import Samples
from scatterscope.scene.scan import fit_scan
from scatterscope.scene.view import View, Window
from scatterscope.stats.blocks import thinned

#: Pixel values that are fitted at once. A longer recording is thinned, down to `FEWEST_FITTED`
#: frames, and a larger one is cut into tiles.
MOST_VALUES, FEWEST_FITTED = 2.2e7, 600
#: Tiles overlap by this many pixels, so that each holds its targets whole.
OVERLAP = 24


@dataclass(frozen=True, eq=False)
class WholeScan:
    """The information at the point of interest, the same `bare` of brightness, and `along` the
    `points`. `model` is that of the tile that holds most, and `strays` are samples left out."""

    central: Information
    bare: Information
    points: np.ndarray
    along: list[Information]
    targets: list[TargetBound]
    mean: np.ndarray
    model: ScanModel
    strays: np.ndarray
    tiled: bool
    thinned: bool


def _tiles(shape: tuple[int, int], frames: int) -> list[tuple[Window, np.ndarray]]:
    """Windows that overlap, each with a mask of the pixels that it alone counts."""
    count = int(np.ceil(np.sqrt(frames * shape[0] * shape[1] / MOST_VALUES)))
    spans = []
    for side in shape:
        edges = pairwise(np.unique(np.linspace(0, side, count + 1).astype(int)).tolist())
        wide = [
            (max(0, low - OVERLAP), low, high, min(side, high + OVERLAP)) for low, high in edges
        ]
        spans.append([(slice(a, d), np.isin(np.arange(a, d), range(b, c))) for a, b, c, d in wide])
    return [
        ((rows, columns), np.outer(down, across))
        for (rows, down), (columns, across) in product(*spans)
    ]


def fit_whole_scan(samples: Samples, scaling: Scaling) -> WholeScan:
    most = max(FEWEST_FITTED, int(MOST_VALUES / 2 / np.prod(samples.shape)))
    index = thinned(np.arange(len(samples)), most, runs=most // 8)
    view, background = View.whole(samples.sets[0]), samples.background()
    tiles, (mean, shares) = _tiles(samples.shape, len(index)), np.zeros((2, *samples.shape))
    parts: list[list[Information]] = []
    strays, targets, best, blocks, strongest = np.zeros(0, int), [], None, None, -np.inf
    for window, counted in track(tiles, "Fitting the response", len(tiles)):
        recording = samples.recording(index, scaling.spread, window)
        if not (recording.live & counted).any():
            continue
        scan, misfits = fit_scan(recording)
        strays = np.union1d(strays, index[misfits])
        model = ScanModel.fit(
            scan, None if background is None else background[window], blocks, counted
        )
        if not parts:
            blocks, points = int(model.block.max()) + 1, scaling.points(model)
        central = bare = model.at(model.origin).information
        if (model.effects.light_changes & ~model.effects.is_shift).any():
            bare = model.at(model.origin, bare=True).information
        parts.append([central, bare, *model.along(points)])
        targets += target_bounds(model, scaling, points, view.crop(window), len(tiles) == 1)
        strength = max(float(np.trace(central.fit.fisher)), 1e-300)
        mean[window] += scan.mean(model.origin) * counted
        shares[window] += central.information_map * counted * strength
        if strength > strongest:
            best, strongest = model, strength
    if best is None:
        raise InputError(policy.CONSTANT.format(samples.name))
    central, bare, *along = (reduce(Information.plus, same) for same in zip(*parts, strict=True))
    central = dataclasses.replace(central, information_map=shares / (abs(shares.sum()) + 1e-300))
    sampled = len(index) < len(samples) / 2
    return WholeScan(
        central, bare, points, along, targets, mean, best, strays, len(tiles) > 1, sampled
    )
