"""`--show COLUMN`, and transcripts and contexts on sheets."""

import json

import pandas as pd
import pytest

import llmeval
from llmeval.errors import InputError
from llmeval.labels.sheets import write_sheet
from tests.labels.test_attached import transcript, view
from tests.labels.test_broken_retrieval import filled, outcome, path, retrieval  # noqa: F401


def test_a_shown_column_is_part_of_the_view_even_where_it_is_empty():
    views = [view("response,sources", Sources=cell) for cell in ("A.", "B.", "")]
    assert len({*views, view(Sources="A.")}) == 4


@pytest.mark.parametrize("name", ["label", "known_label", "judge_grounded", "judge_reasoning", "absent"])
def test_what_cannot_be_shown(name):
    with pytest.raises(InputError, match=name):
        llmeval.select(retrieval().assign(judge_reasoning="Fine.", known_label=1.0), 5, show=[name])


def test_later_commands_need_no_option(path, tmp_path, cli):  # noqa: F811
    retrieval(200, "Sources").assign(rank=7).to_csv(path, index=False)
    cli("add-labels", path, filled(llmeval.select(path, 30), tmp_path / "blind.csv"))

    sheet = tmp_path / "sheet.csv"
    cli("select", path, "--n", 12, "--out", sheet, "--show", "sources", "--show", "rank")
    assert outcome(path) == "undecided"
    rows = pd.read_csv(sheet)
    assert rows.columns.tolist() == ["key", "prompt", "response", "shown_rank", "shown_sources", "label"]
    assert len(rows) == 24
    honest = rows["shown_sources"].notna().astype(int)
    rows.assign(label=honest, rater="ann").to_csv(sheet, index=False)
    cli("add-labels", path, sheet)
    assert outcome(path) == "fail"
    assert not llmeval.read_scores(path).filter(like="shown_r").size

    rows[["key"]].assign(label=honest.mask(honest.index == 0, 1 - honest), rater="bob").to_csv(
        sheet, index=False
    )
    cli("add-labels", path, sheet)
    cli("agreement", path, "--out", tmp_path / "disputed.csv")
    assert pd.read_csv(tmp_path / "disputed.csv")["shown_rank"].tolist() == [7]
    assert llmeval.select(path, 3).show == "response,rank,sources"
    cli("export", path, "--out", tmp_path / "export.csv")
    assert outcome(pd.read_csv(tmp_path / "export.csv")) == "fail"

    retrieval(200, "Sources").assign(rank=8).to_csv(path, index=False)
    assert outcome(path) == "undecided"


def test_a_data_frame_starts_afresh_when_more_is_shown(tmp_path):
    blind = llmeval.select(retrieval(20, "sources"), 20)
    table = llmeval.add_labels(blind.table, filled(blind, tmp_path / "blind.csv"))
    chosen = llmeval.select(table, 15, show="sources")
    assert (chosen.n_tied, chosen.n_known, chosen.n_views) == (180, 0, 30)
    table = llmeval.add_labels(chosen.table, filled(chosen, tmp_path / "sheet.csv", "shown_sources"))
    assert outcome(table, [{"metric": "label", "margin": 0.02}]) == "fail"
    assert llmeval.select(table, 5).n_left == 0


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_sheet_shows_the_whole_transcript_and_comes_back(suffix, tmp_path):
    long = "Oslo " * 9000 + "the end"
    table = pd.DataFrame(
        {"item": [1, 2], "messages": [transcript(long), transcript("Bergen")], "label": None}
    )
    table = llmeval.read_scores(table.assign(context=["=1+1", json.dumps(["1984", "2001"])]))
    sheet = tmp_path / f"sheet.{suffix}"
    write_sheet(table, sheet, ordered=True)
    rows = (pd.read_csv if suffix == "csv" else pd.read_excel)(sheet)
    text = "".join(rows.filter(like="messages").iloc[0])
    assert text == f'Assistant calls find:\n  {{"city": "{long}"}}'
    assert rows["context"].tolist()[0].endswith("=1+1")
    assert rows["context"][1] == "Passage 1:\n  1984\n\nPassage 2:\n  2001"

    labeled = llmeval.add_labels(table, rows.assign(label=[1, 0]))
    assert labeled["label"].tolist() == [1, 0]
    assert labeled[["messages", "context"]].equals(table[["messages", "context"]])
    with pytest.raises(InputError, match="other texts than its key"):
        llmeval.add_labels(table, rows.assign(label=1, messages=rows["messages"][::-1].to_numpy()))


def test_a_battles_contexts_change_sides_with_its_responses(tmp_path):
    sides = {"response": "a", "context": "a", "opponent_response": "b", "opponent_context": "b"}
    table = pd.DataFrame({name: [f"{side} {at}" for at in range(12)] for name, side in sides.items()})
    table = table.assign(item=range(12), model="a", opponent="b", label=None)
    write_sheet(llmeval.read_scores(table), tmp_path / "sheet.csv")
    rows = pd.read_csv(tmp_path / "sheet.csv")
    assert rows["context"].equals(rows["response"])
    assert set(rows["context"].str[0]) == {"a", "b"}
    won = rows.assign(label=rows["context"].str.startswith("a").astype(int))
    assert llmeval.add_labels(table, won)["label"].eq(1).all()


def test_label_studio_tasks_show_them_and_only_the_answer_is_a_label(tmp_path):
    chosen = llmeval.select(
        retrieval(10, n=10).assign(rank=3, context='["A.", "B."]'), 2, show="rank", goal="estimate"
    )
    chosen.write_sheet(tmp_path / "tasks.json")
    tasks = [task["data"] for task in json.loads((tmp_path / "tasks.json").read_text())]
    assert (tasks[0]["context"], tasks[0]["shown_rank"]) == ("Passage 1:\n  A.\n\nPassage 2:\n  B.", "3")
    export = pd.DataFrame(tasks).assign(annotation_id=1, annotator="ann", grounded=1)
    assert llmeval.add_labels(chosen.table, export)["label"].sum() == 4
