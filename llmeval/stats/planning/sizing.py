"""The number of labels that an interval's width, or the power to detect a gap, calls for."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import NormalDist

import numpy as np

from llmeval.arrays import Floats
from llmeval.stats.estimator import MIN_LABELED
from llmeval.stats.interval import Uncertainty
from llmeval.stats.options import Options

# The search stops here: no budget is larger, and some goals cannot be met at all.
MOST_LABELS = 10**12
# Past this many labels, the residuals' shape no longer bears on the interval.
_NORMAL_FROM = 20_000


@dataclass(frozen=True)
class Noise:
    """What one label tells that was not known: its residual from the prediction f, or from the mean.

    With n labels the residual's variance is `variance` + `fitting` / n. It has the shape of the sorted
    `values`, with their `shares`. `max_residual` is how far a label can lie below and above f.
    """

    variance: float
    values: Floats = field(default_factory=lambda: np.array([-1.0, 1.0]))
    shares: Floats = field(default_factory=lambda: np.array([0.5, 0.5]))
    max_residual: tuple[float, float] = (0.0, 0.0)
    fitting: float = 0.0

    def typical(self, n: int) -> Floats:
        """n residuals of this shape, whose squares add up to 1 unless all are equal."""
        through = np.cumsum(self.shares) / self.shares.sum()
        values = self.values[np.searchsorted(through, (np.arange(n) + 0.5) / n)]
        if values[0] == values[-1]:
            return np.zeros(n)
        values -= values.mean()
        return values / math.sqrt(values @ values)


@dataclass(frozen=True)
class Figures:
    """`full` / N is the estimate's variance if all N rows are labeled. `judged` is None without a judge.

    `error` is the relative standard error of the pilot's residual variance.
    """

    alone: Noise
    judged: Noise | None
    full: float
    error: float = 0.0

    def scaled(self, factor: float) -> "Figures":
        """The figures if the pilot had misjudged the residual variance by `factor`."""
        noise = self.judged or self.alone
        added = noise.variance * (factor - 1)
        alone, judged = (
            noise and replace(noise, variance=noise.variance + added) for noise in (self.alone, self.judged)
        )
        return Figures(alone or self.alone, judged, self.full + added)


@dataclass(frozen=True)
class Sizer:
    """With n of N rows labeled at random, the variance is R·(1/n - 1/N) + full/N, where R is the residual's.

    For a finite population the last term goes. The interval is the one that the analyses report.
    """

    figures: Figures
    options: Options
    width: float | None = None
    gap: float | None = None
    power: float = 0.8

    @property
    def _finite(self) -> bool:
        return self.options.population == "finite"

    def precision(self, noise: Noise, n: int, rows: float) -> float:
        """The interval's width, or the smallest gap that is detected with the power asked for."""
        residual = min(noise.variance + noise.fitting / n, self.figures.alone.variance)
        rows, z = max(rows, n), -NormalDist().inv_cdf(self.options.tail)
        unlabeled = 1 - n / rows
        variance = residual * unlabeled / n + (0 if self._finite else self.figures.full / rows)
        half = z * math.sqrt(variance)
        if n < _NORMAL_FROM and variance > 0:
            share = math.sqrt(unlabeled) if self._finite else 1.0
            max_residual = np.outer(noise.max_residual, np.full(n, share / n))
            residuals = noise.typical(n) * share * math.sqrt(residual / n)
            low, high = Uncertainty(0.0, variance, residuals, max_residual, Options()).interval(z)
            half = (high - low) / 2
        return 2 * half if self.gap is None else half + NormalDist().inv_cdf(self.power) * math.sqrt(variance)

    def _least(self, noise: Noise, rows: Callable[[int], float]) -> int:
        def enough(n: int) -> bool:
            return self.precision(noise, n, rows(n)) <= (self.gap or self.width or 0)

        low = high = 2 if noise is self.figures.alone else MIN_LABELED
        while high < MOST_LABELS and not enough(high):
            low, high = high, 2 * high
        return low + bisect_left(range(low, high), True, key=enough)

    def labels_alone(self, rows: float) -> int:
        """The labels needed without a judge. That is above `rows` if it takes more rows than there are."""
        return self._least(self.figures.alone, lambda _: rows)

    def labels(self, rows: float) -> int:
        """The labels needed with the judge's scores on all `rows`, where those help."""
        alone, judged = self.labels_alone(rows), self.figures.judged
        return alone if judged is None else min(self._least(judged, lambda _: rows), alone)

    def cheapest(self, label_price: float, judge_price: float, rows: float) -> tuple[int, int]:
        """(labels, judged rows) at the least cost.

        Minimising the cost at a given variance gives N/n = sqrt((full - R)/R · label_price/judge_price).
        """
        alone, judged = self.labels_alone(rows), self.figures.judged
        if judged is None:
            return alone, 0
        explained = max(self.figures.full - judged.variance, 0.0)
        ratio = max(math.sqrt(explained / max(judged.variance, 1e-300) * label_price / judge_price), 1.0)

        def judged_rows(n: int) -> float:
            # A question about exactly these rows leaves no choice of how many to judge.
            return rows if self._finite else min(n * ratio, rows, MOST_LABELS)

        n = self._least(judged, judged_rows)
        calls = math.ceil(judged_rows(n))
        return (n, calls) if n * label_price + calls * judge_price < alone * label_price else (alone, 0)
