"""What `diff` and the report show of transcripts and contexts."""

import json

import pandas as pd
import pytest

import llmeval
from llmeval.analysis.excerpts import parting
from llmeval.cli.main import main

POLICY = "Follow the policy. " * 200


def chat(*calls, greeting="Hello."):
    messages = [{"role": "system", "content": POLICY}, {"role": "user", "content": greeting}]
    for name, arguments in calls:
        call = {"id": str(len(messages)), "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "ok"}]
    return [*messages, {"role": "assistant", "content": "Done."}]


def pair(old, new, items=3):
    sides = ({"model": "old"} | old, {"model": "new"} | new)
    return pd.DataFrame([{"item": item} | side for side in sides for item in range(items)])


def printed(table, tmp_path, capsys, *options):
    table.to_json(path := tmp_path / "table.jsonl", orient="records", lines=True)
    with pytest.raises(SystemExit) as stop:
        main(["diff", str(path), *options])
    assert not stop.value.code
    return capsys.readouterr().out


@pytest.mark.parametrize("labels", [(None, None), (1, 1), (1, 0)])
@pytest.mark.parametrize("empty", [[], "", None])
def test_a_broken_retrieval_is_listed_and_named(labels, empty, tmp_path, capsys):
    same = {"response": "Oslo.", "judge_grounded_version": "v1a2b3"}
    table = pair(
        same | {"label": labels[0], "contexts": ["It is Oslo.", "Norway."], "judge_grounded": 1},
        same | {"label": labels[1], "contexts": empty, "judge_grounded": 0},
    )
    found = llmeval.diff(table)
    assert found["differs_in"].tolist() == ["contexts"] * 3
    assert set(found["change"]) == {"worse" if labels == (1, 0) else "changed"}
    text = printed(table, tmp_path, capsys)
    assert "On 3 items the response is the same, and 'contexts' differs. For new it is empty on 3" in text
    assert "contexts: (empty)" in text and "[2] Norway." in text and "v1a2b3" not in text


def test_equal_texts_are_listed_only_if_a_judge_clearly_tells_them_apart():
    table = pair({"response": "a", "messages": chat()}, {"response": "a", "messages": json.dumps(chat())})
    found = llmeval.diff(table.assign(label=None, judge=[1, 1, 0.2, 0.9, 0, 0.1]))
    assert found[["item", "differs_in"]].values.tolist() == [["1", ""]]


@pytest.mark.parametrize("column", ["right_tool", "judge_tool"])
def test_any_column_can_say_what_is_worse(column, tmp_path, capsys):
    table = pair({"label": 1}, {"label": 1}).assign(**{column: [1, 1, 0, 1, 0, 1]})
    found = llmeval.diff(table, label_column=column)
    assert found[["item", "change"]].values.tolist() == [["1", "worse"], ["2", "better"]]
    text = printed(table, tmp_path, capsys, "--label-column", column)
    assert f"new: {column} 0" in text
    assert ("opinion" in text) == (column == "judge_tool")


def test_a_change_of_judge_is_no_change_of_the_model(caplog):
    same = {"response": "a", "label": None}
    table = pair(same | {"judge_x": 1, "judge_x_version": "a"}, same | {"judge_x": 0, "judge_x_version": "b"})
    assert llmeval.diff(table).empty and "Left out judge_x" in caplog.text
    assert not llmeval.diff(table.assign(response=[*"abcdef"]))["predicted"].any()
    with pytest.raises(llmeval.InputError, match="different versions of the judge"):
        llmeval.diff(table, label_column="judge_x")


def test_transcripts_are_quoted_where_they_part(tmp_path, capsys):
    old, new = chat(("find", {"id": 1}), ("refund", {"sum": 5})), chat(("find", {"id": 1}), ("cancel", {}))
    table = pair({"messages": old, "label": 1}, {"messages": new, "label": 0}, items=12)
    llmeval.write_report(table, tmp_path / "report.md")
    for text in (printed(table, tmp_path, capsys), (tmp_path / "report.md").read_text()):
        assert "policy" not in text
        for part in ("at step 5", "find, refund", "find, cancel", 'Assistant calls refund: {"sum": 5}'):
            assert part in text


def test_the_first_call_that_differs_is_quoted_too_from_where_it_departs():
    old, new = (chat(("book", {"note": POLICY, "seat": seat}), greeting=seat) for seat in ("1A", "9F"))
    own = dict(parting({"messages": old}, {"messages": new}).candidate)
    assert own["step 2"] == "User: 9F"
    call = own["call 1, the first that differs"]
    assert call.endswith('"seat": "9F"}') and len(call) < 200


def test_each_side_of_a_battle_keeps_its_transcript():
    battle = {"item": 1, "model": "new", "opponent": "old", "label": 0, "context": "Both."}
    texts = {"response": "n", "opponent_response": "o", "messages": "[1]", "opponent_messages": "[2]"}
    [row] = llmeval.diff(pd.DataFrame([battle | texts]), "old", "new").to_dict("records")
    assert (row["baseline_messages"], row["candidate_messages"], row["baseline_context"]) == (
        "[2]",
        "[1]",
        "Both.",
    )
