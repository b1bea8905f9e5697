"""Means and quantiles of measures such as latency, with intervals that may be looked at any time.

Such measures have no bounds to bet within, so these are asymptotic confidence sequences: a normal interval,
with the multiplier of Robbins' normal mixture in place of 1.96. Guardrails and the sequential gate use them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from llmeval.arrays import Bools, Floats, Ints
from llmeval.checks.check import Check
from llmeval.checks.effect import Looks, Measurable, Measurement, Missing
from llmeval.rows import Account, Finding, stand_ins, value_limits

METHOD = "normal mixture"
_FEWEST_UNITS = 30  # Of each model. With fewer, the variance is too uncertain for a normal interval.
# The mixture is widest below this many units, where skew matters, and narrowest near ten times as many.
_MIXTURE_UNITS = 100


class Span(NamedTuple):
    low: float
    middle: float
    high: float


@dataclass(frozen=True)
class Values:
    """One model's known values, their weights, and their independent units, numbered alike for both."""

    values: Floats
    weight: Floats
    unit: Ints

    @property
    def shares(self) -> Floats:
        return self.weight / float(self.weight.sum())

    @property
    def effective_units(self) -> float:
        """The number of equal units that would be as precise (Kish's effective sample size)."""
        sizes = np.bincount(self.unit, self.shares)
        return float(1 / (sizes @ sizes)) if len(sizes) else 0.0

    def influence(self, values: Floats, n_units: int = 0) -> Floats:
        """Each unit's part in the error of the mean of `values`."""
        shares = self.shares
        return np.asarray(np.bincount(self.unit, shares * (values - shares @ values), n_units))

    def unit_means(self) -> Floats:
        sizes = np.bincount(self.unit, self.weight)
        return np.asarray(np.bincount(self.unit, self.weight * self.values)[sizes > 0] / sizes[sizes > 0])

    def quantile(self, level: float, multiplier: float) -> Span:
        """The quantile between the ends of Woodruff's interval for it."""
        order, shares = np.argsort(self.values), self.shares
        ordered, below = self.values[order], shares[order].cumsum()[:-1]
        middle = ordered[below.searchsorted(level)]
        observed = np.sum(self.influence(1.0 * (self.values > middle)) ** 2)
        variance = max(float(observed), level * (1 - level) * float(shares @ shares))
        # The second term allows for the skew of a count of rare rows, as in Bernstein's inequality.
        reach = multiplier * math.sqrt(variance) + multiplier**2 * variance / (level * (1 - level)) / 6
        low, high = ordered[below.searchsorted([level - reach, level + reach])].tolist()
        return Span(
            low if level > reach else -math.inf, float(middle), high if level + reach < 1 else math.inf
        )


def any_time_multiplier(n_units: float, tail: float) -> float:
    """How many standard errors a running mean ever strays to one side, except with the chance `tail`."""
    ratio = n_units / _MIXTURE_UNITS
    return math.sqrt((1 + 1 / ratio) * (math.log1p(ratio) - 2 * math.log(tail)))


def any_time_change(check: Check, old: Values, new: Values, tail: float) -> Measurement:
    """The change in the check's mean or quantile. With too few units, the interval has no limits."""
    unknown = Measurement(estimate=math.nan, low=-math.inf, high=math.inf, method=METHOD)
    n_units = min(old.effective_units, new.effective_units)
    if n_units < _FEWEST_UNITS:
        return unknown
    multiplier, baseline = any_time_multiplier(n_units, tail), level_of(check, old)
    # A relative check is decided on new - ratio * old, with the ratio at which it loses exactly its margin.
    ratio = 1 + check.null * math.copysign(1, baseline) if check.relative else 1.0
    if check.quantile is None:
        change = _change_in_mean(check, old, new, ratio, multiplier, n_units)
    else:
        before, after = (side.quantile(check.quantile, multiplier) for side in (old, new))
        if check.relative and baseline == math.inf and before.low > 0 and 0 <= after.high < math.inf:
            # The baseline's quantile is a missing value, so the candidate's may be any small share of it.
            return Measurement(estimate=-1.0, low=-1.0, high=after.high / before.low - 1, method=METHOD)
        change = _change_in_quantile(before, after, ratio)
    if check.relative:
        if not 0 < abs(baseline) < math.inf:
            return unknown
        change = Span(*(check.null + value / abs(baseline) for value in change))
    return Measurement(estimate=change.middle, low=change.low, high=change.high, method=METHOD)


