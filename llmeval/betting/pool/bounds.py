"""Lower confidence bounds that hold at every draw, on several fixed numbers at once.

Each draw gives a z whose expectation, given the draws before it, is at most the number. For a stake s and a
reference r that are chosen before the draw, since 1 + x <= exp(x),

    (1 + s * (z - r)) * exp(-s * (m - r))

has an expectation of at most 1 if the number is at most m. The product of these factors is a wealth whose
logarithm is linear in m, so two sums for each stake hold the evidence against every m.
"""

from typing import NamedTuple

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.betting.wealth import log_mean_exp

# Each factor is at least this, so that one value never ends a bet.
_LEAST_FACTOR = 0.05
# Enough to converge from the best single stake.
_NEWTON_STEPS = 6


class Forecast(NamedTuple):
    """What is known of each z before its draw: the `least` that it can be, and a guess at its moments.

    `gaps` has a further axis, by stake: the distance of the number from the bound that each stake suits.
    """

    least: Floats
    mean: Floats
    variance: Floats
    gaps: Floats


class LowerBounds:
    """An even mixture of bets on each number."""

    def __init__(self, count: int, n_stakes: int) -> None:
        self._log_wealth_at_zero, self._stakes = np.zeros((2, count, n_stakes))

    def bet(self, which: Ints, z: Floats, forecast: Forecast) -> None:
        """Count draws (rows) for the numbers `which` (columns)."""
        least, mean, variance, gaps = forecast
        reference = mean[..., None] - gaps
        at_risk = np.maximum(reference - least[..., None], 1e-12)
        stakes = np.minimum(gaps / (variance[..., None] + gaps**2), (1 - _LEAST_FACTOR) / at_risk)
        # Only a value that was known when the draw was made, and has been changed since, can fall so low.
        gain = np.maximum(stakes * (z[..., None] - reference), 1e-12 - 1)
        self._log_wealth_at_zero[which] += (np.log1p(gain) + stakes * reference).sum(axis=0)
        self._stakes[which] += stakes.sum(axis=0)

    def log_wealth(self, which: Ints, null: Floats | float) -> Floats:
        """The evidence against each number being at most `null`."""
        return log_mean_exp(self._log_wealth_at_zero[which] - self._stakes[which] * np.reshape(null, (-1, 1)))

    def bound(self, which: Ints, alpha: float) -> Floats:
        """Where the wealth is 1 / alpha. It is ever above the number with a chance of at most alpha."""
        logs, stakes = self._log_wealth_at_zero[which] + np.log(alpha), self._stakes[which].clip(1e-9)
        # The log wealth is convex and falls, so Newton's steps never pass the root.
        end = ((logs - np.log(logs.shape[1])) / stakes).max(axis=1)
        for _ in range(_NEWTON_STEPS):
            by_stake = logs - stakes * end[:, None]
            excess = log_mean_exp(by_stake)
            end += excess.clip(0) / (np.exp(by_stake - excess[:, None]) * stakes).mean(axis=1)
        return np.asarray(end)
