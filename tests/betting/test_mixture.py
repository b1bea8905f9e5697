import numpy as np
import pytest

from llmeval.betting.block import Bets
from llmeval.betting.mixture import confidence_sequence, log_wealth, steps_to_decide


def labels_alone(gaps):
    zeros = np.zeros((2, len(gaps)))
    return Bets(zeros - 1, np.stack([1 + gaps, 1 - gaps]), zeros, zeros)


@pytest.mark.parametrize("n", [20, 300, 10_000])
def test_the_sequence_ends_where_wealth_reaches_its_goal(n):
    bets = labels_alone(np.random.default_rng(n).choice([-1.0, 0, 0, 1, 1], n))
    (low,), (high,) = confidence_sequence(bets, np.array([n]), 0.025)
    assert log_wealth(bets, low)[0, -1] == pytest.approx(np.log(40), abs=1e-7)
    assert log_wealth(bets, high)[1, -1] == pytest.approx(np.log(40), abs=1e-7)


def test_the_sequence_covers_a_drifting_mean_at_all_times():
    rng, steps, runs = np.random.default_rng(0), np.arange(1, 201), 200
    means = 0.6 * np.sin(steps / 30)
    truth, misses = means.cumsum() / steps, 0
    for _ in range(runs):
        low, high = confidence_sequence(
            labels_alone(2.0 * (rng.random(200) < (1 + means) / 2) - 1), steps, 0.025
        )
        misses += ((truth < low) | (truth > high)).any()
        assert high[-1] - low[-1] < 0.55
    assert misses <= 0.05 * runs


def test_the_forecast_is_right_when_the_future_repeats_the_past():
    pattern = np.array([1.0, -1, 0, 0, 1, -1, 0, 1, 0, 0])
    crossing = np.argmax(log_wealth(labels_alone(np.tile(pattern, 200)), 0)[0] > np.log(20))
    up, down = steps_to_decide(labels_alone(np.tile(pattern, 5)), 0, 0.05)
    assert 50 + up == pytest.approx(crossing, rel=0.1)
    assert down == np.inf
