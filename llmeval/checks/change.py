"""The change in a mean or a quantile between two models whose missing values have been dealt with."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from llmeval.checks.any_time import Values, any_time_change
from llmeval.checks.check import Check
from llmeval.checks.effect import Measurement
from llmeval.errors import InputError
from llmeval.rows import Finding, Pair, Table, groups, hypothesis_of, linked_groups, task_mix, uneven_labels
from llmeval.sampling.series import Rows
from llmeval.stats.contrast import Joint
from llmeval.stats.mean import estimate_series, summarise
from llmeval.stats.quantile import quantile_change

MeanTest = Callable[[Pair], Measurement]


def change_in_mean(pair: Pair) -> Measurement:
    """The change in the mean: by the estimator for one look, and else by a replay of bets."""
    if pair.options.sequential:
        from llmeval.checks.sequential.compare import compare_sequentially

        return compare_sequentially(pair)
    found, rest = pair.series()
    options = pair.options.for_differences() if rest is None else pair.options
    fits = [group.fit(options) for group in found]
    joint = Joint(fits, options, rest)
    difference = joint.mean() if rest is None else joint.difference(1, 0)
    low, high = difference.interval()
    labeled, items = pair.common.items_labeled()
    findings = uneven_labels([fit.drawn for fit in fits], sum(len(fit.labeled) for fit in fits))
    return Measurement(
        estimate=difference.reported,
        se=difference.se,
        low=low,
        high=high,
        p_value=difference.p_value(pair.hypothesis.null_difference),
        method=" and ".join(dict.fromkeys(fit.calibration.method for fit in fits)),
        paired=pair.paired,
        n_labeled=labeled,
        n_unlabeled=items - labeled,
        effective_labels=summarise(fits[0], difference).effective_labels if rest is None else None,
        judges=tuple(sorted({judge for group in found for judge in group.judges})),
        findings=findings,
        notes=tuple(dict.fromkeys(filter(None, (fit.note for fit in fits)))),
    )


def relative_change(check: Check, pair: Pair) -> Measurement:
    """The change in the mean, as a share of the baseline's.

    For any r, candidate / baseline = r + (candidate - r * baseline) / baseline.
    One look takes r near the estimate, where dividing the two intervals gives one that holds Fieller's. A
    sequential test must fix r beforehand, and spends half of alpha on each interval.
    """
    options, at_margin = pair.options, 1 + check.null
    if options.sequential:
        pair = replace(pair, common=pair.common.asking(alpha=pair.common.asked.alpha / 2))
        base, ratio = change_in_mean(_scaled(pair, -1, 0)), at_margin
        level, least, most = base.estimate, base.low, base.high
    else:
        [group] = groups(pair.common.having("model", pair.models[:1]), mix=task_mix(options.macro, True))
        mean = estimate_series(group.series, options)
        level, least, most = mean.estimate, mean.low, mean.high
        ratio = _rough_ratio(pair) if least > 0 else at_margin
    if most <= 0:
        raise InputError("The baseline's mean is not above 0, so give the margin as a number, not a share.")
    rest, never_negative = change_in_mean(_scaled(pair, ratio, 1)), pair.common.label_range[0] >= 0
    low = rest.low / most if rest.low >= 0 else rest.low / least if least > 0 else -math.inf
    high = math.inf if least <= 0 else rest.high / (least if rest.high >= 0 else most)
    if least <= 0 and rest.high < 0 and never_negative:
        high = rest.high / most
    notes = list(rest.notes)
    if least <= 0:
        notes.append("The baseline may be 0, so a share of it says little. Give the margin as a number.")
    return Measurement(
        estimate=ratio - 1 + (rest.estimate / level if level > 0 else math.nan),
        low=max(ratio - 1 + low, -1.0 if never_negative else -math.inf),
        high=ratio - 1 + high,
        n_labeled=rest.n_labeled,
        findings=rest.findings,
        notes=tuple(notes),
    )


def _rough_ratio(pair: Pair) -> float:
    old, new = (pair.common.having("model", [model]).mean_label() for model in pair.models)
    # Rounded, so that the order of a sum cannot decide which labels are equal.
    return float(f"{max(new / old, 0):.6g}") if old > 0 and not math.isnan(new) else 1.0


def _scaled(pair: Pair, old: float, new: float) -> Pair:
    """The pair with the baseline's labels multiplied by `old`, and the candidate's by `new`."""
    table = pair.common.scaled(dict(zip(pair.models, (old, new), strict=True)))
    return replace(pair, common=table, hypothesis=hypothesis_of(table))


def change_in_quantile(check: Check, pair: Pair) -> Measurement:
    """The change in a quantile of the labeled rows."""
    options, level = pair.options, check.quantile or 0.5
    rows, findings = rows_for_quantiles(pair.common)
    old, new = (rows[model] for model in pair.models)
    if options.sequential:
        sides = (Values(side.labels, side.weights, side.units) for side in (old, new))
        found = any_time_change(check, next(sides), next(sides), options.tail)
    else:
        estimate, low, high = quantile_change(old, new, level, options, check.relative)
        found = Measurement(estimate=estimate, low=low, high=high)
    n_labeled = pair.common.items_labeled()[0]
    return replace(found, n_labeled=n_labeled, findings=findings, notes=open_quantile_notes(level, found))


def rows_for_quantiles(table: Table) -> tuple[dict[str, Rows], tuple[Finding, ...]]:
    """Each model's labeled rows, with the weights and units that its mean has; and how they were weighted."""
    options, rows, chances = table.options, {}, []
    for group in linked_groups(table, task_mix(options.macro, True))[0]:
        # The fit is wanted for its weights alone, and equal labels are no reason to refuse those.
        alone = replace(group, series=replace(group.series, predictive=False))
        fit = alone.fit(replace(options, bounds=(0.0, 1.0)))
        known = fit.calibrator.rows
        if not options.bounds:  # What lies beyond the values seen stands for a missing one.
            known = replace(known, label=np.where(known.labels > table.label_range[1], np.inf, known.labels))
        rows[group.key[0]] = known
        chances.append(fit.drawn)
    return rows, uneven_labels(chances, sum(map(len, rows.values())))


def open_quantile_notes(level: float, found: Measurement) -> tuple[str, ...]:
    if math.isfinite(found.high - found.low):
        return ()
    return (f"Too few values are known beyond the {level:g} quantile to bound it. Add items.",)
