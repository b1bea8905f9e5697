import pytest

from llmeval.analysis.demo import draw_table


@pytest.fixture(autouse=True)
def in_a_folder_with_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw_table(300, 150, "aqua_rat").rename(columns={"label": "ok"}).to_csv("scores.csv", index=False)


def test_it_writes_a_page_and_prints_the_decision(cli, tmp_path):
    done = cli("report", "scores.csv", "--label-column", "ok")
    assert (done.status, done.out) == (0, "r1-qwen-7b is better than r1-llama-8b.\nWrote report.html.\n")
    assert (tmp_path / "report.html").read_text(encoding="utf-8").startswith("<!doctype html>")


def test_the_options_reach_the_page(cli, tmp_path):
    options = ["--label-column", "ok", "--sequential", "--lower-is-better", "--alpha", 0.2, "--title", "Q3"]
    written = cli("report", "scores.csv", *options, "--out", "pr/note.MD", "--json").json()
    text = (tmp_path / written["path"]).read_text(encoding="utf-8")
    for part in (f"## {written['decision']}", "by the sequential test", "lower is better", "80% range", "Q3"):
        assert part in text


@pytest.mark.parametrize("arguments", [[], ["missing.csv"], ["scores.csv", "--out", "scores.csv"]])
def test_bad_input_is_one_message(cli, arguments):
    done = cli("report", *arguments)
    assert (done.status, done.out) == (2, "")
    assert done.err.startswith("Error: ")
