"""The wealth process that every sequential test feeds, kept in logs."""

import math

import numpy as np
from numpy.typing import ArrayLike

from llmeval.arrays import Floats
from llmeval.errors import require_alpha

_LARGEST_LOG = math.log(1e300)


def e_value_of(log_value: float) -> float:
    """exp(log_value), held at 1e300 so that it stays finite."""
    return math.exp(min(log_value, _LARGEST_LOG))


def log_mean_exp(logs: Floats) -> Floats:
    """The log of the mean wealth along the last axis: an equal mixture of bets."""
    top = logs.max(axis=-1, keepdims=True)
    return np.asarray(np.log(np.exp(logs - top).mean(axis=-1)) + top[..., 0])


class Wealth:
    """A product of factors, each with conditional mean at most 1 under the null.

    By Ville's inequality it ever reaches 1/alpha with probability at most alpha, so one may look at any time.

    >>> wealth = Wealth(alpha=0.05)
    >>> wealth.multiply([math.log(5), math.log(5), math.log(0.5)])
    >>> round(wealth.e_value, 1), round(wealth.p_value, 2), wealth.rejected, wealth.first_crossing
    (12.5, 0.04, True, 2)
    """

    def __init__(self, alpha: float = 0.05) -> None:
        require_alpha(alpha)
        self.alpha = alpha
        self.log_value = 0.0
        self.first_crossing: int | None = None  # the number of steps after which wealth first reached 1/alpha
        self._log_peak = 0.0
        self._path: list[float] = []

    def multiply(self, log_factor: ArrayLike) -> None:
        """Take one step, or one for each element of an array."""
        logs = self.log_value + np.cumsum(log_factor, dtype=float)
        if not logs.size:
            return
        peak, goal = float(logs.max()), -math.log(self.alpha)
        if math.isnan(peak):
            raise FloatingPointError("A betting factor is not a number.")
        if self.first_crossing is None and peak >= goal:
            self.first_crossing = len(self._path) + int(np.argmax(logs >= goal)) + 1
        self._path.extend(logs.tolist())
        self.log_value, self._log_peak = self._path[-1], max(self._log_peak, peak)

    @property
    def e_value(self) -> float:
        """The wealth now."""
        return e_value_of(self.log_value)

    @property
    def p_value(self) -> float:
        """One over the greatest wealth so far: valid at any stopping time."""
        return 1 / e_value_of(self._log_peak)

    @property
    def rejected(self) -> bool:
        """Whether wealth has ever reached 1/alpha."""
        return self.first_crossing is not None

    @property
    def path(self) -> Floats:
        """Log wealth after each step."""
        return np.array(self._path)
