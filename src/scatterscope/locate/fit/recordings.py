"""The response fit that suits a recording: of any targets, or else of the whole frame."""

import dataclasses
import math

import numpy as np
import torch

from scatterscope.core.errors import InputError
from scatterscope.core.progress import track
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.locate.fit.arrays import tensor_device
from scatterscope.locate.fit.backdrop import from_background, mean_background
from scatterscope.locate.fit.clipping import usual_ceiling
from scatterscope.locate.fit.outline import Outline, at_rest, scanned, travelling
from scatterscope.locate.fit.shifting import shifting_labels, with_shifts
from scatterscope.locate.fit.training import (
    Statics,
    TrainedFit,
    smooth_ground,
    train_many,
    train_one,
)
from scatterscope.scene.at_rest import Scene
from scatterscope.scene.background import fit_background
from scatterscope.scene.search import target_windows
from scatterscope.scene.unknowns import SMALLEST_IMAGE

#: The most pixel values in memory, and the most frames that improve the image of a target at rest.
_MOST_VALUES, _MOST_AT_REST = 2**27, 10_000
#: Pixel values, and the fewest frames, in which the targets of a scan are looked for.
_LOOK_VALUES, _LOOK_FRAMES = 2**21, 48
#: Targets are separate things of one kind if one response explains this share of their light.
_ALIKE = 0.7
_ROOM = 24
_EVERYTHING = (slice(0, None), slice(0, None))


def evenly(count: int, most: float) -> np.ndarray:
    """At most `most` of so many places, with the first and the last."""
    return np.unique(np.linspace(0, count - 1, int(min(count, most))).round().astype(int))


def read_light(
    frames: PreparedFrames, rows: np.ndarray, box: tuple[slice, slice] = _EVERYTHING
) -> np.ndarray:
    """The `box` of the prepared frames `rows`, with their mean background put back."""
    background = np.broadcast_to(np.float32(mean_background(frames)), frames.shape[1:])[box]
    light, size = np.empty((len(rows), *background.shape), np.float32), frames.chunk_frames()
    # Frames that lie far apart are read one by one.
    size = size if len(rows) > len(frames) / 4 else 1
    parts = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows // size)) + 1)
    for part in track(parts, "Reading frames", len(parts)):
        first, last = rows[part[[0, -1]]].tolist()
        light[part] = frames.read(first, last + 1)[:, *box][rows[part] - first] + background
    return light


