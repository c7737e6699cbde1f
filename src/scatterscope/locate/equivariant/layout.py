"""Where the target is in the training frames, and so where the template and the range lie."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from scatterscope.core.errors import InputError
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.loading import load_frames
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.locate.equivariant.features import MARGIN
from scatterscope.locate.examples import stretches
from scatterscope.locate.maps import rolled
from scatterscope.scene.at_rest import Scene, find_scenes
from scatterscope.scene.baseline import Baseline
from scatterscope.scene.targets import Target
from scatterscope.stats.blocks import BLOCKS

#: A target that spans more pixels than this is binned further.
_WIDEST = 56
_SMALLEST_CROP = 24
#: The brightest grain of a static speckle stands about half as far out of its surroundings.
_CONTRAST = 20
#: Of a whole scene, the template covers at most this many pixels along each side.
_WIDEST_SCENE = 96

REMEDY = (
    "Record frames without the target and give them as --background. If everything in the frames "
    "moves together, add --whole-scene."
)
_REFUSALS = {
    "no_target": "no target stands out from the noise. Check that it is in view, or record more.",
    "static_background": "the frames show a pattern, such as static speckle or vignetting, that "
    f"cannot be told from the target and would be learned as part of it. {REMEDY}",
    "several_targets": "the frames show separate structures, and one may be static. Keep the "
    f"target alone with --region. Or: {REMEDY}",
    "target_at_edge": "the only structure lies at the frame's edge. Move the target or --region.",
}


@dataclass(frozen=True, eq=False)
class Layout:
    """Training takes `crop` of the frames, after binning them by a further `pool`.

    `ground` marks the crop's pixels without target or, if those are few, its rim. `degree` is that
    of the smooth background there. `static` holds that, for prepared frames.
    `positions` are unbinned pixels from the crop's target, which itself lies at `origin`.
    """

    pool: int
    crop: tuple[slice, slice]
    ground: np.ndarray
    whole_scene: bool
    degree: int
    static: np.ndarray
    positions: np.ndarray
    origin: np.ndarray

    @property
    def box(self) -> list[tuple[int, int]]:
        """The (start, stop) of the template along rows and columns."""
        return [(part.start + MARGIN, part.stop - MARGIN) for part in self.crop]


def _aligned_sample(frames: PreparedFrames, positions: np.ndarray) -> PreparedFrames:
    """Stretches of the frames, each rolled until its target is at zero."""
    index, sample = stretches(frames)
    # Shuffled, as what is left of the target's steps would pass for drift.
    order = np.random.default_rng(0).permutation(len(index))
    shift = torch.from_numpy(-positions[index[order]] / frames.bin).round().long()
    return load_frames(rolled(torch.from_numpy(sample[order])[:, None], shift)[:, 0])


def _in_prepared_pixels(scene: Scene, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A map of the scene's view, placed where the view lies on average."""
    view = scene.frames.view
    corner = view.path.mean(axis=0).round().astype(int) + [span.start for span in view.window]
    rows, columns = (
        np.arange(side) * view.stride - at for side, at in zip(shape, corner, strict=True)
    )
    inside = (
        ((rows >= 0) & (rows < len(image)))[:, None] & (columns >= 0) & (columns < image.shape[1])
    )
    return image.take(rows, 0, mode="clip").take(columns, 1, mode="clip") * inside


def _peak(scene: Scene, name: str, labelled: bool) -> Target:
    """The one peak that towers over the mean frame's detail, if there is one.

    A halo that fills the field spoils a bound, so the survey refuses it, but hardly a localiser.
    """
    mean, stride = scene.frames.survey.brightness, scene.frames.view.stride
    fine, broad = (ndimage.gaussian_filter(mean, s) for s in (stride, min(mean.shape) / 8))
    detail = np.abs(fine - broad)
    parts, _ = ndimage.label(detail > 0.4 * detail.max())
    core = parts == parts.flat[detail.argmax()]
    rim = min(2 * math.sqrt(core.sum() / math.pi), min(mean.shape) / 6)
    support = ndimage.distance_transform_edt(~core) <= rim
    alone = (
        support.mean() < 0.7 and core[1:-1, 1:-1].sum() == core.sum() and support[parts > 0].all()
    )
    if not alone or detail.max() < _CONTRAST * np.median(detail[~support]):
        doubt = " Or the labels may not belong to these frames." * labelled
        raise InputError(f"{name}: {_REFUSALS[scene.findings[0].code]}{doubt}")
    return Target(support, ~support, support | ~support, ndimage.center_of_mass(core), 2)


def _span(covered: np.ndarray, most: float) -> slice:
    """The target's extent along an axis with a rim, in an even number of pixels."""
    first, last = np.flatnonzero(covered)[[0, -1]].tolist()
    length = min(max(1.3 * (last + 1 - first) + 2 * MARGIN, _SMALLEST_CROP), most, len(covered))
    length = int(length) // 2 * 2
    start = int(np.clip((first + last + 1 - length) // 2, 0, len(covered) - length))
    return slice(start, start + length)


def find_layout(frames: PreparedFrames, positions: np.ndarray | None, whole_scene: bool) -> Layout:
    """Find the target's localised structure, or refuse frames in which it cannot be told apart."""
    shape, origin = frames.shape[1:], np.zeros(2)
    if positions is not None:
        origin = np.median(positions, axis=0)
        positions = positions - origin
    moves = positions is not None and np.abs(positions).max() > frames.bin
    scene, *others = find_scenes(
        frames if positions is None or not moves else _aligned_sample(frames, positions),
        whole_scene,
    )
    if others:
        raise InputError(f"{frames.name}: {_REFUSALS['several_targets']}")
    view, target = scene.frames.view, scene.target or _peak(scene, frames.name, bool(moves))
    if positions is None:
        path = (view.path - view.path.mean(axis=0).round())[:, ::-1] * view.pitch
        positions = ndimage.uniform_filter1d(
            path, max(1, len(frames) // BLOCKS), axis=0, mode="nearest"
        )
    support = _in_prepared_pixels(scene, target.support, shape)
    taken = _in_prepared_pixels(scene, ~target.clear, shape)
    widest = max(np.count_nonzero(support.any(axis)) for axis in (0, 1))
    pool = math.ceil(widest / (2 * _WIDEST_SCENE if whole_scene else _WIDEST))
    pool = max(1, min(pool, min(shape) // 12))
    support, taken = (bin_frames(mask, pool) > 0 for mask in (support, taken))
    rows, columns = (
        _span(support.sum(1 - axis), min(_WIDEST_SCENE, 0.9 * size) if whole_scene else math.inf)
        for axis, size in enumerate(support.shape)
    )
    ground = ~taken[rows, columns]
    if ground.mean() < 0.1:
        ground = np.pad(np.zeros(np.array(ground.shape) - 8, bool), 4, constant_values=True)
    degree, static = 0 if scene.plain else min(target.degree, 2), np.zeros(shape, np.float32)
    if degree and not moves:
        light = _in_prepared_pixels(scene, scene.frames.survey.brightness, shape)
        smooth = Baseline(_in_prepared_pixels(scene, target.clear, shape), degree)(light)
        static += smooth - smooth.mean()
    return Layout(
        pool,
        (rows, columns),
        ground,
        whole_scene,
        degree,
        static,
        positions,
        origin,
    )
