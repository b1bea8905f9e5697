"""Each bound gets exactly its share of alpha. A simulation cannot tell: the bounds are too careful."""

import math

import numpy as np
import pytest
from scipy import stats

from llmeval.betting.block import STAKES, Bets
from llmeval.betting.mixture import log_wealth, planned_weights, steps_to_decide
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool
from llmeval.betting.pool.tally import ZERO
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.finished import difference_limits, judge_totals
from llmeval.betting.shift.nulls import bound_concept_shift, bound_label_shift
from llmeval.betting.shift.procedure import against_baseline

ALPHA = 0.1
OLD, NEW = np.array([0]), np.array([1])
# By label and then by the judge's verdict.
BASELINE = Counts(np.array([[[70, 20], [30, 80]]]), np.array([[400, 600]]))


def looks(accuracies, size=800, **goal):
    """The answer at each look of a pool that is drawn one unit at a time, up to its ending."""
    values = 1.0 * (np.random.default_rng(0).random((size, len(accuracies))) < accuracies)
    pool, counted = Pool(Goal(alpha=ALPHA, **goal), np.full(values.shape, np.nan)), 0
    while pool.answer.ending is None:
        units = pool.draw(1)
        pool.give(units, values[units])
        if pool.answer.tally.count > counted:
            counted = pool.answer.tally.count
            yield pool.answer


def verdict_from_bounds(tally, margin, outer, inner, two_sided):
    """The verdict that bounds on the ends of the whole pool's interval give, at these error rates.

    The `outer` bounds show that an end is clear of a value, and the `inner` ones that it is not.
    """
    high_end, low_end = tally.whole.ends.bound(np.arange(2), outer) * [-1, 1]
    low_end_at_most = -tally.bound(OLD, NEW, inner)[0] - tally.whole.least_half_width
    high_end_at_least = tally.bound(NEW, OLD, inner)[0] + tally.whole.least_half_width
    if low_end >= 0:
        return "better"
    if two_sided and high_end <= -margin:
        return "worse"
    if low_end >= -margin:
        return "not worse" if low_end_at_most <= 0 else None
    open_above = high_end_at_least >= -margin or not two_sided
    return "inconclusive" if low_end_at_most <= -margin and open_above else None


@pytest.mark.parametrize(
    ("accuracies", "margin", "alternative", "outer", "inner", "verdict"),
    [
        ([0.5, 0.7], 0.05, "two-sided", ALPHA / 2, ALPHA / 2, "better"),
        ([0.5, 0.7], 0.05, "greater", ALPHA / 2, ALPHA / 2, "better"),
        ([0.7, 0.45], 0.05, "two-sided", ALPHA / 2, ALPHA / 2, "worse"),
        ([0.65, 0.55], 0.6, "two-sided", ALPHA / 2, ALPHA / 2, "not worse"),
        ([0.7, 0.5], 0.05, "greater", ALPHA / 2, ALPHA / 2, "inconclusive"),
        ([0.67, 0.6], 0.05, "two-sided", ALPHA / 2, ALPHA / 2, "inconclusive"),
        ([0.5, 0.7], 0, "two-sided", ALPHA / 2, ALPHA, "better"),
        ([0.5, 0.7], 0, "greater", ALPHA, ALPHA, "better"),
        ([0.62, 0.6], 0, "two-sided", ALPHA / 2, ALPHA, "inconclusive"),
    ],
)
def test_a_verdict_comes_at_the_first_look_whose_bounds_give_it(
    accuracies, margin, alternative, outer, inner, verdict
):
    for answer in looks(accuracies, until="verdict", margin=margin, alternative=alternative):
        expected = verdict_from_bounds(answer.tally, margin, outer, inner, alternative == "two-sided")
        assert answer.verdict == expected
    assert answer.verdict == verdict
    low = answer.difference().low
    assert answer.tally.whole.ends.log_wealth(NEW, low) == pytest.approx(-math.log(outer))
    assert answer.p_value(low) == pytest.approx(ALPHA)


def test_a_loss_near_the_margin_is_not_called_inconclusive_on_the_whole_of_alpha():
    tempted = 0
    for answer in looks([0.7, 0.58], size=1200, until="verdict", margin=0.1):
        assert answer.verdict == verdict_from_bounds(answer.tally, 0.1, ALPHA / 2, ALPHA / 2, True)
        tempted += answer.verdict != verdict_from_bounds(answer.tally, 0.1, ALPHA / 2, ALPHA, True)
    assert tempted


@pytest.mark.parametrize(("alternative", "tail"), [("two-sided", ALPHA / 2), ("greater", ALPHA)])
def test_the_whole_pools_interval_and_a_models_mean_are_at_the_goals_level(alternative, tail):
    *_, answer = looks([0.5, 0.7], until="verdict", alternative=alternative)
    assert answer.tally.whole._z_squared == pytest.approx(stats.norm.isf(tail) ** 2)
    low, zero = answer.mean(1).low, np.array([ZERO])
    assert answer.tally.shows(NEW, zero, low - 1e-6, tail)
    assert not answer.tally.shows(NEW, zero, low + 1e-6, tail)


