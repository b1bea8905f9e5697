import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import llmeval
from llmeval import InputError
from llmeval.betting.pool.goal import Goal
from tests.analysis.gate.test_gate import failing, table
from tests.analysis.test_stopped import labeled_in_part
from tests.analysis.test_ties import after_round, answers
from tests.betting.test_pool import results

FIGURES = ["estimate", "low", "high"]


def alone(hits, n):
    return pd.DataFrame({"item": range(n), "model": "new", "label": 1.0 * (np.arange(n) < hits)})


def verdicts(rows, *checks, **options):
    return llmeval.gate(rows, None, "new", list(checks), **options).checks["verdict"].tolist()


@pytest.mark.parametrize(
    "options", [{}, {"failures": "wrong"}, {"failures": "ignore"}, {"population": "finite"}]
)
def test_a_limit_has_the_interval_of_estimate(options):
    rows = table(gain=0).eval("cluster = item // 2")
    rows = failing(rows.assign(label=rows["label"].where(rows["cluster"] % 2 == 0)), rows.index % 41 == 0)
    found = llmeval.gate(rows, None, "new", [{"at_least": 0.5}], **options).checks.iloc[0]
    expected = llmeval.estimate(rows, **options).set_index("model").loc["new"]
    assert found[FIGURES].tolist() == pytest.approx(expected[FIGURES].tolist())


@pytest.mark.parametrize("n", [3, 17])
def test_no_limit_is_passed_or_failed_wrongly_in_over_alpha_of_all_samples(n):
    found = pd.concat(
        llmeval.gate(alone(hits, n), checks=[{"at_least": 0.5}]).checks for hits in range(n + 1)
    )
    truth = np.linspace(0.001, 0.999, 999)[:, None]
    chances = binom.pmf(np.arange(n + 1), n, truth)
    for wrong in (found["low"].to_numpy() >= truth, found["high"].to_numpy() < truth):
        assert 0.04 < (chances * wrong).sum(axis=1).max() <= 0.05


def test_a_quantile_lies_between_the_order_statistics_of_the_binomial_test():
    rows = alone(100, 200).assign(latency_ms=np.arange(1.0, 201))
    checks = [{"metric": "latency_ms", "quantile": 0.95, "at_most": limit} for limit in (197, 196, 183)]
    found = llmeval.gate(rows, checks=checks).checks
    assert found["verdict"].tolist() == ["pass", "undecided", "fail"]
    assert found.loc[0, FIGURES].tolist() == [
        190,
        binom.ppf(0.025, 200, 0.95),
        binom.ppf(0.975, 200, 0.95) + 1,
    ]
    assert verdicts(failing(rows, rows.index < 8), checks[0]) == ["undecided"]


@pytest.mark.parametrize(("hits", "verdict"), [(90, "pass"), (89, "fail")])
def test_exactly_these_responses_meet_a_limit_that_they_equal(hits, verdict):
    rows = alone(hits, 100).assign(valid=1.0, status="ok")
    checks = [{"at_least": 0.9}, {"metric": "valid", "at_least": 1}, {"metric": "failed", "at_most": 0}]
    assert verdicts(rows, *checks, population="finite") == [verdict, "pass", "pass"]
    assert verdicts(rows, *checks) == ["undecided"] * 3


def test_the_range_seen_does_not_bound_a_few_values():
    rows = alone(20, 40).eval("latency = item + 1.0").eval("kind = item % 2").assign(cost=0.002)
    slow = {"metric": "latency", "quantile": 0.95, "at_most": 41, "by": "kind"}
    price = {"metric": "cost", "at_most": 0.01}
    assert verdicts(rows, slow, price) == ["undecided", "undecided", "pass"]
    assert verdicts(rows.head(3), price) == ["undecided"]


def test_limits_mix_with_changes_slices_and_alarms():
    rows = table()
    rows.loc[(rows["category"] == "2") & (rows["item"] < 300), "label"] = 0
    alarm = {"at_least": 0.85, "by": "category", "must_be": "not shown worse"}
    found = llmeval.gate(rows, "old", "new", [{"metric": "cost", "margin": "10%"}, {"at_least": 0.6}, alarm])
    assert found.checks["verdict"].tolist() == ["pass", "pass", "fail", "pass", "pass", "pass"]
    assert found.headline == "Fail: new against old falls short on label for category 2."
    assert found.header[3] == "change or value" and found.lines[1][2:4] == [
        "at least 0.6",
        f"{rows['label'][400:].mean():.3f}",
    ]


def test_each_of_several_candidates_has_a_share_of_alpha():
    rows = pd.concat([alone(96, 100), alone(80, 100).assign(model="a"), alone(85, 100).assign(model="b")])
    assert verdicts(rows, {"at_least": 0.9}) == ["pass"]
    best = llmeval.gate(rows, None, ["a", "b", "new"], [{"at_least": 0.9}])
    assert (best.candidate, best.verdict, best.baseline) == ("new", "undecided", None)


