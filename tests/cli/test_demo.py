import shlex

import pytest

import llmeval


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shutil.which", lambda name: name)


def suggested(out):
    return [shlex.split(line) for line in out.splitlines()[-3:]]


def test_it_prints_the_results_of_the_table_that_it_saves(cli):
    done = cli("demo")
    assert (done.status, done.err) == (0, "")
    assert max(map(len, done.out.splitlines())) <= 100
    table = llmeval.read_scores("llmeval-demo/scores.csv")
    for row in llmeval.estimate(table, "task").itertuples():
        assert f"{100 * row.estimate:.1f} [{100 * row.low:.1f}, {100 * row.high:.1f}]" in done.out
    assert llmeval.compare(table).decision in done.out
    assert f"stops after {llmeval.compare(table, sequential=True).first_crossing} " in done.out


def test_the_commands_that_it_suggests_work(cli):
    for program, *arguments in suggested(cli("demo", "--out", "my demo's folder").out):
        assert program == "llmeval"
        assert cli(*arguments).status == 0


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
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scores-2.csv", "scores.csv"]


def test_a_file_in_place_of_the_folder_is_refused(cli, tmp_path):
    (tmp_path / "llmeval-demo").write_text("mine")
    done = cli("demo")
    assert (done.status, done.out) == (2, "")
    assert "--out" in done.err
