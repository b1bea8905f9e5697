"""A live experiment has the unit and the missing rows of its own table, whatever its traffic holds.

A new feature of experiments joins this test as an ingredient of `mixed_experiment`.
"""

import json
from collections import Counter
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval import ABTest, InputError
from tests.online.test_experiment import answers, run, started, traffic

INGREDIENTS = (
    *("split", "failures", "retries", "skips", "blanks", "users", "tenants", "anonymous", "sessions"),
    *("prompts", "inputs", "greeting", "ties", "tasks", "third", "dicts", "backlog"),
)
MISSING = ("failed requests", "skipped labels")
SEEDS = range(40)


class Case(NamedTuple):
    experiment: ABTest
    ingredients: frozenset


def mixed_traffic(random, ingredients, models, items=600):
    """Rows with their true labels, in the order served."""
    item, model = np.arange(items).repeat(len(models)), np.tile(np.arange(len(models)), items)
    label = 1.0 * (random.random(len(item)) < random.beta(2, 2, items)[item])
    rows = pd.DataFrame({"item": item.astype(str), "model": np.array(models)[model]})
    user, question = random.integers(150, size=items), np.arange(items)
    if "users" in ingredients:
        rows["user_id"] = [f"user {number}" for number in user[item]]
        if "anonymous" in ingredients:
            rows.loc[(random.random(items) < 0.1)[item], "user_id"] = None
    if "tenants" in ingredients:
        rows["tenant_id"] = user[item] % random.choice([12, 60])
    if "sessions" in ingredients:
        rows["session_id"] = (user * 10 + random.integers(3, size=items))[item]
    if ingredients & {"prompts", "inputs"}:
        question = random.integers(random.choice([5, 40, 300]), size=items)
    if "greeting" in ingredients:
        question[random.random(items) < 0.2] = -1
    asked = [f"Question {number}?" for number in question[item]]
    rows["input" if "inputs" in ingredients else "prompt"] = asked
    rows["response"] = rows["item"] + " by " + rows["model"]
    if "ties" in ingredients:
        tied = np.flatnonzero((random.random(items) < 0.4)[item] & (model == 1))
        label[tied], rows.loc[tied, "response"] = label[tied - 1], rows["response"].to_numpy()[tied - 1]
    if "tasks" in ingredients:
        rows["task"] = random.choice(["mail", "chat"], items)[item]
    rows = rows.assign(label=label, judge=0.5 * label + 0.7 * random.random(len(item)))
    if "split" in ingredients:
        by_user = ingredients & {"users", "tenants", "sessions"}
        arms = random.integers(len(models), size=items)
        rows = rows[model == (arms[user] if by_user else arms)[item]]
    return rows.reset_index(drop=True)


@cache
def mixed_experiment(seed):
    """Two days of traffic and labels, with some of the ingredients of an ordinary day."""
    random = np.random.default_rng(seed)
    ingredients = frozenset(name for name in INGREDIENTS if random.random() < 0.35)
    models = ["old", "new", "third"] if "third" in ingredients else ["old", "new"]
    rows = mixed_traffic(random, ingredients, models)
    failures = str(random.choice(["unknown", "unknown", "wrong", "ignore"]))
    experiment = ABTest(
        "old", models[1:], paired="split" not in ingredients, items_per_label=2, failures=failures, seed=seed
    )

    def add(served):
        served = served.drop(columns="label")
        experiment.add(json.loads(served.to_json(orient="records")) if "dicts" in ingredients else served)

    for day in (rows[rows["item"].astype(int) < 300], rows[rows["item"].astype(int) >= 300]):
        failed = (random.random(len(day)) < 0.06) & ("failures" in ingredients)
        day = day.assign(status="ok")
        add(
            day.mask(np.outer(failed, day.columns.isin(["judge", "response"]))).assign(
                status=np.where(failed, "failed", "ok")
            )
        )
        experiment.request(60 if "backlog" in ingredients else 150)
        if "retries" in ingredients and failures != "ignore":
            add(day[failed][::2])
        if "skips" in ingredients:
            experiment.skip(random.choice([request.id for request in experiment.queue()]))
        todo = pd.DataFrame([vars(request) for request in experiment.queue()])[["task", "item", "model"]]
        filled = todo.dropna(axis=1).merge(rows.filter(["task", "item", "model", "label"]))
        if "blanks" in ingredients:
            filled = filled.drop(index=random.choice(len(filled), random.choice([1, 1, 8])))
        experiment.label(filled)
    return Case(experiment, ingredients)


