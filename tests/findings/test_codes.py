"""Every code that the source can raise is ranked, documented and named in a test."""

import ast
import re
from collections import Counter
from pathlib import Path

from scatterscope.core.findings import CODES, RANKS

ROOT = Path(__file__).resolve().parents[2]
SOURCE = [path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py")]


def texts(node):
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def keyed_messages(nodes):
    """The keys under which a module keeps sentences."""
    for node in nodes:
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            pairs = [(node.targets[0].slice, node.value)]
        else:
            continue
        for key, value in pairs:
            if isinstance(key, ast.Constant) and any(t.count(" ") > 2 for t in texts(value)):
                yield key.value


def raised():
    """Literal codes and, in a module that passes its codes as variables, its messages' keys."""
    codes = set()
    for source in (source for source in SOURCE if "Finding(" in source):
        nodes = list(ast.walk(ast.parse(source)))
        calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) == "Finding"]
        for code in (call.args[0] for call in calls if call.args):
            if isinstance(code, ast.Constant):
                codes.add(code.value)
            elif isinstance(code, ast.Name):
                codes |= {key for key in keyed_messages(nodes) if "_" in str(key)}
    return codes


def test_every_code_has_one_rank_and_none_is_left_over():
    listed = Counter(" ".join(CODES.values()).split())
    assert [code for code, count in listed.items() if count > 1] == []
    assert raised() - set(RANKS) == set()
    assert [code for code in RANKS if not any(f'"{code}"' in text for text in SOURCE)] == []


def test_the_reference_lists_every_code_once_with_its_rank():
    page = (ROOT / "docs" / "reference" / "findings.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \| [^|]+ \| [^|]+ \|$", page, re.MULTILINE)
    assert sorted(rows) == sorted(RANKS.items())


def test_every_code_is_expected_by_a_test():
    """A line that only asserts a code's absence provokes nothing."""
    here = Path(__file__).resolve()
    files = (path for path in (ROOT / "tests").rglob("test_*.py") if path != here)
    lines = [line for path in files for line in path.read_text("utf-8").splitlines()]
    named = set(re.findall(r'"(\w+)"(?! not in)', "\n".join(lines)))
    assert set(RANKS) - named == set()
