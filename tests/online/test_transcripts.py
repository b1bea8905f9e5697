"""Live rows with transcripts and contexts."""

import json

import numpy as np
import pandas as pd
import pytest

from llmeval import ABTest
from llmeval.cli.main import main
from llmeval.errors import InputError
from llmeval.online import unseen


def chat(call_id="1", city="Oslo"):
    call = {"id": call_id, "function": {"name": "weather", "arguments": json.dumps({"city": city})}}
    return [
        {"role": "user", "content": "Is it cold?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "-4 °C"},
        {"role": "assistant", "content": "Yes."},
    ]


def broken_retrieval(items, **empty):
    asked = [{"item": item, "prompt": f"Question {item}?", "response": "Yes."} for item in range(items)]
    old = [row | {"model": "old", "judge": 1.0} | dict.fromkeys(empty, ("A passage.",)) for row in asked]
    return old + [row | {"model": "new", "judge": 0.0} | empty for row in asked]


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    assert not stop.value.code


def test_dicts_and_tables_give_the_same_rows():
    rows = [
        {"item": item, "model": model, "Messages": chat(city=model), "retrieved_contexts": ["a", "b"]}
        for item in range(2)
        for model in ("old", "new")
    ]
    tables = []
    for given, again in ((rows, pd.DataFrame(rows)), (pd.DataFrame(rows), rows)):
        ab = ABTest("old", "new", items_per_label=1)
        assert (ab.add(given), ab.add(again)) == (4, 0)
        assert set(ab.request(2).columns) == {"item", "model", "response", "messages", "retrieved_contexts"}
        tables.append(ab.table(every_row=True))
    pd.testing.assert_frame_equal(*tables, check_like=True)
    assert set(tables[0]["response"]) == {"Yes."}
    assert json.loads(tables[0]["messages"][0]) == chat(city="old")
    assert ab.add([rows[0] | {"Messages": chat("another id", "old")}]) == 0
    with pytest.raises(InputError, match="conflicts in 'retrieved_contexts'"):
        ab.add([rows[0] | {"retrieved_contexts": []}])


@pytest.mark.parametrize(("city", "asked"), [("Oslo", 1), ("Rome", 2)])
def test_equal_answers_share_a_rating_only_with_equal_transcripts(city, asked):
    ab = ABTest("old", "new", items_per_label=1)
    chats = {"old": chat("a"), "new": chat("b", city)}
    ab.add([{"item": 1, "model": model, "messages": messages} for model, messages in chats.items()])
    assert len(ab.request(1)) == asked


@pytest.mark.parametrize("empty", [{"context": []}, {"contexts": None}, {"retrieval_context": ""}])
def test_a_broken_retrieval_is_on_the_sheet_and_is_rolled_back(tmp_path, empty):
    ab = ABTest("old", "new", items_per_label=2, margin=0.2, path=tmp_path / "ab.db")
    ab.add(broken_retrieval(120, **empty))
    run("ab", "request", tmp_path / "ab.db", 60, "--out", path := tmp_path / "sheet.csv")
    sheet = pd.read_csv(path)
    sheet.assign(label=sheet[next(iter(empty))].str.contains("A passage", na=False)).to_csv(path, index=False)
    assert ab.label(path) == 120
    assert ab.status().next_step == "roll back"


@pytest.mark.parametrize("broken", [True, False])
def test_equal_answers_do_not_ship_if_the_judge_tells_them_apart(broken):
    rows = pd.DataFrame(broken_retrieval(120))
    if not broken:
        rows["judge"] = np.random.default_rng(0).integers(2, size=len(rows)).astype(float)
    ab = ABTest("old", "new", items_per_label=1, margin=0.2)
    ab.add(rows)
    ab.label(ab.request(120).assign(label=1))
    status = ab.status()
    assert (status.next_step == "ship", status.verdict == "inconclusive") == (not broken, broken)
    assert ("judge scores the candidate lower" in str(status)) == broken


def test_a_noisy_judge_seldom_seems_to_tell_equal_answers_apart():
    """The exact chance that a fair coin's evidence ever reaches the threshold, in 300 tosses."""
    chances, stopped = np.ones(1), 0.0
    for n in range(1, 301):
        chances = np.convolve(chances, [0.5, 0.5])
        evidence = [unseen._log_e_value(np.arange(n) < rose) for rose in range(n + 1)]
        crossed = np.exp(evidence) >= 1 / unseen._BY_CHANCE
        stopped, chances = stopped + chances[crossed].sum(), chances * ~crossed
    assert 0.001 < stopped <= 0.005


def test_the_table_is_the_same_when_it_is_read_in_pieces(monkeypatch):
    ab = ABTest("old", "new")
    ab.add([row | {"cost": row["judge"] or None} for row in broken_retrieval(3, context=None)])
    whole = ab.table(every_row=True)
    monkeypatch.setattr("llmeval.online.frames._PIECE_CHARACTERS", 100)
    pd.testing.assert_frame_equal(ab.table(every_row=True), whole)


def test_ratings_given_without_the_context_answer_no_later_draw(tmp_path):
    ab = ABTest("old", "new", items_per_label=1, path=tmp_path / "ab.db")
    rows = [row | {"prompt": "Same?"} for row in broken_retrieval(1, context=[])]
    ab.add(rows)
    ab._ledger.request(1, reuses=False)  # As the draws of older formats were.
    ab.label(ab.pending().assign(label=1))
    ab.add([row | {"item": "later"} for row in rows])
    assert len(ab.request(1)) == 2


def test_a_guardrail_never_mixes_a_scorers_versions():
    ab = ABTest("old", "new", checks=[{"metric": "grounded", "margin": 0.1, "lower_is_better": False}])
    row = {
        "item": 1,
        "model": "old",
        "grounded": 1,
        "grounded_version": "a",
        "judge_x": 1,
        "judge_x_version": 1,
    }
    ab.add([row, row | {"model": "new", "judge_x_version": 2}])
    for version in ("b", None):
        with pytest.raises(InputError, match=r"Row 1, field 'grounded_version'.*different versions"):
            ab.add([row | {"item": 2, "grounded_version": version}])
    assert ab.status().judges == ("judge_x",)
