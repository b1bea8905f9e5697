"""Exact checks: every possible draw is enumerated."""

from itertools import product

import numpy as np
import pytest

from llmeval.betting.block import STAKES, Predictions, active_chances, place_bets

SIGNS = np.array([[1], [-1]])


def every_draw(weight, chance, prediction, values, limits=(-1, 1)):
    block, predicted = np.zeros(len(weight), int), Predictions(prediction, prediction, prediction)
    return [
        place_bets(block, weight, chance, predicted, limits, np.array([j]), prediction[[j]], values[[j]])
        for j in range(len(weight))
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_factor_averages_exactly_one_plus_stake_times_the_blocks_mean(seed):
    rng = np.random.default_rng(seed)
    weight, prediction = rng.dirichlet(np.ones(3)), rng.choice([-1, -0.3, 0, 0.9, 1], 3)
    chance = (
        rng.dirichlet(np.full(3, 0.3))
        if seed % 2
        else active_chances(np.zeros(3, int), weight, rng.random(3))
    )
    for values in map(np.array, product([-1.0, 0.0, 1.0], repeat=3)):
        bets = every_draw(weight, chance, prediction, values)
        factors = np.array([np.exp(bet.log_factors()[:, 0]) for bet in bets])
        assert factors.min() > 0.0199
        assert np.tensordot(chance, factors, 1) == pytest.approx(1 + SIGNS * STAKES * (weight @ values))
        assert chance @ [bet.estimates()[0] for bet in bets] == pytest.approx(weight @ values)


def test_low_stakes_trust_the_judge_fully_and_a_constant_judge_is_labels_alone():
    even, values = np.full(4, 0.25), np.array([1.0, -1, 0, 0])
    for bet in every_draw(even, even, values, values):
        assert bet.log_factors()[..., 2:] == pytest.approx(0)
    for value, bet in zip(values, every_draw(even, even, np.full(4, 0.4), values), strict=True):
        assert bet.log_factors()[:, 0] == pytest.approx(np.log1p(SIGNS * STAKES * value))


def test_active_chances_favour_doubt_and_leave_no_item_out():
    block, weight = np.repeat([0, 1], 4), np.full(8, 0.25)
    chance = active_chances(block, weight, np.array([0, 0, 0, 5.0, 0, 0, 0, 0]))
    assert np.bincount(block, chance) == pytest.approx(1)
    assert chance[3] > 0.5 and chance.min() > 0.15
    assert chance[4:] == pytest.approx(0.25)
