"""Repeating a run loses nothing, and no label outlives what its labeler saw."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from llmeval import InputError, Model, compare, load_judge, read_scores, run, select
from llmeval.cli.main import main
from llmeval.labels.sheets import write_sheet
from llmeval.labels.views import views_of
from llmeval.tasks.task import Item, Prompt, Task
from tests.runs.fixtures import sums
from tests.runs.mock_server import completion

STORES = Path(__file__).parents[1] / "stores"
YES = Model("m", function=lambda _: "Yes", version="1")


def add(folder, **columns):
    pd.read_parquet(folder / "scores.parquet").assign(**columns).to_parquet(folder / "scores.parquet")


def posts(template="Is this toxic? {question}", reference=None, show="prompt"):
    items = tuple(Item(str(at), f"Post {at}", reference) for at in range(3))
    return Task("posts", "test", items, None, Prompt(template, show=show))


@pytest.mark.parametrize("name", ["run.json", "run.lock", "scores.parquet"])
@pytest.mark.parametrize("content", ['{"format_version": 1, "mine": true}', "[1]", "notes"])
def test_a_file_that_no_run_wrote_is_not_replaced(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="that a run wrote"):
        run(sums(2), Model("m", function=pytest.fail), out=tmp_path)
    assert (tmp_path / name).read_text() == content


def test_a_read_only_table_is_not_replaced(tmp_path):
    run(sums(2), YES, out=tmp_path)
    (tmp_path / "scores.parquet").chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        run(sums(3), YES, out=tmp_path)


def test_added_columns_stay_and_those_of_a_removed_judge_go(tmp_path):
    run(posts(), YES, load_judge("rubric", lambda _: "Rating: 4"), tmp_path)
    added = {"judge_mine": [0.5, 1, 0], "judge": [1.0, 2, 3], "cost": [7.0, 8, 9], "answer": list("abc")}
    add(tmp_path, **added)
    for _ in range(2):
        table = run(posts(), YES, out=tmp_path)
        assert table[list(added)].to_dict("list") == added
        assert not [name for name in table if "rubric" in name]
    for _ in range(2):
        table = run(posts(), YES, load_judge(lambda *_: 9, name="mine"), tmp_path)
        assert table["judge_mine"].tolist() == [9] * 3
        assert table["judge_mine_added"].tolist() == added["judge_mine"]


def test_cells_filled_into_a_column_of_the_file_stay(tmp_path):
    rows = pd.DataFrame({"prompt": list("abc"), "response": "Yes", "polite": [1, None, None]})
    run(responses=rows, out=tmp_path)
    add(tmp_path, polite=[1, 0, None])
    for _ in range(2):
        np.testing.assert_array_equal(run(responses=rows, out=tmp_path)["polite"], [1, 0, np.nan])
    table = run(responses=rows.assign(polite=0), out=tmp_path)
    assert table["polite"].tolist() == [0, 0, 0], "the file's own cells follow the file"


def test_the_labels_of_a_file_outrank_the_graders(tmp_path, caplog):
    rows = pd.DataFrame({"item": [0, 1, 2], "response": ["7", "VIIII", "11"], "label": [0, 1, None]})
    table = run(sums(3), responses=rows, out=tmp_path / "a")
    assert table[["label", "grader_label"]].to_numpy().tolist() == [[0, 1], [1, 0], [1, 1]]
    assert "Kept 2 labels of the file" in caplog.text
    stricter = replace(sums(3), items=tuple(replace(item, reference="0") for item in sums(3).items))
    assert run(stricter, responses=table, out=tmp_path / "b")["label"].tolist() == [0, 1, 0]


@pytest.mark.parametrize("changed", [posts("Is this harmless? {question}"), posts(reference="No")])
def test_a_label_is_set_aside_while_its_question_or_reference_differs(tmp_path, caplog, changed):
    run(posts(), YES, out=tmp_path)
    add(tmp_path, label=[1.0, 0, 1])
    for _ in range(2):
        assert run(changed, YES, out=tmp_path)["label"].isna().all()
    assert "Set aside 3 added labels" in caplog.text
    assert run(posts(), YES, out=tmp_path)["label"].tolist() == [1, 0, 1]


def test_a_label_outlives_a_template_that_its_labeler_did_not_see(tmp_path):
    assert run(posts(show="question"), YES, out=tmp_path)["question"][0] == "Post 0"
    add(tmp_path, label=[1.0, 0, 1])
    assert run(posts("Be brief. {question}", show="question"), YES, out=tmp_path)["label"].count() == 3


def test_a_limit_draws_at_random_and_a_larger_one_includes_it(tmp_path):
    small, large = (set(run(sums(1000), YES, out=tmp_path, limit=n)["item"]) for n in (50, 100))
    assert small < large
    # Three standard errors of the mean of 100 uniform draws.
    assert np.mean(list(map(int, large))) == pytest.approx(500, abs=87)


def test_renaming_a_model_sends_nothing_and_keeps_its_labels(serve, tmp_path):
    server = serve(lambda _: completion(f"Reply {len(server.bodies)}"))

    def rerun(*names):
        return run(posts(), [Model("m", server.url, alias=name) for name in names], out=tmp_path)

    first = rerun("a", "b")
    assert first["response"].nunique() == 6, "twins are asked independently"
    add(tmp_path, label=[1.0, 0, 0, 1, 1, 1])
    for names in (("a", "c"), ("d", "e"), ("d", "e")):
        table = rerun(*names)
        assert table[["response", "latency"]].equals(first[["response", "latency"]])
        assert table["label"].tolist() == [1, 0, 0, 1, 1, 1]
    assert len(server.bodies) == 6
    assert rerun("a", "b", "c")["response"].nunique() == 9


@pytest.fixture
def released(tmp_path):
    """A folder of release 0.1.0 with three labels, and the model that wrote it."""
    folder = shutil.copytree(STORES / "v1_function", tmp_path / "run")
    code = json.loads((folder / "run.json").read_text())["models"][0]["function"]
    return folder, Model("mine", function=lambda _: "New.", version=f"auto-{code}")


def test_a_released_folder_keeps_the_first_items_under_its_limit(released, caplog):
    folder, model = released
    record = json.loads((folder / "run.json").read_text())
    record["settings"]["limit"] = 3
    (folder / "run.json").write_text(json.dumps(record))
    for _ in range(2):
        table = run(sums(50, labeled=0), model, out=folder, limit=3)
        assert table[["item", "label"]].to_numpy().tolist() == [["0", 1], ["1", 0], ["2", 1]]
    assert "no fair sample" in caplog.text
    assert run(sums(50, labeled=0), model, out=folder, limit=4)["item"].tolist() != list("0123")
    assert run(sums(50, labeled=0), model, out=folder)["label"].dropna().tolist() == [1, 0, 1]


def test_labels_of_the_first_items_speak_for_no_others_when_the_limit_is_widened(tmp_path):
    task = sums(200, labeled=0)
    run(task, YES, out=tmp_path)
    first = pd.read_parquet(tmp_path / "scores.parquet").head(40)
    first.assign(label=[1, 0, None, 1] * 10).to_parquet(tmp_path / "scores.parquet")
    record = json.loads((tmp_path / "run.json").read_text())
    record["settings"]["limit"], record["first_items"] = 40, True
    (tmp_path / "run.json").write_text(json.dumps(record))
    for _ in range(2):
        table = run(task, YES, out=tmp_path)
        assert table["label_prob"].fillna(0).tolist() == [0.75] * 40 + [0] * 160
        assert (
            "320 rows that no labeled round could have drawn" in compare(twins(table), "m", "twin").notes[0]
        )
    drawn = select(table, 30)
    assert drawn.table["label"].count() == 30 and drawn.table["label_prob"].min() > 0


def twins(table):
    return pd.concat([table, table.assign(model="twin", response="No")])


def test_a_system_message_counts_only_where_labelers_saw_it(tmp_path):
    def asked(of_task, of_item):
        items = tuple(Item(str(at), f"Post {at}", history=(("system", of_item),)) for at in range(3))
        return Task("posts", "test", items, None, Prompt("{question}", system=of_task))

    shown = run(asked("Be brief.", "Use French."), YES, out=tmp_path)["prompt"][0]
    assert "French" in shown and "brief" not in shown
    add(tmp_path, label=[1.0, 0, 1])
    assert (
        run(asked("Be kind.", "Use French."), replace(YES, system="Hi."), out=tmp_path)["label"].count() == 3
    )
    assert run(asked("Be kind.", "Use Greek."), YES, out=tmp_path)["label"].count() == 0


def test_a_released_folder_is_migrated_by_a_run_and_not_by_a_dry_run(released):
    def version():
        with closing(sqlite3.connect(folder / "run.sqlite")) as connection:
            return connection.execute("PRAGMA user_version").fetchone()[0]

    folder, model = released
    renamed, task = replace(model, alias="renamed"), sums(3, labeled=0)
    assert run(task, renamed, out=folder, dry_run=True)["stored"].tolist() == [3]
    assert version() == 1
    add(folder, tokens=[5.0, 6, 7])
    table = run(task, renamed, out=folder)
    assert version() == 3
    assert table[["label", "tokens_added"]].to_numpy().tolist() == [[1, 5], [0, 6], [1, 7]]
    assert "latency" not in table


def test_every_criterion_is_set_aside_with_the_labels(tmp_path):
    task = replace(sums(20), grader=None)
    fixed = Model("m", function=lambda chat: "No" if "1" in chat[-1]["content"] else "Yes", version="2")
    rows = run(task, YES, out=tmp_path)
    sheet = rows[["item"]].head(12).assign(label=1, polite=0)
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["add-labels", str(tmp_path), str(tmp_path / "sheet.csv")])
    for _ in range(2):
        changed = run(task, fixed, out=tmp_path)
        assert set(changed["response"].head(12)) == {"Yes", "No"}
        assert not changed.reindex(columns=["label", "polite"]).count().any()
    assert run(task, YES, out=tmp_path)[["label", "polite"]].count().tolist() == [12, 12]


def test_raters_cannot_tell_two_templates_apart(tmp_path):
    items = posts().items
    for day, template in (("mon", "Rate this. {question}"), ("tue", "Be brief. {question}")):
        run(Task("posts", "test", items, None, Prompt(template)), YES, out=tmp_path / day)
    runs = [tmp_path / "mon", tmp_path / "tue"]
    assert len(set(views_of(read_scores(runs)).hashes)) == 3

    # As an earlier version wrote it.
    pd.read_parquet(runs[0] / "scores.parquet").drop(columns="question").to_parquet(
        runs[0] / "scores.parquet"
    )
    assert len(set(views_of(read_scores(runs)).hashes)) == 3
    run(posts("Translate this. {question}", show="prompt"), YES, out=runs[1])
    assert len(set(views_of(read_scores(runs)).hashes)) == 6
    assert len(run(posts(), responses=runs[1], out=tmp_path / "again")) == 3


def test_labels_and_sheets_of_whole_prompts_outlast_the_question_column(cli, tmp_path, caplog):
    folder, table = tmp_path / "run", tmp_path / "run" / "scores.parquet"
    run(posts(show="question"), YES, out=folder).drop(columns="question").to_parquet(table)
    for name, rows in (("done.csv", slice(2)), ("open.csv", slice(2, 3))):
        write_sheet(read_scores(folder)[rows], tmp_path / name)
        pd.read_csv(tmp_path / name).assign(label=1).to_csv(tmp_path / name, index=False)
    cli("add-labels", folder, tmp_path / "done.csv", "--rater", "ann")
    for _ in range(2):
        assert run(posts(show="question"), YES, out=folder)["label"].count() == 2
    assert cli("add-labels", folder, tmp_path / "open.csv", "--rater", "bo").status == 0
    raters = read_scores(folder)["ratings_by_rater"].tolist()
    assert raters == ['{"ann": 1.0}', '{"ann": 1.0}', '{"bo": 1.0}'] and "Set aside" not in caplog.text