def rows_in_memory(frames: PreparedFrames, pixels: int, most: float = math.inf) -> np.ndarray:
    rows = evenly(len(frames), min(most, _MOST_VALUES // pixels))
    if len(rows) < min(len(frames), 100):
        raise InputError(
            f"{frames.name}: {pixels:,} pixels of each frame are too many to calibrate. Use --bin, "
            "or keep a part with --region."
        )
    return rows


def statics_of(frames: PreparedFrames, device: torch.device) -> Statics:
    """Those of screened `frames`, which are to be fitted on `device`."""
    ground, vignetting = from_background(frames)
    pixels = frames.region.height * frames.region.width
    ceiling = usual_ceiling(frames, evenly(len(frames), np.clip(_LOOK_VALUES // pixels, 12, 100)))
    statics = Statics(~frames.bad_pixels, None, vignetting, np.inf, ceiling, tensor_device(device))
    if ground is None or (background := fit_background(frames, 1)) is None:
        return statics
    ground = ground * np.float32(background.ratio)
    return dataclasses.replace(statics, ground=ground, ground_frames=len(background.frames))


def _in_recording(trained: TrainedFit, rows: np.ndarray, count: int) -> TrainedFit:
    stray, shifts = np.zeros(count, bool), np.full((count, trained.shifts.shape[1]), np.nan)
    stray[rows], shifts[rows] = trained.stray, trained.shifts
    return dataclasses.replace(trained, rows=rows[trained.rows], stray=stray, shifts=shifts)


def _fit_targets(
    frames: PreparedFrames,
    labels: np.ndarray,
    outline: Outline,
    statics: Statics,
    most: float = math.inf,
) -> TrainedFit:
    box = outline.box(frames.shape[1:])
    rows = rows_in_memory(frames, statics.live[box].size, most)
    if frames.background is None and outline.degree and outline.paths is None:
        mean = read_light(frames, evenly(len(frames), max(20, 2**23 // statics.live.size))).mean(
            axis=0
        )
        statics = dataclasses.replace(statics, ground=smooth_ground(mean, outline))
    train = train_one if len(outline.centres) == 1 else train_many
    trained = train(
        read_light(frames, rows, box), labels[rows], outline.within(box, rows), statics.within(box)
    )
    return _in_recording(trained.embedded(box, statics), rows, len(frames))


def fit_at_rest(frames: PreparedFrames, scenes: list[Scene], statics: Statics) -> TrainedFit:
    """The fit of the targets in unlabelled frames."""
    none = np.zeros((len(frames), 0))
    return _fit_targets(frames, none, at_rest(frames, scenes), statics, _MOST_AT_REST)


def _less_ground(light: np.ndarray, statics: Statics) -> np.ndarray:
    return light if statics.ground is None else light - statics.ground


def _occupied(frames: PreparedFrames) -> tuple[slice, slice]:
    """The part of a large sensor that holds targets, with room for their defocused images."""
    windows = target_windows(frames) or [(slice(0, frames.shape[1]), slice(0, frames.shape[2]))]
    rows, columns = (
        slice(max(0, min(s.start for s in spans) - _ROOM), max(s.stop for s in spans) + _ROOM)
        for spans in zip(*windows, strict=True)
    )
    return rows, columns


def _look(statics: Statics, count: int, most: int) -> np.ndarray:
    return evenly(count, np.clip(_LOOK_VALUES // statics.live.size, _LOOK_FRAMES, most))


def fit_travelling(
    frames: PreparedFrames,
    labels: np.ndarray,
    statics: Statics,
    box: tuple[slice, slice] = _EVERYTHING,
) -> TrainedFit | None:
    """The fit of a lone target that some of the labels move, if that is what the `box` shows."""
    if min(frames.shape[1:]) < SMALLEST_IMAGE:
        return None
    part = statics.within(box)
    light = read_light(frames, rows := _look(part, len(frames), 400), box)
    outline = travelling(_less_ground(light, part), labels[rows])
    if (
        outline is None
        or not (shifting := shifting_labels(light, labels[rows], outline, part)).any()
    ):
        return None
    rows = rows_in_memory(frames, statics.live.size, _MOST_AT_REST)
    light = read_light(frames, rows)
    outline = travelling(_less_ground(light, statics), labels[rows])
    if outline is None:
        return None
    if not shifting.all():
        outline = dataclasses.replace(outline, radius=2 * outline.radius, reach=3)
    trained = train_one(light, labels[rows][:, ~shifting], outline, statics)
    return _in_recording(with_shifts(trained, labels[rows], shifting), rows, len(frames))


def tells_labels(trained: TrainedFit, labels: np.ndarray) -> bool:
    """Whether its σ is of use. It is not where a shift of the targets can mimic a label."""
    sigma = np.median(trained.sigma[:, : labels.shape[1]], axis=0)
    return trained.likeness > _ALIKE and bool((sigma < labels.std(axis=0) / 2).all())


def fit_labelled(
    frames: PreparedFrames, labels: np.ndarray, statics: Statics, whole_scene: bool
) -> TrainedFit:
    """The fit of (frame, parameter) `labels`. With `whole_scene`, no target is looked for."""
    live = statics.live
    if not whole_scene and min(live.shape) >= SMALLEST_IMAGE:
        if moved := fit_travelling(frames, labels, statics, box := _occupied(frames)):
            return moved
        part = statics.within(box)
        rows = np.sort(np.lexsort(labels.T)[_look(part, len(frames), 2000)])
        light = _less_ground(read_light(frames, rows, box), part)
        if outline := scanned(light, labels[rows], part.live):
            centres = outline.centres + np.array([box[1].start, box[0].start])
            outline = dataclasses.replace(outline, centres=centres)
            if tells_labels(trained := _fit_targets(frames, labels, outline, statics), labels):
                return trained
    rows = rows_in_memory(frames, live.size)
    trained = train_one(read_light(frames, rows), labels[rows], None, statics)
    return _in_recording(trained, rows, len(frames))
