"""One prepared pair serves every analysis of two models."""

import pandas as pd
import pytest

import llmeval
from llmeval.rows.opening import open_table
from llmeval.rows.options import AnalysisOptions
from llmeval.rows.pair import Pair

ROWS = pd.DataFrame(
    [
        (0, "old", "ok"),
        (0, "other", "ok"),
        (0, "new", "ok"),
        (1, "old", "ok"),
        (1, "new", "failed"),
        (2, "new", "ok"),
        (2, "old", "ok"),
    ],
    columns=["item", "model", "status"],
).assign(judge=0.5)
ANALYSES = {
    "one look": llmeval.compare,
    "sequential": lambda table, **names: llmeval.compare(table, sequential=True, **names),
    "plan": lambda table, **names: llmeval.plan(table, gap=0.1, **names),
    "select": lambda table, **names: llmeval.select(table, 1, **names),
    "report": lambda table, **names: llmeval.write_report(table, "report.md", **names),
}


def test_a_pair_accounts_for_each_row():
    pair = Pair.of(open_table(ROWS, AnalysisOptions(baseline="old", candidate="new")))
    assert pair.paired
    assert pair.relevant.whole.position.tolist() == [0, 1, 2, 3, 4, 5]
    assert pair.common.whole.position.tolist() == [0, 1, 4, 5]
    [finding] = pair.findings
    assert (finding.rule, finding.rows) == ("unshared items", 1)
    assert finding.action == "Items that not every model answered are left out: 1 of old."


@pytest.mark.parametrize("analysis", ANALYSES.values(), ids=ANALYSES)
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"baseline": "old", "candidate": "nwe"}, "The table has no model 'nwe'"),
        ({"baseline": "old", "candidate": "old"}, "are both 'old'"),
        ({"baseline": "old"}, "Name the baseline and the candidate"),
    ],
)
def test_every_analysis_refuses_the_same_names(analysis, names, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(llmeval.InputError, match=message):
        analysis(ROWS, **names)


def test_asking_anew_keeps_the_rows_and_settles_the_bounds_again():
    opened = open_table(ROWS.assign(label=0.5), AnalysisOptions())
    wider = opened.asking(bounds=(0, 10))
    assert wider.parts is opened.parts
    assert (opened.asked.bounds, opened.options.bounds, wider.options.bounds) == (None, (0, 1), (0, 10))


def test_select_takes_battles_on_any_scale():
    battles = pd.DataFrame(
        {"item": range(40), "model": "a", "opponent": "b", "label": [-1, 1, None, None] * 10}
    )
    assert llmeval.select(battles, 5).n_rows == 5
