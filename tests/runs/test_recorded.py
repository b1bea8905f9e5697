import numpy as np
import pandas as pd
import pytest

from llmeval import InputError, Model, add_labels, load_judge, load_task, run
from llmeval.scores.formats.write import write_table
from llmeval.tasks.task import Item, Task
from tests.runs.fixtures import sums


def responses(count=20, **columns):
    rows = [
        (at, model, str(2 * at + 7 + (at % step == 0)))
        for model, step in (("a", 2), ("b", 5))
        for at in range(count)
    ]
    return pd.DataFrame(rows, columns=["item", "model", "response"]).assign(**columns)


def test_absent_empty_and_null_responses(tmp_path):
    rows = pd.DataFrame({"item": [3, 0, 1], "model": "a", "response": ["13", "", None]})
    table = run(sums(5), responses=rows, out=tmp_path)
    assert table["item"].tolist() == ["0", "1", "3"]
    assert table["status"].tolist() == ["ok", "failed", "ok"]
    np.testing.assert_array_equal(table["label"], [0, np.nan, 1])
    assert run(sums(5), responses=rows.iloc[[0]], out=tmp_path, limit=1)["item"].tolist() == ["3"]


def test_keep_labels_draws_the_same_answered_items_for_every_model(tmp_path):
    def kept(seed):
        table = run(sums(100), responses=responses(), out=tmp_path, keep_labels=6, seed=seed)
        assert table["label"].equals(table["run_label"])
        return table.dropna(subset="label").groupby("model")["item"].agg(tuple).tolist()

    first = kept(0)
    assert first[0] == first[1]
    assert len(first[0]) == 6
    assert kept(0) == first != kept(1)


def test_a_question_stands_in_for_the_id_and_is_checked_against_it(tmp_path):
    rows = responses(question=[f" What is {at}+{at + 7}? " for at in range(20)] * 2)
    by_id = run(sums(20), responses=rows, out=tmp_path)
    pd.testing.assert_frame_equal(run(sums(20), responses=rows.drop(columns="item"), out=tmp_path), by_id)
    with pytest.raises(InputError, match=r"item '1' of model 'a' has the question .* counted from 0"):
        run(sums(30), responses=rows.assign(item=rows["item"] + 1), out=tmp_path)
    with pytest.raises(InputError, match="item '19' of model 'a' is not in sums"):
        run(sums(19), responses=rows, out=tmp_path)
    with pytest.raises(InputError, match="matches no items"):
        run(sums(19), responses=rows.drop(columns="item"), out=tmp_path)


def test_ids_counted_from_one_are_noticed(tmp_path, caplog):
    rows = responses(prompt=[f"Q: What is {at} + {at + 7}?\nA:" for at in range(20)] * 2)
    run(sums(30), responses=rows, out=tmp_path)
    run(sums(30), responses=rows.assign(prompt="Example: What is 25 + 32? Now reworded."), out=tmp_path)
    assert not caplog.messages
    rows["item"] += 1
    with pytest.raises(InputError, match="the prompt of item '1' of model 'a' asks item 0 of sums"):
        run(sums(30), responses=rows, out=tmp_path)
    bare = rows.drop(columns="prompt")
    for shifted in (bare, bare[bare["item"] > 3], bare.assign(response="No idea.")):
        with pytest.raises(InputError, match="counted from 1"):
            run(sums(30), responses=shifted, out=tmp_path)
    without_the_first = responses().query("item > 0")
    assert run(sums(30), responses=without_the_first, out=tmp_path)["label"].mean() > 0.6


def test_responses_without_an_answer_are_counted(tmp_path, caplog):
    rows = pd.DataFrame({"item": [0, 1, 2, 3], "model": "a", "response": ["7", "", "Hello.", None]})
    run(sums(5), responses=rows, out=tmp_path)
    assert "a: the grader found no answer in 2 of 3 complete responses" in caplog.text


def test_a_question_that_the_task_repeats(tmp_path):
    task = Task("twice", "test", (Item("0", "Pick.", "1"), Item("1", "Pick.", "2")), "number")
    rows = pd.DataFrame({"question": "Pick.", "response": ["1", "2"]})
    assert run(task, responses=rows, out=tmp_path)["label"].tolist() == [1, 1]
    with pytest.raises(InputError, match="matches 2 items"):
        run(task, responses=rows.head(1), out=tmp_path)


def test_judges_a_file_with_no_task(tmp_path):
    rows = pd.DataFrame({"prompt": ["Hi", "Bye"] * 2, "model": list("aabb"), "response": list("wxyz")})
    rows = rows.assign(label=[1, None, None, None], cluster=["c", "d"] * 2)
    judge = load_judge("rubric", lambda messages: "Rating: 5" if "\nw\n" in messages[0]["content"] else "2")
    table = run(responses=rows, judges=judge, out=tmp_path)
    assert table[["prompt", "model", "cluster", "judge_rubric"]].to_numpy().tolist() == [
        ["Hi", "a", "c", 5],
        ["Hi", "b", "c", 2],
        ["Bye", "a", "d", 2],
        ["Bye", "b", "d", 2],
    ]
    assert (table["item"].nunique(), table["label"].count()) == (2, 1)
    with pytest.raises(InputError, match="needs a task"):
        run(responses=rows, judges="agreement:a", out=tmp_path)
    with pytest.raises(InputError, match="different prompts"):
        run(responses=rows.assign(item=[0, 1, 1, 0]), out=tmp_path)


