"""Exact checks of the draw itself, with predictions and chances learned from earlier labels."""

from itertools import combinations, permutations, product

import numpy as np
import pytest

from llmeval.betting.block import STAKES
from llmeval.betting.frozen import bets_given_labels, draw_paired, draw_unpaired, runs_of

SIGNS = np.array([[1], [-1]])


def history(n, models=2):
    rng = np.random.default_rng(0)
    scores = rng.random((n, models, 1))
    return scores, 1.0 * (rng.random((n, models)) < scores[..., 0] ** 3)


def middles(chance):
    """A number that draws each item in turn."""
    return chance.cumsum() - chance / 2


@pytest.mark.parametrize("n_past", [0, 400])
def test_the_paired_factor_has_the_blocks_mean(n_past):
    scores, past = np.array([[0.0], [1], [0.9], [0.8], [np.nan], [0.1]]), history(n_past)
    chance = draw_paired(scores, 3, *past, np.zeros((1, 2))).chances[::2]
    assert np.ptp(chance) > 0.05
    draws = [draw_paired(scores, 3, *past, np.array([[uniforms, 0]])) for uniforms in middles(chance)]
    for labels in map(np.array, product([0.0, 1.0], repeat=6)):
        factors = [
            np.exp(bets_given_labels(drawn.frozen[:, 0], labels[drawn.rows]).log_factors()[:, 0])
            for drawn in draws
        ]
        gap = labels[1::2].mean() - labels[::2].mean()
        assert np.tensordot(chance, factors, 1) == pytest.approx(1 + SIGNS * STAKES * gap)


def test_the_unpaired_factor_has_the_gap_over_all_assignments_across_a_change_of_split():
    rng, past = np.random.default_rng(1), history(400)
    scores, labels = rng.random((6, 2, 1)), rng.random((6, 2))
    split, rows, means = np.repeat([0, 1], 3), np.arange(6), []
    for early, late in product(combinations(range(3), 1), combinations(range(3, 6), 2)):
        model = np.isin(rows, early + late).astype(int)
        served = (scores[rows, model], model, runs_of(split, 6), *past)
        chance, mean = draw_unpaired(*served, np.zeros((1, 2))).chances, 0
        for uniforms in product(*(middles(chance[model == arm]) for arm in (0, 1))):
            _, frozen, drawn, _ = draw_unpaired(*served, np.array([uniforms]))
            factor = np.exp(bets_given_labels(frozen[:, 0], labels[rows, model][drawn]).log_factors()[:, 0])
            mean = mean + chance[drawn].prod() * factor
        means.append(mean)
    assert np.mean(means, axis=0) == pytest.approx(1 + SIGNS * STAKES * np.diff(labels).mean())


def test_a_label_at_its_worst_is_worth_no_more_than_any_label():
    scores = np.random.default_rng(2).random((8, 1))
    frozen = draw_paired(scores, 4, *history(400), np.zeros((1, 2))).frozen[:, 0]
    for labels in product([0.0, 0.3, 1.0], repeat=2):
        known = bets_given_labels(frozen, np.array([labels])).log_factors()
        for hidden, (side, worst) in product([[1, 0], [0, 1], [1, 1]], enumerate([[1, 0], [0, 1]])):
            filled = np.where(hidden, worst, [labels])
            assert (bets_given_labels(frozen, filled).log_factors()[side] <= known[side] + 1e-12).all()


def test_candidates_that_share_a_draw_each_have_their_own_gap():
    rng, past = np.random.default_rng(3), history(400, 3)
    scores, labels = rng.random((9, 1)), rng.random(9)
    chance = draw_paired(scores, 3, *past, np.zeros((1, 3))).chances[::3]
    draws = [draw_paired(scores, 3, *past, np.full((1, 3), uniform)) for uniform in middles(chance)]
    for arm in (1, 2):
        bets = [
            bets_given_labels(drawn.frozen[:, arm - 1], labels[drawn.rows[:, [0, arm]]]) for drawn in draws
        ]
        mean = np.tensordot(chance, [np.exp(bet.log_factors()[:, 0]) for bet in bets], 1)
        assert mean == pytest.approx(1 + SIGNS * STAKES * (labels[arm::3].mean() - labels[::3].mean()))


def test_split_candidates_that_share_a_baseline_row_each_have_their_own_gap():
    rng, past = np.random.default_rng(4), history(400, 3)
    scores, labels, rows, means = rng.random((4, 3, 1)), rng.random((4, 3)), np.arange(4), []
    for model in map(np.array, set(permutations([0, 0, 1, 2]))):
        served = (scores[rows, model], model, np.zeros(4, int), *past)
        chance = draw_unpaired(*served, np.zeros((1, 3))).chances[model == 0]
        draws = [draw_unpaired(*served, np.full((1, 3), uniform)) for uniform in middles(chance)]
        bets = [
            bets_given_labels(drawn.frozen[:, 1], labels[rows, model][drawn.rows[:, [0, 2]]])
            for drawn in draws
        ]
        means.append(np.tensordot(chance, [np.exp(bet.log_factors()[:, 0]) for bet in bets], 1))
    assert np.mean(means, axis=0) == pytest.approx(1 + SIGNS * STAKES * (labels[:, 2] - labels[:, 0]).mean())
