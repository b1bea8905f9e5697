"""Retrieval breaks: the answers stay the same, contexts are empty, and a groundedness judge falls to 0."""

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.errors import InputError
from llmeval.rows import ToldApart
from llmeval.scores.transcripts import CONTEXT_NAMES
from tests.web.test_sessions import desk_for, work

CHECKS = [{"metric": "label", "margin": 0.05}]


def retrieval(broken=200, name="context", n=200):
    """The contexts are in the column `name`, or with None, not in the table."""
    item = np.tile(np.arange(n), 2)
    model = np.repeat(["old", "new"], n)
    lost = (model == "new") & (item < broken)
    table = pd.DataFrame({"item": item, "model": model, "judge_grounded": 1.0 - lost, "label": np.nan})
    table = table.assign(prompt=[f"Question {at}?" for at in item], response=[f"Answer {at}." for at in item])
    return table.assign(**{name: np.where(lost, "", [f"Passage {at}." for at in item])} if name else {})


def outcome(table, checks=CHECKS):
    try:
        return llmeval.gate(table, "old", "new", checks).verdict
    except InputError as error:
        assert "label" in str(error)
        return "undecided"


def filled(selection, path, column=None):
    """The sheet, by a rater who calls a response grounded unless they see that its context is empty."""
    selection.write_sheet(path)
    sheet = pd.read_csv(path)
    sheet.assign(label=1 if column is None else sheet[column].notna().astype(int)).to_csv(path, index=False)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scores.csv"


@pytest.mark.parametrize("name", [*CONTEXT_NAMES, None])
def test_without_labels_it_never_passes(name):
    assert (
        outcome(retrieval(20, name).assign(judge_grounded=1.0) if name else retrieval(20, None))
        == "undecided"
    )


@pytest.mark.parametrize("broken", [200, 40])
def test_the_account_names_the_judge(broken, path):
    retrieval(broken, None).to_csv(path, index=False)
    assert outcome(path) == "undecided"
    found = llmeval.compare(path, "old", "new")
    (note,) = [finding.action for finding in found.account.findings if "judge_grounded" in finding.action]
    assert f"on {broken} items" in note
    assert "--show" in note
    assert found.low <= -broken / 200


def test_with_nothing_broken_it_passes_without_labels():
    assert outcome(retrieval(0)) == outcome(retrieval(0, None)) == "pass"


@pytest.mark.parametrize("broken", [200, 20])
def test_a_few_labels_that_see_the_context_fail_it(broken, path, tmp_path, cli):
    retrieval(broken).to_csv(path, index=False)
    sheet = filled(llmeval.select(path, 15), tmp_path / "sheet.csv", "context")
    cli("add-labels", path, sheet)
    assert outcome(path, [{"metric": "label", "margin": 0.02}]) == "fail"


def test_mondays_labels_do_not_serve_an_empty_context(tmp_path, cli):
    table, monday, tuesday = retrieval(), tmp_path / "monday.csv", tmp_path / "tuesday.csv"
    table[:200].to_csv(monday, index=False)
    table[200:].to_csv(tuesday, index=False)
    cli("add-labels", monday, filled(llmeval.select(monday, 60), tmp_path / "sheet.csv", "context"))
    read = llmeval.read_scores(monday, tuesday).filter(["model", "label", "known_label"])
    assert read.groupby("model").count().sum(axis=1).to_dict() == {"new": 0, "old": 60}
    assert outcome([monday, tuesday]) == "undecided"


def test_a_rating_of_an_empty_context_does_not_serve_a_full_one(tmp_path, cli):
    table, empty, full = retrieval().assign(model="m"), tmp_path / "empty.csv", tmp_path / "full.csv"
    table[200:].drop(columns="context").to_csv(empty, index=False)
    table[:200].to_csv(full, index=False)
    sheet = filled(llmeval.select(empty, 20), tmp_path / "sheet.csv")
    cli("add-labels", empty, sheet)
    assert not llmeval.read_scores(full).filter(["label", "known_label"]).count().any()
    with pytest.raises(InputError, match="of another run"):
        llmeval.add_labels(full, sheet)


def test_select_draws_the_items_that_the_judge_tells_apart(caplog):
    chosen = llmeval.select(retrieval(20, None), 50)
    assert (chosen.n_tied, sorted(chosen.rows["item"].astype(int).unique())) == (180, list(range(20)))
    assert "--show" in caplog.text


def told_apart(old, new, **columns):
    n = len(old)
    table = retrieval(0, None, n).assign(judge_grounded=np.r_[old, new], **columns)
    return ToldApart.among(table, ["old", "new"], table["item"].to_numpy()).n_items


def test_it_takes_nine_independent_units_that_move_one_way():
    ones, item = np.ones(200), np.arange(200)
    assert [told_apart(ones, 1.0 * (item >= broken)) for broken in (8, 9)] == [0, 9]
    assert told_apart(ones, 1.0 * (item >= 40), cluster=np.tile(item // 5, 2)) == 0
    assert told_apart(1.0 * (item % 2), 1.0 - item % 2) == 0


def test_large_falls_are_found_among_small_noise():
    noise = np.random.default_rng(0).normal(0.9, 0.02, (2, 200))
    assert told_apart(noise[0], noise[1]) == 0
    assert told_apart(noise[0], np.where(np.arange(200) < 20, 0, noise[1])) == 20


def test_more_samples_of_one_model_are_no_difference():
    """A judge that rarely says 1 gives three samples a higher mean than one more often than a lower one."""
    rows = retrieval(0, None, 600)
    table = pd.concat([rows, rows[600:], rows[600:]], ignore_index=True)
    table["judge_grounded"] = 1.0 * (np.random.default_rng(0).random(len(table)) < 0.1)
    assert not ToldApart.among(table, ["old", "new"], table["item"].to_numpy()).n_items


def test_a_judge_may_tell_responses_apart_whose_answers_alone_are_rated():
    table = retrieval(200, None).assign(answer=lambda rows: rows["response"])
    table["response"] += table["model"]
    table.loc[:9, "answer"] = "Another."
    assert llmeval.select(table, 10, show="answer").n_tied == 190


def test_the_page_does_not_stop_on_shared_labels(path):
    retrieval(40, None).to_csv(path, index=False)
    desk = desk_for(path, margin=0.05, budget=30)
    assert len(work(desk, answer=lambda offer: [1.0])) == 30
    assert desk.session.draws.purpose.goal is None
