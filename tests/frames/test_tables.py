import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scatterscope import InputError, load_frames
from scatterscope.frames.tables import numbers, read_labels, read_table

EXPECTED = [[0.5, -1.25], [2, 3e-3], [4, 5]]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n0.5,-1.25\n2,3e-3\n4,5\n",
        "\ufeffX , Y\r\n0.5, -1.25\r\n\r\n2, 0.003\r\n4, 5\r\n,\r\n",
        "x;y\n0,5;-1,25\n2;0,003\n4;5",
        'x,y\n"0,5","−1,25"\n2,"3,0E-03"\n4,5\n',
        "sep=;\nx;y;\n0,5;-1,25;\n2;0,003;\n4;5;\n",
        "Stage log,,\nRun 7,,\n,,\nx,y,note\n0.5,-1.25,\n2,0.003,ok\n4,5,\n",
        "Positions, in pixels, of run 7\n\nx\ty\n0.5\t-1.25\n2\t0.003\n4\t5\n",
        "Stage log, run 7\nx,y\n0.5,-1.25\n2,0.003\n4,5\n",
        "x;y\n0,5;-1,250\n2;0,003\n4,000;5",
        "# x y\n5.0e-01  -1.25\n2 0.003\n4 5\n",
        ",x,y\n0,0.5,-1.25\n1,2,0.003\n,x,y\n2,4,5\n",
    ],
)
def test_a_table_gives_the_same_numbers_however_it_was_saved(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, "utf-8", newline="")
    np.testing.assert_array_equal(numbers(read_table(tmp_path / "a.csv"), ["X", "y"]), EXPECTED)


@pytest.mark.parametrize("text", ["x\n0.5\n2\n", "My run\nx\n0,5\n2\n"])
def test_one_column_is_a_table(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert numbers(read_table(tmp_path / "a.csv"), ["x"]).tolist() == [[0.5], [2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("1,2\n3,4\n", "header"),
        ("x,y\n0,5,1,5\n2,5,3,5\n", "decimal commas"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "row 4 has 3 cells"),
        ("x,y\n1,2\n\n3,n/a\n", "row 4 has 'n/a' as y"),
        ("x,y\n1,2\n3,\n4,5\n", "row 3 has '' as y"),
        ("x,y\n1,2\n3,inf\n", "not a finite"),
        ("x;y\n1,234;2\n5;6\n", "row 2 has '1,234'.*thousands"),
        ("x;y\n1.234;2,5\n5;6\n", "row 2 has '1.234'.*thousands"),
        ("x,X,y\n1,2,3\n", "two columns"),
        ("x,yy\n1,2\n", "Did you mean 'yy'"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_row(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        numbers(read_table(tmp_path / "a.csv"), ["x", "y"])


@given(
    st.integers(0, 20), st.integers(30, 40), st.sampled_from(["file", "stream", "kept", "frame"])
)
def test_labels_follow_their_frames_through_a_slice_and_a_sequence(start, stop, rows):
    frames = load_frames(np.ones((40, 2, 2)), sequence="a,static,b", slice=slice(start, stop))
    listed = {"file": np.arange(40), "stream": np.arange(1, 40, 3), "kept": frames.index}
    if rows == "frame":
        table = pd.DataFrame({"Frame": np.arange(37, 0, -3), "x": np.arange(37, 0, -3) / 7})
    else:
        table = pd.DataFrame({"x": listed[rows] / 7})
    np.testing.assert_array_equal(read_labels(table, ["x"], frames)[:, 0], frames.index / 7)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"x": range(9)}, "9 rows of labels, but there are 10 frames"),
        ({"x": range(11)}, "11 rows"),
        ({"frame": range(2, 11), "x": 0}, "count from 0"),
        ({"frame": range(9), "x": 0}, "first frame 9"),
        ({"frame": [0, *range(9)], "x": 0}, "repeated"),
    ],
)
def test_labels_of_other_frames_are_refused(table, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(pd.DataFrame(table), ["x"], load_frames(np.ones((10, 2, 2))))


@pytest.mark.parametrize("frames", [load_frames(np.ones((10, 2, 2))), np.array([0, 4, 9])])
def test_a_table_from_imagej_counts_from_one_and_has_units_in_its_header(frames):
    table = pd.DataFrame({"Frame": range(1, 11), "Z (um)": np.arange(10) / 7})
    index = frames if isinstance(frames, np.ndarray) else frames.index
    np.testing.assert_allclose(read_labels(table, ["z"], frames)[:, 0], index / 7)
    with pytest.raises(InputError, match="the column"):
        read_labels(table.assign(**{"z [nm]": 0}), ["z"], frames)


@pytest.mark.parametrize("units", ["µm;µm", "[mm];[mm]", "-;-", "(1/s);"])
def test_a_row_of_units_below_the_header_is_skipped(tmp_path, units):
    (path := tmp_path / "labels.csv").write_text(f"x;y\n{units}\n1,5;2\n3;4\n", "utf-8")
    assert read_labels(path, ["x", "y"], np.arange(2)).tolist() == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize(
    "cells",
    [
        ("-1,000.25", "12.5", "2,500"),
        ("-1.000,25", "12,5", "2.500"),
        ("-1\u00a0000,25", "12,5", "2\u202f500"),
        ("-1'000.25", "12.5", "2'500"),
    ],
)
def test_thousands_marks_are_dropped_where_one_cell_shows_which_they_are(tmp_path, cells):
    (path := tmp_path / "a.csv").write_text("x;z\n" + "".join(f"1;{z}\n" for z in cells), "utf-8")
    assert read_labels(path, ["z"], np.arange(3)).ravel().tolist() == [-1000.25, 12.5, 2500]


def test_a_column_that_mixes_two_styles_of_marks_is_refused(tmp_path):
    (path := tmp_path / "a.csv").write_text("x;z\n1;1,000.25\n1;12,5\n")
    with pytest.raises(InputError, match="decimals or thousands"):
        read_labels(path, ["z"], np.arange(2))
