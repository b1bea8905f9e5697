"""The mean or a quantile of one model whose missing values have been dealt with."""

from dataclasses import replace

from llmeval.arrays import Bounds
from llmeval.checks.any_time import Values, any_time_quantile
from llmeval.checks.change import open_quantile_notes, rows_for_quantiles
from llmeval.checks.effect import Measurement
from llmeval.rows import Table, groups, task_mix, uneven_labels
from llmeval.stats.contrast import Joint
from llmeval.stats.mean import Estimate, summarise
from llmeval.stats.quantile import quantile_of

# An interval narrower than this share of the range is a point: every value is known.
_POINT = 1e-6


def own_mean(table: Table, limit: float) -> Measurement:
    """The mean: by the estimator for one look, and else by a replay of bets against the `limit`."""
    options = table.options
    if options.sequential:
        from llmeval.checks.sequential.compare import mean_sequentially

        return mean_sequentially(table, limit)
    [group] = groups(table, mix=task_mix(options.macro, True))
    fit = group.fit(options)
    found = summarise(fit, Joint([fit], options).mean())
    low, high = _allowing_for_small_counts(found, options.bounds)
    labeled, items = table.items_labeled()
    return Measurement(
        estimate=found.estimate,
        se=found.se,
        low=low,
        high=high,
        method=found.method,
        n_labeled=labeled,
        n_unlabeled=items - labeled,
        effective_labels=found.effective_labels * labeled / found.n_labeled,
        judges=group.judges,
        findings=uneven_labels([fit.drawn], found.n_labeled),
        notes=(found.note,) if found.note else (),
    )


def _allowing_for_small_counts(found: Estimate, bounds: Bounds | None) -> Bounds:
    """The estimate's interval, widened wherever the exact binomial test lets an end err over alpha.

    An end is meant to err in alpha / 2 of samples. But after one miss in 17 items, a score interval rules out
    a true rate of 99%, which has a miss in 16% of such samples. These are Clopper and Pearson's ends, for as
    many independent values of 0 or 1 as would be as precise (Korn and Graubard, Survey Methodology, 1998).
    """
    from scipy.special import betaincinv

    if bounds is None or found.high - found.low < _POINT * (bounds[1] - bounds[0]):
        return found.low, found.high
    least, width = bounds[0], bounds[1] - bounds[0]
    share = min(max((found.estimate - least) / width, 0.0), 1.0)
    count = max(share * (1 - share) * (width / found.se) ** 2, found.effective_labels)
    hits, misses = count * share, count * (1 - share)
    low = float(betaincinv(hits, misses + 1, found.alpha)) if hits else 0.0
    high = float(betaincinv(hits + 1, misses, 1 - found.alpha)) if misses else 1.0
    return min(found.low, least + width * low), max(found.high, least + width * high)


def own_quantile(table: Table, level: float) -> Measurement:
    """A quantile of the labeled rows, between the two that are ranked far enough below and above it."""
    options, (by_model, findings) = table.options, rows_for_quantiles(table)
    [rows] = by_model.values()
    if options.sequential:
        low, estimate, high = any_time_quantile(
            level, Values(rows.labels, rows.weights, rows.units), options.tail
        )
    else:
        estimate, low, high = quantile_of(rows, level, options)
    labeled, items = table.items_labeled()
    found = Measurement(estimate=estimate, low=low, high=high, n_labeled=labeled, n_unlabeled=items - labeled)
    return replace(found, findings=findings, notes=open_quantile_notes(level, found))
