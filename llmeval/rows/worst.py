"""The one rule for a missing value: it counts at its worst for each end of an interval."""

import math
from typing import NamedTuple

from llmeval.arrays import Bounds
from llmeval.stats.options import Failures


class StandIns(NamedTuple):
    """What takes the place of one model's missing values. NaN leaves the row out."""

    skipped: float
    failed: float


def value_limits(bounds: Bounds | None, seen: Bounds, for_quantile: bool = False) -> Bounds:
    """What a missing value may be: anywhere in the bounds or, without any, in the range that was `seen`.

    A quantile needs no such limit, and a request that timed out may be slower than any that came back.

    >>> value_limits(None, (2, 5)), value_limits(None, (2, 5), for_quantile=True)
    ((2, 5), (0.0, inf))
    """
    if bounds is None and for_quantile:
        return 0.0 if seen[0] >= 0 else -math.inf, math.inf
    return bounds or seen


def stand_ins(limits: Bounds, raised: bool, failures: Failures, higher_is_better: bool) -> StandIns:
    """The values that push a model's score furthest up if it is `raised`, and else furthest down.

    >>> stand_ins((0, 1), raised=True, failures="wrong", higher_is_better=True)
    StandIns(skipped=1, failed=0)
    """
    lowest, highest = limits
    unknown = highest if raised else lowest
    for_failed = {"unknown": unknown, "wrong": lowest if higher_is_better else highest, "ignore": math.nan}
    return StandIns(unknown, for_failed[failures])
