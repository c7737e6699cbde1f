"""The defaults and the descriptions of keywords, read from the source without running it.

Importing a function would import PyTorch, and `--help` would then take seconds.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_PACKAGE = Path(__file__).parents[1]
#: An entry under "Args:" or "Attributes:", with its further lines.
_ENTRY = re.compile(r"^    (\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


class Stated(NamedTuple):
    defaults: dict[str, Any]
    descriptions: dict[str, str]


def _statements(module: str) -> list[ast.stmt]:
    path = _PACKAGE.joinpath(*module.removeprefix("scatterscope.").split(".")).with_suffix(".py")
    return ast.parse(path.read_bytes()).body


def _value(node: ast.expr, statements: list[ast.stmt]) -> Any:
    """A literal, or a constant that stands for one. Anything else is a ValueError."""
    for statement in statements if isinstance(node, ast.Name) else ():
        match statement:
            case ast.Assign([ast.Name(name)], value) if name == ast.unparse(node):
                return _value(value, statements)
            case ast.ImportFrom(str(module), names) if ast.unparse(node) in map(ast.unparse, names):
                return _value(node, _statements(module))
    return ast.literal_eval(node)


def _defaults(definition: ast.FunctionDef | ast.ClassDef) -> Iterator[tuple[str, ast.expr | None]]:
    if isinstance(definition, ast.ClassDef):
        fields = (line for line in definition.body if isinstance(line, ast.AnnAssign))
        return ((ast.unparse(line.target), line.value) for line in fields)
    keywords = definition.args
    return zip((keyword.arg for keyword in keywords.kwonlyargs), keywords.kw_defaults, strict=True)


def stated(names: Iterable[str]) -> Stated:
    """What the functions and dataclasses "module:name" say of their keywords. The first counts."""
    found = Stated({}, {})
    for module, _, name in (name.partition(":") for name in names):
        statements = _statements(module)
        for definition in statements:
            if isinstance(definition, ast.FunctionDef | ast.ClassDef) and definition.name == name:
                for keyword, text in _ENTRY.findall(ast.get_docstring(definition) or ""):
                    found.descriptions.setdefault(keyword, " ".join(text.split()))
                for keyword, node in _defaults(definition):
                    with suppress(ValueError, OSError):
                        found.defaults.setdefault(keyword, node and _value(node, statements))
    return found
