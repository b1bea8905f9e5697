"""The sampling error of an estimate, or of a difference, and the intervals that follow from it."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from llmeval.arrays import Bounds, Floats
from llmeval.sampling.series import totals
from llmeval.stats.calibration.methods import method_for
from llmeval.stats.options import Options
from llmeval.stats.tries import TryNoise, try_half_width

# More residuals than this are pooled into as many bins, which keeps the search for a p-value quick.
_MOST_POINTS = 1024
# Past this, the normal tail is smaller than the smallest float.
_LARGEST_Z = 38.0
# Leaves math.expm1 short of overflow.
_LARGEST_EXPONENT = 600.0
# A residual below this share of the largest possible one is rounding error.
_ROUNDING = 1e-9
# Differences of 0/1 labels take this many values.
_MOST_MARKS = 3
_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class Uncertainty:
    """An estimate with its variance, and the `residual` and `max_residual` of each labeled unit (see `Fit`).

    With `at_least_t`, the score interval is no narrower than Student's: `max_residual` does not bound what
    a unit could hold. `replicates` holds the bootstrap's estimates, where that interval was asked for.
    `doubt` is how far down and up another reading of the data would move the estimate; the ends allow for it.
    The noise of fresh `tries` comes on top of the `variance`.
    """

    estimate: float
    variance: float
    residual: Floats
    max_residual: Floats
    options: Options
    at_least_t: bool = False
    replicates: Floats | None = None
    doubt: Bounds = (0.0, 0.0)
    tries: TryNoise = field(default_factory=TryNoise)

    @cached_property
    def _uses_score_interval(self) -> bool:
        """Whether the score interval is used: if asked for, or if residuals of 0 leave others no width."""
        return (
            self.options.interval == "score"
            or abs(self.residual).max() <= _ROUNDING * self.max_residual.max()
        )

    @cached_property
    def centre(self) -> float:
        """The estimate, inside the label's range."""
        low, high = self.options.bounds or (-math.inf, math.inf)
        return min(max(self.estimate, low), high)

    @property
    def reported(self) -> float:
        """The estimate to report.

        A named method's stays as published, unless it would lie outside its interval.
        """
        as_published = not self._uses_score_interval and not method_for(self.options.method).adaptive
        return self.estimate if as_published else self.centre

    @property
    def se(self) -> float:
        return math.hypot(self.se_without_tries, self.tries.se)

    @property
    def se_without_tries(self) -> float:
        if not self._uses_score_interval:
            return math.sqrt(self.variance)
        # Labels that all agree with their predictions do not rule errors out: count half of one.
        unseen = max(self._unseen_errors) ** 2 / 2 - float(self.residual @ self.residual)
        return math.sqrt(self.variance + max(unseen, 0.0))

    def interval(self, z: float | None = None) -> Bounds:
        """The ends at the options' level, or at the critical value `z`. An open end is the range's own."""
        options = self.options
        z = z or -NormalDist().inv_cdf(options.tail)
        least, most = self.options.bounds or (-math.inf, math.inf)
        down, up = self.doubt
        if self._uses_score_interval:
            low = max(self.centre - down - self._half_width(z, upward=False), least)
            high = min(self.centre + up + self._half_width(z, upward=True), most)
        elif self.replicates is not None:
            low, high = np.quantile(self.replicates, [options.tail, 1 - options.tail]) + np.array([-down, up])
        else:
            low, high = self.estimate - down - z * self.se, self.estimate + up + z * self.se
        return (
            min(least, float(high)) if options.alternative == "less" else float(low),
            max(most, float(low)) if options.alternative == "greater" else float(high),
        )

    def p_value(self, null: float) -> float:
        """The least alpha at which the interval leaves `null` out."""
        null += float(np.clip(self.reported - null, -self.doubt[1], self.doubt[0]))
        if self.replicates is not None and not self._uses_score_interval:
            sides = (self.replicates <= null, self.replicates >= null)
            greater, less = ((1 + int(side.sum())) / (1 + len(side)) for side in sides)
        else:
            z = self._z_score(null)
            greater, less = math.erfc(z / math.sqrt(2)) / 2, math.erfc(-z / math.sqrt(2)) / 2
        by_alternative = {"greater": greater, "less": less, "two-sided": min(2 * min(greater, less), 1.0)}
        return by_alternative[self.options.alternative]

    def _z_score(self, null: float) -> float:
        from scipy.optimize import brentq

        scored = self._uses_score_interval
        gap = float((self.centre if scored else self.estimate) - null)
        if gap == 0 or self.se == 0:
            return math.copysign(_LARGEST_Z, gap) if gap else 0.0
        if not scored:
            return gap / self.se

        def excess(z: float) -> float:
            return self._half_width(z, upward=gap < 0) - abs(gap)

        return math.copysign(_LARGEST_Z if excess(_LARGEST_Z) < 0 else brentq(excess, 0, _LARGEST_Z), gap)

    @cached_property
    def _unseen_errors(self) -> list[float]:
        """How far one error that no label has shown yet would move the estimate, down and up."""
        return [size_biased_mean(side, np.ones(len(side))) for side in self.max_residual]

    @cached_property
    def _points(self) -> tuple[Floats, Floats]:
        """The residuals' distribution, as centred values and their shares."""
        values, shares = self.residual, np.full(len(self.residual), 1 / len(self.residual))
        if len(values) > _MOST_POINTS and np.ptp(values) > 0:
            cell = ((values - values.min()) * (_MOST_POINTS / np.ptp(values))).astype(int)
            sums, shares = totals(cell, values * shares), totals(cell, shares)
            values, shares = sums[shares > 0] / shares[shares > 0], shares[shares > 0]
        return values - values @ shares, shares

    @cached_property
    def _are_measured(self) -> bool:
        """Whether most residuals differ from each other, as those of marks such as 0 and 1 do not."""
        return len(np.unique(self._points[0])) > max(len(self._points[0]) / 2, _MOST_MARKS)

    def _half_width(self, z: float, upward: bool) -> float:
        """The distance from the centre to one end of the score interval.

        It inverts the test whose variance is that of the likeliest residuals with the tested mean.
        For 0/1 labels this is Wilson's interval, and for their paired differences Tango's.
        """
        values, shares = self._points
        count = len(self.residual)
        residual_variance = count * float(shares @ values**2)
        seen = _tilted_shift(count * (values if upward else -values), shares, z * z / count)
        if self._are_measured:
            # One runaway among measured values is a count of 1, for which the score test's near end is too
            # close. As in Brown, Cai and DasGupta's modified Wilson interval, that end is Poisson's.
            seen = max(seen, float((-values if upward else values).max()) * math.erf(z / math.sqrt(2)))
        unseen = self._unseen_errors[upward]
        of_rows = half_width(z, seen, unseen, count, residual_variance, self.variance, self.at_least_t)
        return math.hypot(of_rows, try_half_width(z, self.tries.variance, self.tries.unseen[upward]))


