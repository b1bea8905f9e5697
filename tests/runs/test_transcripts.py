"""Tool calls and contexts, from endpoints, functions, tasks and files."""

import json
import sqlite3

import pandas as pd
import pytest

from llmeval import Model, load_judge, load_task, run
from tests.runs.fixtures import sums
from tests.runs.mock_server import completion

KEY = "sk-0123456789abcdefghij"
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


def calls(arguments="{}"):
    return [{"id": "c1", "type": "function", "function": {"name": "add", "arguments": arguments}}]


def test_a_tool_call_is_stored_whole_and_is_no_wrong_answer(serve, tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("OWN_KEY", KEY)
    server = serve(lambda body: completion(None, "tool_calls", tool_calls=calls(json.dumps({"a": KEY}))))
    model = Model("m", server.url, api_key_env="OWN_KEY", tools=TOOLS)
    for grader in (None, "contains"):
        table = run(sums(2), model, out=tmp_path, grader=grader, scorers=lambda messages: len(messages))
        assert table["label"].isna().all() and table["skipped_label"].all()
    assert [body["tools"] for body in server.bodies] == [TOOLS] * 2
    assert json.loads(table["messages"][0])[0]["tool_calls"] == calls('{"a": "[hidden]"}')
    assert table["response"][0] == "" and "the reply is a tool call" in caplog.text
    assert run(sums(2), model, out=tmp_path, grader=lambda messages: 1)["label"].tolist() == [1, 1]


def test_keys_in_what_a_function_returns_are_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("OWN_KEY", KEY)
    messages = [{"role": "assistant", "content": KEY, "tool_calls": calls(KEY)}]
    returned = {"messages": messages, "context": [KEY], "trace": {KEY: KEY}}
    table = run(sums(1), lambda _: returned, out=tmp_path, scorers=lambda response: {}[KEY])
    assert KEY not in table.to_json()
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_the_second_format_keeps_its_replies_but_those_that_may_have_lost_a_call(serve, tmp_path):
    server = serve()
    models = [Model("plain", server.url), Model("agent", server.url, extra_body={"tools": TOOLS})]
    first = run(sums(2), models, out=tmp_path)
    connection = sqlite3.connect(tmp_path / "run.sqlite")
    connection.executescript("ALTER TABLE replies DROP COLUMN extras; PRAGMA user_version = 2;")
    connection.close()
    for _ in range(2):
        assert run(sums(2), models, out=tmp_path)["response"].equals(first["response"])
    assert [body["model"] for body in server.bodies[4:]] == ["agent"] * 2


def test_a_chat_with_tools_is_sent_as_it_is_and_shown(serve, tmp_path):
    chat = [
        {"role": "user", "content": "Add 2 and 3."},
        {"role": "assistant", "content": None, "tool_calls": calls('{"a": 2}')},
        {"role": "tool", "tool_call_id": "c1", "content": "5"},
    ]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": chat}))
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    (tmp_path / "task.toml").write_text(
        'source.path = "chats.jsonl"\ncolumns.question = "messages"\nprompt.tools = "tools.json"'
    )
    server = serve(lambda body: completion("Verdict: yes"))
    model = Model("m", server.url)
    table = run(tmp_path / "task.toml", model, load_judge("correctness", model), tmp_path / "run")
    asked, judged = server.bodies
    assert (asked["messages"], asked["tools"]) == (chat, TOOLS) and "tools" not in judged
    assert "Assistant calls add" in table["prompt"][0] and "Result of add" in judged["messages"][0]["content"]
    pd.DataFrame({"messages": [chat], "tools": [TOOLS]}).to_parquet(tmp_path / "chats.parquet")
    task = load_task(tmp_path / "chats.parquet")
    assert (task.messages(task.items[0]), list(task.items[0].tools)) == (chat, TOOLS)


def test_a_worked_example_in_a_returned_transcript_is_not_the_response(tmp_path):
    chat = [{"role": role, "content": "7"} for role in ("user", "assistant", "user")]
    (tmp_path / "q.jsonl").write_text(json.dumps({"question": chat, "reference": "7"}))

    def agent(messages):
        return [*messages, {"role": "assistant", "tool_calls": calls()}]

    table = run(tmp_path / "q.jsonl", agent, out=tmp_path / "run", grader="number")
    assert table["response"][0] == "" and table["skipped_label"][0]


def test_a_file_with_only_transcripts(tmp_path):
    def chat(opening):
        return [{"role": "user", "content": opening}, {"role": "assistant", "tool_calls": calls()}]

    rows = pd.DataFrame({"messages": map(chat, "aab"), "expected_calls": ['["add"]', '["add"]', "[]"]})
    table = run(responses=rows, scorers="tool_calls", out=tmp_path)
    assert table[["sample", "tool_calls"]].to_numpy().tolist() == [[0, 1], [1, 1], [0, 0]]
    assert not {"prompt", "question_hash"} & set(table.columns)


def test_real_transcripts_are_scored_as_they_are(data_dir, tmp_path):
    table = run(
        responses=data_dir / "agents/tau_airline.jsonl.gz", scorers="tool_calls", out=tmp_path, limit=10
    )
    assert table["tool_calls"].notna().all() and set(table["tool_calls"]) == {0, 1}


def test_an_empty_context_is_not_replaced_by_the_tasks(tmp_path):
    pd.DataFrame({"question": ["Why?"], "retrieved_contexts": ["Gold."]}).to_csv(
        tmp_path / "q.csv", index=False
    )
    judge = load_judge("grounded", lambda messages: "yes" if "Gold." in messages[0]["content"] else "no")
    models = [
        Model("plain", function=lambda _: "So."),
        Model("broken", function=lambda _: {"response": "So.", "context": []}),
    ]
    table = run(tmp_path / "q.csv", models, judge, tmp_path / "run")
    assert table[["context", "judge_grounded"]].to_numpy().tolist() == [["Gold.", 1], ["[]", 0]]
    assert "retrieved_contexts" not in table


@pytest.mark.parametrize("before", [{}, {"context": "Oslo"}])
def test_labels_are_set_aside_when_only_the_context_changes(tmp_path, before):
    def go(more):
        return run(sums(2, labeled=0), lambda _: {"response": "7", **more}, out=tmp_path)

    go(before).assign(label=1.0).to_parquet(tmp_path / "scores.parquet")
    assert go({"context": "Rome"})["label"].isna().all()
    assert go(before)["label"].tolist() == [1, 1]


@pytest.mark.parametrize(("contexts", "is_battle"), [("aa", True), ("ab", False)])
def test_responses_with_different_contexts_are_no_battle(tmp_path, contexts, is_battle):
    (tmp_path / "j.toml").write_text(
        'kind = "pairwise"\nprompt = "{context} {response_a} {response_b}"\nverdicts = {A = 1, B = 0}'
    )
    judge = load_judge(tmp_path / "j.toml", lambda chat: "A" if "For A:\n  b" in chat[0]["content"] else "B")
    rows = pd.DataFrame({"prompt": "?", "model": ["old", "new"], "response": "7", "context": list(contexts)})
    table = run(responses=rows, judges=judge, out=tmp_path / "run")
    assert ("opponent" in table) == is_battle
    assert table["judge_j"].tolist() == ([0.5] if is_battle else [0, 1])


def test_a_judges_version_follows_its_prompt_and_model_and_not_its_address(serve, tmp_path):
    one, other = (serve(lambda body: completion("Verdict: yes")) for _ in range(2))

    def version(name, model):
        return run(sums(1), lambda _: "7", load_judge(name, model, "j"), tmp_path)["judge_j_version"][0]

    same = {
        version("correctness", Model("big", server.url, alias=server.url[-8:])) for server in (one, other)
    }
    changed = [("grounded", Model("big", one.url)), ("correctness", Model("small", one.url))]
    changed.append(("correctness", Model("big", one.url, temperature=0.5)))
    assert len(same) == 1 and len(same | {version(*judge) for judge in changed}) == 4
