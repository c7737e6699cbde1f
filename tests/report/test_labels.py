"""How values and names are shown on axes and in summaries."""

import pandas as pd
import pytest

from scatterscope.core.digits import name_with_unit, with_interval
from scatterscope.report.plot import Plot


def test_a_value_within_its_interval_of_zero_takes_the_digits_of_the_interval():
    assert with_interval(-2.5e-13, (-0.2872497, 0.2872497)) == ("0.00", "-0.29 to 0.29")


@pytest.mark.parametrize(
    ("name", "label"), [("Z", "Z (µm)"), ("Z (um)", "Z (µm)"), ("Z (top)", "Z (top) (µm)")]
)
def test_a_unit_is_named_once(name, label):
    assert name_with_unit(name, "um") == label


def test_ticks_show_whole_values_without_an_offset():
    axes = Plot("a", "", "", pd.DataFrame(), lambda a: a.plot([780.24, 780.26], [0, 1])).draw()
    axes.figure.draw_without_rendering()
    assert "780.250" in [label.get_text() for label in axes.get_xticklabels()]
