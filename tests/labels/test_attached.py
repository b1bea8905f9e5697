"""A view holds a response's transcript and context."""

import json

import pandas as pd
import pytest

from llmeval.labels import views
from llmeval.labels.views import shown_texts, views_of
from llmeval.scores.transcripts import CONTEXT_NAMES

ROW = {"item": "1", "model": "a", "prompt": "Where is Oslo?", "response": "In Norway."}


def transcript(city, call_id="1"):
    call = {"id": call_id, "function": {"name": "find", "arguments": json.dumps({"city": city})}}
    return json.dumps([{"role": "assistant", "tool_calls": [call]}])


def view(show="response", **cells):
    return views_of(pd.DataFrame([ROW | cells]), show).keys()[0]


def test_a_context_counts_under_any_name_and_a_blank_one_is_none():
    assert len({view(**{name: "Oslo is in Norway."}) for name in CONTEXT_NAMES}) == 1
    assert view(context="A.") == view(contexts='["A."]') != view(context="B.") != view()
    assert {view(context=blank, messages=blank) for blank in (None, "", " ", "[]")} == {view()}


def test_a_transcript_counts_without_the_ids_of_its_calls():
    assert view(messages=transcript("Oslo")) == view(messages=transcript("Oslo", "2"))
    assert view(messages=transcript("Oslo")) != view(messages=transcript("Bergen"))
    rows = pd.DataFrame({"item": "1", "model": list("abc"), "messages": [transcript("Oslo")] * 2 + [None]})
    assert views_of(rows).seen.tolist() == [True, True, False]
    assert views_of(rows).codes().tolist() == [0, 0, 1]


def test_an_answer_is_shown_alone():
    assert view("answer", answer="Norway", context="A.") == view("answer", answer="Norway")
    rows = pd.DataFrame([ROW | {"answer": "Norway", "context": "A."}])
    assert "context" in shown_texts(rows)
    assert "context" not in shown_texts(rows, "answer")


@pytest.mark.parametrize("name", ["context", "messages"])
def test_each_side_of_a_battle_has_its_own(name):
    def battle(own, theirs, mirrored=False):
        sides = [("Yes.", own), ("No.", theirs)][:: -1 if mirrored else 1]
        cells = {"response": sides[0][0], name: sides[0][1], "opponent_response": sides[1][0]}
        return view(opponent="b", **cells, **({} if theirs is None else {f"opponent_{name}": sides[1][1]}))

    assert battle("A", "B") == battle("A", "B", mirrored=True) != battle("B", "A")
    assert battle("A", None) == battle("A", "A") != battle("A", "")


def test_batches_do_not_change_the_hashes(monkeypatch):
    rows = pd.DataFrame([ROW | {"messages": transcript(f"City {number}")} for number in range(20)])
    whole = views_of(rows).keys()
    monkeypatch.setattr(views, "_BATCH_BYTES", 300)
    assert views_of(rows).keys() == whole
    assert len(set(whole)) == 20
