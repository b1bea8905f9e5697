"""Whether one model is better than another."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

from llmeval.analysis.bracket import bracket
from llmeval.analysis.slices import with_slices
from llmeval.analysis.stopped import stopped_comparison
from llmeval.analysis.tied import compare_with_ties
from llmeval.arrays import Bounds
from llmeval.checks.comparison import MARGIN_NOTE, Comparison
from llmeval.errors import InputError
from llmeval.rows import (
    AnalysisOptions,
    Pair,
    ScoreTable,
    disagreeing,
    disagreement_note,
    listed,
    missing_notes,
    n_missing,
    open_table,
    settled,
)
from llmeval.scores.schema import standard_name
from llmeval.stats.contrast import Joint
from llmeval.stats.mean import summarise
from llmeval.stats.options import (
    Alternative,
    Assumption,
    Failures,
    IntervalKind,
    Method,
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
    failures: Failures = "unknown",
    by: str | None = None,
    pass_at: int | None = None,
    pass_all: int | None = None,
) -> Comparison:
    """Test whether the candidate is better than the baseline.

    The models are paired on the items that both answered, and on the others are compared over the same tasks
    and periods of the file. The result holds for one look at the data, unless it is `sequential`.

    Parameters
    ----------
    table : DataFrame, path, list of those, or Dask DataFrame
        The score table, as `read_scores` takes it: a row for each response, with its `label` where it has
        one. Every judge column is used.
    baseline, candidate : str, optional
        The model in use, and the new one. If the table has two models and neither is named, the first is the
        baseline.
    margin : float, default 0
        The loss that you accept, in the label's units: 0.02 is two points of accuracy.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        "greater" spends all of `alpha` on the lower end of the interval, and "less" on the upper end.
    bounds : (float, float), optional
        The range that a label can take. By default 0 to 1 for marks on that scale, and else unknown.
    higher_is_better : bool, default True
        False for a label such as cost or an error count.
    sequential : bool, default False
        Use a test that stays valid however often you look. It takes no `method`, `interval`, `population`,
        `covariates`, `macro` or `min_bin_size`.
    seed : int, default 0
        The seed of every random choice.
    alpha : float, default 0.05
        The error rate: 0.05 gives 95% confidence.
    assume : {"label-shift", "concept-shift"}, optional
        With `sequential`, gain power by the assumption of `LabelShiftTest` or `ConceptShiftTest`.
    method : str or regressor, default "auto"
        How the judges' scores become a prediction of the label: "auto", "labeled-only", "ppi", "ppi++",
        "aipw", "aipw-em", "linear", "prognostic-linear", "platt", "isotonic", "spline", "histogram",
        "venn-abers", or an object with `fit` and `predict`. `mean` describes them.
    interval : {"score", "wald", "bootstrap", "jackknife"}, default "score"
        How the interval is made. "score" is the one to use with few labels, or near the ends of the range.
    population : {"infinite", "finite"}, default "infinite"
        Whether the answer is about items like these, or about exactly these rows.
    covariates : sequence of str, optional
        Other columns that help to predict the label. `task` is always used.
    macro : bool, default False
        Count each task the same, and not each item.
    min_bin_size : int, default 1
        The fewest labels in a step of the method "isotonic".
    failures : {"unknown", "wrong", "ignore"}, default "unknown"
        How failed requests count. "unknown" takes the worst value for each end of the interval, so failures
        can delay a verdict and never cause one. "wrong" gives them the worst label. "ignore" leaves them out,
        which is safe only if they have nothing to do with the item.
    by : str, optional
        Also compare within each value of this column, such as "category". The result's `slices` has them.
    pass_at, pass_all : int, optional
        With several samples of each item and labels of 0 or 1: measure the chance that at least one of this
        many tries passes (pass@k), or that all of them do (pass^k).

    Returns
    -------
    Comparison
        The `verdict`, and the `estimate` of candidate minus baseline with its interval `low` to `high`.

    Raises
    ------
    InputError
        If the table or an option cannot be used, or the labels are too few.

    Notes
    -----
    Where higher is better, the verdict is the first of these that applies:

        "better"        low > 0
        "not worse"     low > -margin
        "worse"         high < -margin
        "inconclusive"  otherwise

    Examples
    --------
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"item": [*range(40)] * 2, "model": ["old"] * 40 + ["new"] * 40})
    >>> compare(rows.assign(label=[0] * 15 + [1] * 65), "old", "new").verdict
    'better'
    """
    options, columns = AnalysisOptions.among(locals()), [standard_name(name) for name in listed(by)]
    if len(columns) > 1 or "model" in columns:
        raise InputError("by takes one column that describes the items, such as their category.")
    pair = Pair.of(open_table(table, options, columns, views=True, apart=True))
    return with_slices(pair, columns[0], compare_pair) if columns else compare_pair(pair)


def compare_pair(pair: Pair) -> Comparison:
    """`compare`, by the test that the pair's options name."""
    if pair.options.bounds:
        pair.hypothesis.require_margin_within(*pair.options.bounds)
    if recorded := stopped_comparison(pair.relevant, pair.hypothesis):
        return recorded
    result = compare_with_ties(pair, _with_missing_at_their_worst)
    # After an early stop, the interval is at a share of alpha, and the p-value must agree with it.
    share = pair.options.alpha / pair.hypothesis.alpha
    return replace(result, p_value=min(result.p_value / share, 1.0)) if pair.relevant.stopped else result


