import math
from functools import partial

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import ABTest, InputError
from tests.online.test_experiment import run, started, traffic

MEAN = {"metric": "latency", "margin": "10%"}
TAIL = {"metric": "latency", "quantile": 0.95, "margin": "20%"}


def with_latency(ratio, split=None, n=4000):
    rows = traffic(n, split=split)
    latency = np.random.default_rng(1).lognormal(0, 0.4, len(rows))
    return rows.assign(latency=latency * np.where(rows["model"] == "new", ratio, 1))


@pytest.mark.parametrize("split", [None, 0.3])
@pytest.mark.parametrize("check", [MEAN, TAIL], ids=["mean", "quantile"])
def test_a_breach_shows_before_any_label(check, split):
    status = started(with_latency(1.6, split), checks=[check], paired=not split).status()
    (found,) = status.guardrails
    assert (status.next_step, status.n_labeled, status.checks["verdict"].tolist()) == (
        "roll back",
        0,
        ["fail"],
    )
    assert found.low < 0.6 * found.baseline < found.high and "breaches the guardrail" in status.decision


def test_a_better_candidate_ships_only_once_its_guardrails_hold():
    steps = [run(with_latency(ratio), 2, checks=[MEAN]).status() for ratio in (1, 1.1, 1.3)]
    assert {status.verdict for status in steps} == {"better"}
    assert [status.next_step for status in steps] == ["ship", "wait for traffic", "roll back"]


def test_an_alarm_names_its_slice():
    rows = with_latency(1).assign(language=np.repeat(["en", "th"], [7000, 1000]))
    rows.loc[(rows["language"] == "th") & (rows["model"] == "new"), "latency"] *= 2
    check = {"metric": "latency", "by": "language", "must_be": "not shown worse"}
    found = started(rows, checks=[check]).status().guardrails
    assert [(guardrail.slice, guardrail.verdict) for guardrail in found] == [
        ("language en", "pass"),
        ("language th", "fail"),
    ]


def test_failures_are_a_measure_and_hide_no_slow_response():
    rows = with_latency(1.3)
    slow = (rows["model"] == "new") & (rows["latency"] > 1.6)
    rows = rows.assign(status=np.where(slow, "failed", "ok"), latency=rows["latency"].mask(slow))
    found = started(rows, checks=[MEAN, {"metric": "failed", "margin": 0.01}]).status().guardrails
    assert [guardrail.verdict for guardrail in found] == ["undecided", "fail"]


@pytest.mark.parametrize("split", [None, 0.5])
def test_a_tenth_of_requests_failing_leaves_the_95th_percentile_undecided_as_in_a_gate(split):
    answered = with_latency(1, split)
    failed = (answered["model"] == "new") & (np.random.default_rng(2).random(len(answered)) < 0.1)
    failing = answered.assign(status=np.where(failed, "failed", "ok"))
    failing.loc[failed, ["latency", "judge", "label"]] = np.nan
    for rows, outcome, step in ((answered, "pass", "ship"), (failing, "undecided", "wait for traffic")):
        status = run(rows, checks=[TAIL], paired=not split).status()
        assert (status.verdict, status.guardrails[0].verdict, status.next_step) == ("better", outcome, step)
        assert ("fewer failed requests" in status.advice) == (rows is failing)
        for sequential in (False, True):
            assert llmeval.gate(rows, "old", "new", [TAIL], sequential=sequential).verdict == outcome


@pytest.mark.parametrize("failures", ["unknown", "wrong"])
@pytest.mark.parametrize(
    ("failing", "ratio", "outcome"), [("new", 2, "fail"), ("old", 1, "pass"), ("old", 2, "undecided")]
)
def test_failures_hide_nothing_that_holds_whatever_their_latency(failing, ratio, outcome, failures):
    rows = with_latency(ratio)
    failed = (rows["model"] == failing) & (np.random.default_rng(2).random(len(rows)) < 0.1)
    rows = rows.assign(status=np.where(failed, "failed", "ok"), latency=rows["latency"].mask(failed))
    # A baseline whose failures count as the slowest of all is beaten by any latency.
    outcome = "pass" if (failing, failures) == ("old", "wrong") else outcome
    status = started(rows, checks=[TAIL], failures=failures).status()
    gate = partial(llmeval.gate, rows, "old", "new", [TAIL], failures=failures)
    found = [status.guardrails[0].verdict, gate().verdict, gate(sequential=True).verdict]
    assert found == [outcome] * 3 and "nan" not in str(status)


def half_width(guardrail):
    return (guardrail.high - guardrail.low) / 2


def normal_mixture_half_width(rows, tail):
    """Robbins' boundary for the paired mean of latency, with a mixture that is worth 100 items."""
    by_model = rows.pivot(index="item", columns="model", values="latency")
    n, change = len(by_model), by_model["new"] - by_model["old"]
    return change.std() * math.sqrt((n + 100) * math.log((n + 100) / (100 * tail**2))) / n


