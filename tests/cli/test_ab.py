import numpy as np
import pandas as pd
import pytest

from llmeval.scores.write import write_table


@pytest.fixture
def ab(cli, tmp_path, monkeypatch):
    """`llmeval ab` on an experiment with 400 pairs, in which every response of the candidate is good."""
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame({"id": np.arange(400).repeat(2), "model": ["old", "new"] * 400, "task": "sums"})
    rows.assign(prompt="=1+1", response=["bad", "good"] * 400, score=[0.2, 0.9] * 400).to_csv(
        "rows.csv", index=False
    )

    def call(action, *arguments):
        return cli("ab", action, "ab.db", *arguments)

    assert call("new", "--baseline", "old", "--candidate", "new", "--items-per-label", 10).status == 0
    adding = ("add", "rows.csv", "--item-column", "id", "--judge-column", "score", "--json")
    assert [call(*adding).json()["added"] for _ in range(2)] == [800, 0]
    return call


def fill(path, right):
    sheet = pd.read_excel(path, engine="openpyxl") if path.endswith("xlsx") else pd.read_csv(path)
    assert sheet.columns.tolist() == ["key", "prompt", "response", "label"]
    write_table(sheet.assign(label=sheet["response"] == right), path)


@pytest.mark.parametrize("sheet", ["todo.csv", "todo.xlsx"])
def test_the_gate_follows_the_labels_and_their_corrections(ab, sheet):
    assert ab("request", 30, "--out", sheet).status == 0
    assert (ab("status").status, ab("status", "--gate").status) == (0, 4)
    fill(sheet, "good")
    assert ab("label", sheet, "--json").json() == {"stored": 60}
    assert ab("status", "--gate", "--json").json()["verdict"] == "better"
    fill(sheet, "bad")
    assert "Corrected 60 labels" in ab("label", sheet).err
    finished = ab("status", "--gate")
    assert finished.status == 3 and "On record: better at 20" in finished.out


def test_a_lost_sheet_can_be_written_again(ab, tmp_path):
    ab("request", 5, "--out", "first.csv")
    ab("request", "--again", "--out", "second.csv")
    assert (tmp_path / "first.csv").read_bytes() == (tmp_path / "second.csv").read_bytes()
    assert ab("status", "--json").json()["pending"] == 5


def test_a_request_that_cannot_be_written_draws_nothing(ab):
    for arguments in ((5, "--out", "rows.csv"), (5, "--out", "todo.doc"), ("--out", "todo.csv")):
        assert ab("request", *arguments).status == 2
    assert ab("status", "--json").json()["pending"] == 0
