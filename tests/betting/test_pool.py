import json

import numpy as np
import pandas as pd
import pytest

import llmeval
from llmeval.betting.pool.bounds import Forecast, LowerBounds
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool
from llmeval.betting.pool.record import Start
from llmeval.betting.pool.whole import WholeInterval
from llmeval.errors import InputError

VERDICT = Goal(until="verdict")


def results(accuracies, size=600, seed=0):
    random = np.random.default_rng(seed)
    ease = random.normal(size=(size, 1)) + random.normal(size=(size, len(accuracies))) / 2
    return (
        np.stack(
            [own > np.quantile(own, 1 - share) for own, share in zip(ease.T, accuracies, strict=True)], 1
        )
        * 1.0
    )


def unknown(values):
    return np.full(values.shape, np.nan)


def finish(pool, values, batch=8):
    while len(units := np.append(pool.outstanding, pool.draw(batch))):
        pool.give(units, values[units])
    return pool.answer


def whole(values, sizes=None, **options):
    sizes = np.ones(len(values), int) if sizes is None else sizes
    rows = pd.DataFrame(values.repeat(sizes, axis=0), columns=["old", "new"]).rename_axis("item")
    if sizes.max() > 1:
        rows = rows.set_index(pd.Index(np.arange(len(values)).repeat(sizes), name="cluster"), append=True)
    return llmeval.compare(
        rows.melt(ignore_index=False, var_name="model", value_name="label").reset_index(), **options
    )


def test_every_possible_draw_has_its_recorded_chance_and_the_mean_as_its_expectation():
    random = np.random.default_rng(0)
    values, weights, guess = random.random((5, 2)), random.integers(1, 4, 5), random.random(5)
    known = np.where(np.arange(10).reshape(5, 2) == 2, values, np.nan)
    pools = [Pool(VERDICT, known, guess=guess, weights=weights, seed=seed) for seed in range(400)]
    orders = [tuple(pool.draw(2)) for pool in pools]
    by_order = {order: pool.draws for order, pool in zip(orders, pools, strict=True)}
    truth = weights @ values / weights.sum()
    for first in range(5):
        draws = np.array([made[1] for order, made in by_order.items() if order[0] == first])
        errors = (draws["weight"] / draws["chance"])[:, None] * (values[draws["unit"]] - draws["predicted"])
        z = weights[first] / weights.sum() * values[first] + draws["rest"] + errors
        assert draws["chance"].sum() == pytest.approx(1)
        assert draws["chance"] @ z == pytest.approx(truth)
        assert (errors[:, 1] - errors[:, 0] >= -draws["fall"][:, 1]).all()
        chance = next(made[0]["chance"] for order, made in by_order.items() if order[0] == first)
        assert np.mean([order[0] == first for order in orders]) == pytest.approx(chance, abs=0.07)


@pytest.mark.parametrize("null", [0.3, 0.5])
def test_a_bet_is_at_best_fair_if_the_mean_is_at_most_the_null(null):
    z, chances = np.array([[-2.0, 0.0, 3.0]]), np.array([0.15, 0.65, 0.2])
    bounds, every = LowerBounds(3, 2), np.arange(3)
    bounds.bet(every, z, Forecast(np.full((1, 3), -2.0), z * 0 + 0.6, z * 0 + 0.1, np.array([0.3, 0.1])))
    wealth = chances @ np.exp(bounds.log_wealth(every, null))
    assert 0.9 < wealth <= 1
    assert bounds.log_wealth(every, bounds.bound(every, 0.05)) == pytest.approx(np.log(20))


