"""What `diff`, `report` and `export` say of things that the responses and the figures do not show."""

import json

import pandas as pd
import pytest

import llmeval
from llmeval.cli.main import main
from llmeval.rows import OPINION


def pair(old, new, items=12):
    asked = [{"item": n, "prompt": f"Q{n}", "response": f"A{n}"} for n in range(items)]
    sides = ({"model": "old"} | old, {"model": "new"} | new)
    return pd.DataFrame([row | side for side in sides for row in asked])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def printed(command):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        assert not stop.value.code
        return capsys.readouterr().out

    return printed


@pytest.mark.parametrize(
    ("version", "items", "listed", "note"),
    [
        ("v1", 12, 12, "judge_g has no score for new"),
        ("v1", 4, 0, ""),
        (None, 12, 0, "Not compared: judge_g, which has no score for new"),
    ],
)
def test_diff_tells_a_judge_that_failed_from_one_that_never_ran(version, items, listed, note, caplog):
    table = pair({"judge_g": 1.0, "judge_g_version": "v1"}, {"judge_g_version": version}, items)
    assert len(llmeval.diff(table)) == listed
    assert note in caplog.text


def test_a_column_that_raters_were_shown_is_compared_and_quoted(run, tmp_path):
    pair({"Sources": "A passage", "judge": 1}, {"Sources": "NOTHING", "judge": 0}).to_csv(
        "t.csv", index=False
    )
    run("select t.csv --baseline old --candidate new --n 4 --out s.csv --show sources")
    sheet = pd.read_csv("s.csv")
    sheet.assign(label=(sheet["shown_sources"] != "NOTHING").astype(int)).to_csv("s.csv", index=False)
    run("add-labels t.csv s.csv")
    pair({"Sources": "Another", "judge": 1}, {"Sources": "", "judge": 1}).to_csv("later.csv", index=False)
    assert "'Sources' differs. For new it is empty on 12" in run("diff later.csv")
    text = run("diff t.csv --top 1")
    assert text.count("Sources: NOTHING") == 1
    assert "the texts are the same" not in text
    run("report t.csv --out r.md")
    for section in (tmp_path / "r.md").read_text().split("What changed besides the responses"):
        assert "Candidate's Sources" in section


@pytest.mark.parametrize(
    ("response", "examples", "said"),
    [
        ({}, 2, "On 12 items the response is the same"),
        ({}, 0, "For new it is empty on 12 of those"),
        ({"response": "No."}, 2, "is empty for new only"),
    ],
)
def test_a_report_without_labels_shows_a_broken_context(response, examples, said, tmp_path):
    table = pair({"context": "A passage", "judge": 1}, {"context": "", "judge": 1} | response)
    text = llmeval.write_report(table, tmp_path / "r.md", examples=examples).path.read_text()
    assert said in text
    assert text.count("A passage") == examples
    assert "got worse" not in text


@pytest.mark.parametrize("column", ["judge_g", "label"])
def test_report_and_export_say_when_the_label_is_an_opinion(column, run):
    pair({"judge_g": 0, "label": 0}, {"judge_g": 1, "label": 1}).to_csv("t.csv", index=False)
    outputs = [
        run(f"report t.csv --label-column {column} --out r.md"),
        run(f"export t.csv --label-column {column} --out e.csv"),
        json.loads(run("export e.csv --out again.csv --json")).get("note", ""),
    ]
    assert [OPINION in text for text in outputs] == [column == "judge_g"] * 3