def _with_missing_at_their_worst(pair: Pair, share: float) -> Comparison:
    table, cautions = pair.relevant, pair.hypothesis.direction_notes
    if pair.hypothesis.margin:
        cautions.append(MARGIN_NOTE)
    missing, cost = n_missing(table), 0.0
    if not missing:
        altered = pair.options.k or table.count("model", where=attrgetter("failed"))
        result = compare_known(Pair.of(settled(table, ())) if altered else pair)
    else:
        lower, upper = (compare_known(Pair.of(settled(table, [model]))) for model in pair.models)
        seen = None
        if pair.options.failures != "wrong" and not pair.options.k:
            with suppress(InputError):
                seen = compare_known(pair)
        result, cost = bracket(lower, upper, seen), upper.estimate - lower.estimate
    notes = (*cautions, *missing_notes(table, share * cost), *result.notes)
    metric = pair.options.pass_rate if pair.options.k else table.metric
    if pair.options.k:
        notes += tuple(f"{model}: {disagreement_note(it)}" for (model,), it in disagreeing(table).items())
    return replace(result, notes=notes, metric=metric, unit=table.unit, n_missing=missing)


def compare_known(pair: Pair) -> Comparison:
    """The test of the answered rows as they stand, with no allowance for missing values."""
    if pair.options.assume is not None:
        from llmeval.analysis.shift.compare import compare_assuming

        result = compare_assuming(pair, pair.options.assume)
    elif pair.options.sequential:
        from llmeval.checks.sequential.compare import compare_sequentially

        result = compare_sequentially(pair)
    else:
        result = _compare_once(pair)
    return replace(result, notes=(*pair.notes, *result.notes))


def _compare_once(pair: Pair) -> Comparison:
    hypothesis, (found, rest) = pair.hypothesis, pair.series()
    options = pair.options.for_differences() if rest is None else pair.options
    fits = [group.fit(options) for group in found]
    joint = Joint(fits, options, rest)
    difference = joint.mean() if rest is None else joint.difference(1, 0)
    low, high = difference.interval()
    labeled, items = pair.common.items_labeled()
    return Comparison(
        **vars(hypothesis),
        estimate=difference.reported,
        se=difference.se,
        low=low,
        high=high,
        p_value=difference.p_value(hypothesis.null_difference),
        verdict=hypothesis.verdict_for(low, high),
        method=" and ".join(dict.fromkeys(fit.calibration.method for fit in fits)),
        paired=pair.paired,
        n_labeled=labeled,
        n_unlabeled=items - labeled,
        effective_labels=summarise(fits[0], difference).effective_labels if rest is None else None,
        judges=tuple(sorted({judge for group in found for judge in group.judges})),
        notes=tuple(dict.fromkeys(filter(None, (fit.note for fit in fits)))),
    )
