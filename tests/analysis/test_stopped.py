import itertools

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool
from llmeval.betting.pool.record import Start, blank_draws
from llmeval.rows.stopped import _weights
from llmeval.scores.stopped import DrawRecord, with_draws
from tests.betting.test_pool import finish, results, unknown

MODELS = ["old", "new"]


def labeled_in_part(goal, values, **options):
    """Every row of a table with a judge and a cost, of which the drawn ones have labels."""
    pool = Pool(goal, unknown(values), **options)
    finish(pool, values)
    units = np.arange(len(values)).repeat(2)
    table = pd.DataFrame({"item": units, "model": MODELS * len(values), "cost": units % 7})
    labels = np.where(np.isin(units, pool.draws["unit"]), values.ravel(), np.nan)
    return pool, with_draws(table.assign(label=labels, judge=values.ravel() / 2), units, MODELS, pool)


@pytest.mark.parametrize(
    "options", [{"until": "verdict"}, {"until": "verdict", "budget": 20}, {"until": "width", "width": 0.5}]
)
def test_a_table_gives_its_pools_answer_on_the_scale_that_it_was_drawn_for(options):
    values = 1 + 4 * results([0.7, 0.5])
    goal = Goal(bounds=(1, 5), higher_is_better=False, **options)
    pool, table = labeled_in_part(goal, values, same=(values[:, 0] == values[:, 1]) & (np.arange(600) < 300))
    found, expected = llmeval.compare(table), pool.answer.difference()
    assert (found.estimate, found.low, found.high) == pytest.approx(tuple(vars(expected).values()))
    assert found.verdict == (pool.answer.verdict or found.verdict_for(expected.low, expected.high))
    assert (found.p_value <= 0.05) == (found.verdict == "better")
    own = llmeval.estimate(table).set_index("model").loc[MODELS]
    assert ((own["low"] <= values.mean(axis=0)) & (values.mean(axis=0) <= own["high"])).all()


def test_a_column_that_every_row_has_is_measured_on_all_of_them():
    _, table = labeled_in_part(Goal(until="verdict"), results([0.5, 0.7]))
    checks = llmeval.gate(table, *MODELS, [{"metric": "cost", "margin": 1}, {"metric": "label"}]).checks
    assert checks["n_labeled"].tolist()[0] == 600 > checks["n_labeled"].tolist()[1]


def test_labels_that_are_corrected_or_lost_change_the_answer():
    _, table = labeled_in_part(Goal(until="verdict"), results([0.5, 0.7]))
    assert llmeval.compare(table).verdict == "better"
    weighted = llmeval.compare(table, macro=True)
    assert (weighted.p_value <= 0.05) == (weighted.verdict == "better")
    wins = table.index[(table["model"] == "new") & (table["label"] == 1)][:10]
    for label in (0, np.nan):
        assert (
            llmeval.compare(table.assign(label=table["label"].mask(table.index.isin(wins), label))).verdict
            == "inconclusive"
        )


def test_deleting_the_unlabeled_rows_does_not_hide_the_early_stop():
    _, table = labeled_in_part(Goal(until="verdict"), results([0.5, 0.7]))
    assert llmeval.compare(table.dropna(subset="label")).low == llmeval.compare(table).low


def test_other_models_are_kept_apart():
    _, table = labeled_in_part(Goal(until="verdict"), results([0.5, 0.7]))
    others = [pd.DataFrame({"item": range(50), "model": name, "label": at}) for at, name in enumerate("ab")]
    joined = pd.concat([table, *others])
    assert llmeval.compare(joined, *MODELS).low == llmeval.compare(table).low
    assert llmeval.compare(joined, "a", "b") == llmeval.compare(pd.concat(others))
    assert "not made for them: a and b" in str(llmeval.rank(joined))
    with pytest.raises(llmeval.InputError, match="cannot be set against a"):
        llmeval.compare(joined, "a", "new")
    with pytest.raises(llmeval.InputError, match="cannot be joined"):
        llmeval.compare(pd.concat([table, others[0].assign(model="new", item=range(600, 650))]))


def test_the_weights_give_the_pools_total_on_average_over_every_order():
    shares, values, total = np.array([1.0, 2, 3, 9]), np.array([5.0, -1, 2, 7]), 0.0
    start = Start.of(np.full((4, 1), np.nan), np.full(4, 0.25), np.zeros(4, bool))
    for order in map(list, itertools.permutations(range(4), 3)):
        draws = blank_draws(3, 1)
        draws["chance"] = shares[order] / (shares.sum() - shares[order].cumsum() + shares[order])
        record = DrawRecord(Goal(until="best"), start, ["m"], False, draws, np.zeros(3, int), np.arange(3))
        total += draws["chance"].prod() * _weights(record, np.full(3, 3)) @ values[order]
    assert total == pytest.approx(values.sum())


def test_weights_and_units_that_the_bets_overlooked_are_honoured():
    values = results([0.5, 0.7])
    _, table = labeled_in_part(Goal(until="verdict"), values)
    assert llmeval.compare(table).verdict == llmeval.compare(table.assign(weight=2)).verdict == "better"
    weight = np.where(values[:, 0] > values[:, 1], 50, 1).repeat(2)
    weighted = llmeval.compare(table.assign(weight=weight))
    assert weighted.verdict != "better" and weighted.estimate < 0 and "table's weights" in str(weighted)
    by_user = llmeval.compare(table.assign(user_id=table["item"] % 4))
    assert by_user.verdict == "inconclusive" and "table's units" in str(by_user)