def test_pairwise_rows_are_battles_only_when_people_will_label_them(tmp_path):
    judge = load_judge("pairwise", lambda messages: "A" if "a>\ngood" in messages[0]["content"] else "B")
    rows = pd.DataFrame({"item": 0, "prompt": "Hi", "model": ["old", "new"], "response": ["bad", "good"]})
    battles = run(responses=rows, judges=judge, out=tmp_path)
    columns = ["model", "opponent", "response", "opponent_response", "judge_pairwise"]
    assert battles[columns].to_numpy().tolist() == [["new", "old", "good", "bad", 1]]
    graded = run(sums(1), responses=rows, judges=judge, out=tmp_path)
    assert "opponent" not in graded
    assert graded["judge_pairwise"].tolist() == [0, 1]


def test_added_labels_outlive_resuming_extending_and_narrowing(tmp_path, caplog):
    def labels(rows, task=None, **options):
        table = run(task or sums(30, labeled=2), responses=rows, out=tmp_path, **options)
        return table.set_index(["item", "model"])

    sheet = pd.DataFrame({"item": [0, 5, 6], "model": "a", "label": [1, 0, 1]})
    labels(responses())
    write_table(
        add_labels(tmp_path, sheet, replace=True).assign(label_prob=0.25), tmp_path / "scores.parquet"
    )
    added = [("0", "a"), ("5", "a"), ("6", "a")]
    wider = labels(responses(30), models=Model("c", function=lambda _: "7"), samples=2)
    assert wider.loc[added, "label"].tolist() == [1, 0, 1]
    assert (wider["label_prob"] == 0.25).sum() == 40
    left_out = set(added) - set(labels(responses(), limit=3).index)
    assert f"Set aside {len(left_out)} added labels" in caplog.text
    assert labels(responses()).loc[added, "label"].tolist() == [1, 0, 1]
    changed = responses()
    changed.loc[5, "response"] = "another"
    np.testing.assert_array_equal(labels(changed).loc[added, "label"], [0, np.nan, np.nan])
    hidden = labels(responses(), keep_labels=0)
    assert hidden["label"].dropna().index.tolist() == added


def test_a_label_that_was_removed_stays_removed(tmp_path):
    table = run(sums(20, labeled=0), responses=responses(), out=tmp_path)
    for label in (1.0, np.nan):
        write_table(table.assign(label=label), tmp_path / "scores.parquet")
        np.testing.assert_array_equal(run(sums(20, 0), responses=responses(), out=tmp_path)["label"], label)


def test_a_table_that_no_run_wrote_is_not_replaced(tmp_path):
    write_table(pd.DataFrame({"label": [1.0]}), tmp_path / "scores.parquet")
    with pytest.raises(InputError, match="would be lost"):
        run(sums(20), responses=responses(), out=tmp_path)


def test_real_responses(data_dir, tmp_path):
    task = load_task("gsm8k", data=data_dir / "tasks/gsm8k_test.jsonl")
    table = run(
        task, [], "agreement:175b_verification", tmp_path, responses=data_dir / "responses/gsm8k.jsonl.gz"
    )
    assert (table["label"] == table["recorded_correct"]).mean() >= 0.999
    assert table["label"].corr(table["judge_agreement"]) > 0.5


def test_an_added_label_outlasts_a_run_whose_grader_agrees(tmp_path):
    table = run(sums(20), responses=responses(), out=tmp_path, keep_labels=0)
    write_table(table.assign(label=[0.0] + [np.nan] * 39), tmp_path / "scores.parquet")
    for keep in (None, 0):
        table = run(sums(20), responses=responses(), out=tmp_path, keep_labels=keep)
    assert table["label"].dropna().tolist() == [0]


def test_the_record_of_draws_is_the_files_until_the_runs_table_is_drawn_from(tmp_path):
    def record(**columns):
        table = run(sums(20), responses=responses(**columns), out=tmp_path)
        return table, table[["label_prob", "draw_round"]].drop_duplicates().to_numpy().tolist()

    record(label_prob=0.25, draw_round=1)
    table, drawn_in_the_file = record(label_prob=0.5, draw_round=2)
    assert drawn_in_the_file == [[0.5, 2]]
    write_table(table.assign(label_prob=0.75, draw_round=3), tmp_path / "scores.parquet")
    for _ in range(2):
        assert record(label_prob=0.5, draw_round=2)[1] == [[0.75, 3]]


def test_a_models_labels_are_set_aside_together_when_labeled_responses_change(tmp_path, caplog):
    def rerun(rows):
        return run(sums(20, labeled=0), responses=rows, out=tmp_path)

    def labeled(table):
        return table.dropna(subset="label").groupby("model")["item"].agg(list).to_dict()

    def label(table, model, items):
        chosen = (table["model"] == model) & table["item"].isin(items)
        table = table.assign(label=table["label"].mask(chosen, 1), topic="sums")
        write_table(table, tmp_path / "scores.parquet")
        return table

    first, second = responses(), responses()
    second.loc[:9, "response"] = "another"
    label(label(rerun(first), "a", ["0", "15", "16"]), "b", ["0"])
    for _ in range(2):
        table = rerun(second)
        assert labeled(table) == {"b": ["0"]} and table["topic"].count() == 30
    assert "Set aside 3 added labels" in caplog.text and "includes 2 of unchanged" in caplog.text
    label(table, "a", ["1", "15"])
    assert labeled(rerun(second)) == {"a": ["1", "15"], "b": ["0"]}
    assert labeled(rerun(first)) == {"a": ["0", "15", "16"], "b": ["0"]}
    assert labeled(rerun(second)) == {"a": ["1", "15"], "b": ["0"]}


def test_a_column_named_position_is_kept(tmp_path):
    assert set(run(sums(20), responses=responses(position="left"), out=tmp_path)["position"]) == {"left"}
