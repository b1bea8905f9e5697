import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmeval.sampling.systematic import FLOOR, draw, floored, round_chances


def test_a_draw_has_a_fixed_size_and_the_stated_chances():
    chance, stratum = np.array([1.0, 0.9, 0.05, 0.0, 0.35, 0.2, 0.5]), np.array([0, 0, 1, 1, 1, 0, 1])
    random, runs = np.random.default_rng(0), 4000
    drawn = np.array([draw(chance, stratum, random) for _ in range(runs)])
    assert (drawn.sum(axis=1) == 3).all()
    assert set(drawn[:, stratum == 0].sum(axis=1)) == {2, 3}
    assert (abs(drawn.mean(axis=0) - chance) <= 3.5 * np.sqrt(chance * (1 - chance) / runs)).all()


def test_a_round_makes_the_overall_chances_proportional_to_priority():
    priority, so_far = np.repeat([1.0, 3.0], 500), np.full(1000, 0.05)
    chance = round_chances(priority, so_far, np.arange(1000) % 20 > 0, 150)
    assert 1 - (1 - so_far) * (1 - chance) == pytest.approx(priority / 10)


@given(st.integers(0, 2**32), st.integers(2, 200), st.floats(0, 1))
def test_any_round_draws_n_free_units_and_leaves_no_chance_at_zero(seed, size, share):
    random = np.random.default_rng(seed)
    priority = floored(random.lognormal(0, 3, size) * random.integers(2, size=size))
    assert priority.mean() == pytest.approx(1, abs=1e-6) and priority.min() >= FLOOR - 1e-12
    so_far, free = random.choice([0, 0.1, 0.9, 1], size), np.r_[True, random.random(size - 1) < 0.7]
    n = max(1, int(share * free.sum()))
    chance = round_chances(priority, so_far, free, n)
    assert chance[free].sum() == pytest.approx(n) and (chance + so_far > 0).all() and chance.max() <= 1
    drawn = draw(chance * free, np.zeros(size, int), random)
    assert drawn.sum() == n and free[drawn].all()
