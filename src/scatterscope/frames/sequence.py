"""Interleaved acquisitions: which stream each frame belongs to, also after a dropped frame.

A dropped frame moves every later frame to another slot of the cycle. So the slots' mean images
before and after each moment are compared, over windows of growing length. A drop is found where
they have changed places, and where that explains them far better than a change in one stream
does, which is all that a moving target causes.
"""

import math

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.progress import track
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.options import Region
from scatterscope.frames.stack import CHUNK_PIXELS, FrameStack

DIMENSIONS = 4
FEWEST_CYCLES = 8
#: The evidence for a drop, in units of the mismatch that noise leaves between two windows.
THRESHOLD = 5.0
#: Frames are discarded until the drop's log-likelihood has fallen this far on either side.
MARGIN = 12.0


def _thumbnails(stack: FrameStack, region: Region, start: int, stop: int, size: int) -> np.ndarray:
    """The frames, binned down to about `size` values each."""
    k = min(math.ceil(math.sqrt(region.width * region.height / size)), region.width, region.height)
    step = max(1, CHUNK_PIXELS // 8 // (region.height * region.width))
    window = (region.rows, region.columns)
    pieces = []
    for low in range(start, stop, step):
        frames = stack.grey(stack.stored(np.arange(low, min(low + step, stop)), window))
        flat = bin_frames(frames, k).reshape(len(frames), -1)
        pieces.append(flat[:, :: max(1, flat.shape[1] // size)])
    return np.nan_to_num(np.concatenate(pieces), posinf=0, neginf=0)


def _check_period(name: str, runs: np.ndarray, period: int) -> None:
    """Refuse frames in which some part repeats far more closely after another number of frames."""
    lags = [lag for lag in range(period, min(4 * period, runs.shape[1] // 2)) if lag % period]
    lags = [period, *lags]
    change = np.array([np.mean((runs[:, n:] - runs[:, :-n]) ** 2, axis=(0, 1)) for n in lags]) + 0.1
    gain = np.log(change[0] / change).max(axis=1)
    if gain.max() > 0.2 + 10 / math.sqrt(runs.shape[0] * runs.shape[1]):
        best = lags[np.argmax(gain > 0.8 * gain.max())]
        raise InputError(
            f"{name}: the frames repeat after {best} frames, which does not fit a --sequence of "
            f"{period} streams. Name every frame of one cycle, in order."
        )


def _signatures(stack: FrameStack, region: Region, count: int, period: int) -> np.ndarray:
    """A few numbers a frame that tell the streams apart, in units of their noise."""
    size = min(256, max(4, count // 8))
    length = min(count // period, 64) * period
    starts = np.linspace(0, count - length, min(16, count // length)).astype(int)
    runs = np.stack([_thumbnails(stack, region, start, start + length, size) for start in starts])
    level = runs.mean(axis=(0, 1))
    noise = np.sqrt(np.mean((runs[:, period:] - runs[:, :-period]) ** 2, axis=(0, 1)))
    noise = np.maximum(noise, 0.1 * noise.mean() + 1e-4 * runs.std() + 1e-30)
    runs = (runs - level) / noise
    _check_period(stack.name, runs, period)
    # What sets a frame apart within its cycle, and does so again in the next, marks its stream.
    cycles = runs.reshape(-1, period, runs.shape[2])
    marks = (cycles - cycles.mean(axis=1, keepdims=True)).reshape(-1, runs.shape[2])
    repeated = marks[period:].T @ marks[:-period]
    patterns = np.linalg.eigh(repeated + repeated.T)[1][:, -DIMENSIONS:] / noise[:, None]
    blocks = track(range(0, count, 4096), "Checking the sequence", math.ceil(count / 4096))
    values = np.concatenate(
        [
            (_thumbnails(stack, region, start, min(start + 4096, count), size) - level) @ patterns
            for start in blocks
        ]
    ).astype(float)
    changes = values[period:] - values[:-period]
    variances, axes = np.linalg.eigh(changes.T @ changes / (2 * len(changes)))
    return values @ axes / np.sqrt(variances + 1e-6 * values.var(axis=0).max() + 1e-12)


def _spread(slots: np.ndarray) -> np.ndarray:
    """The squared size of (..., slot, dimension) values, less what all slots share."""
    return ((slots - slots.mean(axis=-2, keepdims=True)) ** 2).sum(axis=(-2, -1))


def _cycles(values: np.ndarray, period: int) -> np.ndarray:
    return values[: len(values) // period * period].reshape(-1, period, values.shape[1])


def _windows(cycles: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Moments, and the slots' means over `width` cycles before and after each.

    The means are scaled so that their difference has unit noise.
    """
    count = len(cycles)
    sums = np.concatenate([np.zeros_like(cycles[:1]), cycles.cumsum(axis=0)])
    near_end = np.geomspace(1, width, 12).astype(int)
    moments = np.unique([*near_end, *range(width, count, max(1, width // 4)), *(count - near_end)])
    earlier = np.minimum(width, moments)[:, None, None]
    later = np.minimum(width, count - moments)[:, None, None]
    scale = np.sqrt(earlier * later / (earlier + later))
    before = (sums[moments] - sums[moments - earlier.ravel()]) * scale / earlier
    after = (sums[moments + later.ravel()] - sums[moments]) * scale / later
    return moments, before, after


def _peaks(moments: np.ndarray, evidence: np.ndarray, width: int) -> list[int]:
    """The places of the strongest evidence above the threshold, in windows that do not overlap."""
    peaks, free = [], evidence > THRESHOLD
    for place in np.flatnonzero(free)[np.argsort(-evidence[free])]:
        if free[place]:
            peaks.append(int(place))
            free[slice(*np.searchsorted(moments, moments[place] + np.array([-2, 2]) * width))] = (
                False
            )
    return peaks


def _one_changed(change: np.ndarray, slots: list[int]) -> np.ndarray:
    """The mismatch that is left if these slots may have changed."""
    others = np.delete(change, slots, axis=1)
    # One slot alone cannot show what all slots share.
    return _spread(others) if others.shape[1] > 1 else (others**2).sum(axis=(1, 2))


def _find_drops(cycles: np.ndarray, width: int) -> list[tuple[int, int]]:
    """The (cycle, frames lost) of drops that windows of `width` cycles on either side reveal."""
    period = cycles.shape[1]
    moments, before, after = _windows(cycles, width)
    mismatch = np.array([_spread(after - np.roll(before, -lost, 1)) for lost in range(period)])
    intact = np.min([mismatch[0], *(_one_changed(after - before, [s]) for s in range(period))], 0)
    noise = max(cycles[0].size, float(np.median(mismatch.min(axis=0))))
    # Where two counts fit alike, the smaller is the likelier.
    lost = 1 + np.argmax(mismatch[1:] <= mismatch[1:].min(axis=0) + noise, axis=0)
    left = mismatch[lost, np.arange(len(moments))]
    evidence = np.where(left < 0.6 * intact, intact - left, 0) / noise
    return [(int(moments[peak]), int(lost[peak])) for peak in _peaks(moments, evidence, width)]


def _doubtful(cycles: np.ndarray, width: int, moment: int, lost: int) -> slice:
    """The frames on whose side of the drop there is doubt, and enough more to restore the cycle."""
    period, first = cycles.shape[1], max(0, moment - width)
    earlier, later = cycles[first:moment], cycles[moment : moment + width]
    slots = np.concatenate([earlier, np.roll(later, lost, 1)]).mean(axis=0)
    near = np.concatenate([earlier, later])
    as_before = ((near - slots) ** 2).sum(axis=2).ravel()
    as_after = ((near - np.roll(slots, -lost, 0)) ** 2).sum(axis=2).ravel()
    # Halved once more, as the noise of one stream may be twice the mean of all.
    log_likelihood = np.concatenate([[0], np.cumsum(as_after - as_before) / 4])
    likely = first * period + np.flatnonzero(log_likelihood > log_likelihood.max() - MARGIN)
    low, high = max(0, likely[0] - period), likely[-1] + period
    return slice(low, high + (low - high - lost) % period)


def _check_static(name: str, cycles: np.ndarray, cycle: tuple[str, ...], kept: np.ndarray) -> None:
    """Refuse a static stream that keeps jumping while the moving one rests.

    The two can change places unseen at the very start, or while the target is in the same place.
    """
    static, moving = (
        [s for s, n in enumerate(cycle) if n == role] for role in ("static", "moving")
    )
    if not (static and moving):
        return
    for width in (4**power for power in range(int(math.log(len(cycles) / 2, 4)) + 1)):
        moments, before, after = _windows(cycles, width)
        left, otherwise = _one_changed(after - before, static), _one_changed(after - before, moving)
        noise = max(cycles[0].size, float(np.median(np.minimum(left, otherwise))))
        jumps = _peaks(
            moments, np.where(left < 0.3 * otherwise, otherwise - left, 0) / noise, width
        )
        if len(jumps) > 1:
            raise InputError(
                f"{name}: from frame {kept[moments[min(jumps)] * len(cycle)]} on, the static "
                "stream jumps while the moving one rests, so they have changed places. Check "
                "--sequence, or keep the frames well before that one with --slice."
            )


def _check_start(name: str, slots: np.ndarray, cycle: tuple[str, ...], noise: float) -> None:
    """Refuse a cycle whose equal names fit the frames only when it starts elsewhere."""
    rotations = [cycle[start:] + cycle[:start] for start in range(len(cycle))]
    misfit = [
        sum(float(_spread(slots[np.array(rotation) == stream])) for stream in set(cycle))
        for rotation in rotations
    ]
    if misfit[0] > 10 * min(misfit) + THRESHOLD * noise:
        raise InputError(
            f"{name}: frames that --sequence gives one name are not alike, so the recording seems "
            "to start elsewhere in the cycle. Start --sequence with the stream of frame 0, as in "
            f"{','.join(rotations[np.argmin(misfit)])}."
        )


def split_streams(
    stack: FrameStack, region: Region, cycle: tuple[str, ...], count: int
) -> tuple[dict[str, np.ndarray], tuple[Finding, ...]]:
    """The frame numbers of each stream, and what a check of the first `count` frames showed."""
    period, kept = len(cycle), np.arange(count)
    drops: list[tuple[int, int]] = []
    distinct = False
    if count >= FEWEST_CYCLES * period:
        values = _signatures(stack, region, count, period)
        width = 1
        while 2 * width * period <= len(kept):
            cycles, keep = _cycles(values[kept], period), np.ones(len(kept), bool)
            for moment, lost in _find_drops(cycles, width):
                doubtful = _doubtful(cycles, width, moment, lost)
                if keep[doubtful].all():
                    keep[doubtful] = False
                    drops.append((int(np.median(kept[doubtful])), lost))
            kept, width = kept[keep], width * 2 if keep.all() else width
            if len(drops) > 2 and (len(kept) < 0.75 * count or len(drops) > 1000):
                raise InputError(
                    f"{stack.name}: the streams change places at least {len(drops)} times, first "
                    f"near frame {min(drops)[0]}. Check --sequence, or record at a lower rate, so "
                    "that fewer frames are dropped."
                )
        cycles = _cycles(values[kept], period)
        slots, noise = cycles.mean(axis=0), cycles[0].size / len(cycles)
        _check_start(stack.name, slots, cycle, noise)
        _check_static(stack.name, cycles, cycle, kept)
        slips = [lost for lost in range(period) if cycle[lost:] + cycle[:lost] != cycle]
        contrast = min(_spread(slots - np.roll(slots, lost, 0)) for lost in slips)
        # Enough to show a drop a tenth of the way in.
        distinct = contrast > 20 * THRESHOLD * noise

    findings = []
    if drops:
        places = ", ".join(f"{lost} near frame {frame}" for frame, lost in sorted(drops)[:10])
        message = (
            f"{stack.name} has dropped frames: {places}{', and more' * (len(drops) > 10)}. The "
            f"streams were realigned after each, and {count - len(kept):,} frames of doubtful "
            "stream were left out. Labels must count the frames as they are in the file."
        )
        findings.append(Finding("dropped_frames", message))
    if not distinct:
        message = (
            f"Some streams of {stack.name} look too alike, or are too short, for every dropped "
            "frame to show. One that was missed would mix them: check the camera's log."
        )
        findings.append(Finding("sequence_unchecked", message))
    kept = np.concatenate([kept, np.arange(count, len(stack))])
    names = np.arange(len(kept)) % period
    streams = {
        name: kept[np.isin(names, [slot for slot, other in enumerate(cycle) if other == name])]
        for name in cycle
    }
    return streams, tuple(findings)
