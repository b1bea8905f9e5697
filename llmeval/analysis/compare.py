"""Whether one model is better than another."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from llmeval.analysis.slices import with_slices
from llmeval.arrays import Bounds
from llmeval.checks.change import MeanTest, change_in_mean
from llmeval.checks.check import Check
from llmeval.checks.comparison import Comparison
from llmeval.checks.effect import Looks
from llmeval.checks.evaluate import evaluate
from llmeval.checks.of_table import TablePair
from llmeval.errors import InputError
from llmeval.rows import (
    AnalysisOptions,
    Readings,
    ScoreTable,
    Table,
    disagreeing,
    disagreement_note,
    hypothesis_of,
    listed,
    offering_a_judge,
    open_table,
    require_answers,
)
from llmeval.scores.schema import standard_name
from llmeval.stats.options import (
    Alternative,
    Assumption,
    Blanks,
    Failures,
    IntervalKind,
    MeanOver,
    Method,
    Population,
    Regressor,
)


def compare(
    table: ScoreTable,
    baseline: str | None = None,
    candidate: str | None = None,
    margin: float | None = None,
    alternative: Alternative = "two-sided",
    bounds: Bounds | None = None,
    higher_is_better: bool | None = None,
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
    failures: Failures | None = None,
    blanks: Blanks | None = None,
    mean_over: MeanOver | None = None,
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
    margin : float, optional
        The loss that you accept, in the label's units: 0.02 is two points of accuracy. By default 0, or the
        margin at which the table's draws stopped.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        "greater" spends all of `alpha` on the lower end of the interval, and "less" on the upper end.
    bounds : (float, float), optional
        The range that a label can take. By default 0 to 1 for marks on that scale, and else unknown.
    higher_is_better : bool, optional
        By default the direction with which the label was declared or asked for; else False for cost, latency
        and token counts, and True for most others. It must be given for a name such as "latency_ms".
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
        Whether the answer is about items like these, or about exactly these: with fresh tries if they have
        several samples, and else these responses only.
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
    blanks : {"random", "skipped"}, optional
        Why some rows have no label: chance alone, or raters passed over them, so that they count at their
        worst. If you do not say, and something predicts which rows are blank, a verdict must hold either way.
    mean_over : {"items", "units"}, default "items"
        What counts the same in the mean: each item, or each unit such as a user, however many items it has.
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
    opened = open_table(table, options, columns, views=True, apart=True, compares=True)
    return compare_table(opened, columns[0] if columns else None)


def compare_table(table: Table, by: str | None = None) -> Comparison:
    """`compare`, for an opened table."""
    baseline, candidate = hypothesis_of(table).models
    readings = Readings.of(table.directed().asking(baseline=baseline, candidate=candidate))
    require_answers(TablePair(readings).table, (baseline, candidate))
    with offering_a_judge(table):
        return with_slices(readings, by, compare_readings) if by else compare_readings(readings)


def compare_readings(readings: Readings) -> Comparison:
    """A gate of the one check that the table's options make."""
    table, asked = readings.first, readings.first.asked
    hypothesis = hypothesis_of(table)
    if table.options.bounds:
        hypothesis.require_margin_within(*table.options.bounds)
    check = Check(
        lower_is_better=not asked.higher_is_better,
        margin=asked.margin,
        pass_at=asked.pass_at,
        pass_all=asked.pass_all,
    )
    test: MeanTest = change_in_mean
    if asked.assume is not None:
        from llmeval.analysis.shift.compare import compare_assuming

        test = partial(compare_assuming, assume=asked.assume)
    rows = TablePair(readings, test)
    effect = evaluate(check, rows, Looks(asked.alpha, asked.sequential, asked.alternative))
    result = Comparison.of(hypothesis, effect, asked.pass_rate if asked.k else table.metric)
    if not asked.k:
        return result
    mixed = (f"{model}: {disagreement_note(items)}" for (model,), items in disagreeing(rows.table).items())
    return replace(result, notes=(*result.notes, *mixed))
