import csv
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scatterscope.core.csv import write_csv
from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError
from scatterscope.core.extras import import_extra
from scatterscope.core.findings import Finding
from scatterscope.core.results import Result, read_result
from scatterscope.core.units import Scale
from scatterscope.report.page import write_report

MARKUP = "<script>alert(1)</script>"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Example(Result):
    kind = "example"
    title = "Example"
    values: np.ndarray

    def summary(self):
        return [(MARKUP, MARKUP)]


@given(st.lists(st.floats()))
def test_json_keeps_finite_numbers_and_writes_null_for_the_rest(values):
    stored = json.loads(Example(values=np.array(values)).to_json())["values"]
    assert stored == [value if np.isfinite(value) else None for value in values]


def test_users_text_stays_text_in_html(tmp_path):
    result = Example(values=np.zeros(1), findings=(Finding("x", MARKUP),), settings={"a": MARKUP})
    table = pd.DataFrame({MARKUP: [MARKUP]})
    write_report(tmp_path, result, [], reading=[MARKUP], tables={MARKUP: table})
    for page in ((tmp_path / "report.html").read_text("utf-8"), result._repr_html_()):
        assert "<script" not in page
        assert "&lt;script&gt;" in page


def test_users_text_stays_text_in_csv_and_numbers_stay_numbers(tmp_path):
    write_csv(pd.DataFrame({"=a": ["=1+1", "@x", "-2.5"], "b": [-1, 2, 3]}), tmp_path / "t.csv")
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows == [["'=a", "b"], ["'=1+1", "-1"], ["'@x", "2"], ["-2.5", "3"]]


def test_a_stored_result_of_another_kind_or_a_later_format_is_refused(tmp_path):
    path, record = tmp_path / "result.json", Example(values=np.ones(1)).to_dict()
    path.write_text(json.dumps(record))
    assert read_result(path, "example")["values"] == [1]
    with pytest.raises(InputError, match="not a bound result"):
        read_result(path, "bound")
    path.write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        read_result(path, "example")


def test_the_papers_pixel_is_2_24_micrometres_at_the_target():
    assert Scale(6.5, 2.9).per_pixel == pytest.approx(2.24, abs=0.005)
    with pytest.raises(InputError, match="--pixel-size"):
        Scale(magnification=2.9)


def test_a_missing_extra_or_device_names_its_remedy():
    with pytest.raises(InputError, match=r'pip install "\.\[video\]"'):
        import_extra("a_package_that_is_absent", "video")
    with pytest.raises(InputError, match="auto, cpu"):
        resolve_device("cuda:99")
