"""The docs' examples run and print what the docs quote, and their links lead somewhere."""

import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "docs"))

import draw_pictures  # noqa: E402
import examples  # noqa: E402

PAGES = sorted((ROOT / "docs").rglob("*.md"))


def name(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def links(page):
    """The file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    """Those that GitHub gives to the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if examples.blocks(page)], ids=name)
def test_the_examples_run_and_print_what_is_quoted(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert examples.run_page(page) == []
    if page.parent.name == "guides":
        for draw in draw_pictures.PICTURES[page.stem].values():
            draw(tmp_path)


@pytest.mark.parametrize(
    ("quote", "holds"),
    [
        ("Bound on x  1.7 µm", True),
        ("Bound on y  1.0 µm", True),
        ("Bound on x  1.0 µm", False),
        ("Bound on x  1.7 nm", False),
        ("Bound on x  … (1.4 to 2.4)", True),
        ("Frames 3,000", True),
        ("Frames 300", False),
        ("67 µm", False),
    ],
)
def test_a_quote_holds_only_with_its_words_and_about_its_numbers(quote, holds):
    printed = "Bound on x 1.67 µm (1.43 to\n  2.38)\nBound on y 1.02 µm\nFrames   3,000"
    assert examples.is_quoted(quote, printed) == holds


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=name)
def test_local_links_lead_to_files_and_headings(page):
    assert [file for file, _ in links(page) if not file.exists()] == []
    lost = [f"{name(file)}#{to}" for file, to in links(page) if to and to not in anchors(file)]
    assert lost == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(PAGES) - {file for file, _ in links(index)} == {index}
