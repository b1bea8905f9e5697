"""Where a judge saw more than the raters, one rating for both models must not end in a pass."""

import numpy as np
import pandas as pd
import pytest

import llmeval
from tests.labels.test_broken_retrieval import filled, outcome, path, retrieval  # noqa: F401
from tests.web.test_sessions import desk_for, work


@pytest.mark.parametrize(("broken", "n", "goal"), [(200, 200, None), (20, 20, None), (40, 100, "estimate")])
def test_after_select(broken, n, goal, tmp_path):
    chosen = llmeval.select(retrieval(broken, None), n, goal=goal)
    table = llmeval.add_labels(chosen.table, filled(chosen, tmp_path / "sheet.csv"))
    assert outcome(table) == outcome(table, [{"metric": "label"}]) == "undecided"
    assert "judge_grounded tells the models apart" in str(llmeval.compare(table, "old", "new"))


def test_after_the_page_and_then_with_the_column_shown(path):  # noqa: F811
    retrieval(200, "sources").to_csv(path, index=False)
    work(desk_for(path, budget=70), answer=lambda offer: [1.0])
    assert outcome(path, [{"metric": "label", "margin": 0.2}]) == "undecided"
    seen = work(
        desk_for(path, show=["sources"], margin=0.05),
        answer=lambda offer: [float(bool(offer.texts.get("sources")))],
    )
    assert len(seen) < 60
    assert outcome(path) == "fail"


@pytest.mark.parametrize("how", ["select", "page"])
def test_when_the_run_breaks_after_mondays_draw(how, path, tmp_path, cli):  # noqa: F811
    def save(broken):
        table = retrieval(broken, None)
        table.loc[table.index[-3:], "response"] = "Reworded."
        table.to_csv(path, index=False)

    save(0)
    if how == "select":
        cli("add-labels", path, filled(llmeval.select(path, 3), tmp_path / "sheet.csv"))
    else:
        work(desk_for(path, margin=0.05), answer=lambda offer: [1.0])
    assert outcome(path) == "pass"
    save(40)
    assert outcome(path) == "undecided"


def test_with_mondays_labels_known(tmp_path, cli):
    table, runs = retrieval(200, None).assign(model="m"), [tmp_path / "old.csv", tmp_path / "new.csv"]
    table[:200].to_csv(runs[0], index=False)
    cli("add-labels", runs[0], filled(llmeval.select(runs[0], 150), tmp_path / "sheet.csv"))
    table[200:].to_csv(runs[1], index=False)
    assert outcome(runs) == "undecided"
    cli("add-labels", *runs, filled(llmeval.select(runs, 40), tmp_path / "again.csv"))
    assert outcome(runs) == "undecided"


def test_labels_that_differ_on_equal_views_are_believed():
    table = retrieval(200, None)
    assert outcome(table.assign(label=table["judge_grounded"].where(table["item"] < 30))) == "fail"


@pytest.mark.parametrize("sighted", [True, False])
def test_equal_labels_are_believed_if_the_others_follow_the_judge(sighted):
    """Every run of an agent ends in "Done.". Raters who see only that can just guess."""
    random = np.random.default_rng(0)
    solved = random.random(800) < np.repeat([0.5, 0.7], 400)
    table = pd.DataFrame({"item": np.tile(range(400), 2), "model": np.repeat(["old", "new"], 400)})
    table = table.assign(
        response="Done.", judge=solved * 1.0, label=solved if sighted else random.random(800) < 0.5
    )
    table["label"] = (1.0 * table["label"]).where(table["item"] < 200)
    result, alone = (llmeval.compare(rows, "old", "new") for rows in (table, table.drop(columns="response")))
    assert (result.low == alone.low) is sighted


def test_a_graders_labels_need_no_view():
    assert outcome(retrieval(200, None).assign(label=np.tile(np.arange(200) % 2, 2))) == "pass"
