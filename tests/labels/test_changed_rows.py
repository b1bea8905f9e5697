"""Ties and labels hold only for rows that are still what raters saw, in all that the criterion shows."""

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.labels.shown import shown_columns
from llmeval.web.server import _aim
from tests.labels.test_broken_retrieval import filled, outcome, path, retrieval, told_apart  # noqa: F401
from tests.web.test_sessions import desk_for, work

N = 80


def improved(name=None, n_better=30, broken=0):
    """The new model answers its first items differently, and better."""
    table = retrieval(broken, name, N)
    better = (table["item"] < n_better) & (table["model"] == "new")
    return table.assign(response=table["response"].mask(better, "Better " + table["response"]))


def rated(selection, sheet):
    selection.write_sheet(sheet)
    rows = pd.read_csv(sheet)
    return rows.assign(label=rows["response"].str.startswith("Better").astype(int))


def test_a_criterion_remembers_its_columns_until_response_is_named(path, tmp_path):  # noqa: F811
    improved("Sources").to_csv(path, index=False)
    llmeval.select(path, 5, show="sources")
    tuesday = tmp_path / "tuesday.csv"
    retrieval(N, "Sources", N).drop(columns="judge_grounded").to_csv(tuesday, index=False)
    read = llmeval.read_scores(tuesday)
    assert (shown_columns(read), shown_columns(read, "other")) == (["Sources"], [])
    assert outcome(tuesday) == outcome(pd.DataFrame(read.to_dict("list"))) == "undecided"
    assert llmeval.select(tuesday, 5).show == desk_for(tuesday).page.asked.show == "response,sources"

    improved().to_csv(path, index=False)
    assert llmeval.select(path, 5).show == "response"
    assert llmeval.select(path, 5, show="response").show == "response"
    assert shown_columns(llmeval.read_scores(tuesday)) == []
    retrieval(N, "Sources", N).assign(response="Same.").drop(columns="judge_grounded").to_csv(
        tuesday, index=False
    )
    assert outcome(tuesday) == "pass"


def test_a_sheet_that_shows_less_than_the_page_did_keeps_its_labels(path, tmp_path, cli):  # noqa: F811
    improved("sources").to_csv(path, index=False)
    work(desk_for(path, show=["sources"], until="budget", budget=10), answer=lambda offer: [1.0])
    table = improved("sources")
    table.loc[N:, "sources"] = "Changed."
    table.to_csv(path, index=False)
    sheet = tmp_path / "sheet.csv"
    rated(llmeval.select(path, 30, show="response"), sheet).to_csv(sheet, index=False)
    assert "Added 60 labels" in cli("add-labels", path, sheet).out
    found = llmeval.compare(path, "old", "new")
    assert (found.n_labeled, found.estimate) == (30, pytest.approx(30 / N))
    assert "skipped" not in str(found)


@pytest.mark.parametrize(("column", "show"), [("context", ()), ("response", ()), ("sources", "sources")])
def test_items_that_were_passed_over_wait_for_a_round_once_they_differ(column, show, tmp_path):
    chosen = llmeval.select(improved("context").assign(sources="A."), 30, show=show)
    table = llmeval.add_labels(chosen.table, rated(chosen, tmp_path / "sheet.csv"))
    assert outcome(table) == "pass"
    table.loc[N + 30 :, column] = "Nothing."
    assert outcome(table) == "undecided"
    again = llmeval.select(table, 50)
    assert (again.n_tied, again.n_rows, again.table["label"].count()) == (0, 100, 60)


@pytest.mark.parametrize("by_a_release", [False, True])
def test_equal_answers_stay_tied_whatever_their_responses(by_a_release, tmp_path):
    table = improved().assign(answer=lambda rows: rows["response"])
    chosen = llmeval.select(table.assign(response=table["response"] + table["model"]), 30, show="answer")
    table = llmeval.add_labels(chosen.table, rated(chosen, tmp_path / "sheet.csv"))
    assert outcome(table.drop(columns=["draw_purpose"] * by_a_release)) == "pass"


def test_scores_that_are_missing_for_one_model_count_as_a_fall():
    ones, none = np.ones(40), np.full(40, np.nan)
    assert told_apart(ones, none) == 0
    assert told_apart(ones, none, judge_grounded_version=np.repeat(["a", None], 40)) == 0
    assert told_apart(ones, none, judge_grounded_version="a") == 40
    assert told_apart(ones, none, skipped_judge_grounded=np.repeat([False, True], 40)) == 40
    assert told_apart(ones, np.r_[none[:20], ones[20:]]) == 20
    assert told_apart(np.r_[ones[:20], none[20:]], np.r_[none[:20], ones[20:]]) == 0


def test_two_versions_of_a_judge_tell_nothing_apart():
    assert told_apart(np.ones(40), np.zeros(40), judge_grounded_version=np.repeat(["a", "b"], 40)) == 0


@pytest.mark.parametrize("label", [np.nan, 1.0])
def test_the_gate_advises_showing_what_the_judge_saw(label, path):  # noqa: F811
    table = retrieval(N, None, N)
    table.assign(label=np.where(table["item"] < 60, label, np.nan)).to_csv(path, index=False)
    (step,) = llmeval.gate(path, "old", "new", [{"metric": "label", "margin": 0.05}]).next_steps
    assert "--show COLUMN" in step.command
    assert "remove that judge's column" in step.advice


def test_labels_do_not_stand_once_a_judge_has_moved_for_one_model(tmp_path):
    chosen = llmeval.select(improved(n_better=N).assign(judge_grounded_version="a"), 25)
    table = llmeval.add_labels(chosen.table, rated(chosen, tmp_path / "sheet.csv"))
    new, noise = table["model"] == "new", np.random.default_rng(0).normal(0, 0.05, 2 * N)

    def after(scores, **columns):
        return outcome(table.assign(judge_grounded=scores, **columns))

    assert after(1 - new + noise) == after(np.where(new, np.nan, 1)) == "undecided"
    assert after(1.0 - (new & table["label"].notna())) == after(0.5 + noise) == "pass"
    assert after(1.0 - new, judge_grounded_version=np.where(new, "b", "a")) == "pass"
    (found,) = llmeval.estimate(table.assign(judge_grounded=1.0 - new)).query("model == 'new'").itertuples()
    assert not found.low > 0
    assert "--show" in found.note


def test_a_page_that_goes_on_to_its_budget_names_no_width(path):  # noqa: F811
    improved()[:N].to_csv(path, index=False)
    work(desk_for(path, width=0.2), most=8, answer=lambda offer: [1.0])
    assert "wide" not in _aim(desk_for(path, seed=1).page)
