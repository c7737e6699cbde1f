"""Following a target that travels, in whole pixels, so that its mean image is no streak."""

import dataclasses

import numpy as np
from scipy import ndimage

from scatterscope.scene.shift import whole_pixel_shifts
from scatterscope.scene.targets import Target
from scatterscope.scene.view import View

#: Moments of a path that are matched at once.
_BATCH = 16


def _detail(maps: np.ndarray, scale: float) -> np.ndarray:
    maps = maps.astype(np.float32)
    fine, broad = (ndimage.gaussian_filter(maps, s * scale, axes=(1, 2)) for s in (1.5, 4))
    return (fine - broad)[:, None]


def drift_path(means: np.ndarray, target: Target | None) -> np.ndarray | None:
    """The (block, [row, column]) offsets of the blocks' `means`, if they travel two or more."""
    # A target that travels far is a streak in the mean, and may not have been recognised.
    window = (slice(None),) * 2 if target is None else target.window(1)
    maps = _detail(means[:, *window], max(1.0, min(means[0][window].shape) / 64))
    shifts, likeness = whole_pixel_shifts(maps[len(maps) // 2], maps)
    # Following a target that single blocks hardly show would line up their noise.
    travels = likeness.min() > 0.7 and np.ptp(shifts, axis=0).max() >= 2
    return shifts[:, ::-1] if travels else None


def stays(means: np.ndarray, target: Target) -> bool:
    """Whether the target shows alike in all the blocks' `means`."""
    inside = means[:, target.support]
    inside = inside - np.median(inside, axis=1, keepdims=True)
    image = inside.mean(axis=0)
    return bool((inside @ image / (image @ image + 1e-300)).std() < 0.15)


def wandering_view(
    view: View, static: np.ndarray, first: np.ndarray, target: Target, reach: int, span: int
) -> View | None:
    """A view that keeps a target in its middle, or None if that loses it or does not travel.

    `first`, the mean of the first `span` frames less `static`, shows the target. Within `_BATCH`
    such spans it may move by `reach`.
    """
    rows, columns = (slice(s.start - reach, s.stop + reach) for s in target.window(view.stride))
    around = dataclasses.replace(view.crop((rows, columns)), offsets=view.path)
    scale = max(1.0, np.sqrt(target.support.sum()) / 24)
    start = np.zeros(1, int)
    whole = dataclasses.replace(around, stride=1)
    reference = _detail(whole.cut(first[None], start), scale)[0]
    reference *= whole.cut(target.support[None], start)
    position, path, presence = np.zeros(2, int), [], []
    for low in range(0, len(view) - span + 1, _BATCH * span):
        high = low + min(_BATCH, (len(view) - low) // span) * span
        here = dataclasses.replace(around, offsets=np.broadcast_to(position, (len(view), 2)))
        frames = np.concatenate(list(here.chunks(range(low, high))))
        frames = frames.reshape(-1, span, *frames.shape[1:]).mean(axis=1)
        images = _detail(
            frames - dataclasses.replace(here, stride=1).cut(static[None], start), scale
        )
        shifts, likeness = whole_pixel_shifts(reference, images, reach)
        presence.append(likeness * np.sqrt((images**2).sum(axis=(1, 2, 3)) / (reference**2).sum()))
        path.append(position + shifts[:, ::-1])
        position = path[-1][-1]
    whole_path = np.concatenate(path)
    if np.quantile(np.concatenate(presence), 0.1) < 0.4 or np.ptp(whole_path, axis=0).max() < 3:
        return None
    # A target moves step by step, while the best match to mere noise jumps all over the reach.
    if np.median(np.linalg.norm(np.diff(whole_path, axis=0), axis=1)) > reach / 3:
        return None
    margin = 2 * view.stride
    rows, columns = (slice(s.start - margin, s.stop + margin) for s in target.window(view.stride))
    moments = np.minimum(np.arange(len(view)) // span, len(whole_path) - 1)
    return view.crop((rows, columns)).moved(whole_path[moments])
