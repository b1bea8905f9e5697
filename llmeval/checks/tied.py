"""Compare two models that are the same on some items: test the others, and scale by their share.

With s the share of items whose views differ, and m the difference on those, the whole difference is s·m.
Its sign is that of m, so a verdict without a margin is that of the unequal items alone.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from llmeval.arrays import Bounds
from llmeval.checks.effect import Measurement
from llmeval.rows import Finding, Pair, Table, Ties, n_missing
from llmeval.stats.estimator import MIN_LABELED
from llmeval.text import counted

# It measures the change on the rows of a table.
Measure = Callable[[Table], Measurement]
# The part of a sequential test's alpha that bounds s, which all rows show and which so needs little.
_ALPHA_FOR_SHARE = 0.02
# Without labels, an interval this wide settles nothing, and the plain request for labels is of more use.
_MOST_UNLABELED_SHARE = 0.5
# Where the search for a p-value ends: far below any in use, and its inverse is still a finite float.
_LEAST_LOG_ALPHA = -300.0


def change_with_ties(pair: Pair, measure: Measure) -> Measurement | None:
    """`measure`, on the items whose views differ. None if equal views tell nothing that the labels do not."""
    if (ties := Ties.of(pair)) is None:
        return None
    units, bounds = ties.labeled_units(pair.models), pair.options.bounds
    if units >= 2:
        judged = units >= MIN_LABELED
        result = _scaled(pair, ties, measure, judged) if ties.n_tied else measure(pair.relevant)
    elif bounds and (ties.share.value <= _MOST_UNLABELED_SHARE or ties.apart.n_items):
        result = _from_share_alone(pair, ties, bounds[1] - bounds[0])
    else:
        return measure(ties.unequal) if ties.passed_over and ties.n_unequal else None
    same = (
        f"The models are the same on {ties.n_tied:,} of {counted(ties.n_tied + ties.n_unequal, 'item')}, "
        "where the difference is 0 without a label."
    )
    findings = [ties.apart.finding] if ties.apart.n_items else []
    if ties.n_tied:
        findings.append(Finding("equal views", 2 * ties.n_tied, same))
    if ties.n_unshared:
        left_out = f"Left out: {counted(ties.n_unshared, 'item')} that only one model has."
        findings.append(Finding("unshared items", ties.n_unshared, left_out))
    return replace(
        result,
        n_labeled=result.n_labeled + ties.n_tied_labeled,
        n_unlabeled=result.n_unlabeled + ties.n_tied - ties.n_tied_labeled,
        findings=(*findings, *result.findings),
    )


def _share_limits(pair: Pair, ties: Ties, alpha: float) -> Bounds:
    if pair.options.sequential:
        return ties.share.limits_at_any_time(alpha * _ALPHA_FOR_SHARE)
    return ties.share.limits(alpha / 2 if pair.options.alternative == "two-sided" else alpha)


def _p_of_share(pair: Pair, ties: Ties, span: float) -> float:
    """The least alpha at which too few items differ for the difference to reach the margin."""
    from scipy.optimize import brentq

    def excess(log_alpha: float) -> float:
        return _share_limits(pair, ties, math.exp(log_alpha))[1] * span - pair.hypothesis.margin

    most = math.log(0.499)
    if pair.hypothesis.direction_notes or excess(most) >= 0:
        return 1.0
    return 0.0 if excess(_LEAST_LOG_ALPHA) < 0 else math.exp(brentq(excess, _LEAST_LOG_ALPHA, most))


def _from_share_alone(pair: Pair, ties: Ties, span: float) -> Measurement:
    most, alternative = span * _share_limits(pair, ties, pair.options.alpha)[1], pair.options.alternative
    p_value = _p_of_share(pair, ties, span)
    note = (
        f"The others lack labels, and count at their worst: a difference of {span:g}, either way. Draw "
        "labels with `llmeval select`, and give --bounds if labels can differ by more."
    )
    return Measurement(
        estimate=0.0,
        low=-span if alternative == "less" else -most,
        high=span if alternative == "greater" else most,
        p_value=p_value,
        e_value=1 / max(p_value, math.exp(_LEAST_LOG_ALPHA)) if pair.options.sequential else None,
        method="equal views",
        paired=True,
        n_labeled=0,
        n_unlabeled=ties.n_unequal,
        notes=(note,) if ties.n_unequal else (),
    )


def _scaled(pair: Pair, ties: Ties, measure: Measure, judged: bool) -> Measurement:
    options, share = pair.options, ties.share.value
    if options.sequential:
        table = ties.unequal.asking(alpha=pair.common.asked.alpha * (1 - _ALPHA_FOR_SHARE))
    else:
        table = ties.unequal if judged else ties.unequal.asking(method="labeled-only")
    found, limits = measure(table.asking(margin=0.0)), _share_limits(pair, ties, options.alpha)
    # Errors in s and m add in squares only if both are sampling errors, from units that do not mix the two.
    independent = not (options.sequential or n_missing(table) or table.unit != "item")

    def factor(end: float, upper: bool) -> float:
        """What takes an end of the interval for m to that for s·m."""
        worst = limits[(end > 0) == upper]
        if not independent or not end or math.isinf(end):
            return worst
        reach = math.hypot(share * (end - found.estimate), end * (worst - share))
        between = (share * found.estimate + (reach if upper else -reach)) / end
        return min(max(between, min(share, worst)), max(share, worst))

    low = factor(found.low, upper=False) if options.alternative != "less" else 1.0
    high = factor(found.high, upper=True) if options.alternative != "greater" else 1.0
    tested, path = found, found.path
    if options.margin:
        null = pair.hypothesis.null_difference
        above = {"greater": True, "less": False}.get(options.alternative, share * found.estimate > null)
        margin = options.margin / max(low if above else high, 1e-12)
        span = options.bounds[1] - options.bounds[0] if options.bounds else math.inf
        if margin < span:
            tested = measure(table.asking(margin=margin))
        else:
            tested = _from_share_alone(pair, ties, span)
    if path is not None:
        path = path.assign(
            estimate=share * path["estimate"],
            low=path["low"] * np.where(path["low"] > 0, *limits),
            high=path["high"] * np.where(path["high"] < 0, *limits),
            log_e_value=(path if tested.path is None else tested.path)["log_e_value"],
        )
    se = found.se and math.hypot(
        share * found.se, found.estimate * math.sqrt(share * (1 - share) / ties.share.n)
    )
    return replace(
        tested if tested.n_labeled else found,
        estimate=share * found.estimate,
        low=low * found.low,
        high=high * found.high,
        p_value=tested.p_value,
        e_value=tested.e_value,
        se=se,
        effective_labels=found.effective_labels and found.effective_labels / share,
        path=path,
    )
