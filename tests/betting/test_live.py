"""Exact checks of the draw itself, with predictions and chances learned from earlier labels."""

from itertools import combinations, product

import numpy as np
import pytest

from llmeval.betting.block import STAKES
from llmeval.betting.live import draw_paired, draw_unpaired, settle

SIGNS = np.array([[1], [-1]])


def history(n):
    rng = np.random.default_rng(0)
    scores = rng.random((n, 2, 1))
    return scores, 1.0 * (rng.random((n, 2)) < scores[..., 0] ** 3)


def middles(chance):
    """A number that draws each item in turn."""
    return chance.cumsum() - chance / 2


@pytest.mark.parametrize("n_past", [0, 400])
def test_the_paired_factor_has_the_blocks_mean(n_past):
    scores, past = np.array([[0.0], [1], [0.9], [0.8], [np.nan], [0.1]]), history(n_past)
    chance = draw_paired(scores, 3, *past, np.zeros((1, 2)))[2][::2]
    assert np.ptp(chance) > 0.05
    draws = [draw_paired(scores, 3, *past, np.array([[uniforms, 0]])) for uniforms in middles(chance)]
    for labels in map(np.array, product([0.0, 1.0], repeat=6)):
        factors = [np.exp(settle(frozen, labels[rows]).log_factors()[:, 0]) for frozen, rows, _ in draws]
        gap = labels[1::2].mean() - labels[::2].mean()
        assert np.tensordot(chance, factors, 1) == pytest.approx(1 + SIGNS * STAKES * gap)


def test_the_unpaired_factor_has_the_gap_over_all_assignments_across_a_change_of_split():
    rng, past = np.random.default_rng(1), history(400)
    scores, labels = rng.random((6, 2, 1)), rng.random((6, 2))
    split, rows, means = np.repeat([0, 1], 3), np.arange(6), []
    for early, late in product(combinations(range(3), 1), combinations(range(3, 6), 2)):
        model = np.isin(rows, early + late).astype(int)
        served = (scores[rows, model], model, split, 3, *past)
        chance, mean = draw_unpaired(*served, np.zeros((1, 2)))[2], 0
        for uniforms in product(*(middles(chance[model == arm]) for arm in (0, 1))):
            frozen, drawn, _ = draw_unpaired(*served, np.array([uniforms]))
            factor = np.exp(settle(frozen, labels[rows, model][drawn]).log_factors()[:, 0])
            mean = mean + chance[drawn].prod() * factor
        means.append(mean)
    assert np.mean(means, axis=0) == pytest.approx(1 + SIGNS * STAKES * np.diff(labels).mean())


def test_a_missing_label_is_worth_no_more_than_any_label():
    frozen, _, _ = draw_paired(np.random.default_rng(2).random((8, 1)), 4, *history(400), np.zeros((1, 2)))
    for labels in product([0.0, 0.3, 1.0], repeat=2):
        known = settle(frozen, np.array([labels])).log_factors()
        for hidden in ([np.nan, 0], [0, np.nan], [np.nan, np.nan]):
            assert (settle(frozen, np.array([labels]) + hidden).log_factors() <= known).all()
