"""Tables with random mixes of everything, on which every way to a verdict must give the same one.

A new feature joins this test: as an ingredient of `mixed_table`, or as one more way to the verdict.
"""

import json
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool
from llmeval.scores.stopped import with_draws
from llmeval.text import plain

OUTCOMES = {"better": "pass", "not worse": "pass", "worse": "fail", "inconclusive": "undecided"}
EXIT_STATUSES = {"pass": 0, "fail": 3, "undecided": 4}
MIRRORED = {"better": "worse", "worse": "better", "inconclusive": "inconclusive"}
SEEDS = range(24)


@dataclass(frozen=True)
class Case:
    table: pd.DataFrame
    options: dict
    ingredients: frozenset

    def compare(self, baseline="old", candidate="new", **changes):
        return llmeval.compare(self.table, baseline, candidate, **self.options | changes)

    @cached_property
    def result(self):
        return self.compare()


@cache
def mixed_table(seed):
    """Two models on 300 items in a shuffled order, with some of the ingredients of an ordinary day."""
    random, items = np.random.default_rng(seed), 300
    names = ["failures", "blanks", "absences", "users", "raters", "ties", "weights", "language", "sample"]
    ingredients = {name for name in names if random.random() < 0.35}
    ingredients |= [set(), set(), {"stop"}, {"split"}][seed % 4]
    item, is_new = np.arange(items).repeat(2), np.tile([False, True], items)
    ease = random.beta(2, 2, items)[item] + random.choice([-0.3, 0, 0, 0.3]) * is_new
    label = 1.0 * (random.random(2 * items) < ease)
    table = pd.DataFrame({"item": [f"q{number}" for number in item], "model": np.where(is_new, "new", "old")})
    if "ties" in ingredients:
        tied = (random.random(items) < 0.4)[item] & is_new
        label[tied] = label[np.flatnonzero(tied) - 1]
        table["response"] = table["item"] + np.where(is_new & ~tied, " anew", "")
    table = table.assign(label=label, judge=0.5 * label + 0.7 * random.random(2 * items))
    if "users" in ingredients and "stop" not in ingredients:
        table["user_id"] = random.integers(120, size=items)[item]
    if "weights" in ingredients and "stop" not in ingredients:
        table["weight"] = random.choice([1, 2], items)[item]
    if "raters" in ingredients:
        table["rater"] = np.where(random.random(2 * items) < 0.5 + random.choice([0, 0.3]) * is_new, "a", "b")
    rate = np.full(items, 0.4 if "sample" in ingredients else 1.0)
    if "language" in ingredients:
        english = random.random(items) < 0.5
        table["language"], rate = np.where(english, "en", "de")[item], np.where(english, rate, rate / 3)
    hard = is_new & (label == 0)
    if "failures" in ingredients:
        failed = hard & (random.random(2 * items) < 0.08)
        table = table.assign(status=np.where(failed, "failed", "ok"))
        table.loc[failed, ["label", "judge"]] = np.nan
    if "stop" in ingredients:
        table = stopped(table, item, seed)
    else:
        blank = (random.random(items) >= rate)[item]
        if "blanks" in ingredients:
            blank |= hard & (random.random(2 * items) < 0.25)
        kept = np.ones(2 * items, bool)
        if "split" in ingredients:
            kept = is_new == (random.random(items) < 0.5)[item]
        elif "absences" in ingredients:
            kept = ~(hard & (random.random(2 * items) < 0.4))
        table = table.assign(label=table["label"].mask(blank))[kept]
    if "split" in ingredients:  # The order of split traffic means something, so the table states it.
        table = table.assign(timestamp=table.index)
    options = {"margin": random.choice([0, 0.05]), "sequential": random.random() < 0.3}
    options |= {"failures": str(random.choice(["unknown", "unknown", "wrong", "ignore"]))}
    options |= {"mean_over": "units"} if "user_id" in table and random.random() < 0.5 else {}
    return Case(table.sample(frac=1, random_state=seed), plain(options), frozenset(ingredients))


def stopped(table, item, seed):
    """The table as a run that stops at a verdict, or after 150 items, would leave it."""
    values = table["label"].to_numpy().reshape(-1, 2)
    pool = Pool(Goal(until="verdict", margin=0.1, budget=150), np.full(values.shape, np.nan), seed=seed)
    while pool.answer.ending is None:
        units = pool.draw()
        pool.give(units, values[units], values[units])
    drawn = np.isin(item, pool.draws["unit"][: pool.answer.tally.count])
    return with_draws(table[drawn], item[drawn], ["old", "new"], pool)


def figures(result):
    ends = [result.estimate, result.low, result.high]
    return result.verdict, result.unit, result.n_missing, *(round(end, 8) for end in ends)


