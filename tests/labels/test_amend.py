import json

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from llmeval import read_scores


@pytest.fixture
def sheet(saved):
    return saved("item,label\n2,no\n", "sheet.csv")


def test_only_the_label_cells_of_a_csv_change(cli, saved, sheet):
    text = '\ufeffMy run\r\n\r\nID;Human;judge;note\r\n1.0;yes;0,50;"a\nb"\r\n2;{};0,10;=x\r\n2;{};0,10;=x'
    path = saved(text.format("", ""))
    done = cli("add-labels", path, sheet, "--item-column", "id", "--label-column", "human")
    assert done.status == 0, done.err
    assert path.read_bytes() == text.format(0, 0).encode()


def test_a_label_column_is_added(cli, saved, sheet):
    path = saved("item,judge\n1,0.5\n\n2,0.25\n")
    done = cli("add-labels", path, sheet, "--json").json()
    assert (done["added"], done["labeled"], done["file"]) == (1, 1, str(path))
    assert path.read_text() == "item,judge,label\n1,0.5,\n\n2,0.25,0\n"
    assert cli("add-labels", path, sheet, "--json").json()["added"] == 0


def test_json_records_keep_their_fields(cli, saved, sheet):
    records = [{"item": 1, "label": True, "more": {"a": [1]}}, {"item": 2, "judge": 1}]
    path = saved("".join(json.dumps(record) + "\n\n" for record in records), "t.jsonl")
    assert cli("add-labels", path, sheet).status == 0
    assert list(map(json.loads, path.read_text().splitlines())) == [records[0], records[1] | {"label": 0}]


def test_parquet_keeps_its_types(cli, tmp_path, sheet):
    table = pd.DataFrame(
        {"item": [1, 2], "label": pd.array([True, None]), "tags": [["a"], []]}, index=["x", "y"]
    )
    table.to_parquet(tmp_path / "scores.parquet")
    assert cli("add-labels", tmp_path, sheet).status == 0
    assert_frame_equal(pd.read_parquet(tmp_path / "scores.parquet"), table.assign(label=[1.0, 0.0]))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "json"])
def test_out_leaves_the_table(cli, saved, sheet, tmp_path, suffix):
    path = saved(text := "item,label,judge,zip\n1,yes,0.5,007\n2,,0.25,010\n")
    out = tmp_path / f"new.{suffix}"
    assert cli("add-labels", path, sheet, "--out", out).status == 0
    assert path.read_text() == text
    assert_frame_equal(read_scores(out), read_scores(path, labels=sheet))


def test_refusals_change_nothing(cli, saved, sheet, tmp_path):
    path = saved(text := "item,label\n2,1\n")
    pd.DataFrame({"item": [2], "judge": 1}).to_excel(book := tmp_path / "t.xlsx", index=False)
    for arguments, message in [
        ([path, sheet], "--replace"),
        ([path], "TABLE SHEET"),
        ([path, sheet, "--out", sheet], "one of the sheets"),
        ([book, sheet], "--out"),
    ]:
        done = cli("add-labels", *arguments)
        assert done.status == 2 and message in done.err
    assert path.read_text() == text
    assert cli("add-labels", path, sheet, "--replace").status == 0
    assert path.read_text() == "item,label\n2,0\n"


def test_a_sheet_named_in_the_tables_place_is_refused(cli, saved):
    sheet = saved("key,item,label\nk0123456789abcdef,1,\n", "todo.csv")
    done = cli("add-labels", sheet, saved("item,label\n1,1\n"))
    assert done.status == 2 and "Name the score table first" in done.err
