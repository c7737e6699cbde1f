"""Text for a console that lacks the symbols which results use."""

import codecs
import io
import sys
import unicodedata

SPELLINGS = {"×": "x", "µ": "u", "±": "+/-", "°": " deg", "√": "sqrt", "⁻": "^-", "²": "^2"}
SPELLINGS |= dict.fromkeys("−–—━", "-") | {"≈": "~", "≤": "<=", "≥": ">=", "…": "..."}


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
