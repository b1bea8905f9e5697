import math

import numpy as np
import pytest

from llmeval.betting.wealth import Wealth, log_mean_exp


def test_steps_one_by_one_equal_steps_at_once():
    factors = np.random.default_rng(0).normal(0.1, 1, 200)
    single, batched = Wealth(0.01), Wealth(0.01)
    for factor in factors:
        single.multiply(factor)
    batched.multiply(factors[:3])
    batched.multiply([])
    batched.multiply(factors[3:])
    logs = np.cumsum(factors)
    for wealth in (single, batched):
        assert wealth.path == pytest.approx(logs)
        assert wealth.first_crossing == np.argmax(logs >= math.log(100)) + 1
        assert wealth.p_value == pytest.approx(math.exp(-logs.max()))


def test_a_rejection_outlives_the_wealth():
    wealth = Wealth()
    assert (wealth.e_value, wealth.p_value, wealth.rejected) == (1, 1, False)
    wealth.multiply([1e6, -math.inf])
    assert (wealth.e_value, wealth.rejected) == (0, True)
    assert 0 < wealth.p_value < 1e-200


def test_nothing_overflows():
    wealth = Wealth()
    wealth.multiply(1e9)
    assert math.isfinite(wealth.e_value)
    assert log_mean_exp(np.array([1e4, -1e4])) == pytest.approx(1e4 - math.log(2))


def test_alpha_spent_on_the_null_raises_the_goal_and_the_p_value():
    wealth = Wealth(0.05, spent=0.025).extend(np.log([30, 50, 10]))
    assert (wealth.first_crossing, wealth.decisive.tolist()) == (2, [False, True, False])
    assert np.exp(wealth.path) == pytest.approx([15, 25, 5])
    assert wealth.e_value == pytest.approx(5)
    assert (wealth.p_value, wealth.final_p_value) == pytest.approx((0.025 + 1 / 50, 0.025 + 1 / 10))
