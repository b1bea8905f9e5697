"""Whether one model is better than another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from llmeval.analysis.comparison import Comparison
from llmeval.analysis.options import AnalysisOptions
from llmeval.analysis.table.groups import Group, differences, linked_groups
from llmeval.analysis.table.opening import ScoreTable, open_table
from llmeval.analysis.table.pair import Pair
from llmeval.arrays import Bounds
from llmeval.errors import InputError
from llmeval.sampling.series import Rows
from llmeval.stats.contrast import Joint
from llmeval.stats.estimator import Fit, fit_series
from llmeval.stats.mean import selection_note, summarise
from llmeval.stats.options import (
    Alternative,
    Assumption,
    IntervalKind,
    Method,
    Options,
    Population,
    Regressor,
)


def compare(
    table: ScoreTable,
    baseline: str | None = None,
    candidate: str | None = None,
    margin: float = 0.0,
    alternative: Alternative = "two-sided",
    bounds: Bounds | None = None,
    higher_is_better: bool = True,
    sequential: bool = False,
    seed: int = 0,
    *,
    alpha: float = 0.05,
    assume: Assumption | None = None,
    method: Method | Regressor = "auto",
    interval: IntervalKind = "score",
    population: Population = "infinite",
    covariates: Sequence[str] = (),
    macro: bool = False,
    min_bin_size: int = 1,
) -> Comparison:
    """Candidate minus baseline, paired on the items that they share, with a verdict.

    With two models and no names, the first in the table is the baseline. A loss within `margin` counts as
    "not worse". The result holds for one look at the data; with `sequential` it holds however often you
    look, and `assume` then picks the "label-shift" or "concept-shift" test. The options from `method` on are
    those of `estimate`, for one look only.

    >>> import pandas as pd
    >>> rows = pd.DataFrame({"item": [*range(40)] * 2, "model": ["old"] * 40 + ["new"] * 40})
    >>> compare(rows.assign(label=[0] * 15 + [1] * 65), "old", "new").verdict
    'better'
    """
    return compare_pair(Pair.of(open_table(table, AnalysisOptions.among(locals()))))


def compare_pair(pair: Pair) -> Comparison:
    """`compare`, by the test that the pair's options name."""
    if pair.options.bounds:
        pair.hypothesis.require_margin_within(*pair.options.bounds)
    if pair.options.assume is not None:
        from llmeval.analysis.shift.compare import compare_assuming

        result = compare_assuming(pair, pair.options.assume)
    elif pair.options.sequential:
        from llmeval.analysis.sequential.compare import compare_sequentially

        result = compare_sequentially(pair)
    else:
        result = _compare_once(pair)
    cautions = pair.hypothesis.direction_notes
    if pair.hypothesis.margin:
        cautions.append("The p-value tests a loss of exactly the margin, and not a tie.")
    return replace(result, notes=(*cautions, *pair.notes, *result.notes))


def _compare_once(prepared: Pair) -> Comparison:
    table, hypothesis, paired = prepared.common, prepared.hypothesis, prepared.paired
    pair, options = prepared.models, prepared.options
    mix = task_mix(options.macro, paired)
    effective = None
    gaps = differences(table, pair, mix) if paired and options.method == "auto" else None
    if gaps is not None:
        found, options = [gaps], options.for_differences()
        with naming(f"{pair[1]} minus {pair[0]}, on the items that both answered"):
            fits = [fit_series(gaps.series, options)]
        difference = Joint(fits, options).mean()
        effective = summarise(fits[0], difference).effective_labels
    else:
        found, rest = linked_groups(table, mix)
        fits = [_fit(group, options) for group in found]
        names = [group.key[0] for group in found]
        difference = Joint(fits, options, rest).difference(names.index(pair[1]), names.index(pair[0]))
    low, high = difference.interval()
    labeled, items = np.sum(table.parts.collect(lambda part: _count_items(part.item, part.rows)), axis=0)
    return Comparison(
        **vars(hypothesis),
        estimate=difference.reported,
        se=difference.se,
        low=low,
        high=high,
        p_value=difference.p_value(hypothesis.margin * (-1 if hypothesis.higher_is_better else 1)),
        verdict=hypothesis.verdict_for(low, high),
        method=" and ".join(dict.fromkeys(fit.calibration.method for fit in fits)),
        paired=paired,
        n_labeled=int(labeled),
        n_unlabeled=int(items - labeled),
        effective_labels=effective,
        judges=tuple(sorted({judge for group in found for judge in group.judges})),
        notes=tuple(dict.fromkeys(filter(None, map(selection_note, fits)))),
    )


def task_mix(macro: bool, paired: bool) -> str | None:
    """Models that answered different items must be compared on the same mix of tasks."""
    return "equal" if macro else None if paired else "pooled"


def _count_items(item: Any, rows: Rows) -> tuple[int, int]:
    labeled = item[~np.isnan(rows.labels)]
    return int(np.count_nonzero(np.bincount(labeled))), int(np.count_nonzero(np.bincount(item)))


def _fit(group: Group, options: Options) -> Fit:
    with naming(group.key[0]):
        return fit_series(group.series, options)


@contextmanager
def naming(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