@pytest.mark.parametrize("case", range(12))
def test_the_half_width_of_the_whole_comparison_lies_within_its_bounds(case):
    random = np.random.default_rng(case)
    size, margin = [40, 300, 2000][case % 3], 0.1
    values = results([[0.5, 0.55], [0.97, 0.99], [0.9, 0.9]][case // 3 % 3], size, case)
    values = (values + random.random(values.shape)) / 2 if case >= 9 else values
    sizes = random.integers(1, 4, size) if case % 2 else np.ones(size, int)
    weights, gaps = sizes / sizes.sum(), values[:, 1] - values[:, 0]
    bounded = WholeInterval(Start.of(values, weights, np.ones(size, bool)), 0.025, margin, 1)
    found, variance = whole(values, sizes), weights @ (gaps - weights @ gaps) ** 2
    for half_width in (found.estimate - found.low, found.high - found.estimate):
        assert bounded.least_half_width <= half_width
        for guess in (variance, 0.01, 0.5):
            fixed, slope = bounded._tangent(guess)
            assert half_width <= fixed + slope * variance


@pytest.mark.parametrize(
    ("accuracies", "options", "verdict"),
    [
        ([0.5, 0.7], {}, "better"),
        ([0.7, 0.5], {}, "worse"),
        ([0.6, 0.6], {}, "inconclusive"),
        ([0.62, 0.6], {"margin": 0.6}, "not worse"),
        ([0.7, 0.5], {"higher_is_better": False}, "better"),
        ([0.7, 0.5], {"alternative": "greater"}, "inconclusive"),
        ([0.5, 0.7], {"alternative": "greater", "higher_is_better": False}, "worse"),
    ],
)
def test_it_stops_early_with_the_verdict_on_all_values(accuracies, options, verdict):
    values, options = 1 + 4 * results(accuracies), {"bounds": (1, 5), **options}
    answer = finish(Pool(Goal(until="verdict", **options), unknown(values)), values)
    assert answer.verdict == whole(values, **options).verdict == verdict
    assert answer.tally.count < 0.9 * len(values)


def test_wrong_verdicts_at_the_threshold_are_rare_when_the_history_misleads():
    values = np.repeat([[0.0, 1.0], [1, 0], [1, 1]], [25, 13, 162], axis=0)
    assert whole(values).verdict == "inconclusive" != whole(values[[0, *range(200)]]).verdict
    pools = (Pool(VERDICT, unknown(values), guess=values[:, ::-1], seed=seed) for seed in range(40))
    # More than 6 of 40 at a rate of 0.05 has a chance of 0.003.
    assert sum(finish(pool, values, 25).verdict == "better" for pool in pools) <= 6


def test_the_order_in_which_values_come_changes_nothing():
    values, answers = results([0.5, 0.65]), []
    for step in (1, -1):
        pool = Pool(VERDICT, unknown(values))
        units = pool.draw(400)
        for unit in units[np.argsort(values[units, 1], kind="stable")][::step]:
            pool.give(unit, values[unit])
        answers.append((pool.answer.tally.count, pool.answer.verdict, pool.answer.difference()))
    assert answers[0] == answers[1]
    assert answers[0][1] == "better"


def test_values_that_never_come_cause_no_verdict():
    values = results([0.6, 0.6])
    values[values[:, 1] == 0, 1] = np.nan
    assert finish(Pool(VERDICT, unknown(values)), values).ending == "exhausted"


def test_known_and_equal_values_are_never_bought():
    values = results([0.5, 0.65])
    known, same = np.where(np.arange(600)[:, None] < 100, values, np.nan), values[:, 0] == values[:, 1]
    pool = Pool(VERDICT, known, same=same)
    assert finish(pool, values).verdict == "better"
    assert pool.draws["unit"].min() >= 100
    assert not same[pool.draws["unit"]].any()
    assert pool.answer.mean(0).low <= 0.5 <= pool.answer.mean(0).high


@pytest.mark.parametrize("goal", [VERDICT, Goal(until="best", margin=0.02), Goal(until="width", width=0.1)])
def test_the_record_rebuilds_the_same_state(goal):
    values = results([0.5, 0.62, 0.1] if goal.until == "best" else [0.5, 0.62])
    pool, stored = Pool(goal, unknown(values), guess=values[:, 0]), []
    for _ in range(8):
        units = pool.draw(8)
        stored += json.loads(json.dumps(pool.record(len(stored)), allow_nan=False))
        pool.give(units, values[units])
    again = Pool(goal, unknown(values), record=stored)
    assert again.outstanding.tolist() == pool.draws["unit"].tolist()
    again.give(again.outstanding, values[again.outstanding])
    assert again.answer.headline() == pool.answer.headline()
    assert finish(again, values).ending == "reached"
    assert len(set(again.draws["unit"])) == len(again.draws)
    with pytest.raises(InputError, match="other items"):
        Pool(goal, unknown(values[1:]), record=stored)


def test_a_race_drops_the_losers():
    values = results([0.2, 0.7, 0.4, 0.62], 2000)
    answer = finish(Pool(Goal(until="best", margin=0.01), unknown(values)), values)
    assert answer.best == 1
    assert answer.tally.counts[0] < answer.tally.counts[2] < answer.tally.counts[3] < 1000


def test_a_width_is_reached_and_covers():
    values, goal = results([0.9], 400), Goal(until="width", width=0.12)
    found = [finish(Pool(goal, unknown(values), seed=seed), values, 16).headline() for seed in range(40)]
    assert max(interval.high - interval.low for interval in found) <= 0.12
    assert sum(not interval.low <= values.mean() <= interval.high for interval in found) <= 6


def test_a_budget_ends_the_draws():
    values = results([0.6, 0.6])
    pool = Pool(Goal(until="verdict", budget=50), unknown(values))
    assert (finish(pool, values).ending, len(pool.draws), pool.answer.verdict) == ("budget", 50, None)


@pytest.mark.parametrize(("accuracies", "waits"), [([0.2, 0.8], True), ([0.6, 0.6], False)])
def test_a_slow_value_holds_up_the_draws_only_near_the_end(accuracies, waits):
    values = results(accuracies, 3000)
    pool = Pool(VERDICT, unknown(values))
    pool.draw()
    while len(pool.draws) < 200 and not pool.is_too_far_ahead(16):
        units = pool.draw()
        pool.give(units, values[units])
    assert (len(pool.draws) < 200) == waits


@pytest.mark.parametrize(
    "options",
    [{"until": "soon"}, {"until": "width"}, {"until": "width", "width": 4}, {"until": "best", "margin": 1}],
)
def test_a_goal_that_means_nothing_is_refused(options):
    with pytest.raises(InputError):
        Goal(**options)
