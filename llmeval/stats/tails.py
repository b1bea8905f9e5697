"""How far values without known bounds, such as latency, may reach beyond those seen.

A sample of skewed values usually lacks the rare large ones that hold much of the mean, and then also
understates its own spread. So the tail is extended as a power law: Hill's estimate of its index, and
Weissman's of a quantile past the largest value.
"""

import math
from dataclasses import dataclass

import numpy as np

from llmeval.arrays import Bounds, Floats
from llmeval.errors import InputError

# Up to this skewness the score interval covers unaided. A small sample must also lie this many standard
# errors above a normal one.
_MILD_SKEW, _SKEW_ERRORS = 1.0, 3.5
# It also covers unaided while the values above the median exceed it, on average, by less than this many times
# their median excess. That ratio is 1.44 for an exponential tail, and 2 for a lognormal one with sigma 1.
_LONG_TAIL = 1.8
# Labels with no more values than this are ratings, which have no tail; or than the second, if most repeat.
_SCALE_POINTS, _FINE_SCALE_POINTS = 11, 21
# A value counts as possible if one in this many samples holds it, to the power of the tail's index: the
# longer the tail, the more its index is understated by samples that lack its largest values.
_RARITY = 8
# The tail ends at this multiple of the largest value seen. A power law says little about what lies further.
_FURTHEST = 16.0
# Where this many of the largest values lie within this factor, they mark a ceiling, such as a timeout.
_TOP, _CLOSE = 4, 1.5


@dataclass(frozen=True)
class _Tail:
    """`index` is 1 or more for a law without a mean; it comes from `count` values."""

    index: float
    count: int
    reach: float
    has_ceiling: bool


def plausible_range(labels: Floats) -> Bounds:
    """A scale that nobody stated may go a step beyond the values seen, or as far as a long tail reaches."""
    values = np.unique(labels)
    step = np.ptp(values) / max(len(values) - 1, 1)
    below, above = (None if _are_few(len(values), len(it)) else _upper_tail(it) for it in (-labels, labels))
    return (
        min(values[0] - step, -below.reach if below else math.inf),
        max(values[-1] + step, above.reach if above else -math.inf),
    )


def require_a_mean(labels: Floats) -> None:
    """Refuse labels whose tail is, by two standard errors, too long to have a mean."""
    tails = filter(None, map(_upper_tail, (labels, -labels)))
    too_long = any(it.index > 1 + 2 / math.sqrt(it.count) and not it.has_ceiling for it in tails)
    if too_long and not is_scale(labels):
        raise InputError(
            f"The values are too skewed for an interval of their mean: their median is "
            f"{np.median(labels):.3g}, yet they run from {labels.min():.3g} to {labels.max():.3g}. Give "
            "the least and the most that a value can be with --bounds, or look at a quantile."
        )


def is_scale(values: Floats) -> bool:
    """Whether there are so few distinct values that they are ratings."""
    return _are_few(len(np.unique(values)), len(values))


def _are_few(distinct: int, count: int) -> bool:
    return distinct <= min(max(count / 2, _SCALE_POINTS), _FINE_SCALE_POINTS)


def _upper_tail(values: Floats) -> _Tail | None:
    centred = values - values.mean()
    squares = centred * centred
    mild = max(_MILD_SKEW, _SKEW_ERRORS * math.sqrt(6 / len(values)))
    if squares @ centred <= mild * len(values) * squares.mean() ** 1.5:
        return None
    middle = float(np.median(values))
    excess = np.sort(values[values > middle] - middle)[::-1]
    count = min(math.isqrt(len(values)), len(excess) - 1)
    if count < _TOP - 1 or excess.mean() < _LONG_TAIL * np.median(excess):
        return None
    index = float(np.log(excess[:count] / excess[count]).mean())
    top_spread = excess[0] / excess[_TOP - 1]
    log_quantile = math.log(excess[count] / excess[0]) + index * math.log(_RARITY ** min(index, 1) * count)
    growth = math.exp(np.clip(log_quantile, 0, min(2 * math.log(top_spread), math.log(_FURTHEST))))
    return _Tail(index, count, middle + growth * excess[0], top_spread < _CLOSE)
