"""Bounds on the interval that `compare` would give if every value of two models were bought.

With n units, V the sum of their squared weighted deviations, and k = z² / n, that interval's half-width h
solves (1 - k) * h² + k * skew * h = z² * V, where the skew is at most the largest deviation in size.
"""

import math
from statistics import NormalDist

import numpy as np

from llmeval.arrays import Floats
from llmeval.betting.pool.bounds import Forecast, LowerBounds
from llmeval.betting.pool.record import USUAL_VARIANCE, DrawArray, Start, moments_of

# The formulas need a few more units than this, and a smaller pool is bought whole.
_FEWEST_UNITS = 20
# The usual variance counts as so many draws in the forecast of the pool's.
_PRIOR_DRAWS = 4


class WholeInterval:
    """`ends` bounds from below each model's lead less the half-width: first model's, then second's."""

    def __init__(self, start: Start, tail: float, margin: float, n_stakes: int) -> None:
        self._start, self._z_squared = start, NormalDist().inv_cdf(tail) ** 2
        self.usable = start.units > _FEWEST_UNITS + self._z_squared
        n = max(start.units, _FEWEST_UNITS + self._z_squared)
        shrink = 1 - self._z_squared / n
        # Clusters get Student's quantile, which Wallace's formula bounds, and a factor for small samples.
        self._most_factor = n * math.expm1(self._z_squared / (n - 1.5)) * n / (n - 3) / shrink
        self._half_skew = self._z_squared * start.largest_weight * (1 + margin) / shrink / 2
        self._moments, self._missing_weight = np.array(start.moments), 0.0
        self._variances, self._count = _PRIOR_DRAWS * USUAL_VARIANCE, _PRIOR_DRAWS
        self.ends = LowerBounds(2, n_stakes)

    @property
    def least_half_width(self) -> float:
        """The least that the half-width can be, from the known differences. The others can only add to V."""
        weight, total, squares = self._moments[3:]
        spread = max(squares - total**2 / weight, 0.0) if weight else 0.0
        return math.sqrt(self._half_skew**2 + self._z_squared * spread) - self._half_skew

    @property
    def variance(self) -> float:
        """An estimate of the variance of the pool's mean difference, as a sample of items like these."""
        return self._start.usual_weight * self._variances / self._count

    def add(self, draws: DrawArray, low: Floats, high: Floats, leads: Floats, forecast: Forecast) -> None:
        """Count draws whose differences lie from `low` to `high`, and whose z for each lead is in `leads`."""
        weight, centre = draws["weight"], min(max(float(forecast.mean[0, 1]), -1.0), 1.0)
        # The mean square about any centre is at least the variance, and is estimated as the lead is.
        farthest = (1 + abs(centre)) ** 2
        squares = weight * np.maximum((low - centre) ** 2, (high - centre) ** 2)
        known = self._moments[:3] @ (centre**2, -2 * centre, 1) + self._missing_weight * farthest
        before = known + squares.cumsum() - squares
        mean_square, most = before + squares / draws["chance"], before + draws["widest"] * farthest
        expected = self._variances / self._count
        fixed, slope = self._tangent(expected)
        lowered = forecast._replace(
            least=forecast.least - (fixed + slope * most)[:, None],
            mean=forecast.mean - (fixed + slope * expected),
        )
        self.ends.bet(np.arange(2), leads - (fixed + slope * mean_square)[:, None], lowered)
        self._variances += mean_square.sum()
        self._count += len(draws)
        self._moments += moments_of(low, weight * (low == high))
        self._missing_weight += weight @ (low != high)

    def _tangent(self, variance: float) -> tuple[float, float]:
        """(a, b) such that h <= a + b * the differences' variance, which is tightest at `variance`.

        A line lets one bet cover the lead and the half-width, with no share of alpha for either.
        """
        slope = self._most_factor * self._start.usual_weight
        fixed = self._half_skew**2 + self._most_factor * self._start.excess
        root = math.sqrt(fixed + slope * variance)
        return self._half_skew + root / 2 + fixed / (2 * root), slope / (2 * root)
