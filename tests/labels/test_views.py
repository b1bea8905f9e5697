import numpy as np
import pandas as pd
import pytest

from llmeval import InputError, add_labels, read_scores
from llmeval.labels.sheets import write_sheet
from llmeval.labels.views import views_of
from llmeval.scores.formats.write import write_table

ROW = {"item": "1", "model": "a", "prompt": "2 + 2?", "reference": "4", "response": "It is 4.", "answer": "4"}


def same(change, base=None, show="response"):
    rows = pd.DataFrame([ROW | (base or {}), ROW | (base or {}) | change])
    return views_of(rows, show).codes()[1] == 0


def test_what_makes_two_views_equal():
    assert same({"model": "b", "item": "2", "response": " It is 4.\r\n"})
    assert not any(same({name: "5"}) for name in ("prompt", "reference", "response"))
    assert same({"prompt": "Think! 2 + 2?"}, {"question": "2 + 2?"})
    assert same({"response": "Four."}, show="answer")
    assert not same({"response": "Five."}, {"answer": None}, "answer")
    assert not same({"item": "2"}, {"prompt": None}) and same({"model": "b"}, {"prompt": None})
    assert not same({"model": "b"}, {"response": None})
    assert not same({"prompt": ROW["response"], "response": ROW["prompt"]})


def test_stored_hashes_stay_valid():
    assert views_of(pd.DataFrame([ROW])).keys() == ["vef0344cec27a5999"]


def drawn(*rounds):
    return {"draw_round": rounds, "draw_prob_before": 0.0, "draw_prob": 0.5, "draw_order": 1}


@pytest.fixture
def models():
    """Three models give one answer to the first item, of which two were drawn."""
    texts = {
        "prompt": ["2 + 2?"] * 3 + ["1 + 1?"],
        "response": ["4", "4", "It is 4.", "3"],
        "answer": [*"4443"],
    }
    return read_scores(
        pd.DataFrame({"item": [1, 1, 1, 2], "model": [*"abca"], "judge": 1} | texts | drawn(1, 1, 0, 1))
    )


def filled(rows, path, label=1, **options):
    write_sheet(rows, path, **options)
    sheet = pd.read_csv(path, dtype=str)
    return sheet.assign(label=label)


def test_a_line_serves_its_view_but_counts_only_where_drawn(models, tmp_path):
    sheet = filled(models[models["draw_round"] > 0], tmp_path / "s.csv", show="answer")
    assert sorted(sheet["response"]) == ["3", "4"]
    table = add_labels(models, sheet)
    assert table["label"].notna().tolist() == [True, True, False, True]
    assert table["known_label"].notna().tolist() == [False, False, True, False]


def test_shared_lines_do_not_count_without_the_record_of_their_draw(models, tmp_path, caplog):
    sheet = filled(models[models["draw_round"] > 0], tmp_path / "s.csv")
    table = add_labels(models.drop(columns=list(drawn())), sheet)
    assert table["label"].count() == 0 and table["known_label"].count() == 3
    assert "no record" in caplog.text


def test_an_earlier_run_is_a_cache_by_view(models, tmp_path):
    monday = models.assign(label=[1, None, None, 0], run_label=np.nan, helpful=5)
    write_table(monday, tmp_path / "mon/scores.parquet")
    tuesday = models.assign(model=[*"xyzx"], item=[7, 7, 7, 8], response=["4", "4", "Four", "2"])
    table = read_scores(tuesday, labels=tmp_path / "mon")
    assert table["label"].count() == 0 and "known_helpful" not in table
    assert table["known_label"].fillna(-1).tolist() == [1, 1, -1, -1]
    assert "known_label" not in read_scores(tuesday.assign(prompt="Why?"), labels=tmp_path / "mon")


def test_a_drawn_row_with_a_known_label_takes_its_other_criteria_too(cli, models, tmp_path):
    write_table(models, monday := tmp_path / "mon.csv")
    sheet = filled(models[models["draw_round"] > 0], tmp_path / "s.csv").assign(safe=0)
    write_table(sheet, tmp_path / "s.csv")
    cli("add-labels", monday, tmp_path / "s.csv")
    tuesday = models.assign(label=[1, None, None, None], draw_round=[1, 0, 0, 0])
    table = read_scores(tuesday, labels=monday)
    assert table["safe"].fillna(-1).tolist() == [0, -1, -1, -1]
    assert table["known_safe"].fillna(-1).tolist() == [-1, 0, -1, 0]


def test_battles_are_shown_in_random_order_and_mapped_back(tmp_path):
    items = np.arange(200)
    battles = pd.DataFrame({"item": items, "model": "a", "opponent": "b", "prompt": items.astype(str)})
    battles = battles.assign(response="Good", opponent_response="Bad", **drawn(*[1] * 200))
    mirrors = battles.assign(model="b", opponent="a", response="Bad", opponent_response="Good")
    both = read_scores(pd.concat([battles, mirrors]).assign(judge=0.5))
    sheet = filled(both, tmp_path / "s.csv")
    assert len(sheet) == 200 and 70 < (sheet["response"] == "Good").sum() < 130
    sheet["label"] = np.where(sheet["response"] == "Good", "A", "B")
    assert add_labels(both, sheet)["label"].tolist() == [1] * 200 + [0] * 200
    with pytest.raises(InputError, match="no result of a battle"):
        add_labels(both, sheet.assign(label=3))


def test_equal_sides_do_not_favor_the_rows_model():
    battles = pd.DataFrame({"item": range(200), "model": "a", "opponent": "b", "response": "4"})
    assert 70 < views_of(battles.assign(opponent_response="4")).swapped.sum() < 130


def test_a_rater_gets_whole_items(tmp_path):
    rows = pd.DataFrame({"item": np.arange(40) // 2, "model": ["a", "b"] * 20, "response": ["x", "y"] * 20})
    sheet = filled(rows, tmp_path / "s.csv", raters=["ann", "bo"])
    assert (sheet.groupby("item")["rater"].nunique() == 1).all() and sheet["rater"].value_counts()["bo"] == 20
