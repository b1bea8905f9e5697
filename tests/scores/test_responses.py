import pandas as pd
import pytest

from llmeval import InputError
from llmeval.scores.formats.write import write_table
from llmeval.scores.responses import read_responses


def answers(path):
    return read_responses(path)["response"].fillna("<failed>").tolist()


def test_null_is_failed_and_empty_is_an_answer(saved):
    lines = '{"item":0,"response":null}\r{"item":1,"response":""}\r{"item":2,"response":18}\r'
    assert answers(saved(lines, "new.jsonl")) == ["<failed>", "", "18"]


def test_csv_has_only_empty_answers(saved, caplog):
    assert answers(saved("item,response\n0,\n1,None\n2,007\n3, N/A\n")) == ["", "None", "007", " N/A"]
    assert "1 empty response" in caplog.text


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_status_carries_a_failure_through_any_format(tmp_path, suffix):
    rows = pd.DataFrame({"item": [0, 1], "response": [None, ""], "status": ["failed", "ok"]})
    write_table(rows, path := tmp_path / f"r.{suffix}")
    assert answers(path) == ["<failed>", ""]


def test_other_columns_pass_through(saved):
    table = read_responses(saved("Question,Response,Label,ok,ms,zip\nWhy?,So.,yes,True,12,007\n", "new.csv"))
    row = {
        "question": "Why?",
        "response": "So.",
        "label": 1,
        "ok": True,
        "ms": 12,
        "zip": "007",
        "model": "new",
    }
    assert table.to_dict("records") == [row]


@pytest.mark.parametrize(
    ("text", "message"),
    [("item,output\n0,4\n", "columns are: item, output"), ("item,response\n0,4\n0,5\n", "named sample")],
)
def test_refusals(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_responses(saved(text))


def test_real_responses(data_dir):
    table = read_responses(data_dir / "responses" / "gsm8k.jsonl.gz")
    assert table.groupby("model")["recorded_correct"].sum().sort_values().tolist() == [286, 458, 515, 742]


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
def test_a_list_of_responses_is_not_graded_as_one_text(tmp_path, suffix):
    rows, path = pd.DataFrame({"item": [0], "response": [["4", "5"]]}), tmp_path / f"new.{suffix}"
    if suffix == "parquet":
        rows.to_parquet(path)
    else:
        rows.to_json(path, orient="records", lines=suffix == "jsonl")
    with pytest.raises(InputError, match="column 'response': the cell holds a list"):
        read_responses(path)
