"""Agents as functions, and functions of a row as the grader, scorers and judges."""

import json
from functools import partial

import pandas as pd
import pytest

from llmeval import InputError, Model, gate, load_judge, load_task, read_scores, run
from llmeval.judges.fingerprint import function_version
from tests.runs.fixtures import sums


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": function}]}


@pytest.fixture
def questions(tmp_path):
    rows = {
        "question": ["Where is order 7?", "Refund order 8.", "Hello?"],
        "answer": ["In Oslo", "Refunded", "Hello"],
        "Expected tool": ["track", "refund", ""],
        "expected_calls": ['[{"name": "track", "arguments": {"order": 7}}]', '["refund"]', "[]"],
        "order": ["7", "8", ""],
        "zip": ["0150", "0151", "0152"],
    }
    pd.DataFrame(rows).to_csv(tmp_path / "questions.csv", index=False)
    return tmp_path / "questions.csv"


def agent(messages, order):
    messages += [call("track", order=order), {"role": "tool", "tool_call_id": "1", "content": "Oslo"}]
    messages.append({"role": "assistant", "content": "It is in Oslo."})
    return {"messages": messages, "retrieved_contexts": ["Oslo"], "cost": 0.002, "steps": 2, "route": ["a"]}


def test_from_a_file_of_questions_to_every_kind_of_score(questions, tmp_path):
    def right_tool(messages, expected_tool):
        return messages[1]["tool_calls"][0]["function"]["name"] == expected_tool

    async def thrifty(cost, steps, /):
        return {"cheap": cost < 0.01, "twice": 2 * steps}

    def cites(response, context):
        return context[0] in response

    prompts = []
    grounded = load_judge("grounded", lambda messages: prompts.append(messages[0]["content"]) or "yes")
    scorers, judges = (
        [right_tool, thrifty, "tool_calls", "regex:Oslo", "regex:Rome"],
        [cites, "contains", grounded],
    )
    table = run(questions, agent, judges, tmp_path / "run", grader="contains", scorers=scorers)
    expected = {
        "label": [1, 0, 0],
        "right_tool": [1, 0, 0],
        "tool_calls": [1, 0, 0],
        "judge_contains": [1, 0, 0],
    }
    expected |= {name: [1] * 3 for name in ("cheap", "regex", "judge_cites", "judge_grounded")}
    expected |= {"regex_2": [0] * 3, "twice": [4] * 3, "steps": [2] * 3, "cost": [0.002] * 3}
    expected |= {"response": ["It is in Oslo."] * 3, "context": ['["Oslo"]'] * 3, "route": ['["a"]'] * 3}
    assert table[list(expected)].to_dict("list") == expected
    assert json.loads(table["messages"][1])[1]["tool_calls"][0]["function"]["arguments"] == '{"order": 8}'
    assert all("<context>\nOslo\n</context>" in text and "Assistant calls track" in text for text in prompts)
    assert table["regex_version"][0] != table["regex_2_version"][0]


def test_cells_have_their_types_and_no_call_harms_another(tmp_path):
    rows = [{"question": "A?", "reference": ["x"], "ids": [1, 2], "n": 3, "code": "7"}]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    seen = []

    def model(messages, ids, **rest):
        seen.append((len(messages), messages[0]["content"], list(ids), rest))
        messages[0]["content"] = ""
        messages.append(ids.pop())
        return "x"

    def scorer(ids, reference, messages):
        seen.append((list(ids), reference, [turn["content"] for turn in messages]))
        return ids.pop()

    run(tmp_path / "q.jsonl", model, out=tmp_path / "run", samples=2, scorers=scorer)
    assert seen == [(1, "A?", [1, 2], {"n": 3, "code": "7"})] * 2 + [([1, 2], ["x"], ["A?", "x"])] * 2


def test_a_models_function_gets_the_reference_only_by_name(questions, tmp_path):
    def unasked(messages, **columns):
        return json.dumps(columns)

    def named(messages, reference, model="own"):
        return reference + model

    table = run(questions, [unasked, named], out=tmp_path / "run")
    assert table["response"].tolist()[:2] == ['{"order": 7, "zip": "0150"}', "In Osloown"]


