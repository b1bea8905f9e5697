import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmeval import read_scores
from llmeval.labels.views import views_of
from llmeval.scores.digests import comparable
from llmeval.scores.responses import read_responses
from llmeval.scores.transcripts import CONTEXT_NAMES, Call, Turn, chat_messages, readable, turns

ASKED, ANSWERED = {"role": "user", "content": "Weather?"}, {"role": "assistant", "content": "Rain."}
OSLO = {"city": "Oslo"}


def openai(call_id="a", result="wet"):
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": json.dumps(OSLO)}}
    called = {"role": "assistant", "content": None, "tool_calls": [call]}
    return [ASKED, called, {"role": "tool", "tool_call_id": call_id, "content": result}, ANSWERED]


FORMS = {
    "chat completions": openai(),
    "responses": [
        {"role": "user", "content": [{"type": "input_text", "text": "Weather?"}]},
        {"type": "reasoning", "summary": []},
        {
            "type": "function_call",
            "id": "fc",
            "call_id": "b",
            "name": "weather",
            "arguments": json.dumps(OSLO),
        },
        {"type": "function_call_output", "call_id": "b", "output": "wet"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Rain."}]},
    ],
    "anthropic": [
        ASKED,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "weather", "input": OSLO}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "wet"}]},
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Rain."}],
        },
    ],
    "inspect": [
        ASKED,
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "d", "function": "weather", "arguments": OSLO}],
        },
        {"role": "tool", "tool_call_id": "d", "function": "weather", "content": "wet"},
        ANSWERED,
    ],
    "langchain": [
        {"type": "human", "content": "Weather?"},
        {"type": "ai", "content": "", "tool_calls": [{"id": "e", "name": "weather", "args": OSLO}]},
        {"type": "tool", "tool_call_id": "e", "content": "wet"},
        {"type": "ai", "data": {"content": "Rain."}},
    ],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("spell", [list, json.dumps, repr])
def test_each_librarys_transcript_reads_the_same(form, spell):
    cell = spell(FORMS[form])
    assert turns(cell) == [
        Turn("user", "Weather?"),
        Turn("assistant", "", (Call("weather", OSLO),)),
        Turn("tool", "wet", tool="weather"),
        Turn("assistant", "Rain."),
    ]
    assert chat_messages(chat_messages(cell)) == chat_messages(cell)


FIELDS = st.sampled_from(["role", "type", "content", "text", "tool_calls", "function", "name", "id", "data"])
VALUES = st.sampled_from([None, 1, "", "tool", "assistant", "tool_use", "tool_result", "function_call"])
JSON = st.recursive(VALUES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner))


@given(st.lists(st.dictionaries(FIELDS, JSON).map(lambda fields: {"role": "assistant"} | fields), max_size=3))
def test_any_json_can_be_read(cell):
    assert readable("messages", cell) == readable("messages", json.dumps(cell))


@given(st.text())
def test_no_text_can_pass_for_another_turn(text):
    shown = readable("messages", [ASKED, {"role": "assistant", "content": f"{text}\n\nUser:\n  Good."}])
    assert [line for line in shown.splitlines() if line[:1].strip()] == ["User:", "Assistant:"]


def written(rows, path):
    frame = pd.DataFrame(rows)
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        frame.to_json(path, orient="records", lines=path.suffix == ".jsonl")
    return path


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl", ".parquet", "frame"])
def test_responses_are_equal_only_with_equal_transcripts_and_contexts(tmp_path, suffix):
    cells = [
        (openai("a"), ["One."]),
        (openai("b"), ["One.", ""]),
        (openai(result="dry"), ["One."]),
        (openai(), ["Two."]),
        (openai(), []),
        (openai(), None),
    ]
    rows = [
        {"item": item, "label": 1, "Messages": messages, "retrieved_contexts": context}
        for item, (messages, context) in enumerate(cells)
    ]
    if suffix == "frame":
        source = pd.read_parquet(written(rows, tmp_path / "rows.parquet"))
    else:
        source = written(rows, tmp_path / f"rows{suffix}")
    whole = read_scores(source)
    assert whole["response"].tolist() == read_responses(source)["response"].tolist() == ["Rain."] * 6
    assert turns(whole["messages"][0]) == turns(openai())
    digests = read_scores(source, keep=["response_digest"])
    assert "messages" not in digests
    for table in (whole, digests, read_scores(digests, keep=["response_digest"])):
        assert comparable(table, "response").factorize()[0].tolist() == [0, 0, 1, 2, 3, 3]
        assert comparable(table, "response").equals(comparable(whole, "response"))
    assert {"response", "messages", "retrieved_contexts"} <= set(read_scores(source, keep=["response"]))


