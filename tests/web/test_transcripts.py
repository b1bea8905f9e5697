"""Transcripts and contexts on the labeling page."""

import json

import pandas as pd
import pytest

from llmeval import ABTest
from llmeval.web.panels import panels_of
from llmeval.web.rendering import as_typed
from tests.web.serving import CHROMIUM, Browser, Client, Server, Tab, ratings_beside

MARKUP = "<img src=/fetched onerror=alert(1)>"


def chat(result="ok"):
    call = {"id": "1", "function": {"name": MARKUP, "arguments": json.dumps({"city": MARKUP})}}
    return [
        {"role": "system", "content": "Be brief. " * 100 + "Last rule."},
        {"role": "user", "content": "Is it cold?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
        {"role": "assistant", "content": "It is freezing."},
        {"role": MARKUP, "content": MARKUP},
    ]


def titles(sections):
    return [[section.title, *(block.title for block in section.blocks)] for section in sections]


@pytest.mark.skipif(CHROMIUM is None, reason="no chromium on the PATH")
def test_a_rater_reads_and_rates_a_transcript_by_keyboard(tmp_path):
    messages = chat(json.dumps({"readings": list(range(4000)), "last": "Last reading."}))
    rows = [{"item": item, "messages": messages, "context": ["First.", MARKUP]} for item in range(2)]
    pd.DataFrame(rows).to_json(path := tmp_path / "agent.jsonl", orient="records", lines=True)
    with Browser(tmp_path / "profile") as browser, Server("label", path, "--budget", 2) as server:
        tab = Tab(browser, server.address, 360, 700)
        first, text = tab.sign_in("one"), tab.text("main")
        assert text.count("It is freezing.") == 1 and "It is freezing." in tab.text(".response")
        assert f'{{\n  "city": "{MARKUP}"\n}}' in text and "PASSAGE 2" in text and "Last rule." not in text
        assert tab.value("[document.images.length, document.documentElement.scrollWidth]") == [0, 360]
        tab.value("document.querySelector('summary').focus()")
        tab.press("Enter")
        assert "Last rule." in tab.text("main")
        tab.press("o")
        assert "Last reading." in tab.value("document.querySelector('.tool[open] .data').textContent")
        tab.press("f")
        tab.until("document.querySelector('.response').getBoundingClientRect().top < 700", seconds=15)
        tab.press("1")
        assert tab.settled() != first
    assert ratings_beside(path)["value"].tolist() == [1]


def test_rows_sent_to_the_service_reach_the_page_with_their_context(tmp_path):
    ABTest("old", "new", items_per_label=1, path=tmp_path / "ab.db").close()
    with Server("ab", "serve", tmp_path / "ab.db") as server:
        client, row = Client(server.port), {"item": 1, "messages": chat()}
        client.ok("/api/rows", [row | {"model": "old", "contexts": ["A passage."]}, row | {"model": "new"}])
        first = client.ok("/page/next", {"rater": "one"})
        second = client.ok("/page/rate", {"rater": "one", "view": first["view"], "values": [1]})
    pages = [offer["html"] for offer in (first, second)]
    assert sorted(("A passage." in page, "The context is empty" in page) for page in pages) == [
        (0, 1),
        (1, 0),
    ]
    assert all("Final response" in page and "<img" not in page for page in pages)


def test_a_battle_shows_what_is_shared_once_and_each_transcript_on_its_side():
    texts = {"response": "It is freezing.", "opponent_response": "No.", "context": "One.", "policy_id": "7"}
    panels = panels_of(
        texts | {"messages": json.dumps(chat()[4:5]), "opponent_messages": json.dumps(chat()[1:2])}
    )
    assert titles(panels.sections) == [["policy id", ""], ["Context", "Passage 1"]]
    assert [(titles(side.sections), side.response) for side in panels.sides] == [
        ([["Transcript", "Response A"]], None),
        ([["Transcript", "User"]], "No."),
    ]


@pytest.mark.parametrize("text", ["x" * 25_001, "a b\n" * 9000, '{"a": 1, "a": 2}'], ids=len)
def test_a_long_or_ambiguous_result_stays_as_typed(text):
    [side] = panels_of({"messages": json.dumps(chat(text))}).sides
    assert side.sections[0].blocks[3].html == as_typed(text)
    assert "".join(as_typed(text).striptags().split()) == "".join(text.split())
