"""CSV output in which users' text stays text."""

from pathlib import Path

import pandas as pd


def _as_text(cell: object) -> object:
    """Spreadsheets run a cell that starts with = + - or @ as a formula, unless it is a number."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("=", "+", "-", "@")):
        return cell
    return cell if pd.notna(pd.to_numeric(cell, errors="coerce")) else "'" + cell


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` without its index. Text that looks like a formula gets a leading quote."""
    safe = table.apply(
        lambda column: column if pd.api.types.is_numeric_dtype(column) else column.map(_as_text)
    )
    safe.rename(columns=_as_text).to_csv(path, index=False, lineterminator="\n")
