"""Speckle frames paired with their objects, from a manifest or from two stacks."""

import functools
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.formats import format_by_suffix
from scatterscope.frames.loading import load_frames
from scatterscope.frames.opening import open_stack
from scatterscope.frames.options import READING
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.stack import CHUNK_PIXELS, FrameStack, Source
from scatterscope.frames.tables import Table, find_column, numbers, read_labels, read_table
from scatterscope.reconstruct.objects import CANVAS, as_bytes, resize, shrunk, unit_range
from scatterscope.scene.screen import screen

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("validation", "valid", "val"), "validation"
)
#: A column with more values than this, and hardly any repeats, numbers rows: it is no condition.
MOST_LEVELS = 50


def _runs(values: np.ndarray, longest: int) -> Iterator[tuple[int, int]]:
    """(start, stop) of the stretches of consecutive `values`, none longer than `longest`."""
    for run in np.split(values, np.flatnonzero(np.diff(values) != 1) + 1):
        for start in range(0, len(run), longest):
            yield int(run[start]), int(run[start]) + min(longest, len(run) - start)


def read_objects(stack: FrameStack, numbers: np.ndarray | None = None) -> torch.Tensor:
    """Objects with these increasing `numbers`, as uint8 on the canvas. Uniform ones become 0."""
    shape, size = shrunk(stack.shape[1:], CANVAS), CHUNK_PIXELS // np.prod(stack.shape[1:])
    runs = _runs(np.arange(len(stack)) if numbers is None else numbers, max(1, int(size)))
    parts = [as_bytes(resize(unit_range(stack.read(*run)).nan_to_num(), shape)) for run in runs]
    return torch.cat([torch.empty(0, *shape, dtype=torch.uint8), *parts])


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pairs that are read on demand.

    `table` has a row for each pair, indexed as in the user's file, with text in `split`, perhaps
    `label`, and the conditions. `frame` and `shown` give its places in `frames` and `objects`.
    """

    name: str
    frames: PreparedFrames
    objects: FrameStack
    table: pd.DataFrame
    frame: np.ndarray
    shown: np.ndarray
    files: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, mask: Any) -> "Pairs":
        mask = np.asarray(mask)
        return replace(self, table=self.table[mask], frame=self.frame[mask], shown=self.shown[mask])

    @property
    def conditions(self) -> list[str]:
        return [name for name in self.table.columns if name not in ("split", "label")]

    @property
    def is_test(self) -> np.ndarray:
        return (self.table["split"] == "test").to_numpy()

    def _refuse(self, place: int, problem: object) -> InputError:
        return InputError(f"{self.name}, row {self.table.index[place]}: {problem}")

    def _blame(self, read: Any, places: np.ndarray, among: np.ndarray) -> None:
        """After a failed read, find the row at fault."""
        for place in among:
            try:
                read(int(place), int(place) + 1)
            except InputError as error:
                raise self._refuse(int(np.argmax(places == place)), error) from error

    def screened(self) -> "Pairs":
        """Without the rows whose frames are broken or copied, and with bad pixels repaired."""
        own = self.frames.only(np.isin(np.arange(len(self.frames)), self.frame))
        try:
            clean = screen(own, alike=False)
        except InputError:
            self._blame(self.frames.unchecked, self.frame, self.frame)
            raise
        kept = np.isin(own.index, clean.index)
        if not kept.all():
            lost = self.table.index[~kept]
            rows = ", ".join(map(str, lost[:20])) + ", …" * (len(lost) > 20)
            message = (
                f"{len(lost):,} rows of {self.name} were left out with their frames: {rows}. If a "
                "frame came late or twice, check that those after it still match their objects."
            )
            clean = clean.only(np.ones(len(clean), bool), [Finding("pairs_left_out", message)])
        return replace(self[kept], frames=clean, frame=np.arange(len(clean)))

    @property
    def chunk_count(self) -> int:
        return sum(1 for _ in _runs(self.frame, min(256, self.frames.chunk_frames())))

    def frame_chunks(self) -> Iterator[torch.Tensor]:
        """The prepared frames, in the order of the table."""
        for start, stop in _runs(self.frame, min(256, self.frames.chunk_frames())):
            try:
                chunk = self.frames.read(start, stop)
            except InputError:
                self._blame(self.frames.read, self.frame, np.arange(start, stop))
                raise
            if (blank := np.ptp(chunk, axis=(1, 2)) == 0).any():
                place = int(np.argmax(self.frame == start + blank.argmax()))
                raise self._refuse(place, "the frame is uniform. Record it again, or drop the row.")
            yield torch.from_numpy(chunk)

    def distinct_objects(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The uint8 objects on the canvas, each once, and the number of each row's among them."""
        wanted, places = np.unique(self.shown, return_inverse=True)
        try:
            objects = read_objects(self.objects, wanted)
        except InputError:
            self._blame(self.objects.read, self.shown, wanted)
            raise
        if (blank := (objects.flatten(1).amax(1) == 0).numpy()[places]).any():
            problem = "the object is uniform or not finite, so it cannot be scored. Drop the row."
            raise self._refuse(int(blank.argmax()), problem)
        distinct, numbers = objects.unique(dim=0, return_inverse=True)
        return distinct, numbers[places]