def test_the_columns_that_a_function_takes_are_part_of_its_request(questions, tmp_path):
    asked = []
    model = Model("m", function=lambda messages, order: asked.append(order) or "ok", version="1")
    for old, new in (("", ""), ("0150", "0999"), (",8,", ",9,")):
        questions.write_text(questions.read_text().replace(old, new))
        run(questions, model, out=tmp_path / "run")
    assert (len(asked), asked[-1]) == (4, 9)


def test_a_model_cannot_overwrite_what_it_is_scored_by(questions, tmp_path):
    def model(messages):
        return {"response": "?", "label": 1, "order": 0, "tokens": 50, "latency": 2.5}

    table = run(questions, model, out=tmp_path / "run", limit=1, grader=lambda order: order == 0)
    cells = table.iloc[0][["label", "model_label", "model_order", "tokens", "latency"]]
    assert cells.tolist() == [0, 1, 0, 50, 2.5]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scorers": lambda expected_tol: 1}, "Write expected_tool"),
        ({"grader": lambda respone: 1}, "Write response"),
        ({"judges": lambda question, contxt: 1}, "Write context"),
        ({"judges": lambda response, label: 1}, "never sees the label"),
        ({"scorers": "regex"}, "takes 'pattern'"),
        ({"scorers": "contain"}, "no scorer 'contain'"),
        ({"scorers": load_judge(lambda: 1, name="cost")}, "named like another column"),
        ({"models": lambda messages, customer: ""}, "takes 'customer'"),
    ],
)
def test_a_wrong_name_is_refused_before_any_call(questions, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        run(questions, out=tmp_path / "run", **{"models": agent, **options})
    assert not (tmp_path / "run").exists()


def test_a_value_that_the_model_does_not_return_stops_the_run_at_once(tmp_path):
    asked = []
    with pytest.raises(InputError, match="takes 'steps'"):
        run(sums(200), lambda messages: asked.append(1) or "7", out=tmp_path, scorers=lambda steps: steps)
    assert len(asked) < 20


def test_judges_see_no_label_and_no_reference_that_only_some_rows_have(tmp_path):
    rows = pd.DataFrame({"prompt": ["a", "b"], "response": "c", "label": [1, None], "reference": ["c", None]})
    seen = set()
    run(responses=rows.assign(topic="t"), judges=lambda **row: seen.update(row), out=tmp_path)
    assert "topic" in seen and not seen & {"label", "reference", "references"}
    with pytest.raises(InputError, match="treat all rows alike"):
        run(responses=rows, judges="contains", out=tmp_path)


@pytest.mark.parametrize(
    "judge",
    [
        lambda q, r: (q, r) == ("What is 0 + 7?", "It is 7."),
        lambda prompt, answer, model="own": (answer, model) == ("It is 7.", "own"),
        lambda *texts: texts[1] == "It is 7.",
        lambda answer, reference: answer == reference,
        partial(lambda response, reference: reference == "bound", reference="bound"),
    ],
)
def test_a_judge_takes_two_texts_by_position_or_cells_by_name(tmp_path, judge):
    assert run(sums(1), lambda _: "It is 7.", judge, tmp_path)["judge_lambda"].tolist() == [1]


def test_an_exception_is_reported_and_counts_at_its_worst(tmp_path, caplog):
    def fragile(response, item):
        if response == "new" and int(item) % 4 == 1:
            return next(iter([]))
        return "unsure" if response == "new" and item == "2" else True

    models = [Model(name, function=lambda _, name=name: name) for name in ("old", "new")]
    table = run(sums(80, labeled=0), models, fragile, tmp_path, grader=fragile, scorers=fragile)
    for role in ("Grader", "Scorer", "Judge"):
        (note,) = [text for text in caplog.messages if text.startswith(f"{role} fragile: 21 of 160 rows")]
        assert note.endswith("item 1 of new: StopIteration")
    assert table[["skipped_label", "skipped_fragile"]].sum().tolist() == [21, 21]
    assert "no answer" not in caplog.text
    table = table.drop(columns="judge_fragile")
    checks = [{"metric": "label", "margin": 0.2}]
    assert gate(table, "old", "new", checks).verdict == "undecided"
    assert gate(table[table["label"].notna()], "old", "new", checks, failures="ignore").verdict == "pass"


def test_an_edited_grader_is_used_and_peoples_labels_stay(tmp_path):
    def go(grader):
        model = Model("m", function=lambda _: "7", version="1")
        return run(
            sums(3, labeled=0), model, out=tmp_path, grader=grader, scorers=load_judge(grader, name="own")
        )

    first = go(lambda response: 1)
    first.assign(label=[0.0, 1, 1]).to_parquet(tmp_path / "scores.parquet")
    second = go(lambda response: 0.5)
    assert (second["label"].tolist(), second["own"].tolist()) == ([0, 0.5, 0.5], [0.5] * 3)
    assert first["label_version"][1] != second["label_version"][1]
    again = run(responses=first, out=tmp_path / "again", grader=lambda response: 1 / 0)
    assert again["label"].isna().all() and again["skipped_label"].all()


def test_a_version_ignores_what_differs_between_machines():
    def scorer(response, limit, url, api_key):
        return len(response) < limit

    def version(limit, port):
        return function_version(partial(scorer, limit=limit, url=f"http://a:{port}", api_key=str(port)), None)

    assert version(1, 80) == version(1, 81) != version(2, 80)
    assert function_version(len, None) is None
    one = function_version(lambda response: 1, None)
    other = function_version(lambda response: 1, None)  # Another line, and the same code.
    assert one == other is not None


def test_until_stops_by_a_graders_function(tmp_path):
    models = [Model(name, function=lambda _, name=name: name) for name in ("old", "new")]
    options = {"until": "verdict", "baseline": "old"}
    table = run(
        sums(200, labeled=0), models, out=tmp_path, grader=lambda response: response == "new", **options
    )
    assert json.loads((tmp_path / "run.json").read_text())["stopping"]["verdict"] == "better"
    assert len(table) < 200
    with pytest.raises(InputError, match="from 0 to 1"):
        run(sums(20), models, out=tmp_path / "wide", grader=lambda response: 5, **options)


def test_a_baseline_from_history_brings_its_scores_and_must_have_the_same_grader(questions, tmp_path):
    task, scored = load_task(questions), {"scorers": "tool_calls", "grader": "contains"}
    run(task, Model("old", function=agent), out=tmp_path / "old", **scored)
    earlier = {"history": tmp_path / "old", "baseline": "old", "out": tmp_path / "new"}
    table = run(task, agent, **earlier, **scored)
    assert table[["messages", "context", "tool_calls", "tool_calls_version", "steps"]].notna().all(axis=None)
    with pytest.raises(InputError, match="another grader"):
        run(task, agent, grader="regex:Oslo", **earlier)


def test_a_runs_table_is_scored_again_with_the_same_cells(tmp_path):
    (tmp_path / "q.jsonl").write_text(
        json.dumps({"question": "A?", "reference": ["x", "y"], "n": 3, "ids": [1]})
    )
    seen = []
    options = {"grader": "contains", "scorers": lambda reference, n, ids: seen.append((reference, n, ids))}
    first = run(tmp_path / "q.jsonl", lambda _: "y", out=tmp_path / "a", **options)
    for task in (None, tmp_path / "q.jsonl"):
        assert run(task, responses=tmp_path / "a", out=tmp_path / "b", **options)["label"].tolist() == [1]
    assert seen == [(["x", "y"], 3, [1])] * 3
    judged = run(responses=tmp_path / "a", judges="contains", out=tmp_path / "c")
    assert judged["label_version"].equals(first["label_version"])


def test_a_context_that_no_function_returns_is_noted(tmp_path, caplog):
    run(sums(1), lambda _: "7", lambda response, context: bool(context), tmp_path)
    assert "No response has a context" in caplog.text


def test_a_scorers_few_exceptions_count_at_their_worst(tmp_path):
    def rare(response, item):
        return 1 / 0 if response == "new" and int(item) % 25 == 0 else int(item) % 5 > 0

    models = [Model(name, function=lambda _, name=name: name) for name in ("old", "new")]
    table = run(sums(100), models, out=tmp_path, scorers=rare)
    for source, metric in (
        (table, "rare"),
        (tmp_path, "rare"),
        (read_scores(tmp_path, label_column="rare"), "label"),
    ):
        assert "4 values missing" in str(gate(source, "old", "new", [{"metric": metric, "margin": 0.06}]))
