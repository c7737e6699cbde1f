"""Users' tables: labels and manifests, as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from scatterscope.core.digits import bare_name
from scatterscope.core.errors import InputError, require_choice
from scatterscope.core.guard import note_inputs
from scatterscope.core.output import PathLike
from scatterscope.frames.axes import axis_name, describe_axes
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.series import one_series

Table = PathLike | pd.DataFrame

DELIMITERS = ("\t", ";", ",", "|", " ")
USUAL_NAMES = {"frame", "x", "y", "speckle", "object"}
NUMBER = re.compile(r"[-+−]?[\d.,]+([eE][-+]?\d+)?")
#: Where a mark could be a decimal mark or group thousands, as in 1,234.
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
SURELY_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}"
    r"(((?P<mark>[.,])\d{3})+(?!(?P=mark))[.,]\d+|((?P<space>['’ ])\d{3})+([.,]\d+)?)"
)
#: A minus sign, and the spaces that spreadsheets put between thousands.
TYPESET = str.maketrans("−\u00a0\u202f", "-  ")
DECIMAL_COMMA = re.compile(r"[-+−]?(0,\d+|\d+,(\d{1,2}|\d{4,}))")

MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "inf", "-inf"}

Rows = list[tuple[int, list[str]]]


def _split(text: str, delimiter: str) -> Rows:
    """The rows that hold anything, with their numbers in the file."""
    if delimiter == " ":
        text = re.sub(r"(?m)^#", "", text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(number, cells) for number, cells in rows if any(cells)]


def _filled(cells: list[str]) -> int:
    """The length of a row, without the empty cells at its end."""
    return max((place + 1 for place, cell in enumerate(cells) if cell), default=0)


def _header(rows: Rows) -> int | None:
    """The place of the header: the first row with a usual name, or that spans the rows below it."""
    for place, (_, cells) in enumerate(rows[:100]):
        if USUAL_NAMES.intersection(map(_key, cells)) and not any(map(NUMBER.fullmatch, cells)):
            return place
    width = Counter(_filled(cells) for _, cells in rows[-50:]).most_common(1)[0][0]
    found = None
    for place, (_, cells) in enumerate(rows[:100]):
        if any(NUMBER.fullmatch(cell) for cell in cells):
            if found is not None:
                break
        elif _filled(cells) >= width:
            found = place
            # Above a single column, a title looks like a header, so the last such row counts.
            if width > 1:
                break
    return found


def _is_units(body: Rows) -> bool:
    """Whether the first row has no number, but units, such as µm or -, above columns of numbers."""
    if len(body) < 2 or any(map(NUMBER.fullmatch, first := body[0][1])):
        return False
    above = [
        cell for cell, below in zip(first, body[1][1], strict=False) if NUMBER.fullmatch(below)
    ]
    is_manifest = any(re.search(r"\.\w{2,5}$", cell) for cell in first)
    return not is_manifest and any(cell.lower() not in MISSING for cell in above)


def _parse(name: str, text: str) -> pd.DataFrame:
    text = re.sub(r"\Asep=.\s*\n", "\n", text)
    sample = "\n".join(text.split("\n", 200)[:200])

    def columns(delimiter: str) -> int:
        """How many named columns the delimiter gives, if most rows fit under them."""
        rows = _split(sample, delimiter)
        place = _header(rows) if rows else None
        if place is None:
            return 0
        width = _filled(rows[place][1])
        fitting = [min(2, width) <= _filled(cells) <= width for _, cells in rows[place:]]
        return width if sum(fitting) > len(fitting) / 2 else 0

    delimiter = next((mark for mark in DELIMITERS if columns(mark) > 1), ";")
    rows = _split(text, delimiter)
    if len(rows) < 2:
        raise InputError(f"{name}: the table is empty. It needs a header and a row for each frame.")
    place = _header(rows)
    if place is None or ("," in rows[place][1][0] and _filled(rows[place][1]) == 1):
        raise InputError(
            f"{name}: no row names all the columns; row {rows[0][0]} is "
            f"{delimiter.join(rows[0][1])[:60]!r}. Start with a header such as x,y, and give every "
            "row as many cells. With decimal commas, separate cells by semicolons."
        )
    header = rows[place][1][: _filled(rows[place][1])]
    body = [row for row in rows[place + 1 :] if row[1][: len(header)] != header]
    body = body[_is_units(body) :]
    for number, cells in body:
        if any(cells[len(header) :]):
            raise InputError(
                f"{name}: row {number} has {_filled(cells)} cells, but the header has "
                f"{len(header)}: {delimiter.join(cells)[:60]!r}. Quote any cell that holds "
                f"{delimiter!r}."
            )
    padding = [""] * len(header)
    # NumPy's savetxt writes its header as a comment.
    header[0] = header[0].lstrip("# ")
    return pd.DataFrame(
        [(cells + padding)[: len(header)] for _, cells in body],
        index=[number for number, _ in body],
        columns=header,
        dtype=object,
    )


def _key(name: object) -> str:
    return " ".join(str(name).lower().split())


def read_table(source: Table) -> pd.DataFrame:
    """A CSV file or a DataFrame as stripped text, with "" for an empty cell.

    Column names are in lower case, the index holds the row numbers in the file, and
    `attrs["name"]` names the table for messages.
    """
    if isinstance(source, pd.DataFrame):
        if source.attrs.get("parsed"):
            return source
        name, table = "the table", source.reset_index() if source.index.name else source
        table = table.astype(object).map(lambda cell: "" if pd.isna(cell) else str(cell).strip())
        table.index = pd.RangeIndex(1, len(table) + 1)
    else:
        name = str(source)
        note_inputs([Path(source).expanduser()])
        try:
            table = _parse(name, Path(source).expanduser().read_text("utf-8-sig"))
        except OSError as error:
            raise InputError(
                f"{name}: cannot be read ({error.strerror}). Check the path."
            ) from error
        except (UnicodeError, csv.Error) as error:
            raise InputError(f"{name}: is not a UTF-8 table. Save it as CSV UTF-8.") from error
    table = table.rename(columns=_key)
    table = table.loc[:, table.columns != ""]
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise InputError(f"{name}: two columns are named {twice!r}. Rename one.")
    if table.empty:
        raise InputError(f"{name}: the table has no rows below its header.")
    table.attrs |= {"name": name, "parsed": True}
    return table


def matching_column(table: pd.DataFrame, name: str) -> str | None:
    """The column called `name`, or else the only one that adds a unit to it, as "Z (um)" does."""
    if _key(name) in table.columns:
        return _key(name)
    matches = [column for column in table.columns if bare_name(column) == _key(name)]
    return matches[0] if len(matches) == 1 else None


def find_column(table: pd.DataFrame, name: str) -> str:
    """The column of a `read_table` table that the user means by `name`."""
    column = matching_column(table, name) or _key(name)
    require_choice(f"{table.attrs['name']}: the column", column, table.columns)
    return column


def _to_float(cell: str) -> float:
    try:
        return float(cell) if "_" not in cell else np.nan
    except ValueError:
        return np.nan


def _ungrouped(cells: list[str]) -> list[str]:
    """A column without its thousands marks, if one cell, such as 1,234.5 or 1 234, shows which
    mark that is, and all others agree."""
    shown = next(filter(None, map(SURELY_GROUPED.fullmatch, cells)), None)
    if shown is None:
        return cells
    mark = shown["mark"] or shown["space"]
    fraction = rf"([{'.,'.replace(mark, '')}]\d+)?"
    form = re.compile(rf"[-+]?(\d+|[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+){fraction}")
    if not all(map(form.fullmatch, cells)):
        return cells
    return [cell.replace(mark, "") for cell in cells]


def _column_values(table: pd.DataFrame, column: str) -> np.ndarray:
    name, cells = table.attrs["name"], table[column].tolist()

    def refuse(place: int, problem: str) -> InputError:
        return InputError(
            f"{name}: row {table.index[place]} has {cells[place]!r} as {column}, {problem}"
        )

    plain = _ungrouped([cell.translate(TYPESET) for cell in cells])
    marked = [place for place, cell in enumerate(plain) if "," in cell or "." in cell]
    commas = [place for place in marked if "," in plain[place]]
    if marked and all(GROUPED.fullmatch(plain[place]) for place in marked):
        # The other columns show which mark the table uses for decimals.
        continental = any(map(DECIMAL_COMMA.fullmatch, table.to_numpy().ravel()))
        doubtful = [place for place in marked if ("," in plain[place]) != continental]
    else:
        doubtful = [p for p in commas if "." in plain[p]] or commas * (len(commas) < len(marked))
    if doubtful:
        raise refuse(
            doubtful[0],
            "which may mark decimals or thousands. Write decimal points, and no thousands marks.",
        )
    plain = [cell.replace(",", ".") for cell in plain]
    values = np.array([_to_float(cell) for cell in plain])
    if not np.isfinite(values).all():
        raise refuse(int(np.isfinite(values).argmin()), "which is not a finite number. Correct it.")
    return values


def numbers(table: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """The (row, column) float64 values of `columns` in a `read_table` table."""
    return np.stack([_column_values(table, find_column(table, name)) for name in columns], axis=1)


def frame_numbers(table: pd.DataFrame) -> np.ndarray:
    """The `frame` column of a `read_table` table: whole numbers, none of them twice."""
    values = numbers(table, ["frame"])[:, 0]
    wrong = (values % 1 != 0) | (values < 0) | (values > 2**53) | pd.Index(values).duplicated()
    if wrong.any():
        row = table.index[wrong.argmax()]
        raise InputError(
            f"{table.attrs['name']}: row {row} has {table['frame'][row]!r} as frame, which is "
            "repeated or not a whole number. Give each frame one row, counting from 0."
        )
    return values.astype(np.int64)


def _axis_labels(columns: Sequence[str], frames: PreparedFrames) -> np.ndarray:
    axes = frames.stack.axes
    for name in columns:
        if axis_name(name) not in axes or not axes[axis_name(name)].varies():
            has = f"Its axes are: {text}" if (text := describe_axes(axes)) else "It names no axes"
            raise InputError(
                f"{frames.name}: stores no {name!r} for its frames. {has}. Give --labels a table."
            )
    one_series(frames, columns)
    return np.stack([axes[axis_name(name)].values[frames.index] for name in columns], axis=1)


def read_labels(
    source: Table | None, columns: Sequence[str], frames: PreparedFrames | np.ndarray
) -> np.ndarray:
    """The (frame, parameter) float64 values of `columns` for each of `frames`.

    `frames` are prepared frames, or their original numbers. A `frame` column says which frame a
    row is for, counting from 0, or from 1 if it lists all N frames as 1 to N. Without one, the
    table has a row for each frame of the file, of the stream or selection, or of the slice. Without
    a table, `columns` are the file's own axes.
    """
    if source is None:
        if not isinstance(frames, PreparedFrames):
            raise InputError("There are no labels. Give --labels a table.")
        return _axis_labels(columns, frames)
    table = read_table(source)
    name = table.attrs["name"]
    if isinstance(frames, PreparedFrames):
        index, total = frames.index, len(frames.stack)
        listings = [np.arange(total), frames.stream_index, index]
    else:
        index, total = np.asarray(frames, np.int64), None
        # Rows could be the frames 0, 1, 2, ... of a longer file only if some were left out.
        listings = [index]
        if len(table) > index.max() >= len(index):
            listings.append(np.arange(len(table)))
    if "frame" in table.columns:
        listed = frame_numbers(table)
        count = total or (index.max() + 1 if index.min() == 0 else 0)
        if listed.min() == 1 and listed.max() == len(listed) == count:
            listed = listed - 1
        if total is not None and listed.max() >= total:
            raise InputError(
                f"{name}: lists frame {listed.max()}, but the {total:,} frames count from 0 to "
                f"{total - 1}. Count from 0, and check that the table belongs to these frames."
            )
    else:
        fitting = [listing for listing in listings if len(listing) == len(table)]
        if not fitting:
            lengths = " or ".join(dict.fromkeys(f"{len(listing):,}" for listing in listings))
            raise InputError(
                f"{name}: has {len(table):,} rows of labels, but there are {lengths} frames. "
                "Give one row for each frame, or add a column named frame."
            )
        listed = fitting[0]
    rows = pd.Index(listed).get_indexer(pd.Index(index))
    if (rows < 0).any():
        raise InputError(
            f"{name}: has {len(table):,} rows, and none for {np.sum(rows < 0):,} of the "
            f"{len(index):,} frames, first frame {index[rows.argmin()]}. The frame column holds "
            "each frame's number in its file, from 0. Add the rows, or narrow --slice."
        )
    # Only the rows that are used must hold numbers.
    return numbers(table.iloc[rows], columns)
