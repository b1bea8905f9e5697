import csv

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from llmeval import InputError, read_scores
from llmeval.scores.formats.write import write_table

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "'=1", "x;=1"]
TEXTS = st.one_of(
    st.sampled_from([*FORMULAS, "_x0041_", "#N/A", "-5"]), st.text("a'\"=,;\t\r\n \x00\x1bé", min_size=1)
)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl.gz", "parquet", "xlsx", "xlsx.gz"])
@settings(max_examples=15)
@given(
    rows=st.lists(st.tuples(TEXTS, st.floats(allow_nan=False, allow_infinity=False)), min_size=1, max_size=6)
)
def test_what_is_written_reads_back(tmp_path_factory, suffix, rows):
    frame = pd.DataFrame(rows, columns=["response", "judge"])
    table = read_scores(frame.assign(item=[f"00{n}" for n in frame.index], label=None, tokens=3, cached=True))
    write_table(table, path := tmp_path_factory.getbasetemp() / f"table.{suffix}")
    assert_frame_equal(read_scores(path), table, check_exact=True)


def test_no_cell_is_a_formula(tmp_path):
    table = pd.DataFrame({"=name": FORMULAS, "label": -1.0})
    write_table(table, tmp_path / "t.xlsx")
    assert {cell.data_type for cell in openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]} == {"s"}
    write_table(table, tmp_path / "t.csv")
    for separator in ",;":
        with (tmp_path / "t.csv").open(newline="") as file:
            cells = [cell.strip() for row in csv.reader(file, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@")) and cell != "-1.0"]


def test_a_failure_leaves_the_old_file(saved):
    path = saved("old", "t.xlsx")
    with pytest.raises(InputError, match="cannot hold"):
        write_table(pd.DataFrame({"response": ["x" * 40_000]}), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_mixed_columns_go_into_parquet(tmp_path):
    write_table(pd.DataFrame({"label": 1, "extra": [1, "a", {"b": 2}]}), tmp_path / "t.parquet")
    assert read_scores(tmp_path / "t.parquet")["extra"].tolist() == ["1", "a", '{"b": 2}']
