"""The wealth process from which every sequential test takes its e-value and p-value, kept in logs."""

import math

import numpy as np
from numpy.typing import ArrayLike

from llmeval.arrays import Bools, Floats
from llmeval.errors import require_alpha

_LARGEST_LOG = math.log(1e300)  # Wealth is reported as at most this, so that it stays a finite float.


def log_mean_exp(logs: Floats) -> Floats:
    """The log of the mean wealth along the last axis: an equal mixture of bets.

    SciPy's `logsumexp` takes seven times as long on the small arrays of one step, and `ab status` would
    have to import it.
    """
    top = logs.max(axis=-1, keepdims=True)
    return np.asarray(np.log(np.exp(logs - top).mean(axis=-1)) + top[..., 0])


def _capped_exp(log_value: float) -> float:
    return math.exp(min(log_value, _LARGEST_LOG))


class Wealth:
    """A product W of factors, each with conditional mean at most 1 under the null.

    By Ville's inequality it ever reaches 1/alpha with probability at most alpha, so one may look at any time.
    Where the order of the steps is arbitrary, as in a table, only `final_p_value` and `e_value` count.

    `spent` is the part of alpha that paid for estimating the null. W must then reach 1/(alpha - spent), so
    the e-value starts at 1 - spent/alpha, which keeps its goal at 1/alpha, and `spent` is added to p-values.

    >>> wealth = Wealth(alpha=0.05)
    >>> wealth.multiply([math.log(5), math.log(5), math.log(0.5)])
    >>> round(wealth.e_value, 1), round(wealth.p_value, 2), wealth.rejected, wealth.first_crossing
    (12.5, 0.04, True, 2)
    >>> round(wealth.final_p_value, 2)
    0.08
    """

    def __init__(self, alpha: float = 0.05, spent: float = 0.0) -> None:
        require_alpha(alpha)
        self.alpha, self.spent = alpha, spent
        self.first_crossing: int | None = None  # the number of steps after which it first reached its goal
        self._log_goal, self._log_start = -math.log(alpha - spent), math.log1p(-spent / alpha)
        self._log_now = self._log_peak = 0.0
        self._logs: list[float] = []

    def multiply(self, log_factor: ArrayLike) -> None:
        """Take one step, or one for each element of an array."""
        self.extend(self._log_now + np.cumsum(log_factor, dtype=float))

    def extend(self, log_wealth: Floats) -> "Wealth":
        """Take steps that are given as log W after each."""
        peak = float(log_wealth.max(initial=-math.inf))
        if math.isnan(peak):
            raise FloatingPointError("A betting factor is not a number.")
        if self.first_crossing is None and peak >= self._log_goal:
            self.first_crossing = len(self._logs) + int(np.argmax(log_wealth >= self._log_goal)) + 1
        if log_wealth.size:
            self._logs.extend(log_wealth.tolist())
            self._log_now, self._log_peak = self._logs[-1], max(self._log_peak, peak)
        return self

    @property
    def path(self) -> Floats:
        """The log e-value after each step."""
        return np.add(self._logs, self._log_start)

    @property
    def decisive(self) -> Bools:
        """For each step, whether the e-value then stood at 1/alpha or more."""
        return np.array(self._logs) >= self._log_goal

    @property
    def rejected(self) -> bool:
        """Whether the e-value has ever reached 1/alpha."""
        return self.first_crossing is not None

    @property
    def e_value(self) -> float:
        """The e-value now."""
        return _capped_exp(self._log_now + self._log_start)

    @property
    def p_value(self) -> float:
        """The p-value from the greatest wealth so far, which is valid at any stopping time."""
        return min(1.0, self.spent + 1 / _capped_exp(self._log_peak))

    @property
    def final_p_value(self) -> float:
        """The p-value from the wealth now. It ignores a peak, which another order might not have had."""
        return min(1.0, self.spent + 1 / _capped_exp(max(self._log_now, 0)))
