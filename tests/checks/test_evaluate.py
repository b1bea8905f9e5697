"""The one way to a verdict, and the share of alpha that each of its parts gets."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmeval import InputError, compare, gate
from llmeval.checks.any_time import Values, any_time_change
from llmeval.checks.check import Check
from llmeval.checks.effect import Looks, Measurement
from llmeval.checks.evaluate import evaluate
from llmeval.rows import Account, Finding
from llmeval.stats.share import Share
from tests.analysis.test_ordinary_days import PAIR, equal_models, failing
from tests.test_one_verdict import stopped


@dataclass(frozen=True)
class Fixed:
    """Rows whose intervals are given: with missing values lowest and highest, and under other readings."""

    lowest: tuple
    highest: tuple
    others: tuple = ()
    account = Account()
    n_missing = 1

    def measure(self, check, looks, missing):
        if self.lowest is None:
            raise InputError("No interval.")
        low, high = self.highest if missing == "highest" else self.lowest
        return Measurement(estimate=(low + high) / 2, low=low, high=high)

    def second_readings(self):
        return [
            (Finding("blank labels", 1, f"Reading {number}."), rows)
            for number, rows in enumerate(self.others)
        ]


INTERVALS = st.tuples(st.integers(-4, 4), st.integers(1, 3)).map(lambda pair: (pair[0], pair[0] + pair[1]))


@given(st.lists(st.tuples(INTERVALS, INTERVALS), min_size=1, max_size=3), st.booleans(), st.booleans())
def test_a_check_passes_or_fails_only_if_it_does_in_every_case(readings, lower_is_better, alarm):
    check = Check(
        margin=0.5, lower_is_better=lower_is_better, must_be="not shown worse" if alarm else "not worse"
    )
    rows = Fixed(*readings[0], tuple(Fixed(*reading) for reading in readings[1:]))
    cases = [case for reading in readings for case in reading]
    outcomes = {evaluate(check, Fixed(case, case), Looks()).outcome for case in cases}
    effect = evaluate(check, rows, Looks())
    assert effect.outcome == (outcomes.pop() if len(outcomes) == 1 else "undecided")
    assert (effect.low, effect.high) == (min(low for low, _ in cases), max(high for _, high in cases))


def test_a_reading_without_an_interval_backs_no_verdict():
    effect = evaluate(Check(), Fixed((1, 2), (1, 2), (Fixed(None, None),)), Looks())
    assert (effect.verdict, effect.low, effect.account.findings[0].width) == (
        "inconclusive",
        -math.inf,
        math.inf,
    )


def test_a_sequential_relative_check_spends_half_of_alpha_on_each_of_its_intervals():
    table = equal_models(600).drop(columns="judge")
    old = table["model"] == "old"
    [row] = gate(table, *PAIR, [{"margin": "20%"}], sequential=True, alpha=0.1).checks.to_dict("records")

    def at_half_alpha(factors, bounds):
        scaled = table.assign(label=table["label"] * np.where(old, *factors))
        return compare(scaled, *PAIR, sequential=True, alpha=0.05, bounds=bounds)

    baseline, rest = at_half_alpha((-1, 0), (-1, 0)), at_half_alpha((0.8, 1), (0, 1))
    assert rest.low > 0
    expected = -0.2 + rest.low / baseline.high, -0.2 + rest.high / baseline.low
    assert (row["low"], row["high"]) == pytest.approx(expected, abs=1e-9)


def test_a_sequential_test_bounds_the_share_of_unequal_items_for_any_number_of_looks():
    table = equal_models(2000).assign(label=np.nan)
    table["response"] = np.where((table["item"] < 60) & (table["model"] == "new"), "other", "same")
    share = Share.of(1.0 * (np.arange(2000) < 60), np.ones(2000))
    result = compare(table, *PAIR, sequential=True)
    assert result.high == pytest.approx(share.limits_at_any_time(0.05 * 0.02)[1])
    assert result.high > 1.1 * share.limits(0.05 * 0.02)[1]

    # With labels, the ends are those of the unequal items times that same bound.
    table["label"] = np.where(table["item"] < 60, np.random.default_rng(0).integers(2, size=4000), np.nan)
    unequal = compare(
        table[table["item"] < 60].drop(columns="judge"), *PAIR, sequential=True, alpha=0.05 * 0.98
    )
    result = compare(table.drop(columns="judge"), *PAIR, sequential=True)
    assert result.high == pytest.approx(unequal.high * share.limits_at_any_time(0.05 * 0.02)[1])


def latencies(items=3000):
    table = equal_models(items)
    return table.assign(latency=np.random.default_rng(0).lognormal(0, 0.3, 2 * items))


def test_the_sequential_gate_checks_a_quantile_as_a_guardrail_does():
    table, written = latencies(), {"metric": "latency", "quantile": 0.95, "margin": "20%"}
    decision = gate(table, *PAIR, [written], sequential=True)
    old, new = (
        Values(table["latency"].to_numpy()[side::2], np.ones(3000), np.arange(3000)) for side in (0, 1)
    )
    expected = any_time_change(Check.of(written), old, new, 0.025)
    assert decision.verdict == "pass"
    assert decision.checks.loc[0, ["low", "high"]].tolist() == pytest.approx(
        [expected.low, expected.high], abs=0.002
    )
    assert expected.high > gate(table, *PAIR, [written]).checks["high"][0]


@pytest.mark.parametrize("sequential", [False, True])
def test_failures_beyond_the_quantile_leave_it_undecided(sequential):
    table = latencies()
    table = failing(table, (table["model"] == "new") & (table["item"] % 10 == 0))
    check = {"metric": "latency", "quantile": 0.95, "margin": "20%"}
    assert gate(table, *PAIR, [check], sequential=sequential).verdict == "undecided"


def test_a_margin_of_zero_is_a_value(cli, tmp_path):
    table = equal_models(3000).drop(columns="judge")
    table = stopped(table.assign(label=table["label"].to_numpy()[::2].repeat(2)), table["item"].to_numpy(), 0)
    table.to_parquet(path := tmp_path / "scores.parquet")
    names = ("--baseline", "old", "--candidate", "new", "--gate", "--json")
    assert cli("compare", path, *names).json()["margin"] == 0.1
    assert cli("compare", path, *names, "--margin", 0).status == 4
    assert gate(table, *PAIR, [{"margin": 0}]).verdict == "undecided"


def prompts(count, seed, gain=0.0):
    random, names = np.random.default_rng(seed), ["old", *(f"p{number}" for number in range(count))]
    label = random.random((200, count + 1)) < 0.6 + gain * (np.array(names) == "p1")
    return pd.DataFrame(
        {"item": np.arange(200).repeat(count + 1), "model": names * 200, "label": label.ravel()}
    ), names[1:]


def test_each_of_several_candidates_gets_its_share_of_alpha(cli, tmp_path):
    table, names = prompts(5, 0, gain=0.25)
    decision = gate(table, "old", names, [{"must_be": "better"}])
    alone = compare(table, "old", "p1", alpha=0.01)
    assert (decision.verdict, decision.candidate, decision.checks["low"][0]) == ("pass", "p1", alone.low)
    assert gate(table, "old", names[::-1], [{"must_be": "better"}]).candidate == "p1"
    table.to_csv(tmp_path / "scores.csv", index=False)
    (tmp_path / "llmeval.toml").write_text('[[check]]\nmust_be = "better"')
    flags = [word for name in names for word in ("--candidate", name)]
    assert (
        cli("gate", tmp_path / "scores.csv", "--baseline", "old", *flags, "--json").json()["candidate"]
        == "p1"
    )


def test_the_best_candidate_is_one_that_passes_and_the_gate_fails_only_if_all_do():
    table, names = prompts(3, 0, gain=0.25)
    table["cost"] = np.random.default_rng(0).uniform(1, 2, len(table)) + (table["model"] == "p1")
    checks = [{"margin": 0.3}, {"metric": "cost", "margin": "20%"}]
    decision = gate(table, "old", names, checks)
    assert decision.verdict == "pass" and decision.candidate != "p1"
    assert (
        gate(table.assign(cost=table["cost"] + (table["model"] != "old")), "old", names, checks).verdict
        == "fail"
    )


@pytest.mark.parametrize(("count", "named", "pointed"), [(3, "p1", True), (3, "p0", False), (2, "p1", False)])
def test_a_named_candidate_that_tops_three_gets_a_pointer(count, named, pointed):
    notes = gate(prompts(count, 0, gain=0.25)[0], "old", named, [{"margin": 0.3}]).notes
    assert any("--candidate" in note for note in notes) == pointed
