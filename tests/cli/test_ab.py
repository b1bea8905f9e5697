import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from llmeval.scores.formats.write import write_table


@pytest.fixture
def ab(cli, tmp_path, monkeypatch):
    """`llmeval ab` on an experiment with 400 pairs, in which every response of the candidate is good."""
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame({"id": np.arange(400).repeat(2), "model": ["old", "new"] * 400, "task": "sums"})
    rows.assign(
        prompt="=1+" + rows["id"].astype(str), response=["bad", "good"] * 400, score=[0.2, 0.9] * 400
    ).to_csv("rows.csv", index=False)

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


def test_an_old_sheet_undoes_a_correction_only_with_revert(ab):
    ab("request", 30, "--out", "todo.csv")
    for right in ("good", "bad", "good"):
        fill("todo.csv", right)
        finished = ab("label", "todo.csv")
    assert "--revert" in finished.err and ab("status", "--gate").status == 3
    assert ab("label", "todo.csv", "--revert", "--json").json() == {"stored": 60}
    assert ab("status", "--gate").status == 0


def test_a_sheet_of_an_experiment_with_other_responses_is_refused(ab, cli):
    ab("request", 30, "--out", "todo.csv")
    fill("todo.csv", "good")
    pd.read_csv("rows.csv").assign(response="another").to_csv("other.csv", index=False)
    cli("ab", "new", "other.db", "--baseline", "old", "--candidate", "new", "--items-per-label", 10)
    cli("ab", "add", "other.db", "other.csv", "--item-column", "id", "--judge-column", "score")
    cli("ab", "request", "other.db", 30, "--out", "other-todo.csv")
    refused = cli("ab", "label", "other.db", "todo.csv")
    assert refused.status == 2 and "other responses" in refused.err
    assert cli("ab", "status", "other.db", "--json").json()["pending"] == 30


def test_a_lost_sheet_can_be_written_again(ab, tmp_path):
    ab("request", 5, "--out", "first.csv")
    ab("request", "--again", "--out", "second.csv")
    assert (tmp_path / "first.csv").read_bytes() == (tmp_path / "second.csv").read_bytes()
    assert ab("status", "--json").json()["pending"] == 5


def test_a_request_that_cannot_be_written_draws_nothing(ab):
    for arguments in ((5, "--out", "rows.csv"), (5, "--out", "todo.doc"), ("--out", "todo.csv")):
        assert ab("request", *arguments).status == 2
    assert ab("status", "--json").json()["pending"] == 0


def test_a_second_raters_sheet_is_a_second_rating(ab, tmp_path):
    ab("request", 30, "--out", "ann.csv")
    (tmp_path / "bob.csv").write_bytes((tmp_path / "ann.csv").read_bytes())
    for sheet, right in (("ann.csv", "good"), ("bob.csv", "bad")):
        fill(sheet, right)
        finished = ab("label", sheet)
    status = ab("status", "--json").json()
    assert "--correct" in finished.err and status["verdict"] == "inconclusive"
    assert status["corrections_for_baseline"] == 0
    ab("label", "bob.csv", "--correct")
    assert ab("status", "--gate").status == 3


def test_a_lost_sheet_and_an_untouched_tail_are_written_off(ab):
    for sheet in ("lost.csv", "half.csv"):
        ab("request", 10, "--out", sheet)
    assert ab("write-off", "lost.csv", "--json").json() == {"written_off": 20}
    pd.read_csv("half.csv").assign(label=[1] * 12 + [None] * 8).to_csv("half.csv", index=False)
    ab("label", "half.csv")
    assert ab("write-off", "--json").json() == {"written_off": 8}
    assert ab("status", "--json").json()["pending"] == 0


def test_each_candidate_is_gated_by_its_guardrails(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gate.toml").write_text('[[check]]\nmetric = "cost"\nmargin = "10%"\n')
    rows = {"item": np.arange(200).repeat(3), "model": ["old", "b", "c"] * 200, "cost": [1, 1, 2] * 200}
    pd.DataFrame(rows | {"judge": 0.5, "label": None}).to_csv("rows.csv", index=False)
    cli(
        "ab",
        "new",
        "ab.db",
        "--baseline",
        "old",
        "--candidate",
        "b",
        "--candidate",
        "c",
        "--checks",
        "gate.toml",
    )
    cli("ab", "add", "ab.db", "rows.csv")
    assert [status["next_step"] for status in cli("ab", "status", "ab.db", "--json").json()] == [
        "label more",
        "roll back",
    ]
    choices = (["--candidate", "b"], ["--candidate", "c"], [])
    assert [cli("ab", "status", "ab.db", "--gate", *options).status for options in choices] == [4, 3, 2]
    assert cli("report", "ab.db", "--candidate", "c", "--out", "report.md").status == 0
    assert "breaches the guardrail" in (tmp_path / "report.md").read_text()


def test_status_loads_no_heavy_library(ab):
    command = [sys.executable, "-X", "importtime", "-m", "llmeval", "ab", "status", "ab.db"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Next: label more." in finished.stdout
    assert not {"pandas", "scipy"} & set(finished.stderr.split())
