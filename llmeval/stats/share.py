"""Limits for the share of all items that have some property, such as two models answering differently."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from llmeval.arrays import Bounds, Floats


@dataclass(frozen=True)
class Share:
    """A share that is as uncertain as that of `n` coin tosses. With an infinite `n` it is exact."""

    value: float
    n: float

    @classmethod
    def of(cls, part: Floats, whole: Floats) -> "Share":
        """The share, from each independent unit's weight with the property (`part`) and in all (`whole`).

        `n` is Korn and Graubard's effective sample size, with one more unit that may be wholly either way.
        """
        total, value = whole.sum(), float(part.sum() / whole.sum())
        squares, unit = ((part - value * whole) ** 2).sum(), whole @ whole / total
        return cls(value, float(total**2 * (value * (1 - value) + unit / total) / (squares + unit**2)))

    def limits(self, tail: float) -> Bounds:
        """Wilson's interval, with the error rate `tail` at each end."""
        k = NormalDist().inv_cdf(tail) ** 2 / self.n
        half = math.sqrt(k * self.value * (1 - self.value) + k * k / 4)
        return max(self.value + k / 2 - half, 0) / (1 + k), min((self.value + k / 2 + half) / (1 + k), 1)

    def limits_at_any_time(self, alpha: float) -> Bounds:
        """The shares that a mixture of likelihood ratios under Jeffreys' prior has not ruled out."""
        from scipy.optimize import brentq
        from scipy.special import betaln

        if self.n == math.inf:
            return self.value, self.value
        hits, misses = self.n * self.value, self.n * (1 - self.value)
        least = betaln(hits + 0.5, misses + 0.5) - betaln(0.5, 0.5) + math.log(alpha)

        def excess(share: float) -> float:
            return float(hits * np.log(share) + misses * np.log1p(-share) - least)

        edges, inside = (1e-15, 1 - 1e-15), min(max(self.value, 1e-15), 1 - 1e-15)
        low, high = (round(edge) if excess(edge) >= 0 else brentq(excess, edge, inside) for edge in edges)
        return low, high
