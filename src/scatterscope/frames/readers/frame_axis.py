"""Which axis of an array without axis names counts its frames."""

from collections.abc import Callable, Sequence

import numpy as np

from scatterscope.core.errors import InputError, require_range
from scatterscope.core.findings import Finding
from scatterscope.frames.stack import check_size

#: A sensor's row noise makes pixels along a row more alike, by up to this share of the variance.
ROW_NOISE = 0.25


def _frame_row_column(name: str, shape: Sequence[int], frame_axis: int | None) -> list[int]:
    """The axes of `shape` that are (frame,) row, column (and channel). Others have length 1."""
    axes = list(range(len(shape)))
    if frame_axis is not None:
        require_range(f"{name}: --frame-axis", frame_axis, -len(shape), len(shape) - 1)
        axes.insert(0, axes.pop(frame_axis))
    while len(axes) > 3 and (spare := [axis for axis in axes[1:] if shape[axis] == 1]):
        axes.remove(spare[0])
    while len(axes) > 3 and frame_axis is None and shape[axes[0]] == 1:
        axes.pop(0)
    if len(axes) == 4 and shape[axes[3]] > 4 >= shape[axes[1]]:
        axes.append(axes.pop(1))
    if not 2 <= len(axes) <= 4 or (len(axes) == 4 and shape[axes[3]] not in (3, 4)):
        raise InputError(
            f"{name}: has the shape {tuple(shape)}, but frames are (frame, row, column), perhaps "
            "with three colours. Reshape it, or name the axis that counts frames with --frame-axis."
        )
    return axes


def arrange_axes(
    name: str, shape: Sequence[int], frame_axis: int | None, frames_last: bool
) -> list[int]:
    """The (frame,) row, column (and channel) axes by convention, if they are within the limits."""
    if frame_axis is not None and len(shape) == 2:
        raise InputError(f"{name}: has two axes, so it is one frame. Drop --frame-axis.")
    usual = -1 if frames_last and len(shape) > 2 else None
    axes = _frame_row_column(name, shape, usual if frame_axis is None else frame_axis)
    sizes = [shape[axis] for axis in axes]
    check_size(name, *(sizes[:3] if len(axes) > 2 else [1, *sizes]))
    return axes


def odd_end(block: np.ndarray, usual: int) -> int | None:
    """The end axis, 0 or 2, that is unlike the other two, as time is unlike rows and columns.

    Either neighbouring values differ along it by another amount than along both others, or the
    mean varies smoothly along both others alone. Stripes, which vary along one axis, do neither.
    The end that is not the `usual` one needs more evidence.
    """
    block = np.nan_to_num(block.real.astype(float), posinf=0, neginf=0)
    block -= block.mean()
    profiles = [block.mean(axis=others, keepdims=True) for others in ((1, 2), (0, 2), (0, 1))]
    rest = block - sum(profiles)
    if min(block.shape) < 2 or not rest.var() > 1e-12 * block.var():
        return None
    steps = np.log(
        [np.mean(np.diff(rest, axis=axis) ** 2) + 1e-6 * rest.var() for axis in range(3)]
    )
    # About 1 for noise, and far more for a profile that is smooth.
    smooth = [
        2 * p.var() / (np.mean(np.diff(p.ravel()) ** 2) + 1e-9 * rest.var()) for p in profiles
    ]
    ends = set()
    for end, far in ((0, 2), (2, 0)):
        apart = min(abs(steps[end] - steps[1]), abs(steps[end] - steps[far]))
        chance = 8 / np.sqrt(block.size) + (0.03 if end == usual else ROW_NOISE)
        if apart > chance + 2 * abs(steps[far] - steps[1]):
            ends.add(end)
    for end, far in ((0, 2), (2, 0)):
        if not ends and min(smooth[1], smooth[far]) > 2.5 * max(1, smooth[end]):
            ends.add(end)
    return ends.pop() if len(ends) == 1 else None


def settle_frame_axis(
    name: str,
    shape: Sequence[int],
    axes: list[int],
    read: Callable[[tuple[slice, ...]], np.ndarray],
    extent: Sequence[int],
    customary: bool,
) -> tuple[list[int], tuple[Finding, ...]]:
    """The (frame, row, column) axes: `axes`, unless the frames lie along the opposite end.

    Where both would give camera-like frames, the values decide. The convention is overruled only
    where the shape and the values agree against it, and refused where one of them alone does.
    Only values within `extent` are read, as a recording that was stopped early has no others.
    """
    first, middle, last = sorted(axes)
    other = [last, first, middle] if axes[0] == first else [first, middle, last]
    usual_size, other_size = ([shape[axis] for axis in order[1:]] for order in (axes, other))
    usual_aspect, other_aspect = (max(size) / min(size) for size in (usual_size, other_size))
    if axes[0] == middle or min(shape[axis] for axis in axes) == 1:
        return axes, ()
    if other_aspect > max(2, usual_aspect) or (customary and usual_aspect == 1):
        return axes, ()
    # At most 64 values along either end, since a file is read in whole slices of one of them.
    key = [slice(None)] * len(shape)
    for axis, most in zip((first, middle, last), (64, 128, 64), strict=True):
        most = max(8, min(most, 2**25 * shape[axis] // int(np.prod(shape))))
        start = max(0, (extent[axis] - most) // 2)
        key[axis] = slice(start, min(extent[axis], start + most))
    block = read(tuple(key))
    end = odd_end(
        block.reshape([block.shape[axis] for axis in sorted(axes)]), sorted(axes).index(axes[0])
    )
    found = None if end is None else sorted(axes)[end]
    strips = usual_aspect > (4 if other_aspect == 1 else 16 if other_aspect <= 2 else np.inf)
    unusual = strips or (other_aspect == 1 < usual_aspect and not customary)
    if found == axes[0] or (found is None and not unusual):
        return axes, ()
    readings = [
        "{} frames of {}×{}".format(*(shape[axis] for axis in order)) for order in (other, axes)
    ]
    if found == other[0] and unusual:
        message = (
            f"{name} has the shape {tuple(shape)}, and was read as {readings[0]}, which its values "
            f"show. For {readings[1]}, add --frame-axis {axes[0]}."
        )
        return other, (Finding("frame_axis", message),)
    raise InputError(
        f"{name}: the shape {tuple(shape)} may be {readings[0]}, or {readings[1]}. "
        f"Say which, with --frame-axis {other[0]} or --frame-axis {axes[0]}."
    )
