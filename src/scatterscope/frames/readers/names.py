"""What the names of a recording's files say: their order, their axes, and which are missing."""

# Paths stay strings here: pathlib would take seconds over a folder of 100,000 images.
# ruff: noqa: PTH122

import os
import re
from collections import Counter
from os.path import splitext
from pathlib import Path

import numpy as np

from scatterscope.core.findings import Finding
from scatterscope.frames.axes import CHANNEL, TIME, Axes, Axis, Z, axis_name
from scatterscope.frames.formats import format_by_suffix

#: Andor Solis goes on from run.tif in run_X2.tif.
CONTINUATION = re.compile(r"_X(\d{1,4})\.\w+$")
#: As in img_channel001_position000_time000000007_z000.tif, or cell_t007_z01_c1.tif.
LABEL = re.compile(r"(?<![a-z])(channel|ch|c|position|pos|xy|time|t|z)[_=]?(-?\d+(?:[.,]\d+)?)")
#: Micro-Manager 1.4 gives the time, the channel's name and the plane.
MICRO_MANAGER = re.compile(r"img_(\d{9})_(.*)_(\d{3})\.tif")


def _number(text: str) -> float:
    return float(text.replace(",", ".")) if "." in text or "," in text else int(text)


def in_numeric_order(paths: list[str]) -> list[str]:
    """Sort by the numbers in the names, which may be unpadded, negative or decimal."""
    common = len(os.path.commonpath(paths)) if len(paths) > 1 else 0
    stems = [re.sub(r"(\.ome)?\.\w+$", "", path[common:].lower()) for path in paths]
    # After a letter, a hyphen is a minus only where other names lack it: z-1, z0, but not img-1.
    hyphens = {len(re.findall(r"[^\W\d_]-\d", stem)) for stem in stems}
    sign = r"(?:(?<!\d)-)?" if len(hyphens) > 1 else r"(?:(?<![^\W_])-)?"

    def keys(fraction: str) -> list[tuple[str | float, ...]]:
        split = re.compile(rf"({sign}\d+{fraction})").split
        return [
            tuple(_number(part) if n % 2 else part for n, part in enumerate(split(stem)))
            for stem in stems
        ]

    # Where 1.1 and 1.10 both occur, the point separates two counters.
    if len(set(order := keys(r"(?:[.,]\d+)?"))) < len(stems):
        order = keys("")
    return [path for _, path in sorted(zip(order, paths, strict=True))]


def series_apart(names: list[str], images: bool = True) -> tuple[str, str] | None:
    """Two names that belong to different recordings, such as frame_7.png and dark.png.

    `images` says that each file may hold a single frame.
    """
    not_letter = re.compile(r"_x\d+(?=\.)|[\W\d_]")
    kinds = [not_letter.sub("", name.lower()).replace("tiff", "tif") for name in names]
    (usual, count), *others = Counter(kinds).most_common()
    # Images that are each named for what they show form no series.
    named = count < max(2, len(names) / 5) and len(set(map(format_by_suffix, names))) == 1
    if not others or (images and named):
        return None
    return names[kinds.index(usual)], names[kinds.index(others[0][0])]


def numbering_gaps(name: str, names: list[str]) -> tuple[Finding, ...]:
    last_number = re.compile(r"(\d{1,9})\D*$")
    if any(map(CONTINUATION.search, names[1:2])):
        # The first file has no number, and all others count on from 2.
        numbers = [int(part[1]) if (part := CONTINUATION.search(file)) else 1 for file in names]
        if missing := sorted(set(range(1, max(numbers))) - set(numbers)):
            message = (
                f"{name} lacks part {missing[0]} of a recording in {max(numbers)} files, so time "
                "jumps there, and labels by row are out of step. Copy all its files."
            )
            return (Finding("incomplete_recording", message),)
    matches = [last_number.search(splitext(file)[0]) for file in names]
    steps = np.diff([int(match[1]) for match in matches if match])
    if len(steps) < 3 or steps.min() < 1 or not 0.5 < np.mean(steps == 1) < 1:
        return ()
    message = (
        f"The file numbers in {name} skip {(steps - 1).sum():,}, first after "
        f"{names[np.argmax(steps > 1)]}. Frames are counted as they are found, so labels by row "
        "may be out of step. Restore the files, or check the labels."
    )
    return (Finding("dropped_frames", message),)


def continued(path: Path) -> tuple[Finding, ...]:
    """The finding for the first of a recording's files, where it is read alone."""
    second, pattern = (path.parent / f"{path.stem}{end}{path.suffix}" for end in ("_X2", "*"))
    if not os.access(second, os.F_OK):
        return ()
    message = (
        f'The recording {path} goes on in {second.name}, which was not read. Give "{pattern}".'
    )
    return (Finding("incomplete_recording", message),)


def axes_in_names(names: list[str]) -> Axes:
    """The axes along which files differ, by their names, with one value for each file."""
    axes = {}
    if all(map(MICRO_MANAGER.fullmatch, names)):
        times, channels, planes = zip(*(MICRO_MANAGER.findall(n)[0] for n in names), strict=True)
        distinct, numbers = np.unique(channels, return_inverse=True)
        axes = {TIME: Axis(np.array(times, float)), Z: Axis(np.array(planes, float))}
        axes[CHANNEL] = Axis(numbers.astype(float), names=tuple(distinct.tolist()))
    elif LABEL.search(names[0].lower()):
        labels = [dict(LABEL.findall(splitext(name)[0].lower())) for name in names]
        for key in labels[0]:
            if all(key in found for found in labels):
                texts = [found[key] for found in labels]
                # A hyphen that every name has is a dash, and no minus.
                sign = -1 if all(text[0] == "-" for text in texts) else 1
                values = sign * np.array([_number(text) for text in texts], float)
                axes[axis_name(key)] = Axis(values + 0.0)
    return {name: axis for name, axis in axes.items() if axis.varies()}