def half_width(
    z: float, seen: Any, unseen: Any, count: Any, residual_variance: Any, variance: Any, at_least_t: bool
) -> Any:
    """The distance from the centre to one end of a score interval, or of arrays of them.

    `seen` is the shift that the `count` residuals allow, and `unseen` the size of one error that none shows.
    The `variance` is theirs plus that of the predictions.
    """
    of_labels = np.minimum(residual_variance, variance)
    seen = seen * np.sqrt(of_labels / np.maximum(residual_variance, _TINY))
    if at_least_t:
        # Wallace's close upper bound on Student's quantile, times the unbiased standard error.
        student = count * np.expm1(np.minimum(z * z / np.maximum(count - 1.5, 0.5), _LARGEST_EXPONENT))
        seen = np.maximum(seen, np.sqrt(student * of_labels))
    shift = np.maximum(seen, unseen * count * unseen_share(z, count))
    return np.sqrt(shift**2 + z * z * (variance - of_labels))


def unseen_share(z: float, count: Any) -> Any:
    """The share of units that may hold an error of a kind that none of `count` labeled ones shows."""
    return z * z / (count + z * z)


def size_biased_mean(sizes: Floats, shares: Floats) -> float:
    """The mean of `sizes`, with each counted in proportion to its size."""
    return float(shares @ sizes**2 / (shares @ sizes or 1))


def _tilted_shift(values: Floats, shares: Floats, k: float) -> float:
    """The shift that solves mean 1 / (1 + k - k·value/shift) = 1, with k = z²/n."""
    from scipy.optimize import brentq

    top, spread = int(values.argmax()), math.sqrt(shares @ values**2)
    if k == 0 or values[top] <= 1e-12 * spread or spread < 1e-150:
        return 0.0

    def excess(shift: float) -> float:
        # The mean of the terms less 1, over k, written so that it keeps its precision when k is tiny.
        return float(shares @ ((values - shift) / (shift + k * (shift - values))))

    # At the lower end the largest value's term alone is 1, and at the upper end no term is above 1.
    return brentq(excess, k * values[top] / (1 + k - shares[top]), values[top], xtol=1e-12 * spread)