def test_a_sequential_gate_is_wider_and_decides_both_ways():
    rows = failing(table(), table().index % 97 == 0)
    rows["label"] = rows["label"].where(rows["item"] % 3 > 0)
    slow = {"metric": "latency", "quantile": 0.5, "at_most": 1.5}
    checks = [{"at_least": 0.65}, {"at_least": 0.98}, {"at_most": 0.98}, slow]
    once, often = (llmeval.gate(rows, None, "new", checks, sequential=flag).checks for flag in (False, True))
    assert often["verdict"].tolist() == ["pass", "fail", "pass", "pass"]
    assert (often["high"] - often["low"] > once["high"] - once["low"]).all()


def test_failed_requests_do_not_stand_for_unlabeled_ones():
    rows = failing(table().assign(label=np.nan), table().index % 10 == 0)
    assert verdicts(rows, {"at_least": 0.5}, failures="wrong") == ["undecided"]


def test_a_verdict_holds_under_the_second_reading():
    rows = table().query("model == 'new'")
    rows = rows.assign(label=rows["label"].where(rows["judge"] > 0.5))
    assert verdicts(rows, {"at_least": 0.8}) == ["undecided"]


@pytest.mark.parametrize("sequential", [False, True])
def test_equal_views_that_were_passed_over_may_have_any_value(sequential):
    done = after_round(answers(gain=0.45), 80)  # The drawn responses are 95% right, and all of them 81%.
    assert verdicts(done, {"at_least": 0.85}, {"at_least": 0.7}, sequential=sequential) == ["undecided"] * 2
    covered = after_round(done, 600, goal="estimate")
    assert verdicts(covered, {"at_least": 0.92}, {"at_least": 0.65}, sequential=sequential) == [
        "fail",
        "pass",
    ]


@pytest.mark.parametrize("options", [{}, {"population": "finite"}, {"sequential": True}])
def test_an_early_stop_leaves_the_truth_in_the_interval(options):
    values = results([0.5, 0.7])
    for same in (np.zeros(600, bool), values[:, 0] == values[:, 1]):
        rows = labeled_in_part(Goal(until="verdict"), values, same=same)[1]
        found = llmeval.gate(rows, None, "new", [{"at_least": 0.7}], **options).checks.iloc[0]
        assert found["low"] < values[:, 1].mean() < found["high"] and found["verdict"] == "undecided"
    other = pd.concat([rows, alone(99, 100).assign(model="other")])
    assert llmeval.gate(other, None, "other", [{"at_least": 0.8}], **options).verdict == "pass"


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"at_least": 0.5, "at_most": 0.9}, "exclude each other"),
        ({"at_least": 0.5, "margin": 0.1}, "about a baseline"),
        ({"at_least": 0.5, "must_be": "better"}, "about a baseline"),
        ({"at_least": 0.5, "lower_is_better": True}, "contradicts"),
        ({"at_least": "90%"}, "must be a number"),
        ({"at_most": 5}, "run from 0 to 1"),
        ({"at_least": 0}, "run from 0 to 1"),
        ({"margin": 0.1}, "Give --baseline"),
    ],
)
def test_a_check_that_cannot_be_meant_is_refused(check, message):
    with pytest.raises(InputError, match=message):
        llmeval.gate(alone(5, 10), checks=[check])


def test_an_experiment_refuses_a_limit():
    with pytest.raises(InputError, match="Only `llmeval gate` decides at_least"):
        llmeval.ABTest("old", "new", checks=[{"metric": "latency", "at_most": 2}])


def test_the_command_needs_no_names_for_one_model(cli, tmp_path):
    alone(98, 100).to_csv(tmp_path / "one.csv", index=False)
    table().to_csv(tmp_path / "two.csv", index=False)
    (tmp_path / "llmeval.toml").write_text("[[check]]\nat_least = 0.9\n")
    done = cli("gate", tmp_path / "one.csv")
    assert done.status == 0 and done.out.startswith("Pass: new meets the check.")
    assert "Give --candidate" in cli("gate", tmp_path / "two.csv").err
    assert cli("gate", tmp_path / "two.csv", "--candidate", "old").status == 3


def test_require_raises_with_the_table_unless_the_gate_passes():
    llmeval.gate(alone(98, 100), checks=[{"at_least": 0.9}]).require()
    for hits, word in ((91, "Undecided"), (50, "Fail")):
        with pytest.raises(AssertionError, match=f"(?s)^{word}: new .*at least 0.9") as raised:
            llmeval.gate(alone(hits, 100), checks=[{"at_least": 0.9}]).require()
        assert raised.traceback[-1].ishidden(raised)