def _find_files(table: pd.DataFrame, column: str, folder: Path) -> list[str]:
    """The files that a column names. Windows ignores letter case in paths, and so does this."""

    @functools.cache
    def listing(parent: Path) -> dict[str, list[Path]]:
        entries: dict[str, list[Path]] = {}
        with suppress(OSError):
            for entry in parent.iterdir():
                entries.setdefault(entry.name.casefold(), []).append(entry)
        return entries

    def spelt(path: Path) -> Path:
        if path.exists() or path == path.parent:
            return path
        matches = listing(spelt(path.parent)).get(path.name.casefold(), [])
        return matches[0] if len(matches) == 1 else path

    cells = table[find_column(table, column)]
    files = {cell: spelt(folder / cell.replace("\\", "/")) for cell in cells.unique()}
    absent = [cell for cell, path in files.items() if not path.is_file()]
    if len(missing := cells[cells.isin(absent)]):
        cell = missing.iloc[0]
        problem = f"the {column} file {files[cell]} does not exist" if cell else f"has no {column}"
        others = f", and {len(missing) - 1:,} more rows lack theirs" if len(missing) > 1 else ""
        raise InputError(
            f"{table.attrs['name']}, row {missing.index[0]}: {problem}{others}. Give paths "
            "relative to the manifest, or drop the row."
        )
    return [str(files[cell]) for cell in cells]


def _open_files(table: pd.DataFrame, paths: list[str], options: dict[str, Any]) -> FrameStack:
    """One image a row, each file opened once."""
    distinct, problem = list(dict.fromkeys(paths)), None
    try:
        if len(stack := open_stack(distinct, **options)) == len(distinct):
            return stack
    except InputError as error:
        problem = error
    for path in distinct:
        where = f"{table.attrs['name']}, row {table.index[paths.index(path)]}"
        try:
            count = len(open_stack(path, **options))
            open_stack([distinct[0], path], **options)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        if count > 1:
            raise InputError(
                f"{where}: {path} holds {count:,} images, but a row is one pair. For stacks, give "
                "the frames in place of the manifest, with --objects and --table."
            )
    raise problem or InputError(f"{table.attrs['name']}: its files do not hold one image each.")


def _levels(table: pd.DataFrame, column: str) -> pd.Series:
    """One spelling for each value: 1 and 1,0 are one diffuser, and so are A and a."""
    cells = table[column]
    with suppress(InputError):
        filled = table[cells != ""]
        values = pd.Series(numbers(filled, [column])[:, 0] + 0.0, filled.index)
        return values.map("{:.15g}".format).reindex(cells.index, fill_value="")
    return cells.groupby(cells.str.casefold()).transform("first")


