"""Folders, globs and lists of files, joined into one stack."""

# Paths stay strings here: pathlib would take seconds over a folder of 100,000 images.
# ruff: noqa: PTH100, PTH119, PTH122

import functools
import importlib
import os
import re
from collections import Counter
from collections.abc import Callable
from os.path import abspath, basename, splitext
from pathlib import Path

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.guard import note_inputs
from scatterscope.frames import stack
from scatterscope.frames.stack import FAMILIES, FrameStack, Selection, reading

#: Among more files than this, a first file with one frame stands for all. Reading checks that.
MANY_FILES = 200


def _family(path: str) -> str | None:
    return FAMILIES.get(splitext(path)[1].lower())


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
            tuple((float if "." in p else int)(p) if n % 2 else p for n, p in enumerate(split(s)))
            for s in stems
        ]

    # Where 1.1 and 1.10 both occur, the point separates two counters.
    if len(set(order := keys(r"(?:\.\d+)?"))) < len(stems):
        order = keys("")
    return [path for _, path in sorted(zip(order, paths, strict=True))]


def _check_alike(path: str, found: tuple, first: str, expected: tuple) -> None:
    if found != expected:
        raise InputError(
            "{}: has the shape {} and the type {}, but {} has {} and {}. Frames of mixed sizes or "
            "types cannot be joined: select one kind with a glob.".format(
                path, *found, first, *expected
            )
        )


def _join_images(
    name: str, paths: list[str], decode: Callable[[str], np.ndarray], channel: int | str | None
) -> FrameStack:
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

    return FrameStack(name, (len(paths), *first.shape), first.dtype, fetch, channel)


def _join_stacks(name: str, paths: list[str], part: Callable[[str], FrameStack]) -> FrameStack:
    """Files of any number of frames, one after another."""
    first = part(paths[0])
    assume_single = len(first) == 1 and len(paths) > MANY_FILES

    def layout(frames: FrameStack) -> tuple:
        return (*frames.shape[1:], *[3] * frames.in_colour), frames.stored_dtype

    kept, counts, included = [], [], set()
    for path in paths:
        # Each file of an OME recording opens all of it.
        if not assume_single and abspath(path) not in included:
            _check_alike(path, layout(frames := part(path)), paths[0], layout(first))
            kept.append(path)
            counts.append(len(frames))
            included |= frames.includes
    if assume_single:
        kept, counts = paths, [1] * len(paths)
    starts = np.cumsum([0, *counts])

    def fetch(numbers: np.ndarray) -> np.ndarray:
        owners, pieces = np.searchsorted(starts, numbers, "right") - 1, []
        for owner in np.unique(owners):
            frames = part(kept[owner])
            _check_alike(kept[owner], layout(frames), paths[0], layout(first))
            if len(frames) != counts[owner]:
                raise InputError(
                    f"{kept[owner]}: has {len(frames)} frames, but the files before it have one "
                    "each. Leave it out with a glob."
                )
            pieces.append(frames.stored(numbers[owners == owner] - starts[owner]))
        return np.concatenate(pieces)

    shape, dtype = layout(first)
    return FrameStack(name, (starts[-1], *shape), dtype, fetch)


def join_files(name: str, paths: list[str], selection: Selection) -> FrameStack:
    """The frames of `paths`, in the order given."""
    note_inputs(paths)
    part = functools.lru_cache(2)(lambda path: stack.open_file(Path(path), selection))
    first = part(paths[0])
    if len(paths) == 1:
        return first
    family, *others = {_family(path) for path in paths}
    joined = None
    plain = family == "images" or (family == "tiff" and len(paths) > MANY_FILES)
    if plain and not others and len(first) == 1 and not first.includes:
        decode = importlib.import_module(f"scatterscope.frames.readers.{family}").decode
        if decode(paths[0]).shape[:2] == first.shape[1:]:
            joined = _join_images(name, paths, decode, selection.channel)
    joined = joined or _join_stacks(name, paths, part)
    joined.findings += tuple(f for f in first.findings if f.code != "colour_converted")
    return joined


def _series_apart(names: list[str]) -> tuple[str, str] | None:
    """Two names that belong to different recordings, such as frame_7.png and dark.png."""
    not_letter = re.compile(r"[\W\d_]+")
    kinds = [not_letter.sub("", name.lower()).replace("tiff", "tif") for name in names]
    (usual, count), *others = Counter(kinds).most_common()
    # Images that are each named for what they show form no series.
    if not others or (count < max(2, len(names) / 5) and len(set(map(_family, names))) == 1):
        return None
    return names[kinds.index(usual)], names[kinds.index(others[0][0])]


def _numbering_gaps(name: str, names: list[str]) -> tuple[Finding, ...]:
    last_number = re.compile(r"(\d{1,9})\D*$")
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


def open_matches(name: str, paths: list[str], selection: Selection, chosen: bool) -> FrameStack:
    """The frame files among `paths`. `chosen` says that the user's glob has picked them."""
    files = [path for path in paths if _family(path) and not basename(path).startswith(".")]
    if not files:
        if chosen and len(paths) == 1:
            return stack.open_file(Path(paths[0]), selection)
        raise InputError(
            f"{name}: has no frame files. Give the folder that holds them, or a file, in one of "
            f"the formats {' '.join(FAMILIES)}."
        )
    files = in_numeric_order(files)
    names = [basename(path) for path in files]
    findings = _numbering_gaps(name, names)
    if apart := _series_apart(names):
        mixture = f"holds files that may not belong together, such as {apart[0]} and {apart[1]}"
        if not chosen:
            pattern = Path(name) / re.sub(r"\d.*\.", "*.", apart[0])
            raise InputError(f'{name}: {mixture}. Choose with a name or a glob, as in "{pattern}".')
        message = f"{name} {mixture}. All were read: narrow the glob if that is not meant."
        findings += (Finding("mixed_files", message),)
    joined = join_files(name, files, selection)
    joined.findings += findings
    return joined


def open_file(path: Path, selection: Selection) -> FrameStack:
    with os.scandir(path) as entries:
        return open_matches(str(path), [entry.path for entry in entries], selection, chosen=False)
