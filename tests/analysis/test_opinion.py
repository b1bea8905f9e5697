"""A judge's column in the place of the labels."""

import re

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.rows import OPINION

COMMANDS = [["estimate"], ["compare"], ["rank"], ["plan", "--width", "0.2"], ["diagnose"]]
OFFER = "pass --label-column judge_tone."
LABELED = re.compile(r"(?i)\b(un)?labeled(?!-only)")


@pytest.fixture
def path(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"item": [*range(40)] * 2, "model": np.repeat(["a", "b"], 40)})
    rows["judge_tone"] = random.integers(2, size=80)
    rows["judge_wit"] = (rows["judge_tone"] + random.random(80)) / 2
    rows.to_csv(tmp_path / "scores.csv", index=False)
    return tmp_path / "scores.csv"


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_each_command_offers_the_judge_and_then_says_that_it_is_an_opinion(cli, path, command):
    refused = cli(*command, path)
    assert OFFER in refused.out + refused.err
    for form in ([], ["--json"]):
        shown = cli(*command, path, "--label-column", "judge_tone", *form).out
        assert OPINION in shown
        assert not LABELED.search(shown)


def test_the_report_does_too(cli, path):
    page = path.with_name("report.md")
    cli("report", path, "--out", page)
    assert OFFER in page.read_text().replace("\\", "")
    cli("report", path, "--out", page, "--label-column", "judge_tone")
    assert OPINION in page.read_text()
    assert not LABELED.search(page.read_text())


def test_the_fact_outlasts_reading_and_belongs_to_a_judges_column_only(path):
    table = llmeval.read_scores(path, label_column="judge_tone")
    assert llmeval.compare(table[table["item"] != "0"]).account.design.judge == "judge_tone"
    assert set(llmeval.estimate(table)["note"]) == {OPINION}

    labeled = pd.read_csv(path).rename(columns={"judge_tone": "label"})
    result = llmeval.compare(labeled)
    assert result.account.design.judge is None
    assert "40 labeled items" in str(result)
    assert OPINION not in str(result)
    assert OPINION in llmeval.gate(labeled, "a", "b", [{"metric": "judge_wit", "margin": 0.5}]).account.scope


def test_an_opinion_outlasts_a_merge_and_the_offer_can_be_followed():
    rows = pd.DataFrame({"item": range(30), "judge_x": [0, 1, 1] * 10})
    merged = llmeval.read_scores(rows, label_column="judge_x").merge(pd.DataFrame({"other": ["a"]}), "cross")
    assert "opinion" in llmeval.estimate(merged)["note"][0]
    own = rows.rename(columns={"judge_x": "gpt"}).assign(human=1)
    with pytest.raises(llmeval.InputError, match="pass --label-column judge_gpt"):
        llmeval.read_scores(own, judge_columns=["gpt"])
    followed = llmeval.read_scores(own, judge_columns=["gpt"], label_column="judge_gpt")
    assert llmeval.estimate(followed)["note"].equals(llmeval.estimate(merged)["note"])


def test_a_judges_gaps_count_at_their_worst_however_it_is_named():
    rows = pd.DataFrame({"item": range(200), "model": "a", "judge_x": [1, 1, 1, 1, None] * 40})
    as_label = llmeval.read_scores(rows, label_column="judge_x")
    checks = [(rows, {"metric": "judge_x"}), (as_label, {})]
    for table, check in checks:
        assert llmeval.gate(table, None, "a", [check | {"at_least": 0.9}]).verdict == "undecided"
    assert llmeval.estimate(rows, metric="judge_x")["low"][0] == llmeval.estimate(as_label)["low"][0] < 0.8