@pytest.mark.parametrize("n", [1000, 30_000])
@pytest.mark.parametrize("alpha", [0.05, 0.001])
def test_a_guardrails_interval_allows_for_any_number_of_looks(n, alpha):
    rows = with_latency(1, n=n)
    (guardrail,) = started(rows, checks=[{"metric": "latency", "margin": 1}], alpha=alpha).status().guardrails
    assert half_width(guardrail) == pytest.approx(normal_mixture_half_width(rows, alpha / 2), rel=0.025)


@pytest.mark.parametrize("shared_by", ["checks", "slices", "candidates"])
def test_guardrails_share_alpha(shared_by):
    """Each of three gets the interval that it would have alone at a third of alpha."""
    rows, check = with_latency(1, n=1000).assign(language="en"), {"metric": "latency", "margin": 1}
    (alone,) = started(rows, checks=[check], alpha=0.05 / 3).status().guardrails
    checks, candidates, more = [check], ["new"], []
    if shared_by == "checks":
        checks += [TAIL, {"metric": "failed", "margin": 0.1}]
    elif shared_by == "slices":
        checks = [check | {"by": "language"}]
        more = [rows.assign(item=name + rows["item"], language=name) for name in ("fr", "th")]
    else:
        candidates += ["b", "c"]
        more = [rows.query("model == 'new'").assign(model=name) for name in "bc"]
    ab = ABTest("old", candidates, checks=checks)
    ab.add(pd.concat([rows, *more]).drop(columns="label"))
    assert half_width(ab.status("new").guardrails[0]) == pytest.approx(half_width(alone))


def test_a_short_run_without_errors_shows_no_tiny_margin():
    check = {"metric": "errors", "lower_is_better": True, "margin": 0.005}
    found = [started(traffic(n).assign(errors=0), checks=[check]).status() for n in (10, 100, 2000)]
    assert [status.guardrails[0].verdict for status in found] == ["undecided", "undecided", "pass"]


def test_a_ramp_up_while_latency_drifts_is_no_breach():
    time = np.linspace(0, 1, 4000)
    rows = with_latency(1, 0.1 + 0.8 * time)
    rows["latency"] *= 1 + 2 * time
    assert started(rows, checks=[MEAN], paired=False).status().guardrails[0].verdict != "fail"


def test_a_guardrail_needs_its_column_and_is_stored(tmp_path):
    ABTest("old", "new", checks=[TAIL], path=tmp_path / "ab.db").close()
    ab = ABTest.open(tmp_path / "ab.db")
    assert "too little traffic" in str(ab.status())
    for rows in (traffic(5), traffic(5).assign(latency="slow")):
        with pytest.raises(InputError, match="'latency'"):
            ab.add(rows)
    with pytest.raises(InputError, match="cannot be a guardrail"):
        ABTest("old", "new", checks=[{"metric": "label"}])


def test_a_win_that_cannot_ship_yet_names_the_guardrail():
    ab = ABTest("old", "new", items_per_label=1, checks=[{"metric": "failed", "margin": 0.001}])
    ab.add([{"item": item, "model": model} for item in range(40) for model in ("old", "new")])
    todo = ab.request(40)
    ab.label(todo.assign(label=todo["model"] == "new"))
    assert ab.status().verdict == "better"
    assert str(ab.status()).endswith("wait for traffic, until the guardrail on failure rate can be decided.")


@pytest.mark.parametrize("form", [list, pd.DataFrame])
def test_other_words_for_a_failure_count_in_dicts_as_in_tables(form):
    ab = ABTest("old", "new", items_per_label=1)
    statuses = [("Timeout", None), ("Error: 500", None), ("error", 0.0), ("no error", None), ("ok", 1.0)]
    rows = [
        {"item": n, "model": "new", "status": status, "judge": score}
        for n, (status, score) in enumerate(statuses)
    ]
    ab.add(form(rows + [{"item": n, "model": "old", "status": "ok", "judge": 1.0} for n in range(5)]))
    assert sorted(ab.request(5).query("model == 'new'")["item"]) == ["2", "3", "4"]


def test_a_file_of_traffic_needs_no_column_of_labels(tmp_path, caplog):
    (tmp_path / "day.csv").write_text(
        "item,model,judge,latency,is_correct_locale\n1,old,0.5,1.5,1\n1,new,0.7,2.5,0\n"
    )
    assert ABTest("old", "new").add(tmp_path / "day.csv") == 2 and not caplog.text


def test_failures_cannot_be_both_ignored_and_guarded():
    with pytest.raises(InputError, match="would always hold"):
        ABTest("old", "new", failures="ignore", checks=[{"metric": "failed", "margin": 0.02}])
