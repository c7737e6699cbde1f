"""Folders, globs and lists of files, joined into one stack."""

# Paths stay strings here: pathlib would take seconds over a folder of 100,000 images.
# ruff: noqa: PTH100, PTH119, PTH122

import functools
import os
import re
from collections.abc import Callable
from dataclasses import replace
from os.path import abspath, basename, splitext
from pathlib import Path

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.axes import CHANNEL, TIME, Axes
from scatterscope.frames.formats import CONVERSION, IMAGES, TIFF, format_by_suffix, known_suffixes
from scatterscope.frames.readers import dispatch
from scatterscope.frames.readers.names import (
    MICRO_MANAGER,
    axes_in_names,
    in_numeric_order,
    numbering_gaps,
    series_apart,
)
from scatterscope.frames.stack import FrameStack, Selection, Window, reading

#: Among more files than this, a first file with one frame stands for all. Reading checks that.
MANY_FILES = 200


def _check_alike(path: str, found: tuple, first: str, expected: tuple) -> None:
    if found != expected:
        raise InputError(
            "{}: has the shape {} and the type {}, but {} has {} and {}. Frames of mixed sizes or "
            "types cannot be joined: select one kind with a glob.".format(
                path, *found, first, *expected
            )
        )


def _join_images(name: str, paths: list[str], decode: Callable[[str], np.ndarray]) -> FrameStack:
    """One image a file, decoded without the cost of opening each as a stack."""
    first = decode(paths[0])

    def fetch(numbers: np.ndarray) -> np.ndarray:
        out = np.empty((len(numbers), *first.shape), first.dtype)
        for place, number in enumerate(numbers.tolist()):
            with reading(paths[number]):
                image = decode(paths[number])
            found, expected = (image.shape, image.dtype), (first.shape, first.dtype)
            _check_alike(paths[number], found, paths[0], expected)
            out[place] = image
        return out

    return FrameStack(name, (len(paths), *first.shape), first.dtype, fetch)


def _layout(frames: FrameStack) -> tuple:
    return (*frames.shape[1:], *[frames.colours] * bool(frames.colours)), frames.stored_dtype


def _joined_axes(name: str, parts: list[Axes]) -> Axes:
    """The axes that all parts have, in one unit."""
    axes = {}
    for key, axis in parts[0].items():
        if all(key in part and part[key].unit == axis.unit for part in parts):
            axes[key] = replace(axis, values=np.concatenate([part[key].values for part in parts]))
    channels = (part[CHANNEL] for part in parts if CHANNEL in part)
    if CHANNEL not in axes and any(axis.varies() and not axis.doubtful for axis in channels):
        raise InputError(f"{name}: only some of its files have channels. Select them with a glob.")
    places = np.column_stack([axis.values for axis in axes.values()] or [np.zeros(1)])
    if len(np.unique(places, axis=0)) < len(places):
        # Each file has started its clock anew.
        axes.pop(TIME, None)
    return axes


def join_stacks(
    name: str, paths: list[str], part: Callable[[str], FrameStack]
) -> tuple[FrameStack, dict[int, int]]:
    """Parts of any number of frames, one after another, and the count of each that was needed."""
    first = part(paths[0])
    assume_single = len(first) == 1 and len(paths) > MANY_FILES
    counts, included = {}, set()
    axes: dict[int, Axes] = {}
    earlier: dict[str, int] = {}
    findings = {finding.code: finding for finding in first.findings}
    for number, path in enumerate(paths):
        if assume_single:
            counts[number] = 1
        # Each file of an OME recording opens all of it.
        elif abspath(path) not in included:
            _check_alike(path, _layout(frames := part(path)), paths[0], _layout(first))
            # A master file stands for the data files that it links to, wherever they come.
            for linked in frames.includes & earlier.keys():
                del counts[earlier[linked]], axes[earlier.pop(linked)]
            counts[number], axes[number] = len(frames), frames.axes
            earlier[abspath(path)] = number
            included |= frames.includes
            findings = {finding.code: finding for finding in frames.findings} | findings
    kept, starts = list(counts), np.cumsum([0, *counts.values()])

    def fetch(numbers: np.ndarray, window: Window) -> np.ndarray:
        owners, pieces = np.searchsorted(starts, numbers, "right") - 1, []
        for owner in np.unique(owners):
            frames = part(path := paths[kept[owner]])
            _check_alike(path, _layout(frames), paths[0], _layout(first))
            if len(frames) != counts[kept[owner]]:
                raise InputError(
                    f"{path}: has {len(frames)} frames, but the files before it have one each. "
                    "Leave it out with a glob."
                )
            pieces.append(frames.fetch(numbers[owners == owner] - starts[owner], window))
        return np.concatenate(pieces)

    shape, dtype = _layout(first)
    joined = FrameStack(
        name, (starts[-1], *shape), dtype, fetch, crops=True, findings=[*findings.values()]
    )
    joined.axes, joined.includes = _joined_axes(name, [*axes.values()] or [{}]), included
    joined.pixel_size, joined.frame_time = first.pixel_size, first.frame_time
    return joined, counts