def test_a_race_shares_alpha_among_the_best_models_rivals():
    model, other = np.nonzero(~np.eye(4, dtype=bool))
    racing = np.ones(4, bool)
    for answer in looks([0.3, 0.45, 0.6, 0.8], until="best"):
        beats = racing[model] & (answer.tally.bound(model, other, ALPHA / 3) > 0)
        racing[other[beats]] = False
        assert answer.racing.tolist() == racing.tolist()
    assert answer.best == 3


@pytest.mark.parametrize(("alternative", "tail"), [("two-sided", ALPHA / 2), ("greater", ALPHA)])
def test_a_width_is_that_of_an_interval_at_the_goals_level(alternative, tail):
    *_, answer = looks([0.5, 0.6], until="width", width=0.01, budget=200, alternative=alternative)
    tally, found = answer.tally, answer.difference()
    assert found.low == pytest.approx(tally.normal_bound(NEW, OLD, tail, tally.whole.variance)[0])
    assert answer.p_value(found.low) == pytest.approx(ALPHA, rel=0.01)
    # A normal interval's half-width is in proportion to its quantile.
    wider = found.estimate - tally.normal_bound(NEW, OLD, tail / 10, tally.whole.variance)[0]
    quantiles = stats.norm.isf(tail / 10) / stats.norm.isf(tail)
    assert wider / (found.estimate - found.low) == pytest.approx(quantiles, rel=0.01)


def test_forecasts_and_planned_stakes_aim_at_the_sides_alpha():
    def always_gaining(steps):
        zeros = np.zeros((2, steps))
        return Bets(zeros - 1, np.tile([[1.05], [0.95]], steps), zeros, zeros)

    needed = 1 + np.argmax(log_wealth(always_gaining(2000), 0.0)[0] >= -math.log(ALPHA))
    assert 10 + steps_to_decide(always_gaining(10), 0.0, ALPHA)[0] == pytest.approx(needed, rel=0.06)
    first = planned_weights(always_gaining(10), 10_000, ALPHA)[0] * STAKES[0]
    assert first == pytest.approx(math.sqrt(2 * math.log(1 / ALPHA) / (10_000 * 0.25)))


def chance_of_so_few(ones, rows, bound):
    """The risk that Clopper and Pearson's upper bound was given."""
    return stats.binom.cdf(ones, rows, bound)


@pytest.mark.parametrize("overall", [False, True])
def test_the_bounds_on_a_baselines_groups_share_their_risk_evenly(overall):
    null, each = bound_concept_shift(BASELINE, ALPHA, overall=overall), ALPHA / (3 if overall else 2)
    assert chance_of_so_few([30, 80], 100, null.accuracy_given_x[0]) == pytest.approx([each, each])
    assert chance_of_so_few(110, 200, null.accuracy[0]) == pytest.approx(each if overall else 0)


def test_a_baselines_accuracy_has_half_of_the_risk_and_the_judges_two_sides_the_rest():
    null = bound_label_shift(BASELINE, ALPHA)
    assert chance_of_so_few(110, 200, null.accuracy[0]) == pytest.approx(ALPHA / 2)
    assert chance_of_so_few(700, 1200, null.p_x[0, 1]) == pytest.approx(ALPHA / 4)


def test_the_judges_direction_is_clear_once_two_bounds_with_an_eighth_of_the_risk_each_part():
    passed = np.arange(20, 60)
    labeled = np.array([[[70, 20], [110 - count, count]] for count in passed])
    null = bound_label_shift(Counts(labeled, np.zeros((len(passed), 2), int)), ALPHA)
    parted = stats.beta.ppf(ALPHA / 8, passed, 111 - passed) > stats.beta.isf(ALPHA / 8, 21, 70)
    assert null.favourable.any(axis=1).tolist() == parted.tolist()
    assert 0 < parted.sum() < len(passed)


@pytest.mark.parametrize("label_shift", [True, False])
def test_the_bet_has_the_half_of_alpha_that_the_baselines_bounds_leave(label_shift):
    test = against_baseline(BASELINE, "joint", ALPHA, np.random.default_rng(0), label_shift=label_shift)
    null = test.bet._null
    bounded = (110, 200, null.accuracy[0]) if label_shift else (30, 100, null.accuracy_given_x[0, 0])
    assert chance_of_so_few(*bounded) == pytest.approx(ALPHA / 4)
    assert test.spent == judge_totals(BASELINE, BASELINE, ALPHA, label_shift).wealth.spent == ALPHA / 2
    if label_shift:
        assert stats.norm.sf(test.check._least_z) == pytest.approx(ALPHA / 2 / 20)


def test_each_models_accuracy_has_half_of_alpha_in_the_limits_of_their_difference():
    """With n answers all wrong, the upper limit p solves (1 − p)ⁿ (n + 1) = its alpha. All right is alike."""
    wrong, right = (
        Counts(np.array([counts]), np.zeros((1, 1), int)) for counts in ([[40], [0]], [[0], [60]])
    )
    low, _ = difference_limits(wrong, right, ALPHA)
    assert low == pytest.approx((ALPHA / 2 / 61) ** (1 / 60) - 1 + (ALPHA / 2 / 41) ** (1 / 40))
