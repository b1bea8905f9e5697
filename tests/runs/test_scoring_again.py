"""Scoring an earlier run again, and other ways in which a run could be credited with what it did not do."""

import asyncio
import json
import sys

import pandas as pd
import pytest

from llmeval import InputError, Model, gate, read_scores, run
from llmeval.judges.scorers import tool_calls
from llmeval.runs.earlier_turns import without_earlier_turns
from tests.runs.test_row_functions import call


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def task(count=2, **columns):
    rows = [{"id": f"q{at}", "question": f"Q{at}?"} for at in range(count)]
    rows = [row | {name: cells[at] for name, cells in columns.items()} for at, row in enumerate(rows)]
    with open("task.jsonl", "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return "task.jsonl"


def says(messages):
    return "yes"


def test_functions_get_the_same_values_again():
    values = ["1000", 7, 7.0, True, "true", "[1]", [1], {"a": None}, " padded\n", "", None]
    seen = []

    def agent(messages, mixed):
        return {"response": "", "own": mixed, "okay": True, "steps": 2, "context": {"page": 1}}

    def peek(id, mixed, same, reference, own, okay, steps, context, tokens):
        seen.append(repr((id, mixed, same, reference, own, okay, steps, context, tokens)))
        return 1

    count = len(values)
    questions = task(count, mixed=values, same=[f"q{at}" for at in range(count)], reference=[["a"]] * count)
    run(questions, agent, scorers=peek, out="first")
    first = sorted(seen)
    for source, out in (("first", "second"), ("second", "third"), (read_scores("first"), "fourth")):
        seen.clear()
        run(responses=source, scorers=peek, out=out)
        assert sorted(seen) == first


def test_only_a_file_without_types_is_parsed():
    rows = pd.DataFrame({"prompt": ["a"], "response": ["b"], "want": ["[1]"]})
    rows.to_csv("rows.csv", index=False)
    scorers = [lambda want: isinstance(want, list)]
    assert run(responses=rows, scorers=scorers, out="a")["lambda"].tolist() == [0]
    assert run(responses="rows.csv", scorers=scorers, out="b")["lambda"].tolist() == [1]


def test_a_scorer_replaces_all_its_columns():
    def checks(response):
        return {"valid": 1, "safe": 1} if is_first else {"valid": 0}

    is_first = True
    run(task(), says, scorers=[checks], out="a")
    is_first = False
    run(responses="a", scorers=["regex:y"], out="b")
    table = run(responses="b", scorers=[checks], out="c")
    assert not {"safe", "safe_version"} & set(table)
    assert table[["valid", "regex"]].to_numpy().tolist() == [[0, 1]] * 2


def test_a_baseline_from_the_history_is_scored_again():
    def right(response, want):
        return want is True and response == "yes"

    questions = task(30, want=[True] * 30)
    old = Model("old", function=lambda messages: "no")
    earlier = run(questions, old, grader=right, out="old")
    first = run(questions, says, grader=right, history="old", baseline="old", until="verdict", out="new")
    again = run(responses="new", grader=right, scorers=[lambda want: want is True], out="again")
    assert again["label"].tolist() == first["label"].tolist()
    assert again["lambda"].all()
    assert gate("again", "old", "says", [{"must_be": "better"}]).verdict == "pass"
    run(
        questions, says, grader=right, history=earlier[["item", "model", "label"]], baseline="old", out="bare"
    )
    with pytest.raises(InputError, match="has a label and no response"):
        run(responses="bare", grader=right, out="refused")


USER, RETRY = ({"role": "user", "content": text} for text in ("Refund it.", "Try again."))
STEPS = [call("refund"), {"role": "tool", "tool_call_id": "1", "content": "error"}]
SYSTEM, DONE = {"role": "system", "content": "Be kind."}, {"role": "assistant", "content": "Done."}


@pytest.mark.parametrize("chat", [[USER, *STEPS, RETRY], [USER, *STEPS], [USER, *STEPS, USER]])
def test_calls_of_the_items_own_chat_do_not_count(chat):
    functions = {
        "idle": lambda messages: [SYSTEM, *messages, DONE],
        "busy": lambda messages: [*messages, *STEPS, DONE],
        "only_new": lambda messages: [*STEPS, DONE],
    }
    models = [Model(name, function=function) for name, function in functions.items()]
    questions = task(1, question=[chat], expected_calls=[["refund"]])
    assert run(questions, models, grader="tool_calls:exact", out="a")["label"].tolist() == [0, 1, 1]
    assert run(questions, responses="a", grader="tool_calls:exact", out="b")["label"].tolist() == [0, 1, 1]
    logged = pd.DataFrame({"item": ["q0"], "messages": [[*chat, DONE]]})
    assert run(questions, responses=logged, grader="tool_calls", out="c")["label"].tolist() == [0]


def test_an_agent_may_shorten_the_chat_or_reword_the_question():
    asked, reworded = [USER, *STEPS, RETRY], {"role": "user", "content": "Please try again."}
    assert without_earlier_turns([*STEPS, RETRY, DONE], asked) == [RETRY, DONE]
    assert without_earlier_turns([USER, *STEPS, reworded, DONE], asked) == [reworded, DONE]


def test_expected_arguments_are_never_ignored():
    made = [call("refund", order=7)]
    with pytest.raises(ValueError, match="'params'"):
        tool_calls(made, [{"name": "refund", "params": {"order": 8}}])
    assert not tool_calls(made, [{"name": "refund", "arguments": {"order": None}}])
    expected = [[{"name": "refund", "arguments": {name: 7}}] for name in ("order", "user")]
    pd.DataFrame({"question": ["a", "b"], "expected_calls": expected}).to_parquet("task.parquet")
    table = run(
        "task.parquet", lambda messages: [call("refund", order=7, user=8)], grader="tool_calls", out="a"
    )
    assert table["label"].tolist() == [1, 0]
    assert run(responses="a", grader="tool_calls", out="b")["label"].tolist() == [1, 0]


async def exits():
    sys.exit(0)


async def exits_in_a_task(messages):
    await asyncio.gather(exits())


async def cancelled(messages):
    raise asyncio.CancelledError


@pytest.mark.parametrize("broken", [lambda messages: sys.exit(0), exits_in_a_task, cancelled])
def test_an_exit_is_a_failure_and_no_gate_passes_on_the_earlier_table(broken, cli):
    assert (
        run(task(), says, scorers=[broken], out="a").filter(like="skipped_").to_numpy().tolist() == [[1]] * 2
    )
    with pytest.raises(InputError, match=r"Every request .*(SystemExit|CancelledError)"):
        run(task(), broken, out="a")
    checks = [{"metric": "tokens", "at_most": 9}]
    with pytest.raises(InputError, match="has not finished"):
        gate(["a"], None, None, checks)
    for command in ("gate a", "compare a --gate --baseline says"):
        assert "has not finished" in cli(*command.split()).err
    assert gate("a/scores.parquet", None, None, checks).candidate == "says"
    run(task(), says, out="a")
    assert gate("a", None, None, checks).candidate == "says"


def test_a_measure_that_is_left_out_counts_at_its_worst():
    def agent(messages, has):
        return {"response": ""} | ({"verified": True, "cost": 0.1} if has else {})

    run(task(100, has=[True, False] * 50), agent, out="a")
    run(responses="a", out="b")
    for folder in "ab":
        assert gate(folder, None, None, [{"metric": "verified", "at_least": 0.9}]).verdict == "undecided"
        assert "50 values missing" in str(gate(folder, None, None, [{"metric": "cost", "at_most": 1}]))


def test_ids_that_a_table_reads_as_one_are_refused():
    with pytest.raises(InputError, match=r"'1' and '1\.0'"):
        run(task(id=["1", "1.0"]), says, out="a")


def test_no_start_of_a_key_is_kept(monkeypatch):
    monkeypatch.setenv("MY_KEY", key := "zq9-abc123secretvalue")
    run(task(), says, [lambda response: "y" * 50 + key], out="a")
    with open("a/run.json") as file:
        assert "zq9" not in file.read()


def test_a_column_in_place_of_a_default_is_noted(caplog):
    run(task(style=["a", "b"]), lambda chat, style="formal", size=1: style, out="a")
    assert caplog.text.count("gets style from the column") == 1