def missing_rows(result):
    """By rule, the rows that count at their worst."""
    rows = Counter()
    for finding in result.account.findings:
        if finding.rule in MISSING:
            rows[finding.rule] += finding.rows
    return rows


def test_the_cases_hold_every_ingredient_unit_and_kind_of_missing_row():
    cases = list(map(mixed_experiment, SEEDS))
    statuses = [case.experiment.status("new", path=False) for case in cases]
    assert frozenset().union(*(case.ingredients for case in cases)) == set(INGREDIENTS)
    units = {"item", "question", "user_id", "tenant_id", "session_id"}
    assert {status.account.unit for status in statuses} == units
    assert {rule for status in statuses for rule in missing_rows(status)} == set(MISSING)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_experiment_has_the_unit_and_the_missing_rows_of_its_table(seed):
    experiment = mixed_experiment(seed).experiment
    live, table = experiment.status("new", path=False), experiment.table()
    compare = partial(llmeval.compare, table, "old", "new")
    results = [compare()]
    try:
        results.append(compare(sequential=True))
    except InputError as refusal:
        # A table's sequential test needs one chance for each unit, which only a unit that was drawn has.
        assert "label_prob differs" in str(refusal) and live.unit in ("question", "tenant_id")
    for later in results:
        assert (live.unit, live.account.unit) == (later.unit, later.account.unit)
        assert (live.n_missing, missing_rows(live)) == (later.n_missing, missing_rows(later))


@pytest.mark.parametrize("unit", ["tenant_id", "question"])
def test_what_is_common_to_a_tenant_or_a_prompt_is_no_win_live_or_in_the_table(unit):
    """The candidate gains on 7 of 12 tenants or prompts and loses on the others, which proves nothing."""
    rows = traffic(3000, np.where(np.arange(3000)[:, None] % 12 < 7, [0.05, 0.95], [0.9, 0.1]))
    number = rows["item"].astype(int)
    if unit == "tenant_id":
        rows, column = rows.assign(user_id=number % 1500, tenant_id=number % 12), "tenant_id"
    else:
        rows, column = rows.assign(prompt=[f"Question {asked}?" for asked in number % 12]), "prompt"
    assert run(rows.drop(columns=column), rounds=12).status().verdict == "better"
    experiment = run(rows, rounds=12)
    for result in (experiment.status(), llmeval.compare(experiment.table(), "old", "new")):
        assert (result.verdict, result.account.unit) == ("inconclusive", unit)


def test_a_skipped_label_is_still_missing_in_a_saved_table_until_it_is_filled_in(tmp_path):
    rows = traffic()
    experiment = started(rows)
    experiment.label(answers(experiment.request(200), rows).drop(index=5))
    table = experiment.table()
    table.to_csv(tmp_path / "table.csv", index=False)
    assert llmeval.compare(tmp_path / "table.csv", "old", "new").n_missing == 1
    table.loc[table["skipped_label"], "label"] = 1
    assert llmeval.compare(table, "old", "new").n_missing == 0


def test_the_account_is_in_the_json_of_a_status(cli, tmp_path):
    rows = traffic().assign(user_id=np.arange(3000) // 10, status=["failed"] + ["ok"] * 2999)
    run(rows, path=tmp_path / "ab.db").close()
    account = cli("ab", "status", tmp_path / "ab.db", "--json").json()["account"]
    found = [(finding["rule"], finding["rows"]) for finding in account["findings"]]
    assert (account["unit"], found) == ("user_id", [("unit", 3000), ("failed requests", 1)])


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_what_an_open_experiment_remembers_is_what_a_replay_works_out(seed):
    experiment = mixed_experiment(seed).experiment
    assert experiment.replay().status("new", path=False) == experiment.status("new", path=False)
