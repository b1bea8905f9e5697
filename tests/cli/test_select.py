import json
import shlex

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.scores.formats.write import write_table


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scores(size=100, seed=0):
    items = [f"{number:03}" for number in range(size)]
    judge = np.random.default_rng(seed).random(size).round(3)
    texts = {"prompt": [f"=Q{item}" for item in items], "response": [f"say {score}" for score in judge]}
    return pd.DataFrame({"item": items, "judge": judge, **texts, "note": "kept, as is"})


def fill(path):
    sheet = pd.read_csv(path)
    sheet.assign(label=(sheet["response"].str[4:].astype(float) > 0.3).astype(int)).to_csv(path, index=False)


def follow(cli, finished):
    commands = [shlex.split(line)[1:] for line in finished.out.splitlines() if line.startswith("  llmeval")]
    assert commands, finished.err
    for command in commands:
        assert cli(*command).status == 0


@pytest.mark.parametrize(
    "name", ["s.csv", "s.tsv", "s.jsonl", "s.json", "s.parquet", "s.csv.gz", "run/scores.parquet"]
)
def test_two_rounds_leave_the_table_as_it_is(cli, tmp_path, name):
    write_table(scores(), name)
    given, before = name.removesuffix("/scores.parquet"), (tmp_path / name).read_bytes()
    for sheet in ("one.csv", "two.csv"):
        finished = cli("select", given, "--n", 20, "--out", sheet)
        assert list(pd.read_csv(sheet).columns) == ["key", "prompt", "response", "label"]
        fill(sheet)
        follow(cli, finished)
    table = llmeval.read_scores(given)
    pd.testing.assert_frame_equal(table[scores().columns], scores())
    assert table["draw_round"][table["label"].notna()].value_counts().to_dict() == {1: 20, 2: 20}
    assert table["label_prob"].mean() == pytest.approx(0.4, abs=0.03) and table["label_prob"].nunique() > 1
    assert cli("estimate", given, "--json").json()[0]["n_labeled"] == 40
    assert not list(tmp_path.rglob(".*")) and (tmp_path / name).read_bytes() == before


def test_the_users_own_layout_survives(cli, tmp_path):
    lines = ["Our study", "ID;GPT;OK;response", *(f"{n};0,{n};;say 0.{n}" for n in [*range(40), 7])]
    (tmp_path / "s.csv").write_text("\n".join(lines) + "\n")
    names = ["--item-column", "ID", "--judge-column", "GPT", "--label-column", "OK"]
    finished = cli("select", "s.csv", "--n", 10, "--out", "one.csv", *names)
    assert (tmp_path / "s.csv").read_text().splitlines() == lines
    fill("one.csv")
    follow(cli, finished)
    assert cli("estimate", "s.csv", *names, "--json").json()[0]["n_labeled"] == 10


def test_running_twice_changes_nothing(cli, tmp_path):
    write_table(scores(), "s.csv")
    contents = []
    for waiting in (0, 20):
        found = cli("select", "s.csv", "--n", 20, "--out", "one.csv", "--json").json()
        assert (found["n_waiting"], found["sheet"], found["tables"]) == (waiting, "one.csv", ["s.csv"])
        contents.append({path: path.read_bytes() for path in tmp_path.rglob("*.*")})
    assert contents[0] == contents[1]


@pytest.mark.parametrize("names", [("old.csv", "new.parquet"), ("a/t.csv", "b/t.csv")])
def test_a_file_for_each_model(cli, names):
    for seed, name in enumerate(names):
        write_table(scores(seed=seed), name)
    finished = cli("select", *names, "--n", 20, "--out", "one.csv")
    assert "20 items (40 responses) to compare" in finished.out
    fill("one.csv")
    follow(cli, finished)
    assert cli("compare", *names, "--json").json()["n_labeled"] == 20


def test_an_earlier_runs_labels_are_not_bought_again(cli):
    write_table(scores().eval("label = judge > 0.3"), "old.csv")
    write_table(pd.concat([scores()[:50], scores(seed=1)[50:]]), "new.csv")
    finished = cli("select", "new.csv", "--labels", "old.csv", "--n", 40, "--out", "one.csv")
    assert 10 < len(pd.read_csv("one.csv")) == 40 - llmeval.read_scores("new.csv")["label"].count() < 30
    fill("one.csv")
    follow(cli, finished)
    assert llmeval.estimate("new.csv")["n_labeled"][0] == 40


def test_labels_that_were_only_joined_are_added_with_the_next_sheet(cli):
    write_table(scores(), "s.csv")
    cli("select", "s.csv", "--n", 40, "--out", "one.csv")
    fill("one.csv")
    finished = cli("select", "s.csv", "--n", 10, "--labels", "one.csv", "--out", "two.csv")
    fill("two.csv")
    follow(cli, finished)
    assert llmeval.read_scores("s.csv")["label"].count() == 50


@pytest.mark.parametrize("name", ["s.xlsx", "samples_t_2024-01-01T00-00-00.jsonl"])
def test_a_log_or_a_workbook_needs_no_copy_and_may_have_one(cli, tmp_path, name):
    if name.endswith("xlsx"):
        write_table(scores(), name)
    else:
        sample = {"doc": {}, "target": "1", "arguments": {}, "resps": [["1"]], "filtered_resps": ["1"]}
        sample |= {"filter": "none", "metrics": ["acc"], "doc_hash": "a"}
        lines = [json.dumps(sample | {"doc_id": n, "acc": None if n % 2 else 1.0}) for n in range(30)]
        (tmp_path / name).write_text("\n".join(lines))
    before = (tmp_path / name).read_bytes()
    assert cli("select", name, "--n", 10, "--out", "one.csv").status == 0
    labeled = llmeval.read_scores(name)["label"].count()
    pd.read_csv("one.csv").assign(label=1).to_csv("one.csv", index=False)
    assert cli("add-labels", name, "one.csv").status == 0
    assert llmeval.estimate(name)["n_labeled"].item() == labeled + 10
    command = ["select", name, "--n", 5, "--out", "one.json", "--table", "t.parquet"]
    assert cli(*command, "--json").json()["n_rows"] == 5
    assert llmeval.read_scores("t.parquet")["label_prob"].notna().all()
    assert "may hold labels" in cli(*command).err and (tmp_path / name).read_bytes() == before


def test_a_refusal_leaves_every_file_as_it_was(cli, tmp_path):
    for name in ("s.csv", "a/t.csv", "b/t.csv"):
        write_table(scores(), name)
    cli("select", "s.csv", "--n", 20, "--out", "one.csv")
    fill("one.csv")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.csv")}
    for arguments, message in [
        (["s.csv", "--out", "one.csv"], "already holds labels"),
        (["s.csv", "--out", "s.csv"], "is a score table"),
        (["s.csv", "--out", "s.csv/inside.csv"], "Cannot write"),
        (["s.csv"], "Missing option"),
        (["a/t.csv", "b/t.csv", "--out", "two.csv"], "the same on every item"),
    ]:
        finished = cli("select", *arguments, "--n", 30)
        assert finished.status == 2 and message in finished.err
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.csv")}
