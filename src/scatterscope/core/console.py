"""A result in the terminal, also in one that lacks the symbols which results use."""

import codecs
import io
import sys
import textwrap
import unicodedata
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from scatterscope.core.results import Result

STYLES = {"warning": "bold red", "caution": "bold yellow", "note": "cyan"}

SPELLINGS = {"×": "x", "µ": "u", "±": "+/-", "°": " deg", "√": "sqrt", "⁻": "^-", "²": "^2"}
SPELLINGS |= dict.fromkeys("−–—━", "-") | {"≈": "~", "≤": "<=", "≥": ">=", "…": "..."}


def print_result(result: "Result", out: object = None) -> None:
    """The answer, the other rows, where the result was written, and the findings by rank."""
    (label, answer), *rows = result.rows()
    rows += [("Written to", str(out))] * bool(out)
    # The terminal wraps findings itself, so a command in one can be copied whole.
    console = Console(highlight=False, soft_wrap=True)
    console.print(Text(result.title, "bold"))
    console.print(Text.assemble((f"{label}: ", "bold cyan"), (answer, "bold"), "\n" * bool(rows)))
    indent = min(max((len(name) for name, _ in rows), default=0) + 2, console.width // 2)
    for name, text in rows:
        width = max(1, console.width - indent)
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        gap = "\n" + " " * indent
        start = " " * (indent - len(name)) if len(name) + 2 <= indent else gap
        console.print(Text.assemble((name, "cyan"), start, gap.join(lines)))
    for finding in result.findings:
        heading = f"{finding.heading}: ", STYLES[finding.rank]
        console.print(Text.assemble("\n", heading, finding.message))


def _spelled(character: str) -> str:
    if (name := unicodedata.name(character, "")).startswith("GREEK"):
        return name.rpartition(" ")[2].lower()
    return SPELLINGS.get(character) or character.encode("ascii", "backslashreplace").decode()


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


def spell_out_missing_symbols() -> None:
    """Print "um" and "sigma" where the console's encoding has no µ or σ."""
    codecs.register_error("spell_out", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spell_out")
