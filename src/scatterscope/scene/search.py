"""A coarse search of a large sensor, so that only the parts that hold targets are analysed."""

import numpy as np
from scipy import ndimage

from scatterscope.frames.binning import bin_frames
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.targets import CONTRAST
from scatterscope.scene.view import Window

#: Frames of more pixels are searched first. Beyond the second figure, they are never taken whole
#: just to learn that they show nothing.
SEARCHED, LARGEST = 300**2, 1024**2
#: Pixels around a target, which show its rings and the pattern that it lies on.
MARGIN = 20


def _steady_mean(frames: PreparedFrames, count: int) -> np.ndarray:
    """The mean of about `count` frames, without what only one pixel or one frame shows."""
    sums = np.zeros((3, *frames.shape[1:]), np.float32)
    places = np.linspace(0, len(frames) - 1, max(3, count // 3 * 3)).astype(int)
    for turn, place in enumerate(places.tolist()):
        frame = frames.unchecked(place, place + 1)[0]
        sums[turn % 3] += frame if frames.bin == 1 else bin_frames(frame, frames.bin)
    first, second, third = sums
    mean = np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))
    if np.isnan(mean.sum()):
        mean = np.nan_to_num(mean, nan=float(np.nanmedian(mean[::7, ::7])))
    mean *= np.float32(3 / len(places))
    inner, around = (
        mean[1:-1, 1:-1],
        (mean[2:, 1:-1], mean[:-2, 1:-1], mean[1:-1, 2:], mean[1:-1, :-2]),
    )
    pairs = [
        np.maximum(*around[:2]),
        np.maximum(*around[2:]),
        np.minimum(*around[:2]),
        np.minimum(*around[2:]),
    ]
    np.clip(inner, np.minimum(*pairs[2:]), np.maximum(*pairs[:2]), out=inner)
    mean[[0, -1]], mean[:, [0, -1]] = mean[[1, -2]], mean[:, [1, -2]]
    mean[np.ix_([0, -1], [0, -1])] = mean[np.ix_([1, -2], [1, -2])]
    return mean


def _contrast(mean: np.ndarray) -> np.ndarray:
    """For each 8×8 pixels, how far they stand out of the detail of any one size."""
    best = np.zeros(np.array(mean.shape) // 8)
    mean = mean[: best.shape[0] * 8, : best.shape[1] * 8]
    for k in (2, 4, 8, 16, 32):
        mean = bin_frames(mean, 2)
        detail = np.abs(ndimage.uniform_filter(mean, 2) - ndimage.uniform_filter(mean, 8))
        # A slope of the light looks like detail at the edge, and a time stamp lies there too.
        detail = np.pad(detail[2:-2, 2:-2], 2)
        detail /= max(1.48 * np.median(detail[::3, ::3]), 1e-3 * detail.max(), 1e-30)
        if k < 8:
            detail = detail.reshape(best.shape[0], 8 // k, best.shape[1], 8 // k).max(axis=(1, 3))
        detail = np.kron(detail, np.ones((max(1, k // 8),) * 2))
        part = best[: detail.shape[0], : detail.shape[1]]
        np.maximum(
            part, detail * (part.max() < CONTRAST or k <= 8 or detail.max() > part.max()), out=part
        )
    return best


def target_windows(frames: PreparedFrames) -> list[Window] | None:
    """The parts of a large frame that hold targets, the clearest first, or None for all of it."""
    _, height, width = frames.shape
    if height * width <= SEARCHED or min(height, width) < 6 * MARGIN * 2:
        return None
    # A bright target shows in a few frames, and a faint one may need all.
    for count in (6, 48, min(len(frames), 3000)):
        mean = _steady_mean(frames, min(count, len(frames)))
        if frames.background is not None:
            mean -= _steady_mean(frames.background, min(count, len(frames.background)))
        contrast = _contrast(mean)
        if contrast.max() > 3 * CONTRAST or count >= len(frames):
            break
    if contrast.max() < CONTRAST and height * width <= LARGEST:
        return None
    seen = contrast >= min(CONTRAST, contrast.max())
    parts, _ = ndimage.label(ndimage.maximum_filter(seen, 2 * (MARGIN // 8) + 1))
    boxes = ndimage.find_objects(parts)
    for box in boxes:
        parts[box] = 1
    boxes = ndimage.find_objects(ndimage.label(parts)[0])
    if parts.astype(bool).mean() > 0.5:
        return None
    return [
        (slice(8 * rows.start, 8 * rows.stop), slice(8 * columns.start, 8 * columns.stop))
        for rows, columns in sorted(boxes, key=lambda box: -contrast[box].max())
    ]
