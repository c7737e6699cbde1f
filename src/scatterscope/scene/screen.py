"""The first step of every analysis: leave out what is not light, and name it.

    frames = screen(load_frames(source))

`frames.index` then holds the numbers of the frames that were kept, `frames.findings` say what was
left out, and `frames.bad_pixels` marks the pixels that now hold a constant, interpolated value.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.progress import track
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.repairs import Repairs
from scatterscope.scene.bad_frames import FrameCheck
from scatterscope.scene.bad_pixels import hot_pixels, repair, unlit_pixels

SAMPLE_PIXELS = 2**22
CHUNK_PIXELS = 2**19
#: If more of the frames than this have spoiled pixels, those pixels go, and not the frames.
RARE = 0.1

_PIXELS = {
    "masked_pixels": "are NaN or never change",
    "counter_pixels": "do not vary as light does, like a frame counter or a time stamp",
    "hot_pixels": "are hot or dead",
}
_FRAMES = {
    "blank_frames": "are blank",
    "half_written_frames": "are only partly written",
    "repeated_frames": "are exact copies of earlier ones, as when files are listed twice",
    "missing_values": "hold NaN or infinity",
    "cosmic_rays": "hold a spike far above the noise, such as a cosmic ray",
}


@dataclass(frozen=True, eq=False)
class _Faults:
    """By the code of their finding, masks of `pixels` and of `frames`. `mean` is of the rest."""

    pixels: dict[str, np.ndarray]
    frames: dict[str, np.ndarray]
    spoiled: dict[int, np.ndarray]
    mean: np.ndarray


def _sample(frames: PreparedFrames) -> np.ndarray:
    """Runs of successive frames from all over the recording, without the blank ones."""
    pixels = frames.region.width * frames.region.height
    count = min(len(frames), 200, max(2, SAMPLE_PIXELS // pixels, min(12, 2**24 // pixels)))
    runs = 1 if count == len(frames) else max(1, count // 12)
    starts = np.linspace(0, len(frames) - count // runs, runs).astype(int).tolist()
    sample = np.concatenate([frames.unchecked(start, start + count // runs) for start in starts])
    lines = np.nan_to_num(sample[:, -1])
    changes = np.count_nonzero(lines[:, 1:] != lines[:, :-1], axis=1)
    # Among frames of rare counts, an empty last row is as valid as any.
    return sample[changes > 0] if np.quantile(changes, 0.75) >= 5 else sample


def _inspect(frames: PreparedFrames, alike: bool, device: Any) -> _Faults:
    sample = _sample(frames)
    pixels = unlit_pixels(sample)
    bad = np.logical_or.reduce(list(pixels.values()))
    if bad.all():
        raise InputError(f"{frames.name}: every pixel is NaN or a counter. Give frames of light.")
    # For the check, a bad pixel repeats the next good one, so that a blank row stays flat.
    good = np.flatnonzero(~bad)
    source = good[np.searchsorted(good, np.flatnonzero(bad)).clip(max=len(good) - 1)]

    def covered(chunk: np.ndarray) -> np.ndarray:
        chunk[:, bad] = chunk.reshape(len(chunk), -1)[:, source]
        return chunk

    check = FrameCheck(np.nan_to_num(covered(sample)), len(frames), device)
    size = max(1, CHUNK_PIXELS * (16 if check.on_gpu else 1) // bad.size)
    for start in track(starts := range(0, len(frames), size), "Screening the frames", len(starts)):
        check.add(start, covered(frames.unchecked(start, start + size)))
    total, counts = check.total, check.clean
    mean = total / counts if counts > len(frames) / 4 else np.median(check.sample, axis=0)
    if min(bad.shape) >= 5:
        steps = np.diff(np.unique(check.sample.ravel()[:: check.sample.size // 20_000 | 1]))
        count = float(steps.min() if len(steps) else 0) / max(1, counts)
        pixels["hot_pixels"] = hot_pixels(repair(mean, bad).astype(np.float32), count) & ~bad

    blank = check.blank() if alike else check.flat
    broken = {"blank_frames": blank, "half_written_frames": check.torn & ~blank}
    # Copies of one frame alone are no recording, which is for the analysis to say.
    copies = frames.copies()
    broken["repeated_frames"] = copies & ~blank & (np.count_nonzero(~copies) > 1)
    spoiled: dict[int, np.ndarray] = {}
    for code, places in (("missing_values", check.missing), ("cosmic_rays", check.hits)):
        broken[code] = np.isin(np.arange(len(frames)), list(places)) & ~blank & ~check.torn
        for place, where in places.items():
            if len(places) > RARE * len(frames) and len(where) < RARE * bad.size:
                number = int(frames.index[place])
                spoiled[number] = np.union1d(spoiled.get(number, where), where)
    return _Faults(pixels, broken, spoiled, mean)


def _findings(frames: PreparedFrames, faults: _Faults, kept: np.ndarray) -> list[Finding]:
    findings = []
    for code, mask in faults.pixels.items():
        if mask.any():
            row, column = np.argwhere(mask)[0]
            message = (
                f"Pixels of {frames.name} that {_PIXELS[code]}: {mask.sum():,}, the first at x = "
                f"{frames.region.x + column}, y = {frames.region.y + row}. They were left out."
            )
            findings.append(Finding(code, message))
    for code, mask in faults.frames.items():
        if mask.any():
            numbers = ", ".join(map(str, frames.index[mask][:8])) + ", …" * bool(mask.sum() > 8)
            action = (
                "Those values were replaced by the mean"
                if kept[mask].any()
                else "They were left out"
            )
            message = (
                f"Frames of {frames.name} that {_FRAMES[code]}, {mask.sum():,} in all: {numbers}. "
                f"{action}."
            )
            findings.append(Finding(code, message))
    return findings


def _cleaned(
    frames: PreparedFrames,
    faults: _Faults,
    bad: np.ndarray,
    shared: np.ndarray,
    background: PreparedFrames | None,
) -> PreparedFrames:
    kept = ~np.logical_or.reduce(list(faults.frames.values()))
    whole = ("blank_frames", "half_written_frames", "repeated_frames")
    broken = np.logical_or.reduce([faults.frames[code] for code in whole])
    kept |= np.isin(frames.index, list(faults.spoiled)) & ~broken
    if not kept.any():
        raise InputError(f"{frames.name}: every frame is blank, half written or full of NaN.")
    repairs = None
    if bad.any() or faults.spoiled:
        fill = np.where(bad, repair(shared, bad), faults.mean)
        repairs = Repairs(bad, fill.astype(np.float32), faults.spoiled)
    return frames.cleaned(kept, _findings(frames, faults, kept), repairs, background)


def screen_together(
    sets: list[PreparedFrames], *, alike: bool = True, device: Any = None
) -> list[PreparedFrames]:
    """As `screen`, for recordings of one camera region. A pixel that is bad in one is in all."""
    if all(frames.screened for frames in sets):
        return sets
    for other in sets:
        if other.shape[1:] != sets[0].shape[1:]:
            raise InputError(
                "{}: its samples are {}×{}, but those of {} are {}×{}. Give sets of one "
                "size.".format(other.name, *other.shape[1:], sets[0].name, *sets[0].shape[1:])
            )
    everything = [f for frames in sets for f in (frames, frames.background) if f is not None]
    faults = {id(frames): _inspect(frames, alike, device) for frames in everything}
    pairs = [*combinations(sets, 2), *((f, f.background) for f in sets if f.background is not None)]
    for first, second in pairs:
        if first.shares_frames(second):
            raise InputError(
                f"{first.name} holds the same frames as another input, {second.name}, but they "
                "must be separate recordings. Check that no file is given twice."
            )
    bad = np.logical_or.reduce([m for fault in faults.values() for m in fault.pixels.values()])

    # Stand-ins that differed between the sets would tell them apart, and have no noise.
    common = np.mean([faults[id(frames)].mean for frames in sets], axis=0)
    cleaned = []
    for frames in sets:
        plain, own = frames.background, faults[id(frames)]
        plain = plain and _cleaned(plain, faults[id(plain)], bad, faults[id(plain)].mean, None)
        cleaned.append(_cleaned(frames, own, bad, common, plain))
    return cleaned


def screen(frames: PreparedFrames, *, alike: bool = True, device: Any = None) -> PreparedFrames:
    """The frames, and their background, without broken frames and pixels that are not light.

    It reads every frame once. Without `alike`, frames may differ in brightness as they please.
    `device` is a `torch.device`, or None for the CPU.
    """
    return screen_together([frames], alike=alike, device=device)[0]