def join_files(
    name: str, paths: list[str], selection: Selection, by_name: bool = False
) -> FrameStack:
    """The frames of `paths`, in the order given. `by_name` takes axes from the files' names."""
    part = functools.lru_cache(2)(lambda path: dispatch.open_file(Path(path), selection))
    first = part(paths[0])
    if len(paths) == 1:
        return first
    kind, *others = {format_by_suffix(path) for path in paths}
    joined, counts = None, dict.fromkeys(range(len(paths)), 1)
    plain = kind is IMAGES or (kind is TIFF and len(paths) > MANY_FILES)
    single = len(first) == 1 and not first.includes and not selection.raw
    if kind and plain and single and not others:
        decode = dispatch.reader_of(kind).decode
        if decode(paths[0]).shape == _layout(first)[0]:
            joined = _join_images(name, paths, decode)
            joined.findings, joined.pixel_size = first.findings, first.pixel_size
    if joined is None:
        joined, counts = join_stacks(name, paths, part)
    joined.files += [*paths, *joined.includes]
    named = axes_in_names([basename(paths[number]) for number in counts]) if by_name else {}
    for key, axis in named.items():
        if key not in joined.axes or not joined.axes[key].varies():
            # A number that no two frames share may be a mere counter, as in c1.png, c2.png.
            doubtful = len(np.unique(axis.values)) == len(joined)
            values = np.repeat(axis.values, list(counts.values()))
            joined.axes[key] = replace(axis, values=values, doubtful=doubtful)
    return joined


def _frame_files(paths: list[str], raw: bool) -> list[str]:
    """Files without a header have no known ending, so they are those of the largest file's."""
    paths = [path for path in paths if not basename(path).startswith(".")]
    if raw and (files := list(filter(os.path.isfile, paths))):
        ending = splitext(max(files, key=os.path.getsize))[1]
        return [path for path in files if splitext(path)[1] == ending]
    return [path for path in paths if format_by_suffix(path)]


def open_matches(name: str, paths: list[str], selection: Selection, chosen: bool) -> FrameStack:
    """The frame files among `paths`. `chosen` says that the user's glob has picked them."""
    files = _frame_files(paths, selection.raw is not None)
    if not files:
        if chosen and len(paths) == 1:
            return dispatch.open_file(Path(paths[0]), selection)
        raise InputError(
            f"{name}: has no frame files. Give the folder that holds them, or a file, in one of "
            f"the formats {known_suffixes()}. For any other: {CONVERSION}"
        )
    files = in_numeric_order(files)
    names = [basename(path) for path in files]
    findings = numbering_gaps(name, names)
    mixture = "holds files that may not belong together, such as {} and {}"
    apart = None if all(map(MICRO_MANAGER.fullmatch, names)) else series_apart(names)
    if apart and not chosen:
        pattern = Path(name) / re.sub(r"\d.*\.", "*.", apart[0])
        raise InputError(
            f'{name}: {mixture.format(*apart)}. Choose with a name or a glob, as in "{pattern}".'
        )
    joined = join_files(name, files, selection, by_name=True)
    if len(joined) > len(files):
        # Stacks with unlike names, such as dark.tif and bead.tif, are seldom one recording.
        own = [basename(path) for path in files if abspath(path) not in joined.includes]
        apart = series_apart(own, images=False) if own else None
    if apart:
        message = (
            f"{name} {mixture.format(*apart)}. All were read: choose with a name or a narrower "
            "glob if that is not meant."
        )
        findings += (Finding("mixed_files", message),)
    joined.findings += findings
    return joined


def open_file(path: Path, selection: Selection) -> FrameStack:
    with os.scandir(path) as entries:
        return open_matches(str(path), [entry.path for entry in entries], selection, chosen=False)