def any_time_quantile(level: float, rows: Values, tail: float) -> Span:
    """One model's quantile. With too few units, the interval has no limits."""
    found = rows.quantile(level, any_time_multiplier(rows.effective_units, tail))
    return found if rows.effective_units >= _FEWEST_UNITS else Span(-math.inf, found.middle, math.inf)


def level_of(check: Check, rows: Values) -> float:
    """One model's own mean or quantile, or NaN if it has no values."""
    if not len(rows.values):
        return math.nan
    return (
        float(rows.shares @ rows.values)
        if check.quantile is None
        else rows.quantile(check.quantile, 0).middle
    )


def _change_in_mean(
    check: Check, old: Values, new: Values, ratio: float, multiplier: float, n: float
) -> Span:
    size = max(old.unit.max(), new.unit.max()) + 1
    gap = float(new.shares @ new.values - ratio * old.shares @ old.values)
    influence = new.influence(new.values, size) - ratio * old.influence(old.values, size)
    # A rare event that one model has not met yet shows no variance, so allow for one more extreme unit.
    extreme = np.ptp(np.concatenate([old.unit_means(), new.unit_means(), check.bounds or ()]))
    if np.isin(old.values, (0, 1)).all() and np.isin(new.values, (0, 1)).all():
        extreme = 1.0
    half = multiplier * math.sqrt(influence @ influence + (extreme / n) ** 2)
    return Span(gap - half, gap, gap + half)


def _change_in_quantile(before: Span, after: Span, ratio: float) -> Span:
    """The two quantiles' errors are added in squares, end by end. An infinite one leaves the ends apart."""
    gap = after.middle - ratio * before.middle
    if math.isfinite(gap):
        down = math.hypot(after.middle - after.low, ratio * (before.high - before.middle))
        up = math.hypot(after.high - after.middle, ratio * (before.middle - before.low))
        return Span(gap - down, gap, gap + up)
    low, high = after.low - ratio * before.high, after.high - ratio * before.low
    return Span(-math.inf if math.isnan(low) else low, gap, math.inf if math.isnan(high) else high)


@dataclass(frozen=True)
class Served:
    """One model's rows of a measure. Those that `failed` have no value that counts, and NaN is none."""

    values: Floats
    weight: Floats
    unit: Ints
    failed: Bools


@dataclass(frozen=True)
class ServedPair:
    """A measure that every row should have, such as an experiment's guardrail reads: a `Measurable`."""

    old: Served
    new: Served
    account: Account

    @property
    def n_missing(self) -> int:
        ignored = self.account.design.failures == "ignore"
        blanks = sum(int((np.isnan(side.values) & ~side.failed).sum()) for side in (self.old, self.new))
        return blanks if ignored else blanks + int(self.old.failed.sum() + self.new.failed.sum())

    def second_readings(self) -> Sequence[tuple[Finding, Measurable]]:
        return ()

    def known_values(self, check: Check, missing: Missing) -> tuple[Values, Values]:
        """The baseline's values and the candidate's, with the missing ones filled in or left out."""
        seen = np.concatenate([side.values[~side.failed] for side in (self.old, self.new)])
        seen_range = float(np.fmin.reduce(seen, initial=np.nan)), float(np.fmax.reduce(seen, initial=np.nan))
        limits = value_limits(check.bounds, seen_range, for_quantile=check.quantile is not None)

        def of(side: Served, raised: bool) -> Values:
            values = np.where(side.failed, np.nan, side.values)
            if missing != "left out":
                failures = self.account.design.failures or "unknown"
                instead = stand_ins(limits, raised, failures, not check.lower_is_better)
                values = np.where(np.isnan(values), instead.skipped, values)
                values[side.failed] = instead.failed
            known = ~np.isnan(values)
            return Values(values[known], side.weight[known], side.unit[known])

        return of(self.old, missing == "lowest"), of(self.new, missing == "highest")

    def measure(self, check: Check, looks: Looks, missing: Missing) -> Measurement:
        return any_time_change(check, *self.known_values(check, missing), looks.tail)
