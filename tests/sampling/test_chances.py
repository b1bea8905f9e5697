import numpy as np
import pytest

from llmeval import InputError
from llmeval.sampling.chances import find_chances
from llmeval.sampling.series import Column, Parts, Rows, Series


def series(x, labeled, siblings=1, label_prob=None):
    columns = tuple(Column(f"judge_{index}") for index in range(x.shape[1]))
    rows = Rows(x, np.where(labeled, x[:, 0] > 0, np.nan), label_prob=label_prob)
    return Series(rows, Parts([]), columns, siblings=siblings)


@pytest.mark.parametrize("judges", [1, 4])
def test_uniform_labels_are_seldom_called_uneven(judges):
    random, runs = np.random.default_rng(0), 300
    found = [
        find_chances(series(random.normal(size=(1000, judges)), random.random(1000) < 0.1))
        for _ in range(runs)
    ]
    assert np.mean([chances.uneven for chances in found]) <= 0.05
    assert sum(chances.beyond_doubt for chances in found) <= 2


def test_later_rounds_find_a_second_and_a_third_criterion():
    random = np.random.default_rng(1)
    x = random.integers(-5, 5, size=(40_000, 3)) + 0.5
    chance = 0.01 * (1 + (x > 0) * [3, 2, 1]).prod(axis=1)
    found = find_chances(series(x, random.random(len(x)) < chance))
    assert found.beyond_doubt and found.axes.startswith("judge_0 and judge_1 and judge_2")
    assert found.fitted / found.fitted.mean() == pytest.approx(chance / chance.mean(), rel=0.2)


def test_the_level_is_shared_among_a_tables_series():
    x = np.arange(2000.0)[:, None] % 2
    labeled = np.isin(np.arange(2000), [*range(0, 240, 2), *range(1, 160, 2)])
    alone, one_of_twenty = (find_chances(series(x, labeled, siblings)) for siblings in (1, 20))
    assert one_of_twenty.p_value == pytest.approx(20 * alone.p_value)
    assert alone.note and not one_of_twenty.note


def test_chances_that_the_labels_did_not_follow_are_refused():
    random = np.random.default_rng(2)
    x, chance = random.normal(size=(3000, 1)), random.choice([0.05, 0.25], 3000)
    assert not find_chances(series(x, random.random(3000) < chance, label_prob=chance)).uneven
    with pytest.raises(InputError, match="do not follow their chances"):
        find_chances(series(x, random.random(3000) < 0.15, label_prob=chance))
