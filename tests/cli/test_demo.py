import shlex

import pytest

import llmeval
from llmeval.analysis.practice import practice_table
from tests.docs_files import label_as_a_person_would


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shutil.which", lambda name: name)


def suggested(out):
    return [shlex.split(line) for line in out.splitlines() if line.startswith("  ")]


def test_it_prints_the_results_of_the_table_that_it_saves(cli):
    done = cli("demo")
    assert (done.status, done.err) == (0, "")
    assert max(len(line) for line in done.out.splitlines() if not line.startswith("  ")) <= 100
    table = llmeval.read_scores("llmeval-demo/scores.csv")
    for row in llmeval.estimate(table, "task").itertuples():
        assert f"{100 * row.estimate:.1f} [{100 * row.low:.1f}, {100 * row.high:.1f}]" in done.out
    assert llmeval.compare(table).decision in done.out
    assert f"stops after {llmeval.compare(table, sequential=True).first_crossing} " in done.out


def test_the_commands_that_it_suggests_work(cli):
    commands = suggested(cli("demo", "--out", "my demo's folder").out)
    assert [words[1] for words in commands] == ["estimate", "compare", "report", "label", "diff", "gate"]
    for program, *arguments in commands:
        assert program == "llmeval"
        if arguments[0] == "label":
            assert label_as_a_person_would(arguments) < 80, "The practice should take minutes."
        else:
            assert cli(*arguments).status == 0


def test_a_practice_label_says_whether_the_answer_is_the_reference():
    table = practice_table()
    answers = table["response"].str.extract(r"answer is \**(\d+)")[0]
    assert (answers == table["reference"]).equals(table["label"] == 1)
    assert table["prompt"].nunique() == 400


def test_it_names_the_program_as_started_when_that_is_not_on_the_path(cli, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    monkeypatch.setattr("sys.argv", [".venv/bin/llmeval"])
    assert {words[0] for words in suggested(cli("demo").out)} == {".venv/bin/llmeval"}


def test_a_users_file_stays_and_a_rerun_adds_nothing(cli, tmp_path):
    (tmp_path / "scores.csv").write_text("mine")
    first, second = cli("demo", "--out", "."), cli("demo", "--out", ".")
    assert first == second
    assert "estimate scores-2.csv" in first.out
    assert (tmp_path / "scores.csv").read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "gate.toml",
        "practice.csv",
        "scores-2.csv",
        "scores.csv",
    ]


def test_a_file_in_place_of_the_folder_is_refused(cli, tmp_path):
    (tmp_path / "llmeval-demo").write_text("mine")
    done = cli("demo")
    assert (done.status, done.out) == (2, "")
    assert "--out" in done.err