def _describe(table: pd.DataFrame) -> pd.DataFrame:
    """The split, the label and the conditions of each row."""
    columns = {}
    for name in table.columns.drop(["speckle", "object", "frame", "split"], errors="ignore"):
        levels = _levels(table, name)
        if (levels != "").any() and levels.nunique() <= max(MOST_LEVELS, len(table) / 2):
            columns[name] = levels
    if "split" not in table:
        return pd.DataFrame({"split": "train", **columns}, table.index)
    split = table["split"].str.lower().map(SPLITS)
    if split.isna().any():
        row = split.index[split.isna()][0]
        raise InputError(
            f"{table.attrs['name']}, row {row}: the split is {table['split'][row]!r}. Write train, "
            "validation or test."
        )
    return pd.DataFrame({"split": split, **columns})


def _from_manifest(source: Table, prepare: Any, options: dict[str, Any]) -> Pairs:
    if not isinstance(source, pd.DataFrame) and (
        not isinstance(source, str | Path) or format_by_suffix(source) or Path(source).is_dir()
    ):
        raise InputError("These are frames, not a manifest. Give their objects with --objects.")
    table = read_table(source)
    folder = Path() if isinstance(source, pd.DataFrame) else Path(source).expanduser().parent
    speckles, objects = (_find_files(table, column, folder) for column in ("speckle", "object"))
    described = _describe(table)
    if (again := pd.Series(speckles, table.index).map(os.path.realpath).duplicated()).any():
        raise InputError(
            f"{table.attrs['name']}, row {again.idxmax()}: {table['speckle'][again].iloc[0]} is "
            "already in an earlier row. Give each frame one row."
        )
    reading = {key: options.get(key) for key in READING}
    frames = prepare(_open_files(table, speckles, reading), **options)
    shown = pd.factorize(pd.Index(objects))[0][frames.index]
    stack, places = _open_files(table, objects, {}), np.arange(len(frames))
    rows, files = described.iloc[frames.index], (*speckles, *dict.fromkeys(objects))
    return Pairs(table.attrs["name"], frames, stack, rows, places, shown, files)


def _aligned(frames: PreparedFrames, name: str, count: int, what: str) -> np.ndarray:
    """Each frame's place among `count` items, which follow the file, the stream or the slice."""
    for listing in (np.arange(len(frames.stack)), frames.stream_index, frames.index):
        if len(listing) == count:
            return np.searchsorted(listing, frames.index)
    raise InputError(
        f"{name}: holds {count:,} {what}, but {frames.name} holds {len(frames):,} frames. Give "
        "one for each frame, in the same order."
    )


def read_pairs(
    source: Any,
    objects: Source = None,
    table: Table | None = None,
    prepare: Any = load_frames,
    **options: Any,
) -> Pairs:
    """Open a manifest or, with `objects`, frames and their objects in the same order.

    For stacks, `table` may give each frame's split, label and conditions. `prepare` turns the
    frames' source and `options` into prepared frames.
    """
    if objects is None:
        if table is not None:
            raise InputError("--table describes stacks. Put its columns in the manifest instead.")
        return _from_manifest(source, prepare, options)
    frames, stack = prepare(source, **options), open_stack(objects)
    shown = _aligned(frames, stack.name, len(stack), "objects")
    if table is None:
        name, rows = frames.name, pd.DataFrame({"split": "train"}, frames.index)
    else:
        text = read_table(table)
        name = text.attrs["name"]
        if "frame" in text:
            places = read_labels(
                text.assign(place=np.arange(len(text)).astype(str)), ["place"], frames
            )
            rows = _describe(text).iloc[places[:, 0].astype(int)]
        else:
            rows = _describe(text).iloc[_aligned(frames, name, len(text), "rows")]
    return Pairs(name, frames, stack, rows, np.arange(len(frames)), shown)
