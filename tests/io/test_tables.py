import csv

import numpy as np
import pytest

from mpicpab import InputError
from mpicpab.io import tables
from mpicpab.io.series import read_series
from mpicpab.io.spreadsheet import write_table
from mpicpab.io.study import read_study
from mpicpab.io.tables import read_table


@pytest.mark.parametrize(
    "text",
    ["a.csv,b c.pts\nd.csv,e.csv\n", "Target;Source;error\nb c.pts;a.csv;1,5\ne.csv;d.csv;2,5\n"],
)
def test_a_study_lists_files_beside_itself(text, tmp_path):
    (tmp_path / "study.csv").write_text(text)
    expected = [(tmp_path / "a.csv", tmp_path / "b c.pts"), (tmp_path / "d.csv", tmp_path / "e.csv")]
    assert read_study(tmp_path / "study.csv") == expected


def test_landmarks_that_mention_files_are_no_study(tmp_path):
    (tmp_path / "pairs.csv").write_text("# from a.csv and b.csv\n1,2,3,4\n5,6,7,8\n")
    assert read_study(tmp_path / "pairs.csv") is None


def test_written_text_stays_text_and_numbers_keep_every_digit(tmp_path):
    write_table(tmp_path / "out.csv", ["name", "x"], [["=1+1", -1 / 3], ['a,"b"', 2]])
    with open(tmp_path / "out.csv", newline="") as file:
        assert list(csv.reader(file)) == [["name", "x"], ["'=1+1", repr(-1 / 3)], ['a,"b"', "2"]]


def test_a_table_past_the_limit_or_not_utf8_is_refused(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("x,y\n1,2\n", encoding="utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        read_table(tmp_path / "t.csv")
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 4)
    with pytest.raises(InputError, match="limit of a table"):
        read_table(tmp_path / "t.csv")


def test_a_series_keeps_columns_that_are_mostly_gaps(tmp_path):
    (tmp_path / "s.csv").write_text(",depth,dust,ash,note\n1,9,1,,top\n2,7,NA,,\n3,4,3,8,\n4,2,4,,\n")
    series = read_series(tmp_path / "s.csv")
    assert (series.labels, series.positions.tolist()) == (["depth", "dust", "ash"], [2, 4, 7, 9])
    assert np.array_equal(series.values.T, [[4, 3, np.nan, 1], [np.nan, 8, np.nan, np.nan]], equal_nan=True)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("1,5\n2,6\n2,7\n", "row 4: .* twice"), ("1,5\n3,6\n2,7\n", "row 4: .* out of order")],
)
def test_a_series_needs_a_clear_position(rows, message, tmp_path):
    (tmp_path / "s.csv").write_text("depth,dust\n" + rows)
    with pytest.raises(InputError, match=message):
        read_series(tmp_path / "s.csv")
