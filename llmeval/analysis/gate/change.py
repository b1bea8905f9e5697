"""What a check measures: the change in a mean or a quantile, in the metric's units or as a share."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np

from llmeval.analysis.compare import compare_known, compare_pair
from llmeval.analysis.stopped import stopped_comparison
from llmeval.analysis.tied import compare_with_ties
from llmeval.arrays import Bounds, Floats
from llmeval.checks.check import Check
from llmeval.errors import InputError
from llmeval.rows import (
    Coded,
    Pair,
    Table,
    Ties,
    groups,
    hypothesis_of,
    is_automatic,
    linked_groups,
    n_missing,
    settled,
    task_mix,
    view_codes,
)
from llmeval.stats.mean import estimate_series
from llmeval.stats.quantile import quantile_change

# A request that timed out may have been this many times slower than any that came back.
_FAR_BEYOND = 1e6


@dataclass(frozen=True)
class Change:
    """From the baseline to the candidate. `if_unlucky` is the interval with missing values against it."""

    estimate: float
    low: float
    high: float
    n_labeled: int
    notes: tuple[str, ...] = ()
    if_unlucky: Bounds | None = None


def change_in(check: Check, table: Table) -> Change:
    """As in `compare`, each end of the interval takes the missing values at their worst."""
    of_mean = table.stopped and check.quantile is None and not check.relative
    if of_mean and (recorded := stopped_comparison(table, hypothesis_of(table))):
        raised = recorded.models[check.lower_is_better]
        unlucky = stopped_comparison(table, hypothesis_of(table), raised) if recorded.n_missing else None
        figures = recorded.estimate, recorded.low, recorded.high, recorded.n_labeled, recorded.notes
        return Change(*figures, if_unlucky=(unlucky.low, unlucky.high) if unlucky else None)
    if not len(table.labels_seen) and not table.options.bounds:
        raise InputError(f"No row has a value of {check.metric}.")
    if is_automatic(table.metric) and n_missing(table):
        _require_values(check, table)
    if check.quantile is None and not check.relative and (found := _with_ties(check, table)):
        return found
    measure = partial(_change, check, table.label_range[1])
    if not n_missing(table):
        altered = table.asked.k or table.count("model", where=attrgetter("failed"))
        return measure(settled(table, ()) if altered else table)
    if check.quantile is not None and not table.options.bounds:
        low, high = table.label_range
        far = _FAR_BEYOND * max(abs(low), abs(high), 1)
        table = replace(table, labels_seen=np.array([0 if low >= 0 else -far, far]))
    lower, upper = (measure(settled(table, [model])) for model in hypothesis_of(table).models)
    seen = replace(lower, estimate=(lower.estimate + upper.estimate) / 2)
    if table.asked.failures != "wrong" and not table.asked.k:
        with suppress(InputError):
            seen = measure(table)
    against = upper if check.lower_is_better else lower
    return replace(
        seen,
        estimate=min(max(seen.estimate, lower.low), upper.high),
        low=lower.low,
        high=upper.high,
        # Those of `seen` would say that the missing rows were left out.
        notes=tuple(dict.fromkeys([*lower.notes, *upper.notes])),
        if_unlucky=(against.low, against.high),
    )


def _require_values(check: Check, table: Table) -> None:
    """One model's values say nothing of how large the other's may be."""
    known = table.count("model", where=lambda part: ~np.isnan(part.rows.labels))
    if lacking := [key for key in table.count("model", where=attrgetter("skipped")) if not known[key]]:
        remedy = " Give its run --price." if check.metric == "cost" else ""
        raise InputError(f"{lacking[0][0]} has no value of {check.metric}.{remedy}")


def _with_ties(check: Check, table: Table) -> Change | None:
    """The change in a mean, if items with equal views stand in for labels."""
    answered = table.count("model", where=lambda part: ~part.failed)
    if view_codes(table) is None or len(answered) < 2 or Ties.of(pair := Pair.of(table)) is None:
        return None
    result, raised = compare_pair(pair), [pair.models[check.lower_is_better]]
    change = Change(result.estimate, result.low, result.high, result.n_labeled, result.notes)
    if not result.n_missing:
        return change
    unlucky = compare_with_ties(pair, lambda it, _: compare_known(Pair.of(settled(it.relevant, raised))))
    return replace(change, if_unlucky=(unlucky.low, unlucky.high))


def _change(check: Check, most_seen: float, table: Table) -> Change:
    pair = Pair.of(table)
    if check.quantile is not None:
        return _of_quantile(pair, check.quantile, check.relative, most_seen)
    if check.relative:
        return _relative(pair, 1 + check.margin * (1 if check.lower_is_better else -1))
    return _of_mean(pair)


def _of_mean(pair: Pair) -> Change:
    result = compare_known(pair)
    return Change(result.estimate, result.low, result.high, result.n_labeled, result.notes)


def _relative(pair: Pair, at_margin: float) -> Change:
    """For any r, candidate / baseline = r + (candidate - r * baseline) / baseline.

    One look takes r near the estimate, where dividing the two intervals gives one that holds Fieller's. A
    sequential test must fix r beforehand, and spends half of alpha on each interval.
    """
    options = pair.options
    if options.sequential:
        pair = replace(pair, common=pair.common.asking(alpha=options.alpha / 2))
        base, ratio = _of_mean(_scaled(pair, -1, 0)), at_margin
        level, least, most = base.estimate, base.low, base.high
    else:
        [group] = groups(pair.common.having("model", pair.models[:1]), mix=task_mix(options.macro, True))
        mean = estimate_series(group.series, options)
        level, least, most = mean.estimate, mean.low, mean.high
        ratio = _rough_ratio(pair) if least > 0 else at_margin
    if most <= 0:
        raise InputError("The baseline's mean is not above 0, so give the margin as a number, not a share.")
    rest = _of_mean(_scaled(pair, ratio, 1))
    low = rest.low / most if rest.low >= 0 else rest.low / least if least > 0 else -math.inf
    high = math.inf if least <= 0 else rest.high / (least if rest.high >= 0 else most)
    if least <= 0 and rest.high < 0 <= pair.common.label_range[0]:
        high = rest.high / most
    estimate = rest.estimate / level if level > 0 else math.nan
    notes = ("The baseline may be 0, so a share of it says little. Give the margin as a number.",)
    return replace(
        rest,
        estimate=ratio - 1 + estimate,
        low=max(ratio - 1 + low, -1.0 if pair.common.label_range[0] >= 0 else -math.inf),
        high=ratio - 1 + high,
        notes=(*rest.notes, *notes * (least <= 0)),
    )


def _rough_ratio(pair: Pair) -> float:
    def sums(part: Coded) -> Floats:
        labeled, old = ~np.isnan(part.rows.labels), part.having("model", pair.models[:1])
        values = np.where(labeled, part.rows.labels, 0)
        return np.array([[values @ side, np.count_nonzero(labeled & side)] for side in (old, ~old)])

    (old, n_old), (new, n_new) = np.sum(pair.common.parts.collect(sums), axis=0)
    # Rounded, so that the order of a sum cannot decide which labels are equal.
    return float(f"{max(new / n_new / (old / n_old), 0):.6g}") if old > 0 and n_new else 1.0


def _scaled(pair: Pair, old: float, new: float) -> Pair:
    """With the baseline's labels multiplied by `old`, and the candidate's by `new`."""
    table, baseline = pair.common, pair.models[:1]

    def scale(part: Coded) -> Coded:
        factor = np.where(part.having("model", baseline), old, new)
        return replace(part, rows=replace(part.rows, label=part.rows.labels * factor))

    bounds = table.options.bounds
    if bounds:
        ends = np.outer(bounds, [old, new])
        bounds = float(ends.min()), float(ends.max())
    seen = np.unique(np.outer(table.labels_seen, [old, new]))
    table = replace(table.asking(bounds=bounds), labels_seen=seen, open_scale=True)
    table = replace(table, parts=table.parts.map(scale))
    return replace(pair, common=table, hypothesis=hypothesis_of(table))


def _of_quantile(pair: Pair, q: float, relative: bool, most_seen: float) -> Change:
    """From the labeled rows, with the weights and units that the comparison of means gives them."""
    found, _ = linked_groups(pair.common, task_mix(pair.options.macro, True))
    rows, notes = {}, list(pair.notes)
    for group in found:
        # The fit is wanted for its weights alone, and equal labels are no reason to refuse those.
        alone = replace(group, series=replace(group.series.doubted or group.series, predictive=False))
        fit = alone.fit(replace(pair.options, bounds=(0.0, 1.0)))
        known = fit.calibrator.rows
        if not pair.options.bounds:
            known = replace(known, label=np.where(known.labels > most_seen, np.inf, known.labels))
        rows[group.key[0]] = known
        notes += filter(None, [fit.note])
    old, new = (rows[model] for model in pair.models)
    estimate, low, high = quantile_change(old, new, q, pair.options, relative)
    if not math.isfinite(high - low):
        notes.append(f"Too few values are known beyond the {q:g} quantile to bound it. Add items.")
    return Change(estimate, low, high, pair.common.items_labeled()[0], tuple(notes))
