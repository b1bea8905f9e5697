import numpy as np
import pytest
from scipy.stats import quantile_test

from llmeval.sampling.series import Rows
from llmeval.stats.options import Options
from llmeval.stats.quantile import quantile_change


def rows(values, copies=1):
    n = len(values) * copies
    return Rows(np.empty((n, 0)), np.repeat(values, copies), np.arange(n) // copies, np.full(n, 1 / n))


@pytest.mark.parametrize(("n", "q"), [(101, 0.5), (72, 0.95), (1000, 0.95), (500, 0.1)])
def test_against_a_constant_it_is_the_exact_interval_however_rows_repeat(n, q):
    values = np.random.default_rng(n).lognormal(size=n)
    exact = quantile_test(values, p=q).confidence_interval()
    assert quantile_change(rows(np.zeros(n)), rows(values), q, Options())[1:] == pytest.approx(exact)
    _, low, high = quantile_change(rows(np.zeros(n), 5), rows(values, 5), q, Options())
    assert low <= exact.low * 1.02 and high >= exact.high * 0.98


def test_too_few_rows_leave_an_end_open():
    assert quantile_change(rows(np.ones(71)), rows(np.arange(71.0)), 0.95, Options())[2] == np.inf


def test_it_covers_at_a_gap_in_the_values():
    random, old = np.random.default_rng(0), np.arange(1.0, 1001)
    new, old = old + random.normal(0, 20, 1000), old + 300 * (old > 895)
    truth = np.sort(new)[899] - old[899]
    draws = random.integers(1000, size=(400, 1000))
    ends = np.array(
        [quantile_change(rows(old[drawn]), rows(new[drawn]), 0.9, Options())[1:] for drawn in draws]
    )
    assert np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) > 0.95 - 3 * 0.011