def test_the_cases_hold_every_ingredient_every_verdict_and_second_readings():
    cases = list(map(mixed_table, SEEDS))
    results = [case.result for case in cases]
    assert len(frozenset().union(*(case.ingredients for case in cases))) == 11
    assert {result.verdict for result in results} == set(OUTCOMES)
    rules = {finding.rule for result in results for finding in result.account.findings}
    assert rules >= {"unit", "failed requests", "early stop", "equal views", "blank labels", "absent rows"}
    assert rules >= {"uneven labels", "mix of raters"}


@pytest.mark.parametrize("seed", SEEDS)
def test_compare_a_gate_the_report_and_their_json_give_one_verdict(seed, cli, tmp_path):
    case = mixed_table(seed)
    result, options = case.result, dict(case.options)
    check = {"margin": options.pop("margin")}
    decision = llmeval.gate(case.table, "old", "new", [check], **options)
    [row] = decision.checks.to_dict("records")
    assert decision.verdict == OUTCOMES[result.verdict]
    assert (row["estimate"], row["low"], row["high"]) == (result.estimate, result.low, result.high)
    assert decision.account == result.account

    case.table.to_parquet(path := tmp_path / "scores.parquet")
    (tmp_path / "llmeval.toml").write_text(f"[[check]]\nmargin = {check['margin']}\n")
    flags = ["--baseline", "old", "--candidate", "new", "--failures", options["failures"]]
    flags += ["--sequential"] if options["sequential"] else []
    flags += ["--mean-over", "units"] if "mean_over" in options else []
    compared = cli("compare", path, *flags, "--margin", check["margin"], "--gate", "--json")
    gated = cli("gate", path, *flags, "--json")
    assert compared.status == gated.status == EXIT_STATUSES[decision.verdict]
    assert json.loads(gated.out)["verdict"] == decision.verdict
    as_json = json.loads(compared.out)
    assert as_json["verdict"] == result.verdict
    assert [as_json["low"], as_json["high"]] == pytest.approx(plain([result.low, result.high]))
    assert [finding["rule"] for finding in as_json["account"]["findings"]] == [
        finding.rule for finding in result.account.findings
    ]
    report = cli("report", path, *flags, "--margin", check["margin"], "--out", tmp_path / "r.md", "--json")
    assert report.json()["decision"] == result.decision_with("5.0 points")


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_beside_the_point_changes_nothing(seed):
    case = mixed_table(seed)
    expected, table, random = figures(case.result), case.table, np.random.default_rng(seed)
    third = table[table["model"] == "new"].drop(columns=["stop_rule", "stop_draw"], errors="ignore")
    third = third.assign(model="third", label=1 - third["label"], item=third["item"].str.replace("1", "x"))
    third = third.assign(account_id=random.integers(3, size=len(third)), label=third["label"] * 0.9)
    for changed in (
        pd.concat([table, third]),
        table.assign(region="eu"),
        table.sample(frac=1, random_state=1),
    ):
        assert figures(replace(case, table=changed).compare()) == expected

    renamed = table.assign(model=table["model"].map({"old": "zeta", "new": "alpha"}))
    if "stop" in case.ingredients:
        renamed["stop_rule"] = renamed["stop_rule"].str.replace('["old", "new"]', '["zeta", "alpha"]')
    assert figures(replace(case, table=renamed).compare("zeta", "alpha")) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_swapping_the_models_mirrors_the_result(seed):
    case = mixed_table(seed)
    result = case.compare(margin=0) if case.options["margin"] else case.result
    swapped = case.compare("new", "old", margin=0)
    mirrored = replace(
        result,
        verdict=MIRRORED[result.verdict],
        estimate=-result.estimate,
        low=-result.high,
        high=-result.low,
    )
    assert figures(swapped) == figures(mirrored)


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if "ties" in mixed_table(seed).ingredients])
def test_a_context_or_a_transcript_tells_responses_apart_as_their_text_does(seed):
    case = mixed_table(seed)
    texts = case.table["response"]
    chats = [[{"role": "tool", "content": text}, {"role": "assistant", "content": "Yes."}] for text in texts]
    for changed in (
        case.table.assign(response="Yes.", context=texts),
        case.table.drop(columns="response").assign(messages=chats),
    ):
        assert figures(replace(case, table=changed).compare()) == figures(case.result)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_limit_is_decided_by_its_interval_with_or_without_a_baseline(seed):
    case = mixed_table(seed)
    options = {name: value for name, value in case.options.items() if name != "margin"}
    checks = [{"at_least": 0.35}, {"at_most": 0.35}]
    alone, beside = (llmeval.gate(case.table, old, "new", checks, **options).checks for old in (None, "old"))
    assert alone["verdict"].tolist() == beside["verdict"].tolist()
    above, below = alone.to_dict("records")
    assert (above["verdict"] == "pass") == (above["low"] >= 0.35) == (below["verdict"] == "fail")
