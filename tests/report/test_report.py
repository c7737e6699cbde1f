import io
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from scatterscope import Finding
from scatterscope.bound.result import BoundResult, TargetBound
from scatterscope.core.console import print_result
from scatterscope.core.digits import number, with_interval
from scatterscope.core.results import Result
from scatterscope.report.page import write_report
from scatterscope.report.plot import Plot
from scatterscope.report.sheet import DPI, Sheet
from scatterscope.report.tables import readable


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Graded(Result):
    kind = "measurement"
    title = "Graded"
    parameters: tuple[str, ...] = ("z", "heat")
    units: tuple[str, ...] = ("um", "K")

    def summary(self):
        return [("Error", "THE ANSWER"), ("Frames", "A NUMBER")]


FINDINGS = (
    Finding("hot_pixels", "A NOTE"),
    Finding("of_a_later_release", "A CAUTION"),
    Finding("target_at_edge", "A WARNING", "warning"),
    Finding("hot_pixels", "A NOTE"),
)


def in_order(text, *parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)


def test_every_view_gives_the_answer_and_then_the_findings_by_rank(capsys):
    result = Graded(findings=FINDINGS)
    ranks = [finding["rank"] for finding in result.to_dict()["findings"]]
    assert ranks == ["warning", "caution", "note"]
    print_result(result)
    for text in (capsys.readouterr().out, repr(result), result._repr_html_()):
        assert in_order(text, "THE ANSWER", "A NUMBER", "A WARNING", "A CAUTION", "A NOTE")


def test_a_report_gives_the_answer_its_warnings_and_its_pictures_before_the_rest(tmp_path):
    picture = Plot("a", "A PICTURE", "", pd.DataFrame({"x": [1]}), lambda axes: axes.plot([0, 1]))
    check = replace(picture, name="b", title="A CHECK", check=True)
    tables = {"A TABLE": pd.DataFrame({"x": [1]})}
    write_report(tmp_path, Graded(findings=FINDINGS), [check, picture], tables=tables)
    page = (tmp_path / "report.html").read_text("utf-8")
    first = "THE ANSWER", "A WARNING", "A PICTURE", "A CAUTION", "A NOTE"
    assert in_order(page, *first, "A NUMBER", "A CHECK", "A TABLE")


def test_tables_have_words_and_each_parameters_unit_and_no_false_digits():
    rows = {"parameter": ["z", "z", "heat"], "at": [1550.001, 1550.003, 300], "crb": np.nan}
    rows |= {"rms": [0.123456, 0.2, 5], "rms_low": [0.08, 0.1, 4.9], "rms_high": [0.2, 0.4, 5.1]}
    depth, heat = readable(Graded(), {"Curve": pd.DataFrame(rows)})
    assert [name for name, _ in heat.columns] == ["Value (K)", "Rms error (K), with 95% interval"]
    assert depth.columns[0] == ("Value (µm)", ["1,550.001", "1,550.003"])
    assert depth.rows[0][1] == "0.12 (0.08 to 0.20)"


@given(st.floats(1e-30, 1e30), st.floats(1e-4, 0.9), st.floats(1e-4, 9))
def test_rounding_moves_a_value_by_a_small_part_of_its_interval(value, below, above):
    text, ends = with_interval(value, (value * (1 - below), value * (1 + above)))
    shown, low, high = (float(part.replace(",", "")) for part in (text, *ends.split(" to ")))
    assert low < shown < high
    assert abs(shown - value) <= value * min(below, above) / 5


@pytest.mark.parametrize(
    ("value", "text"),
    [(9.996, "10.0"), (12345.6, "12,300"), (-1.234e-7, "-1.23e-7"), (0, "0"), (np.nan, "–")],
)
def test_a_number_without_an_error_has_three_digits(value, text):
    assert number(value) == text


def test_long_labels_are_not_cut_off_and_the_pdf_is_the_same_picture():
    sheet = Sheet(lambda axes: axes.set_yticks([0.5], ["long " * 12]), (3, 2))
    pixels = np.asarray(Image.open(io.BytesIO(sheet.png())))
    assert pixels.shape[1] > 5 * DPI
    assert all((edge == 255).all() for edge in (*pixels[[0, -1]], pixels[:, 0], pixels[:, -1]))
    box = re.search(rb"/MediaBox \[ 0 0 ([\d.]+) ([\d.]+) \]", sheet.pdf())
    assert [float(side) / 72 * DPI for side in box.groups()] == pytest.approx(pixels.shape[1::-1])


def test_a_legend_is_whole_wherever_the_first_canvas_ends():
    def width(offset):
        def paint(axes):
            axes.plot([], [], "o", label="a label")
            axes.legend(loc="center left", bbox_to_anchor=(1 + offset, 0.5), frameon=False)
            axes.set(xticks=[], yticks=[])

        # The axes are one inch wide.
        return Sheet(paint, (1.7, 1.6)).pixels.shape[1] - offset * DPI

    assert [width(offset) for offset in (0.8, 0.9, 1)] == pytest.approx([width(0)] * 3, abs=2)


def test_a_bounds_answer_says_what_it_is_for():
    intervals = (0.157, 0.279), (0.155, 0.256)
    result = BoundResult(
        parameters=("x", "y"),
        units=("um", "um"),
        method="score",
        fisher=np.eye(2),
        crb=(0.1971, 0.1904),
        crb_interval=intervals,
        crb_attained=(None, None),
        frames=100,
        effective_frames=100,
        scale="",
    )

    def answer(**changes):
        return ": ".join(replace(result, **changes).summary()[0])

    assert answer() == "Best precision from one frame: 0.20 µm in x and 0.19 µm in y."
    assert answer(crb=(0.1971, None)).endswith("0.20 µm in x. There is no bound on y.")
    assert answer(crb=(None, None)).startswith("No bound")
    targets = (TargetBound(0, 0, result.crb, intervals),) * 3
    assert "the strongest of 3 targets" in answer(targets=targets)
    assert "all 3 targets together" in answer(targets=targets, settings={"at": [1, 2]})