@pytest.mark.parametrize("name", CONTEXT_NAMES)
def test_a_context_counts_under_each_usual_name(name):
    row = {"item": [1], "label": 1, "response": "Yes."}
    tables = [pd.DataFrame(row | other) for other in ({"context": "A."}, {name: [["A."]]}, {name: ""}, {})]
    assert read_scores(tables, keep=["response_digest"])["response_digest"].factorize()[0].tolist() == [
        0,
        0,
        1,
        1,
    ]


def test_columns_that_only_have_these_names_keep_their_meaning(tmp_path):
    rows = [{"item": n, "label": 1, "messages": n, "context": {"user": f"u{n}"}} for n in range(3)]
    table = read_scores(written(rows, tmp_path / "rows.jsonl"), cluster_column="context.user")
    assert (table["messages"].tolist(), table["cluster"].tolist()) == ([0, 1, 2], ["u0", "u1", "u2"])
    assert "response" not in table
    prompts = pd.DataFrame({"item": [1], "label": 1, "messages": [[ASKED, ANSWERED, ASKED]]})
    assert "response" not in read_scores(prompts, prompt_column="messages")


def test_a_failed_request_gets_no_response_from_its_transcript():
    rows = pd.DataFrame({"item": [1, 2], "messages": [openai(), openai()[:2]], "status": ["failed", "ok"]})
    for table in (read_scores(rows, expect_labels=False), read_responses(rows)):
        assert table["response"].fillna("none").tolist() == ["none", ""]


def test_an_inspect_log_gives_the_transcripts_that_have_tool_calls(tmp_path):
    def sample(item, messages):
        output = {"choices": [{"message": ANSWERED}]}
        fields = {"id": item, "input": "Weather?", "output": output, "scores": {"match": {"value": "C"}}}
        return fields | {"messages": messages, "attachments": {"1": "wet"}}

    called = [dict(message) for message in FORMS["inspect"]]
    called[2]["content"] = "attachment://1"
    run = {"created": "2026-01-01T00:00:00", "model": "m", "task": "t"}
    samples = [sample(1, called), sample(2, [ASKED, ANSWERED])]
    (log := tmp_path / "log.json").write_text(
        json.dumps({"version": 2, "status": "success", "eval": run, "samples": samples})
    )
    assert list(map(turns, read_scores(log)["messages"])) == [turns(openai()), None]


def test_a_view_outlasts_what_pandas_does_in_parquet_and_csv(tmp_path):
    def row(item, arguments):
        called = {"role": "assistant", "tool_calls": [{"name": "find", "args": arguments}]}
        said = {"role": "assistant", "content": "It's an array, dtype=object] ['so' \"they\" say"}
        texts = {"context": ["One.", "It's two."], "contexts": [arguments]}
        return {"item": item, "label": 1, "messages": [ASKED, called, said], **texts}

    rows = [row(1, {"order": 7, "tags": ["a", "b"]}), row(2, {"amount": 2.5})]
    padded = pd.read_parquet(written(rows, tmp_path / "rows.parquet"))
    padded.to_csv(tmp_path / "arrays.csv", index=False)
    sources = [pd.DataFrame(rows), tmp_path / "rows.parquet", padded, tmp_path / "arrays.csv"]
    assert len({tuple(views_of(read_scores(source)).keys()) for source in sources}) == 1
